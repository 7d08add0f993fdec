"""Maps files into memory, and survives their truncation.

Touching a mapped page that its file no longer has raises SIGBUS, which kills the process. A handler from the `signal`
module cannot help: it runs only once the faulting instruction has finished. So a native handler puts zeros in the place
of the file. The work goes on, and its result is refused because the file has changed.
"""

import ctypes
import mmap
import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from toco_py.process import process_wide

_MAP_FIXED = 0x10  # the same in Linux, macOS and the BSDs
_SIGACTION_BYTES = 512  # room for any system's `struct sigaction`


_libc: Any = None if sys.platform == "win32" else ctypes.CDLL(None)
_earlier_action = ctypes.create_string_buffer(_SIGACTION_BYTES)
_mappings: set[weakref.ref["_Mapping"]] = set()  # unlike a WeakSet, it can be listed while other threads add to it


class _Mapping(mmap.mmap):
    path: Path
    modified: int
    spared_threads: set[int]  # those that have faulted since the file changed

    def has_changed(self) -> bool:
        """The size does not tell: a file that is copied over may have grown back since the fault."""
        with suppress(OSError):
            if self.path.stat().st_mtime_ns != self.modified:
                return True
        return self.size() < len(self)

    def fill_with_zeros(self) -> None:
        import numpy as np  # loaded by whatever faulted; `--help` must not wait for it

        address = ctypes.c_void_p(np.frombuffer(self, np.uint8).ctypes.data)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        _libc.mmap(address, ctypes.c_size_t(len(self)), mmap.PROT_READ, flags, -1, ctypes.c_long(0))


def map_read_only(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        modified = os.fstat(file.fileno()).st_mtime_ns
        mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.path, mapping.modified, mapping.spared_threads = path.absolute(), modified, set()
    _mappings.add(weakref.ref(mapping, _mappings.discard))
    return mapping


def prefer_huge_pages(address: int, size: int) -> None:
    """Touching new memory page by page takes longer than filling it. NumPy asks the same for its own arrays."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(max(size - skipped, 0)), mmap.MADV_HUGEPAGE)


@process_wide
@contextmanager
def surviving_truncation() -> Iterator[None]:
    if _libc is None:  # Windows lets nobody truncate a mapped file
        yield
        return
    _libc.sigaction(signal.SIGBUS, None, _earlier_action)
    _libc.signal(signal.SIGBUS, _on_bus_error)
    try:
        yield
    finally:
        _libc.sigaction(signal.SIGBUS, _earlier_action, None)


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _on_bus_error(number: int) -> None:
    """The faulting instruction runs again when this returns. A fault with another cause goes to the earlier handler."""
    thread = threading.get_ident()
    alive = [mapping for reference in list(_mappings) if (mapping := reference()) is not None]
    suspects = [mapping for mapping in alive if thread not in mapping.spared_threads and mapping.has_changed()]
    for mapping in suspects:
        mapping.fill_with_zeros()
        mapping.spared_threads.add(thread)
    if not suspects:
        _libc.sigaction(number, _earlier_action, None)
