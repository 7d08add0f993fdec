"""The fused cells of TF1 and of cuDNN."""
