"""Reads GraphDefs, SavedModels and checkpoints, without TensorFlow."""
