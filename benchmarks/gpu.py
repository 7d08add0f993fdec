"""Runs the CNNs and transformers on the GPU accelerator, in float16: `python -m benchmarks.gpu [NAME...]`."""

import argparse
from pathlib import Path

import numpy as np

import toco_py
from benchmarks.arrays import samples_of
from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.driver import select
from benchmarks.registry import MODELS
from benchmarks.report import table
from benchmarks.source import EXPECTED_FILE, FROZEN_GRAPH, INPUTS_FILE, SIGNATURE, read_source
from toco_py.runtimes.gpu import GpuError, GpuSession


def measure(folder: Path, target: str, quantize: str | None) -> list[str]:
    """The operators that are delegated, and the worst output's relative RMS error against TensorFlow."""
    source = read_source(folder)
    inputs, expected = (samples_of(dict(np.load(folder / name)))[0] for name in (INPUTS_FILE, EXPECTED_FILE))
    outputs = source["outputs"] if source["file"] == FROZEN_GRAPH else []
    signatures = [] if outputs else [SIGNATURE]
    model = folder / source["file"]
    result = toco_py.convert(model, outputs=outputs, signatures=signatures, target=target, quantize=quantize)
    try:
        gpu = GpuSession(result.contents)
        got = gpu.run_signature(SIGNATURE, inputs)
    except GpuError:
        return ["does not run", ""]
    errors = [np.linalg.norm(got[name] - want) / np.linalg.norm(want) for name, want in expected.items()]
    return [f"{gpu.delegation.delegated} of {gpu.delegation.operators}", f"{np.max(errors):.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["cnn", "transformer"], help="models or groups")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE.expanduser())
    parser.add_argument("--target", choices=("gpu", "litert"), default="gpu")
    parser.add_argument("--quantize", choices=("float16", "dynamic"))
    arguments = parser.parse_args()
    rows = [
        [model.name, *measure(ensure_built(model, arguments.cache), arguments.target, arguments.quantize)]
        for model in select(MODELS, arguments.names)
    ]
    print(table(["Model", "Operators on the GPU", "Error in float16"], rows))


if __name__ == "__main__":
    main()
