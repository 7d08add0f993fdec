import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support import ROOT, RUNTIMES, floats, invoke, v1
from toco_py.cli import main

WEIGHTS = floats(64, 32)


class Finished(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *words):
        self._capture.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *self._capture.readouterr())

    def succeeds(self, *words):
        finished = self(*words)
        assert finished.status == 0, finished
        return finished.out

    def refuses(self, *words):
        """The message, which must be short. No file in the working folder may change."""
        before = _files()
        status, _, message = self(*words)
        assert status in (1, 2)
        assert message.startswith("toco-py: error: ")
        assert len(message.splitlines()) <= 6
        assert _files() == before
        return message


def _files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def in_new_process(code, *words, hidden=(), **settings):
    """Runs Python code as if the `hidden` packages were not installed."""
    start = f"import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules.update(dict.fromkeys({list(hidden)}))\n"
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings
    return subprocess.run([sys.executable, "-c", start + code, *map(str, words)], timeout=120, **settings)


def toco_in_new_process(*words, **settings):
    return in_new_process("from toco_py.cli import main; sys.exit(main())", *words, **settings)


def freeze(path, build):
    """Writes the graph that `build` makes."""
    with v1.Graph().as_default() as graph:
        build()
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())
    return path


def dense_graph(path="m.pb", weights=WEIGHTS):
    """y = tanh(hidden) * scale, where hidden = relu(x @ weights)."""

    def build():
        x, scale = v1.placeholder("float32", [None, 64], "x"), v1.placeholder("float32", None, "scale")
        v1.multiply(v1.tanh(v1.nn.relu(v1.matmul(x, weights), "hidden"), "squashed"), scale, "y")

    return freeze(path, build)


def dense_answer(x, scale):
    return np.tanh(np.maximum(x @ WEIGHTS, 0)) * scale


def run_file(path, *inputs):
    return invoke(RUNTIMES["LiteRT with XNNPACK"](Path(path).read_bytes()), inputs)
