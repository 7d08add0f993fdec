"""Race toco_py against onnx2tf ("the peer"), with its default settings, and print the figures as Markdown.

Models are built on first use. The exit status is 1 if one cannot be built, or one of our files is missing or wrong.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import driver, report
from benchmarks.cache import BUILD_TIMEOUT_SECONDS, DEFAULT_CACHE
from benchmarks.process import Cost, run_python
from benchmarks.pytorch.registry import MODEL_FILE, MODELS, SAMPLES_FILE, Model
from benchmarks.race import Arguments, Race
from benchmarks.results import Entry, any_failed, not_built

ERROR_METHOD = "from onnxruntime over the largest value of that output, in two calls that differ in every open size"


class OnnxRace(Race):
    runtime = "benchmarks.pytorch.runtime"

    def convert_with_peer(self, output: Path) -> Cost:
        """It overwrites its input, so it gets a copy."""
        with tempfile.TemporaryDirectory() as scratch:
            for file in self.folder.glob(f"{MODEL_FILE}*"):
                shutil.copy(file, scratch)
            arguments: Arguments = ["-m", "onnx2tf", "-i", Path(scratch, MODEL_FILE), "-o", scratch]
            cost = self.timed(arguments, output, self.options.onnx2tf)
            for file in Path(scratch).glob("*_float32.tflite"):
                shutil.move(file, output)
        return cost


def _build_missing(models: Sequence[Model], cache: Path, python: str) -> None:
    if missing := [model.name for model in models if not (cache / model.name / SAMPLES_FILE).exists()]:
        cache.mkdir(parents=True, exist_ok=True)
        arguments: Arguments = ["-m", "benchmarks.pytorch.build", cache, *missing]
        run_python(arguments, cache / "build.log", BUILD_TIMEOUT_SECONDS, python)


def _race(model: Model, options: argparse.Namespace) -> dict[str, Entry]:
    folder = options.cache / model.name
    if not (folder / SAMPLES_FILE).exists():
        return not_built(f"see {options.cache / 'build.log'}")
    race = OnnxRace(folder / MODEL_FILE, options)
    race.most_error = model.most_error
    return race.run()


def main() -> int:
    parser = driver.make_parser("benchmarks.pytorch", __doc__, DEFAULT_CACHE.with_name("pytorch"))
    for flag, packages in ("--onnx2tf", "onnx2tf"), ("--torch", "torch, transformers 5, onnxscript and onnxruntime"):
        needed = f"a Python that has {packages} (default: this one)"
        parser.add_argument(flag, default=sys.executable, metavar="PYTHON", help=needed)
    options, models = driver.parse(parser, MODELS)
    _build_missing(models, options.cache, options.torch)
    results = driver.race_all(models, options, lambda model: _race(model, options))
    print(report.render(results, ERROR_METHOD, options.reuse_peer))
    return int(any_failed(results))


if __name__ == "__main__":
    sys.exit(main())
