"""Shows whether time is linear in the size of ONNX and Keras models: `python -m benchmarks.growth [NAME...]`.

Each conversion is a whole process, start-up included. The smaller file of each pair is run, and must be right.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.process import Cost, run_python
from benchmarks.race import precompile
from benchmarks.report import number, table

TIMEOUT_SECONDS = 600
ONNX_NODES, KERAS_LAYERS = 100_000, 10_000
CHECK = """
import sys, numpy
from ai_edge_litert.interpreter import Interpreter
from benchmarks.arrays import relative_error
sample = numpy.load(sys.argv[2])
(y,) = Interpreter(sys.argv[1]).get_signature_runner()(x=sample["x"]).values()
error = relative_error(y, sample["y"])
sys.exit(f"Error: the result is off by {error:.1e}" if error > 1e-4 else 0)
"""


class Case(NamedTuple):
    writer: str  # A module that writes a model, and a sample if it is given a path for one.
    shape: str
    suffix: str
    size: int

    @property
    def name(self) -> str:
        return self.shape + self.suffix


CASES = [
    *(
        Case("benchmarks.models.scale_onnx", shape, ".onnx", ONNX_NODES)
        for shape in ("chain", "wide_concat", "residual", "open_batch", "branches", "functions")
    ),
    *(
        Case("benchmarks.models.scale_keras", shape, suffix, KERAS_LAYERS)
        for shape, suffix in (("chain", ".keras"), ("wide_concat", ".h5"), ("shared", ".keras"), ("nested", ".h5"))
    ),
]


def _row(case: Case, folder: Path) -> list[str]:
    source, converted, sample = folder / case.name, folder / "model.tflite", folder / "sample.npz"

    def run(*arguments: str | Path) -> Cost:
        return run_python(arguments, folder / "log", TIMEOUT_SECONDS)

    run("-m", case.writer, case.shape, str(case.size // 10), source, sample)
    small = run("-m", "toco_py", "convert", source, "-o", converted)
    run("-c", CHECK, converted, sample)
    run("-m", case.writer, case.shape, str(case.size), source)
    full = run("-m", "toco_py", "convert", source, "-o", converted)
    figures = [case.size, small.seconds, full.seconds, full.seconds / small.seconds, full.peak_bytes / 1e6]
    return [case.name, *map(number, figures)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(case.name for case in CASES))
    names = parser.parse_args().names
    precompile()
    with tempfile.TemporaryDirectory() as folder:
        rows = [_row(case, Path(folder)) for case in CASES if case.name in names or not names]
    print(table(["Model", "Nodes or layers", "A tenth, s", "All, s", "Ratio", "All, MB"], rows))


if __name__ == "__main__":
    main()
