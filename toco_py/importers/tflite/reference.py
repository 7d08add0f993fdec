"""Runs a .tflite source in LiteRT, for `verify`."""

from __future__ import annotations

from collections.abc import Collection

from toco_py.importers.request import Request
from toco_py.importers.source import Source, Values
from toco_py.model import Graph
from toco_py.runtimes.runner import Runner, run_watching, watching
from toco_py.runtimes.shipped import ShippedFile


class LiteRTReference:
    name = "the source file in LiteRT"

    def __init__(self, source: Source, request: Request) -> None:
        self._part, self._whole = source.read(request, {}), source.read(Request(), {})
        self._file = ShippedFile(source.path, self._whole)
        self._runners: dict[Graph, Runner] = {}

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        part, whole = self._part.signature(key), self._whole.signature(key)
        if not watched and {*part.inputs} == {*whole.inputs} and {*part.outputs} <= {*whole.outputs}:
            return dict(zip(whole.outputs, self._file.run(whole, [inputs[name] for name in whole.inputs]), strict=True))
        if part.graph not in self._runners:
            self._runners[part.graph] = watching(part.graph, watched)
        return run_watching(self._runners[part.graph], part, [inputs[name] for name in part.inputs])
