"""Readers of model files. `sources.open_source` picks one from a path."""
