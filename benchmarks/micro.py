"""Memory on TFLite Micro, and operators that Vela leaves to the CPU, against the peer's int8 files.

python -m benchmarks.micro [-k WORD] [FILE.tflite ...]

Each built-in model is converted from its SavedModel. A named file stands for the peer's, and is converted itself.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tflite_micro import runtime

import toco_py
from benchmarks.cache import BUILD_TIMEOUT_SECONDS, DEFAULT_CACHE
from benchmarks.process import run_python
from benchmarks.source import SAVED_MODEL
from toco_py.deploy.firmware.arena import measure
from toco_py.importers.tflite.source import read_tflite
from toco_py.model import costs

MODELS = ("mobilenet_v2", "mobilenet_v1", "resnet", "squeezenet", "inception", "unet")
ENOUGH_BYTES = 1 << 26
COLUMNS = (
    "Model", "Peer: activations", "arena", "No limit: activations", "arena", "Half: activations", "arena",
    "multiply-adds", "Vela CPU operators: peer, ours",
)  # fmt: skip


def outputs(path: Path) -> list[np.ndarray]:
    graph, rng = read_tflite(path).graphs[0], np.random.default_rng(0)
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=ENOUGH_BYTES)
    for index, x in enumerate(graph.inputs):
        interpreter.set_input(rng.uniform(-128, 128, costs.smallest_shape(x)).astype(x.dtype), index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(len(graph.outputs))]


def multiply_adds(path: Path) -> int:
    return sum(map(costs.multiply_adds, read_tflite(path).graphs[0]))


def cpu_operators(path: Path, scratch: Path) -> str:
    command = [sys.executable, "-m", "ethosu.vela", path, "--accelerator-config=ethos-u55-128", "--output-dir", scratch]
    count = re.search(r"CPU operators = (\d+)", subprocess.run(command, capture_output=True, text=True).stdout)
    return count[1] if count else "fails"


def compare(name: str, peer: Path, source: Path, scratch: Path, **options: object) -> list[str]:
    whole, half, for_vela = (scratch / f"{each}.tflite" for each in ("whole", "half", "for_vela"))
    base = measure(peer)

    def sizes(path: Path) -> list[str]:
        ours = measure(path)
        return [f"{a:,} ({a / b:.2f}x)" for a, b in ((ours.activations, base.activations), (ours.size, base.size))]

    toco_py.convert(source, whole, target="micro", **options)
    toco_py.convert(source, for_vela, target="vela", **options)
    try:
        toco_py.convert(whole, half, target="micro", activation_limit=base.activations // 2)
    except toco_py.ConversionError:
        split = ["out of reach", "", ""]
    else:
        if not all(map(np.array_equal, outputs(half), outputs(peer if source == peer else whole))):
            sys.exit(f"{name}: splitting changed the results")
        split = [*sizes(half), f"{multiply_adds(half) / multiply_adds(peer) - 1:+.1%}"]
    vela = ", ".join(cpu_operators(path, scratch) for path in (peer, for_vela))
    return [name, f"{base.activations:,}", f"{base.size:,}", *sizes(whole), *split, vela]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE.tflite")
    parser.add_argument("-k", default="", metavar="WORD", help="only the built-in models whose name contains this")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE / "micro")
    arguments = parser.parse_args()
    cache, names = arguments.cache.expanduser(), [name for name in MODELS if arguments.k in name]
    if missing := [name for name in names if not (cache / name / "peer.tflite").exists()]:
        cache.mkdir(parents=True, exist_ok=True)
        run_python(["-m", "benchmarks.micro_models", cache, *missing], cache / "build.log", BUILD_TIMEOUT_SECONDS)

    def show(cells: list[str] | tuple[str, ...]) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    show(COLUMNS)
    show(["---"] + ["---:"] * (len(COLUMNS) - 1))
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            folder = cache / name
            int8 = {"quantize": "int8", "input_type": "int8", "output_type": "int8"}
            source, samples = folder / SAVED_MODEL, folder / "calibration.npz"
            show(compare(name, folder / "peer.tflite", source, Path(scratch), calibration=samples, **int8))
        for path in arguments.files:
            show(compare(path.stem, path, path, Path(scratch)))


if __name__ == "__main__":
    main()
