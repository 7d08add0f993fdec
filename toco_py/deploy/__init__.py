"""Checks, describes and packages a converted model."""
