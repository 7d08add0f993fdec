"""The race against onnx2tf, on PyTorch exports and published ONNX files."""
