"""Runs the model on samples: what each tensor holds, how much it matters, and how far a candidate errs."""
