"""Ops that mark trained ranges."""
