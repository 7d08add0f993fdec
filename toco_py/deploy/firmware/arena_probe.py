"""Prints the smallest arena in which tflite-micro loads a file, and the bytes of it that hold activations.

The runtime aborts on some files and reports only from native code, so this runs as a process of its own:
python arena_probe.py MODEL.tflite ENOUGH_BYTES
"""

import importlib
import os
import re
import sys
import tempfile
from typing import Any

_STEP = 16


def _load(size: int) -> Any:
    return importlib.import_module("tflite_micro").runtime.Interpreter.from_file(sys.argv[1], arena_size=size)


def _loads(size: int) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        _load(size)
        os._exit(0)
    finally:
        os._exit(1)


def main() -> None:
    enough = int(sys.argv[2])
    interpreter = _load(enough)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        interpreter.print_allocations()
        log.seek(0)
        total, head = map(int, re.findall(rb"allocation (?:total|head) (\d+)", log.read()))
    # Setting up can need more room than running does.
    low, high = total - _STEP, total
    while high < enough and not _loads(high):
        low, high = high, high + 2 * (high - low)
    while high - low > _STEP:
        middle = low + (high - low) // (2 * _STEP) * _STEP
        low, high = (low, middle) if _loads(middle) else (middle, high)
    print(high, head)


if __name__ == "__main__":
    main()
