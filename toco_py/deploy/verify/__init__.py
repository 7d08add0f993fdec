"""Runs a file beside its source."""
