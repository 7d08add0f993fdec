"""Runs a model in LiteRT, with any of its intermediate tensors in view."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from toco_py.errors import ConversionError
from toco_py.exporters.tflite import tensors_of, write_model
from toco_py.model import Array, Graph, Model, Quantization, Signature
from toco_py.schema.dtypes import RESOURCE, STRING, VARIANT


def load_interpreter(contents: bytes, delegate: bool = True, threads: int = 1) -> Any:
    """LiteRT's interpreter for a file's bytes, with or without XNNPACK."""
    try:
        from ai_edge_litert import interpreter as litert
    except ImportError:
        raise ConversionError("running a model needs LiteRT. Install it with: pip install ai-edge-litert") from None
    kernels = litert.OpResolverType.AUTO if delegate else litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with refusing_failures():
        return litert.Interpreter(model_content=contents, num_threads=threads, experimental_op_resolver_type=kernels)


@contextmanager
def refusing_failures() -> Iterator[None]:
    """Turns the runtime's complaints into a refusal."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        lacks_kernel = "custom op" in reason or "Select TensorFlow" in reason
        way_out = "Cut that operator off with --output" if lacks_kernel else "Check the inputs' shapes and values"
        raise ConversionError(f"LiteRT cannot run the model: {reason}. {way_out}") from None


@contextmanager
def without_banner() -> Iterator[None]:
    """XNNPACK announces itself on the standard error, from native code."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def computed_arrays(graph: Graph) -> list[Array]:
    """All that a Runner can watch in a graph."""
    return [x for op in graph for x in op.outputs if x.dtype not in (RESOURCE, VARIANT)]


class Runner:
    """Runs one legal, sorted graph, which may be a loop's body. State carries over from one run to the next.

    `run` returns the graph's inputs and outputs and the `watched` arrays, as they are stored (see `real_values`).
    """

    def __init__(self, graph: Graph, watched: Iterable[Array] = (), delegate: bool = True, threads: int = 1) -> None:
        self.graph = graph
        outputs = list(graph.outputs)
        # As outputs they survive both the delegate's fusions and the reuse of memory.
        self._seen = list(dict.fromkeys([*outputs, *(x for x in watched if x.producer)]))
        graph.outputs = self._seen
        try:
            file = io.BytesIO()
            write_model(Model([Signature("", graph, [], [])]), file)
            self._indices = {array: index for index, array in enumerate(tensors_of(graph))}
        finally:
            graph.outputs = outputs
        self._inputs = list(graph.inputs)
        self._interpreter = load_interpreter(file.getvalue(), delegate, threads)
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, inputs: Sequence[np.ndarray]) -> dict[Array, np.ndarray]:
        interpreter, shapes = self._interpreter, [value.shape for value in inputs]
        with refusing_failures():
            if shapes != self._shapes:
                for x, shape in zip(self._inputs, shapes, strict=True):
                    interpreter.resize_tensor_input(self._indices[x], shape)
                with without_banner():
                    interpreter.allocate_tensors()
                self._shapes = shapes
            for x, value in zip(self._inputs, inputs, strict=True):
                if value.size:
                    interpreter.set_tensor(
                        self._indices[x], value.astype("S") if value.dtype == STRING and not value.ndim else value
                    )
            interpreter.invoke()
            values = dict(zip(self._inputs, inputs, strict=True))
            return values | {x: self._read(x) for x in self._seen if x not in values}

    def _read(self, x: Array) -> np.ndarray:
        if x.is_constant:
            return x.data
        try:
            return np.asarray(self._interpreter.get_tensor(self._indices[x]), STRING if x.dtype == STRING else None)
        except ValueError:  # an empty tensor has no memory
            shape = next(
                each["shape"] for each in self._interpreter.get_output_details() if each["index"] == self._indices[x]
            )
            if shape.prod():
                raise
            return np.empty(shape, x.dtype)


def real_values(x: Array, stored: np.ndarray) -> np.ndarray:
    """The numbers that an array's stored values stand for."""
    quantization = x.quantization
    if quantization is None or stored.dtype.kind == "f":
        return stored
    stored = stored.view(stored.dtype[0]) if stored.dtype.names else stored
    scale, zero_point = quantization.scale.astype(np.float32), quantization.zero_point.astype(np.float32)
    if quantization.block_size:
        blocks = stored.reshape(scale.size, -1)
        return np.reshape((blocks - zero_point.reshape(-1, 1)) * scale.reshape(-1, 1), stored.shape)
    shape = _broadcasting_shape(quantization, stored.ndim)
    return np.asarray((stored.astype(np.float32) - zero_point.reshape(shape)) * scale.reshape(shape))


def stored_values(x: Array, real: np.ndarray) -> np.ndarray:
    """The nearest values that an array can store."""
    if x.quantization is None or x.dtype.kind == "f":
        return real
    limits = np.iinfo(x.dtype)
    shape = _broadcasting_shape(x.quantization, real.ndim)
    steps = np.rint(real / x.quantization.scale.reshape(shape)) + x.quantization.zero_point.reshape(shape)
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(x.dtype)


def _broadcasting_shape(quantization: Quantization, rank: int) -> list[int]:
    return [-1 if axis == quantization.axis else 1 for axis in range(rank)]
