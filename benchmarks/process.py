"""Runs a Python process and measures it from outside.

A child's peak memory starts from its parent's, so the racing process must never import NumPy or hold a model.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
LONGEST_REASON = 200


class ProcessError(Exception):
    """A child failed, crashed or ran out of time."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def run_python(arguments: Sequence[str | Path], log: Path, timeout: float, python: str | Path = sys.executable) -> Cost:
    """As in an activated environment, the programs beside `python` come first on the path."""
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])}
    with log.open("wb") as log_file:
        start = time.perf_counter()
        child = subprocess.Popen([python, *arguments], stdout=log_file, stderr=subprocess.STDOUT, env=environment)
        watchdog = threading.Timer(timeout, child.kill)
        watchdog.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
        finally:
            watchdog.cancel()
            child.kill()  # Does nothing unless the wait was interrupted.
    if child.returncode == 0:
        return Cost(seconds, usage.ru_maxrss * MAXRSS_UNIT_BYTES)
    if seconds >= timeout:
        reason = f"timed out after {timeout:g} s"
    elif child.returncode < 0:
        reason = f"crashed with {signal.Signals(-child.returncode).name}"
    else:
        reason = _error_line(log) or f"exit status {child.returncode}"
    raise ProcessError(f"{reason} (see {log.name})")


def _error_line(log: Path) -> str:
    """The last line that names an error, or else the last line."""
    last_line = last_error = ""
    with log.open(errors="replace") as file:
        while part := file.readline(1 << 16):  # The peer can print a whole graph on one line.
            last_line = part.strip()[:LONGEST_REASON] or last_line
            if "error:" in last_line.lower():
                last_error = last_line
    return last_error or last_line
