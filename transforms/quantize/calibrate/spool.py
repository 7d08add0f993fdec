"""Keeps on disk what calibration reads again later, so that it need not fit into memory."""

import os
import pickle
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


class SpooledRows(NamedTuple):
    """A matrix that was written a few rows at a time."""

    spool: Spool
    positions: list[int]

    def read(self) -> np.ndarray:
        return np.concatenate([self.spool.read(position) for position in self.positions])
