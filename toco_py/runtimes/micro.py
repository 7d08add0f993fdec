"""Runs a file in TFLite Micro, from the optional `tflite-micro` package."""

from __future__ import annotations

import importlib.util
import os
import pickle
import re
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from toco_py.errors import ConversionError

_ALIGNMENT = 16
_AMPLE_ARENA = 1 << 28  # pages that are never touched cost nothing
_LONGEST_COMPLAINT = 300


class MicroError(ConversionError):
    """TFLite Micro refused a file or its inputs, or aborted."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"TFLite Micro cannot run the model: {reason}. Convert it with --target micro")
        self.reason = reason


class ArenaUse(NamedTuple):
    least: int  # the smallest arena that loads the file; setting up can need more room than running does
    activations: int  # with the kernels' scratch buffers


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


class _Worker:
    """A child process, so that an abort ends only that."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        # The script's own folder is no place for its imports; where the caller finds packages is.
        program = "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_path(sys.argv[1], run_name='__main__')"
        command = [sys.executable, "-c", program, Path(__file__).with_name("micro_worker.py"), *sys.path]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)  # type: ignore[arg-type]
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def call(self, method: str, *arguments: object) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        self._logged_before = self._log.seek(0, os.SEEK_END)
        try:
            pickle.dump((method, arguments), requests)
            requests.flush()
            has_succeeded, result = pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._process.wait()
            raise MicroError(f"it aborted{f' ({self.log()})' if self.log() else ''}") from None
        if not has_succeeded:
            raise MicroError(self.log())
        return result

    def log(self) -> str:
        """What the last call printed, in one line."""
        self._log.seek(self._logged_before)
        return " ".join(self._log.read().decode(errors="replace").split())[:_LONGEST_COMPLAINT].rstrip(".")


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with suppress(OSError):  # a request may be left in the pipe
        process.__exit__(None, None, None)
    log.close()


class MicroSession:
    """Micro's interpreter for a file's bytes, on values as they are stored. State carries over between runs."""

    def __init__(self, contents: bytes) -> None:
        self._worker = _Worker()
        self._worker.call("load", contents, _AMPLE_ARENA)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [np.asarray(value, order="C") for value in inputs]
        return list(self._worker.call("run", arrays))

    def run_signature(self, key: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        raise ConversionError(f"TFLite Micro runs only the first signature, not {key!r}. Choose it with --signature")


def measure_arena(contents: bytes, guess: int) -> ArenaUse:
    """Tries sizes, as the runtime tells only what it keeps. With a right guess, that takes few tries."""
    worker = _Worker()
    worker.call("load", contents, _AMPLE_ARENA)
    worker.call("print_allocations")
    total, head = map(int, re.findall(r"allocation (?:total|head) (\d+)", worker.log()))

    def loads(size: int) -> bool:
        nonlocal worker
        worker = _Worker() if worker.has_ended else worker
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
