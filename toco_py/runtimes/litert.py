"""Runs a file in LiteRT."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from toco_py.errors import ConversionError
from toco_py.schema.dtypes import STRING
from toco_py.silence import without_native_logs


class Session:
    """LiteRT's interpreter for a file's bytes, on values as they are stored. State carries over between runs."""

    def __init__(self, contents: bytes, threads: int = 1, uses_xnnpack: bool = True) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter, OpResolverType
        except ImportError:
            raise ConversionError("running a model needs LiteRT. Install it with: pip install ai-edge-litert") from None
        kernels = OpResolverType.AUTO if uses_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        with _refusing_failures():
            self.interpreter = Interpreter(
                model_content=contents, num_threads=threads, experimental_op_resolver_type=kernels
            )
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
