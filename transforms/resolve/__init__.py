"""Rules that settle what is known at conversion time."""
