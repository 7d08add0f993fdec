"""The lowerings of Keras's layers, and of the operators that a functional model records."""

from toco_py.transforms.lower.keras.dialect import DIALECT

__all__ = ["DIALECT"]
