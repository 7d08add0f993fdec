"""Reads ONNX models, without the `onnx` package."""
