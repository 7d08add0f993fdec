"""Loops, branches and calls: recovering them, lowering them and making them cheap."""
