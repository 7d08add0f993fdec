"""ONNX's ops: one function or table row an op."""

from toco_py.transforms.lower.onnx.dialect import DIALECT

__all__ = ["DIALECT"]
