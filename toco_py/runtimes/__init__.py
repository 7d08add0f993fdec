"""Ways to run a model, and the measure of how far two runs are apart."""
