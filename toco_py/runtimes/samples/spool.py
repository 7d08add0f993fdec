"""Keeps on disk the samples and results that are read again later, so that they need not fit into memory."""

import os
import pickle
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np


class Spool:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, value: object) -> int:
        """Returns the position to read it from."""
        position = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        return position

    def read(self, position: int) -> Any:
        self._file.seek(position)
        return pickle.load(self._file)


class SpooledList(Sequence[Any]):
    """Reads an element each time that it is asked for."""

    def __init__(self, spool: Spool, elements: Iterable[object]) -> None:
        self._spool, self._positions = spool, list(map(spool.write, elements))

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return list(map(self._spool.read, self._positions[index]))
        return self._spool.read(self._positions[index])


class SpooledRows(NamedTuple):
    """A matrix that was written a few rows at a time."""

    spool: Spool
    positions: list[int]

    def read(self) -> np.ndarray:
        return np.concatenate([self.spool.read(position) for position in self.positions])
