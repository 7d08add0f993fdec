"""Proves that a model still means the same with other input sizes than it declares, or refuses them."""
