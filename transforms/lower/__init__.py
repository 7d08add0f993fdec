"""What each TensorFlow op means in builtins, at any rank and dtype: one function or table row an op."""
