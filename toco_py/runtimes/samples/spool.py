"""Keeps on disk the samples and results that are read again later, so that they need not fit into memory."""

import os
import pickle
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np


class Spool:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def write(self, value: object) -> int:
        """Returns the position to read it from."""
        position = self.file.seek(0, os.SEEK_END)
        pickle.dump(value, self.file, pickle.HIGHEST_PROTOCOL)
        return position

    def read(self, position: int) -> Any:
        self.file.seek(position)
        return pickle.load(self.file)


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


class SpooledRows:
    """A float32 matrix that is written a few rows at a time, as plain bytes: pickling so many pieces would be slow."""

    def __init__(self, spool: Spool) -> None:
        self._file, self._width = spool.file, 0
        self._pieces: list[tuple[int, int]] = []  # the position and the number of rows of each

    def __len__(self) -> int:
        """The number of pieces."""
        return len(self._pieces)

    def append(self, rows: np.ndarray) -> None:
        self._width = rows.shape[1]
        self._pieces.append((self._file.seek(0, os.SEEK_END), len(rows)))
        self._file.write(np.ascontiguousarray(rows, np.float32).reshape(-1).data)

    def __delitem__(self, pieces: slice) -> None:
        del self._pieces[pieces]

    def read(self) -> np.ndarray:
        matrix, start = np.empty((sum(count for _, count in self._pieces), self._width), np.float32), 0
        for position, count in self._pieces:
            self._file.seek(position)
            self._file.readinto(matrix[start : start + count].reshape(-1).data)  # type: ignore[attr-defined]
            start += count
        return matrix
