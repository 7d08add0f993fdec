"""Runs tflite-micro for `micro.py`, in a process of its own, as it aborts on some files and inputs.

Each request on the standard input is a pickled method name with arguments. The reply is the pickled result.
"""

import importlib
import os
import pickle
import sys
from typing import Any


class _Server:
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


def main() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever native code prints goes to the log
    server = _Server()
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            reply = True, getattr(server, method)(*arguments)
        except (RuntimeError, ValueError, IndexError) as error:
            print(error, file=sys.stderr, flush=True)
            reply = False, None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
