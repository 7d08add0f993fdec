"""Runs one graph with any of its intermediate tensors in view."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from toco_py.exporters.tflite import write_model
from toco_py.model import Array, Graph, Model, Signature
from toco_py.model.quantized import real_values, stored_values
from toco_py.runtimes.litert import Session
from toco_py.schema.dtypes import RESOURCE, VARIANT


class Interpreter(Protocol):
    """A loaded file. It takes and gives values as they are stored, and state carries over between runs."""

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs the first subgraph, which needs no signature."""

    def run_signature(self, key: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]: ...


Runtime = Callable[[bytes, int], Interpreter]  # loads a file's bytes, for so many threads


def computed_arrays(graph: Graph) -> list[Array]:
    """All that a Runner can watch in a graph."""
    return [x for op in graph for x in op.outputs if x.dtype not in (RESOURCE, VARIANT)]


class Runner:
    """Runs one legal, sorted graph, which may be a loop's body. State carries over from one run to the next.

    `run` returns the graph's inputs and outputs and the `watched` arrays, as they are stored (see `real_values`).
    """

    def __init__(
        self, graph: Graph, watched: Iterable[Array] = (), threads: int = 1, runtime: Runtime = Session
    ) -> None:
        self.graph = graph
        outputs = list(graph.outputs)
        # As outputs they survive both the delegate's fusions and the reuse of memory.
        self._seen = list(dict.fromkeys([*outputs, *(x for x in watched if x.producer)]))
        graph.outputs = self._seen
        try:
            file = io.BytesIO()
            write_model(Model([Signature("", graph, [], [])]), file)
        finally:
            graph.outputs = outputs
        self._inputs = list(graph.inputs)
        self._session = runtime(file.getvalue(), threads)

    def run(self, inputs: Sequence[np.ndarray]) -> dict[Array, np.ndarray]:
        values = dict(zip(self._inputs, inputs, strict=True))
        return values | {x: y for x, y in zip(self._seen, self._session.run(inputs), strict=True) if x not in values}


def watching(graph: Graph, names: Collection[str], runtime: Runtime = Session) -> Runner:
    return Runner(graph, [x for x in computed_arrays(graph) if x.name in names], runtime=runtime)


def run_watching(runner: Runner, signature: Signature, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The real values of the watched tensors and of the outputs, by name."""
    graph = signature.graph
    stored = runner.run([stored_values(x, value) for x, value in zip(graph.inputs, inputs, strict=True)])
    named = {x.name: x for x in stored if x.producer} | dict(zip(signature.outputs, graph.outputs, strict=True))
    return {name: real_values(x, stored[x]) for name, x in named.items()}
