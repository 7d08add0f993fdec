"""Describes a model, as data, as text and as a page."""
