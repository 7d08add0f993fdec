"""A .tflite file, run byte for byte as it will be shipped."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError, listing
from toco_py.model import Model, Signature
from toco_py.model.quantized import real_values, stored_values
from toco_py.runtimes.litert import Session
from toco_py.runtimes.runner import Runtime

# The custom operators that LiteRT's own resolver registers.
_CUSTOM_KERNELS = {"AudioSpectrogram", "Mfcc", "NumericVerify", "TFLite_Detection_PostProcess"}


class ShippedFile:
    """Takes and gives real values, whatever the file stores. State carries over from one run to the next."""

    def __init__(self, path: Path, model: Model, runtime: Runtime = Session) -> None:
        kinds = [op.kind for graph in model.graphs for op in graph if isinstance(op.kind, ops.Custom)]
        missing = sorted({kind.name for kind in kinds} - _CUSTOM_KERNELS)
        self.session = runtime(path.read_bytes(), 1)
        if missing and isinstance(self.session, Session):
            raise ConversionError(
                f"the file cannot run here, as LiteRT has no kernels for {listing(missing)}."
                " Convert a part without them, using --input and --output"
            )
        self._first = model.signatures[0].graph

    def run(self, signature: Signature, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        graph = signature.graph
        stored = [stored_values(x, value) for x, value in zip(graph.inputs, inputs, strict=True)]
        if graph is self._first:
            results = self.session.run(stored)
        else:
            named = self.session.run_signature(signature.key, dict(zip(signature.inputs, stored, strict=True)))
            results = [named[name] for name in signature.outputs]
        return [real_values(x, value) for x, value in zip(graph.outputs, results, strict=True)]
