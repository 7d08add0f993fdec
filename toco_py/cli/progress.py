"""A line on the terminal that says what long work is doing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from toco_py.silence import PROGRESS_THREAD

_INTERVAL_SECONDS = 0.5


@contextmanager
def progress_line(is_wanted: bool = True) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with each activity. Nothing shows for quick work, or where no terminal is."""
    if not is_wanted or not sys.stderr.isatty():
        yield lambda activity: None
        return
    activities, done, start = ["starting"], threading.Event(), time.monotonic()

    def show() -> None:
        while not done.wait(_INTERVAL_SECONDS):
            print(f"\r\x1b[K{activities[-1]} ({time.monotonic() - start:.0f} s)", end="", file=sys.stderr, flush=True)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, name=PROGRESS_THREAD, daemon=True)
    thread.start()
    try:
        yield activities.append
    finally:
        done.set()
        thread.join()
