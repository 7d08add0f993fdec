"""A .tflite file, run byte for byte as it will be shipped."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError, listing
from toco_py.exporters import runtime
from toco_py.importers.request import Request
from toco_py.importers.tflite import open_tflite
from toco_py.model import Model, Signature
from toco_py.schema.dtypes import STRING
from toco_py.schema.litert import FILE_IDENTIFIER

# The custom operators that LiteRT's own resolver registers.
_CUSTOM_KERNELS = {"AudioSpectrogram", "Mfcc", "NumericVerify", "TFLite_Detection_PostProcess"}


def is_tflite(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == FILE_IDENTIFIER


def read_tflite(path: Path) -> Model:
    if not is_tflite(path):
        raise ConversionError(f"{path} is not a .tflite file. Name the source first, and the converted file second")
    return open_tflite(path).read(Request(), {})


class ShippedFile:
    """Takes and gives real values, whatever the file stores. State carries over from one run to the next."""

    def __init__(self, path: Path, model: Model, delegate: bool = True, threads: int = 1) -> None:
        kinds = [op.kind for graph in model.graphs for op in graph if isinstance(op.kind, ops.Custom)]
        if missing := sorted({kind.name for kind in kinds} - _CUSTOM_KERNELS):
            raise ConversionError(
                f"the file cannot run here, as LiteRT has no kernels for {listing(missing)}."
                " Convert a part without them, using --input and --output"
            )
        self.interpreter = runtime.load_interpreter(path.read_bytes(), delegate, threads)
        self._first = model.signatures[0].graph
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, signature: Signature, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        graph = signature.graph
        stored = [runtime.stored_values(x, value) for x, value in zip(graph.inputs, inputs, strict=True)]
        # LiteRT would read a scalar object as its address.
        stored = [value.astype("S") if value.dtype == STRING and not value.ndim else value for value in stored]
        with runtime.refusing_failures(), runtime.without_banner():
            if graph is self._first:
                results = self._run_first(stored)
            else:
                runner = self.interpreter.get_signature_runner(signature.key)
                named = runner(**dict(zip(signature.inputs, stored, strict=True)))
                results = [named[name] for name in signature.outputs]
        return [
            runtime.real_values(x, np.asarray(value, STRING if x.dtype == STRING else None))
            for x, value in zip(graph.outputs, results, strict=True)
        ]

    def _run_first(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The first subgraph needs no signature."""
        interpreter, shapes = self.interpreter, [value.shape for value in inputs]
        indices = [detail["index"] for detail in interpreter.get_input_details()]
        if shapes != self._shapes:
            for index, shape in zip(indices, shapes, strict=False):
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for index, value in zip(indices, inputs, strict=False):
            if value.size:
                interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [
            np.empty(each["shape"], each["dtype"]) if 0 in each["shape"] else interpreter.get_tensor(each["index"])
            for each in interpreter.get_output_details()
        ]
