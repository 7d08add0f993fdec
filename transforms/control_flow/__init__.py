"""Simplifies loops and branches: trims their operands, and moves work out of them."""
