"""Reads calibration samples once, and keeps them on disk for the passes that follow."""

import pickle
from collections.abc import Callable
from typing import Any, BinaryIO

from toco_py.model import Graph, Model
from toco_py.runtimes.samples.reading import Sample as Sample
from toco_py.runtimes.samples.reading import read_samples


class Samples:
    """`positions` has, for each graph that has samples, where they are in the file."""

    def __init__(self, model: Model, source: Any, file: BinaryIO, progress: Callable[[str], None]) -> None:
        self._file = file
        self.positions: dict[Graph, list[int]] = {}
        for signature, sample in read_samples(source, model):
            self.positions.setdefault(signature.graph, []).append(file.tell())
            pickle.dump(sample, file, pickle.HIGHEST_PROTOCOL)
            progress(f"reading sample {len(self)}")

    def __len__(self) -> int:
        return sum(map(len, self.positions.values()))

    def __getitem__(self, position: int) -> Sample:
        self._file.seek(position)
        return pickle.load(self._file)  # type: ignore[no-any-return]
