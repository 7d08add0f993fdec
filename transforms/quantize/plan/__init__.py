"""Decides which operators compute in integers, on which grids, and with which techniques."""
