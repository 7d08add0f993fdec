"""Ops that write parts of a variable."""
