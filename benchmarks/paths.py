"""Times every other command, as a whole process, on a small and a large model: `python -m benchmarks.paths`."""

import os
import tempfile
from pathlib import Path

from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.process import Cost, run_python
from benchmarks.race import precompile
from benchmarks.registry import select
from benchmarks.report import number, table
from benchmarks.source import FROZEN_GRAPH, INPUTS_FILE, SAVED_MODEL, read_source

SMALL, LARGE = "digits", "resnet50"
SMALL_GRAPH, LARGE_GRAPH = "chain_10k", "inception_v3_frozen"
TIMEOUT_SECONDS = 600

# Run in another process, so that this one stays small.
WRITE_TEXT_GRAPH = """
import pathlib, sys
from toco_py.schema.protos import message
source, target = map(pathlib.Path, sys.argv[1:])
target.write_text(str(message("GraphDef").FromString(source.read_bytes())))
"""
WRITE_SAMPLES = """
import numpy, sys
numpy.savez(sys.argv[2], **{key: numpy.concatenate([*rows] * 8) for key, rows in numpy.load(sys.argv[1]).items()})
"""


def _commands(source: Path, activation_limit: int) -> dict[str, list[str | Path]]:
    """In the order in which they need each other's files."""
    convert: list[str | Path] = ["convert", source, "-o"]
    calibrated = ["--calibration", "samples.npz", "--quantize"]
    micro: list[str | Path] = ["convert", "int8.tflite", "--target", "micro", "-o"]
    return {
        "convert": [*convert, "float.tflite"],
        "--target gpu": [*convert, "out.tflite", "--target", "gpu"],
        "--runtime-version 2.10": [*convert, "out.tflite", "--runtime-version", "2.10"],
        "--task classify": [*convert, "out.tflite", "--task", "classify", "--mean", "0", "--std", "255"],
        ".tflite as input": ["convert", "float.tflite", "-o", "out.tflite"],
        **{
            f"--quantize {mode}": [*convert, "out.tflite", "--quantize", mode]
            for mode in ("float16", "dynamic", "int4")
        },
        "--quantize int8, 16 samples": [*convert, "int8.tflite", *calibrated, "int8"],
        "--quantize int16x8, 16 samples": [*convert, "out.tflite", *calibrated, "int16x8"],
        "verify, against NumPy": ["verify", source, "float.tflite", "--reference", "numpy"],
        "verify, against TensorFlow": ["verify", source, "float.tflite"],
        "inspect": ["inspect", source],
        "inspect --html, of the .tflite": ["inspect", "float.tflite", "--html", "page.html"],
        "dump, of the .tflite": ["dump", "float.tflite"],
        "--target vela, of the int8 .tflite": ["convert", "int8.tflite", "--target", "vela", "-o", "out.tflite"],
        "--target micro, of the int8 .tflite": [*micro, "micro.tflite"],
        "--activation-limit, of the same": [*micro, "out.tflite", "--activation-limit", str(activation_limit)],
        "export-c, of the file for Micro": ["export-c", "micro.tflite", "-o", "sources"],
    }


def _run(*arguments: str | Path) -> Cost:
    return run_python(arguments, Path("log"), TIMEOUT_SECONDS)


def _costs(model: Path, graph: Path, activation_limit: int) -> dict[str, Cost]:
    _run("-c", WRITE_SAMPLES, model / INPUTS_FILE, "samples.npz")
    _run("-c", WRITE_TEXT_GRAPH, graph / FROZEN_GRAPH, "graph.pbtxt")
    commands = _commands(model / SAVED_MODEL, activation_limit)
    commands["text graph"] = ["convert", "graph.pbtxt", "-o", "out.tflite", "--output", *read_source(graph)["outputs"]]
    return {name: _run("-m", "toco_py", *words) for name, words in commands.items()}


def main() -> None:
    names = [SMALL, SMALL_GRAPH, LARGE, LARGE_GRAPH]
    folders = [ensure_built(*select([name]), DEFAULT_CACHE.expanduser()) for name in names]
    precompile()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        columns = [_costs(*folders[:2], 1200), _costs(*folders[2:], 1_200_000)]
        os.chdir(Path(__file__).parent)
    rows = [
        [name, *(number(value) for costs in columns for value in (costs[name].seconds, costs[name].peak_bytes / 1e6))]
        for name in columns[0]
    ]
    print(table(["Path", f"{SMALL}, s", "MB", f"{LARGE}, s", "MB"], rows))
    print(f"\nThe text graphs are {SMALL_GRAPH} and {LARGE_GRAPH}.")


if __name__ == "__main__":
    main()
