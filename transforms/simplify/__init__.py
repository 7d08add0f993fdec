"""Rules that leave fewer or cheaper operators."""
