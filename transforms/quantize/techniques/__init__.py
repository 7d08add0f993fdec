"""Ways to lower the error. Each works from the weights and from what calibration saw."""
