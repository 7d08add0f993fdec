"""Builds one model, in a process of its own: `python -m benchmarks.build NAME FOLDER`."""

import importlib
import sys
from pathlib import Path

from benchmarks.registry import KERAS_FILES, MODELS


def main(name: str, folder: str) -> None:
    (model,) = [each for each in (*MODELS, *KERAS_FILES) if each.name == name]
    module, function = model.builder.split(".")
    builder = getattr(importlib.import_module(f"benchmarks.models.{module}"), function)
    builder(Path(folder), *model.arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
