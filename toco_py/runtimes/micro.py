"""Runs a file in TFLite Micro, from the optional `tflite-micro` package."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from toco_py.errors import ConversionError
from toco_py.runtimes.worker import Worker

_ALIGNMENT = 16
_AMPLE_ARENA = 1 << 28  # pages that are never touched cost nothing
_LONGEST_COMPLAINT = 300


class MicroError(ConversionError):
    """TFLite Micro refused a file or its inputs, or aborted."""

    def __init__(self, reason: str) -> None:
        way_out = "Check the inputs' values, or cut the operator that fails off with --output"
        super().__init__(f"TFLite Micro cannot run the model: {reason}. {way_out}")
        self.reason = reason


class ArenaUse(NamedTuple):
    least: int  # the smallest arena that loads the file; setting up can need more room than running does
    activations: int  # with the kernels' scratch buffers


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def _new_worker() -> Worker:
    return Worker("toco_py.runtimes.micro_worker", _failure)


def _failure(log: str, has_aborted: bool) -> MicroError:
    said = " ".join(log.split())[:_LONGEST_COMPLAINT].rstrip(".")
    if not has_aborted:
        return MicroError(said)
    return MicroError(f"it aborted ({said})" if said else "it aborted")


class MicroSession:
    """Micro's interpreter for a file's bytes, on values as they are stored. State carries over between runs."""

    def __init__(self, contents: bytes) -> None:
        self._worker = _new_worker()
        self._worker.call("load", contents, _AMPLE_ARENA)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [np.asarray(value, order="C") for value in inputs]
        return list(self._worker.call("run", arrays))

    def run_signature(self, key: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        raise ConversionError(f"TFLite Micro runs only the first signature, not {key!r}. Choose it with --signature")


def measure_arena(contents: bytes, guess: int) -> ArenaUse:
    """Tries sizes, as the runtime tells only what it keeps. With a right guess, that takes few tries."""
    worker = _new_worker()
    worker.call("load", contents, _AMPLE_ARENA)
    worker.call("print_allocations")
    total, head = map(int, re.findall(r"allocation (?:total|head) (\d+)", worker.log()))

    def loads(size: int) -> bool:
        nonlocal worker
        worker = _new_worker() if worker.has_ended else worker
        try:
            worker.call("load", contents, size)
        except MicroError:
            return False
        return True

    if loads(total):
        return ArenaUse(total, head)
    too_small, large_enough = total, max(guess, total + _ALIGNMENT)
    while large_enough < _AMPLE_ARENA and not loads(large_enough):
        too_small, large_enough = large_enough, large_enough + 2 * (large_enough - too_small)
    while large_enough - too_small > _ALIGNMENT:
        middle = too_small + max((large_enough - too_small) // (2 * _ALIGNMENT), 1) * _ALIGNMENT
        if loads(middle):
            large_enough = middle
        else:
            too_small = middle
    return ArenaUse(large_enough, head)
