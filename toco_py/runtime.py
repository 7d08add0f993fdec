"""Runs a model in LiteRT, with any of its intermediate tensors in view."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from toco_py.errors import ConversionError
from toco_py.exporters.tflite import write_model
from toco_py.model import Array, Graph, Model, Signature
from toco_py.schema.dtypes import RESOURCE, STRING, VARIANT
from toco_py.silence import without_native_logs


class Session:
    """LiteRT's interpreter for a file's bytes, on values as they are stored. State carries over between runs."""

    def __init__(self, contents: bytes, threads: int = 1) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError:
            raise ConversionError("running a model needs LiteRT. Install it with: pip install ai-edge-litert") from None
        with _refusing_failures():
            self.interpreter = Interpreter(model_content=contents, num_threads=threads)
            self._inputs = [each["index"] for each in self.interpreter.get_input_details()]
            self._outputs = [each["index"] for each in self.interpreter.get_output_details()]
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs the first subgraph, which needs no signature."""
        interpreter, shapes = self.interpreter, [value.shape for value in inputs]
        with _refusing_failures():
            if shapes != self._shapes:
                for index, shape in zip(self._inputs, shapes, strict=False):
                    interpreter.resize_tensor_input(index, shape)
                with without_native_logs():
                    interpreter.allocate_tensors()
                self._shapes = shapes
            for index, value in zip(self._inputs, inputs, strict=False):
                if value.size:
                    interpreter.set_tensor(index, _fed(value))
            interpreter.invoke()
            return [_fetched(self._read(index)) for index in self._outputs]

    def run_signature(self, key: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with _refusing_failures(), without_native_logs():
            results = self.interpreter.get_signature_runner(key)(**{name: _fed(x) for name, x in inputs.items()})
        return {name: _fetched(value) for name, value in results.items()}

    def _read(self, index: int) -> Any:
        try:
            return self.interpreter.get_tensor(index)
        except ValueError:  # an empty tensor has no memory
            details = self.interpreter.get_output_details()[self._outputs.index(index)]
            if details["shape"].prod():
                raise
            return np.empty(details["shape"], details["dtype"])


def _fed(value: np.ndarray) -> np.ndarray:
    """LiteRT would read a scalar object as its address."""
    return value.astype("S") if value.dtype == STRING and not value.ndim else value


def _fetched(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return np.asarray(value, STRING) if array.dtype.kind == "S" else array


@contextmanager
def _refusing_failures() -> Iterator[None]:
    """Turns the runtime's complaints into a refusal."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        lacks_kernel = "custom op" in reason or "Select TensorFlow" in reason
        way_out = "Cut that operator off with --output" if lacks_kernel else "Check the inputs' shapes and values"
        raise ConversionError(f"LiteRT cannot run the model: {reason}. {way_out}") from None


def computed_arrays(graph: Graph) -> list[Array]:
    """All that a Runner can watch in a graph."""
    return [x for op in graph for x in op.outputs if x.dtype not in (RESOURCE, VARIANT)]


class Runner:
    """Runs one legal, sorted graph, which may be a loop's body. State carries over from one run to the next.

    `run` returns the graph's inputs and outputs and the `watched` arrays, as they are stored (see `real_values`).
    """

    def __init__(self, graph: Graph, watched: Iterable[Array] = (), threads: int = 1) -> None:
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
        self._session = Session(file.getvalue(), threads)

    def run(self, inputs: Sequence[np.ndarray]) -> dict[Array, np.ndarray]:
        values = dict(zip(self._inputs, inputs, strict=True))
        return values | {x: y for x, y in zip(self._seen, self._session.run(inputs), strict=True) if x not in values}
