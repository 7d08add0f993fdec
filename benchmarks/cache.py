"""The folder of built models. Delete a model's folder to have it built again."""

import shutil
from pathlib import Path

from benchmarks.process import run_python
from benchmarks.registry import Model
from benchmarks.source import DESCRIPTION_FILE

DEFAULT_CACHE = Path("~/.cache/toco_py/benchmarks")
BUILD_TIMEOUT_SECONDS = 3600  # Includes downloading weights.


def ensure_built(model: Model, cache: Path) -> Path:
    folder = cache / model.name
    if not (folder / DESCRIPTION_FILE).exists():
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        run_python(["-m", "benchmarks.build", model.name, folder], folder / "build.log", BUILD_TIMEOUT_SECONDS)
    return folder
