"""tflite-micro, as `micro.py` runs it in a `Worker`: it aborts on some files and inputs."""

import importlib
from typing import Any


class Server:
    def __init__(self) -> None:
        self._runtime = importlib.import_module("tflite_micro").runtime
        self._interpreter: Any = None
        self._output_count = 0

    def load(self, contents: bytes, arena_size: int) -> None:
        self._interpreter = self._runtime.Interpreter.from_bytes(contents, arena_size=arena_size)
        self._output_count = self._runtime.schema_fb.Model.GetRootAsModel(contents, 0).Subgraphs(0).OutputsLength()

    def run(self, inputs: list[Any]) -> list[Any]:
        for index, value in enumerate(inputs):
            if value.size:
                self._interpreter.set_input(value, index)
        self._interpreter.invoke()
        return [self._interpreter.get_output(index) for index in range(self._output_count)]

    def print_allocations(self) -> None:
        self._interpreter.print_allocations()
