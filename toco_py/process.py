"""State that belongs to the whole process, which a conversion shares with its caller and with other conversions."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Setting = Callable[[], AbstractContextManager[object]]

_STANDARD_ERROR = 2


def process_wide(setting: Setting) -> Setting:
    """Makes a setting safe to hold in several threads: the first to enter applies it, the last to leave undoes it."""
    lock, undo = threading.RLock(), ExitStack()
    holders = 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal holders
        with lock:
            if not holders:
                undo.enter_context(setting())
            holders += 1
        try:
            yield
        finally:
            with lock:
                holders -= 1
                if not holders:
                    undo.close()

    return shared


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Graphs are one big cycle that stays alive, so collecting while they grow only takes time.

    The pause ends with the block that began it, or a server whose conversions overlap would never collect.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def fill_standard_descriptors() -> None:
    """A new file would take the number of a closed standard stream, and native logs would then land in it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STANDARD_ERROR:
        pass
    os.close(descriptor)
