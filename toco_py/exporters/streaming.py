"""Writes pieces on one core while the other prepares the next ones."""

import io
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from toco_py.mappings import prefer_huge_pages

_LEAST_HUGE_BYTES = 1 << 22
_BATCH_BYTES = 1 << 20
_BATCHES_IN_FLIGHT = 2
_REUSED_BYTES = 1 << 23


class InMemory(io.BytesIO):
    """A file that is told its size first. NumPy then fills it without the interpreter's lock, and it never moves."""

    def reserve(self, size: int) -> None:
        super().__init__(bytes(size))
        if size >= _LEAST_HUGE_BYTES:
            prefer_huge_pages(np.frombuffer(self.getbuffer(), np.uint8).ctypes.data, size)

    def writelines(self, pieces: Iterable[Any]) -> None:
        position = self.tell()
        whole = np.frombuffer(self.getbuffer(), np.uint8)
        for piece in pieces:
            whole[position : position + len(piece)] = np.frombuffer(piece, np.uint8)
            position += len(piece)
        self.seek(position)


def write_pieces(file: BinaryIO, pieces: Iterable[Any]) -> None:
    """Each piece is bytes or a vector of them."""
    np.empty(_REUSED_BYTES, np.uint8)  # once glibc has freed so large a block, it reuses the memory of smaller ones
    pending: queue.Queue[list[Any] | None] = queue.Queue(_BATCHES_IN_FLIGHT)
    failures: list[Exception] = []

    def drain() -> None:
        while (batch := pending.get()) is not None:
            try:
                file.writelines([] if failures else batch)
            except Exception as error:  # raised again in the caller's thread
                failures.append(error)

    writer = threading.Thread(target=drain, daemon=True)
    writer.start()
    try:
        for batch in _batches(pieces):
            if failures:
                break
            pending.put(batch)
    finally:
        pending.put(None)
        writer.join()
    if failures:
        raise failures[0]


def _batches(pieces: Iterable[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
