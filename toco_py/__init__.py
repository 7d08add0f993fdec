"""Converts TensorFlow models to TFLite (LiteRT), without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from toco_py.errors import ConversionError

if TYPE_CHECKING:
    from toco_py.api import Conversion, convert
    from toco_py.compat.converter import TFLiteConverter, TocoConverter
    from toco_py.compat.interpreter import Interpreter as Interpreter
    from toco_py.compat.interpreter import experimental as experimental
    from toco_py.compat.settings import OpsSet, Optimize, RepresentativeDataset, TargetSpec, constants
    from toco_py.deploy.c_sources import export_c
    from toco_py.deploy.inspection import inspect
    from toco_py.deploy.verification import verify
    from toco_py.transforms.extensions import rewrites
    from toco_py.transforms.lower.registry import lowers

__version__ = "0.1.1"
__all__ = [
    "Conversion",
    "ConversionError",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TargetSpec",
    "TocoConverter",
    "constants",
    "convert",
    "export_c",
    "inspect",
    "lowers",
    "rewrites",
    "verify",
]

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "api": ("Conversion", "convert"),
    "compat.converter": ("TFLiteConverter", "TocoConverter"),
    "compat.settings": ("OpsSet", "Optimize", "RepresentativeDataset", "TargetSpec", "constants"),
    "compat.interpreter": ("Interpreter", "experimental"),
    "deploy.c_sources": ("export_c",),
    "deploy.inspection": ("inspect",),
    "deploy.verification": ("verify",),
    "transforms.lower.registry": ("lowers",),
    "transforms.extensions": ("rewrites",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"toco_py.{home}"), name)
    raise AttributeError(f"module 'toco_py' has no attribute {name!r}")
