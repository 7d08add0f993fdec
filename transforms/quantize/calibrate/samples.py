"""Reads calibration samples once, and keeps them on disk for the passes that follow."""

from collections.abc import Callable
from typing import Any

from toco_py.model import Graph, Model
from toco_py.runtimes.samples.reading import Sample as Sample
from toco_py.runtimes.samples.reading import read_samples
from toco_py.runtimes.samples.spool import Spool


class Samples:
    """`positions` has, for each graph that has samples, where they are in the spool."""

    def __init__(self, model: Model, source: Any, spool: Spool, progress: Callable[[str], None]) -> None:
        self.spool = spool
        self.positions: dict[Graph, list[int]] = {}
        for signature, sample in read_samples(source, model):
            self.positions.setdefault(signature.graph, []).append(spool.write(sample))
            progress(f"reading sample {len(self)}")

    def __len__(self) -> int:
        return sum(map(len, self.positions.values()))

    def __getitem__(self, position: int) -> Sample:
        sample: Sample = self.spool.read(position)
        return sample
