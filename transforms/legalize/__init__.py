"""Rules that rewrite what the kernels would reject or misread."""
