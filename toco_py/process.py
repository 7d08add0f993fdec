"""State that belongs to the whole process, which a conversion shares with its caller and with other conversions."""

import gc
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import ModuleType
from typing import TypeVar

Setting = Callable[[], AbstractContextManager[object]]

_Result = TypeVar("_Result")

_STANDARD_ERROR = 2
_STACK_SLOTS = 1 << 14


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


def import_quickly(name: str) -> ModuleType:
    """Modules leave no garbage, so the collector is kept from looking through them, now and at its next turn."""
    with without_cycle_collection():
        module = with_roomy_stack(lambda: importlib.import_module(name))
        if not gc.get_freeze_count():  # or what the caller has frozen would thaw
            gc.freeze()
            gc.unfreeze()  # into the oldest generation
    return module


def with_roomy_stack(function: Callable[[], _Result]) -> _Result:
    """Calls the function.

    CPython keeps frames in chunks of 16 KiB, and maps a new one for each call that crosses the end of one. Nested
    imports do so a thousand times. This frame claims a much larger chunk, half of which is left for its callees.
    """
    return function()


with_roomy_stack.__code__ = with_roomy_stack.__code__.replace(co_stacksize=_STACK_SLOTS)


def fill_standard_descriptors() -> None:
    """A new file would take the number of a closed standard stream, and native logs would then land in it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STANDARD_ERROR:
        pass
    os.close(descriptor)
