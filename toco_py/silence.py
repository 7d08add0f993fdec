"""TensorFlow and XNNPACK announce themselves on the standard error, from native code."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from toco_py.process import fill_standard_descriptors

PROGRESS_THREAD = "toco_py progress"


@contextmanager
def without_native_logs() -> Iterator[None]:
    """Does nothing in a program with several threads, as what the others wrote would be lost too."""
    if sum(thread.name != PROGRESS_THREAD for thread in threading.enumerate()) > 1:
        yield
        return
    fill_standard_descriptors()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
