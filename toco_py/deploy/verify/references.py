"""The reference that needs no framework, and the choice between it and a source's own."""

import importlib.util
from collections.abc import Collection

from toco_py.errors import ConversionError
from toco_py.importers.request import Request
from toco_py.importers.source import Reference, Source, Values
from toco_py.model import Model, weights
from toco_py.runtimes.evaluation import Evaluator
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import resolve
from toco_py.transforms.target import Target


class NumPyReference:
    """The source as it is lowered, before any simplification, fusion or quantization."""

    name = "the source graph evaluated in NumPy"

    def __init__(self, source: Source, request: Request) -> None:
        self._model = lowered(source, request)
        self._evaluator = Evaluator()
        constants = (x.base for graph in self._model.graphs for op in graph for x in op.inputs if x.is_constant)
        self._mapped_weights = list({weights.mapping_of(data): data for data in constants}.values())  # one a file

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        _, graph, input_names, output_names = self._model.signature(key)
        kept = {x for op in graph for x in op.outputs if x.name in watched} if watched else ()
        values = self._evaluator.trace(graph, [inputs[name] for name in input_names], kept)
        for data in self._mapped_weights:
            weights.release(data)
        seen = {x.name: value for x, value in values.items() if x.name in watched}
        return seen | {name: values[x] for name, x in zip(output_names, graph.outputs, strict=True)}


def lowered(source: Source, request: Request) -> Model:
    return resolve(source, request, Options(), Target(), Observer())


def default_choice(source: Source, request: Request) -> str:
    """The source's own framework, if that is installed and would only compute."""
    if source.framework and importlib.util.find_spec(source.framework) and source.is_safe_to_run(request):
        return source.framework
    return "numpy"


def open_reference(source: Source, request: Request, choice: str) -> Reference:
    """`choice` is numpy or the source's framework. A .tflite source runs in LiteRT whatever it is."""
    if source.holds_builtins or choice == source.framework:
        return source.reference(request)
    if choice != "numpy":
        choices = " or ".join(filter(None, [source.framework, "numpy"]))
        raise ConversionError(f"{choice!r} is not a reference for {source.path}. Choose {choices}")
    return NumPyReference(source, request)
