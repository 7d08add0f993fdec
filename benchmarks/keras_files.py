"""Races the conversion of Keras files against loading them for the peer: `python -m benchmarks.keras_files [NAME...]`.

Each is a whole process. Our file is also set beside the one that we make from the model's SavedModel.
"""

import argparse
import json
from pathlib import Path

from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.process import Cost, run_python
from benchmarks.race import precompile
from benchmarks.registry import KERAS_FILES, Model
from benchmarks.report import number, table
from benchmarks.results import FileFacts
from benchmarks.source import SAVED_MODEL, SIGNATURE

TIMEOUT_SECONDS = 600
# As in a plain install, where there is no framework to fall back on.
OURS = "import sys; sys.modules.update(tensorflow=None, keras=None); import toco_py.__main__"
PEER = """
import os, pathlib, sys
source, output = sys.argv[1:]
os.environ["TF_USE_LEGACY_KERAS"] = str(int(source.endswith(".h5")))
import tensorflow as tf
model = tf.keras.models.load_model(source, compile=False)
pathlib.Path(output).write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""
HEADINGS = [
    "Model", "toco_py, s", "Peer, s", "Speed-up", "toco_py, MB", "Peer, MB", "Error",
    "Operators", "From the SavedModel", "Size over that file's", "Inference time over that file's",
]  # fmt: skip


def _row(model: Model, cache: Path, repeats: int) -> list[str]:
    folder = ensure_built(model, cache)
    (source,) = folder.glob("model.*")
    ours, exported, answer = folder / "ours.tflite", folder / "exported.tflite", folder / "answer.json"

    def run(*arguments: str | Path) -> Cost:
        return run_python(arguments, folder / "log", TIMEOUT_SECONDS)

    def fastest(*arguments: str | Path) -> Cost:
        return min((run(*arguments) for _ in range(repeats)), key=lambda cost: cost.seconds)

    def ask_runtime(action: str, *files: Path) -> object:
        run("-m", "benchmarks.runtime", action, answer, folder, *files)
        return json.loads(answer.read_text("utf-8"))

    run("-c", OURS, "convert", folder / SAVED_MODEL, "-o", exported, "--signature", SIGNATURE)
    cost = fastest("-c", OURS, "convert", source, "-o", ours)
    peer = fastest("-c", PEER, source, folder / "peer.tflite")
    facts, twin = (FileFacts(**ask_runtime("examine", file)) for file in (ours, exported))
    seconds, twin_seconds = ask_runtime("time", ours, exported)
    figures = [cost.seconds, peer.seconds, peer.seconds / cost.seconds, cost.peak_bytes / 1e6, peer.peak_bytes / 1e6]
    counts = [str(facts.operators), str(twin.operators)]
    ratios = [f"{ours.stat().st_size / exported.stat().st_size:.2f}", f"{seconds / twin_seconds:.2f}"]
    return [model.name, *map(number, figures), f"{facts.error:.0e}", *counts, *ratios]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.keras_files", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(model.name for model in KERAS_FILES))
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="models and logs (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=1, help="convert this often and keep the fastest run")
    options = parser.parse_args()
    precompile()
    models = [model for model in KERAS_FILES if model.name in options.names or not options.names]
    print(table(HEADINGS, [_row(model, options.cache.expanduser(), options.repeats) for model in models]))


if __name__ == "__main__":
    main()
