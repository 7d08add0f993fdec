"""Builds the quantized model that a plan describes."""
