"""Converts TensorFlow models to TFLite (LiteRT), without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from toco_py.errors import ConversionError

if TYPE_CHECKING:
    from toco_py.api import Conversion, convert
    from toco_py.compat.converter import TFLiteConverter

__version__ = "0.1.0"
__all__ = ["Conversion", "ConversionError", "TFLiteConverter", "convert"]

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {"Conversion": "api", "convert": "api", "TFLiteConverter": "compat.converter"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'toco_py' has no attribute {name!r}")
    return getattr(importlib.import_module(f"toco_py.{_HOMES[name]}"), name)
