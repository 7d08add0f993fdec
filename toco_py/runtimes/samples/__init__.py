"""Samples of a model's inputs as people have them, for calibration and verification alike."""
