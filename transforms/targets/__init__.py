"""The runtimes that a file can be written for. Each is imported only when it is chosen."""

from __future__ import annotations

import importlib

from toco_py.errors import ConversionError, suggestion
from toco_py.transforms.target import Target

TARGETS = {"litert": ".litert", "gpu": ".gpu", "micro": ".micro", "vela": ".vela"}  # each name's package


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise ConversionError(f"there is no target {name!r}. {suggestion(name, TARGETS)}")
    target: Target = importlib.import_module(TARGETS[name], __name__).TARGET
    return target
