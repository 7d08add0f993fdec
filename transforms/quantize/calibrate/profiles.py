"""Sums up what each tensor held, in a bounded amount of memory."""

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.gradients import OutputScales, squared_gradients
from toco_py.transforms.quantize.calibrate.patches import MOST_PATCHES, random_patches, takes_patches
from toco_py.transforms.quantize.kernels import reals

MASK = 1e9  # stands in for the infinities and near infinities that mask attention
MASKED_BELOW = -5000.0
_MOST_EXTREMES = 128
_ROW_ELEMENTS = 1 << 15
_LAYER_ROWS, _LAYER_ROW_ELEMENTS = 4096, 1 << 21  # a layer's inputs also give a covariance
_WIDE_ROW = 512  # NumPy reduces narrow rows slowly


class Profile(NamedTuple):
    """A tensor as rows of channels, which are its last axis."""

    lows: np.ndarray  # [visits, channels]: of each visit, or of several together
    highs: np.ndarray
    visits: int
    rows: np.ndarray  # a random choice of rows
    weights: np.ndarray  # [channels]: the squared relative output error, if every row is off by 1 there
    row_count: float  # in one visit
    least_peak: float  # the lowest maximum of a row, for what a softmax reads
    limits: tuple[float, float] = (-np.inf, np.inf)  # beyond which no value lies, or none matters
    patches: np.ndarray | None = None  # of a convolution's result: a random choice of the windows that it read

    @property
    def low(self) -> float:
        return float(self.lows.min())

    @property
    def high(self) -> float:
        return float(self.highs.max())


class _Tally:
    def __init__(self, x: Array, sample_count: int) -> None:
        last = x.known_shape[-1] if x.known_shape else 1
        self.channels = last if isinstance(last, int) and last else 1
        self.wanted_rows = max(_ROW_ELEMENTS // self.channels, 8)
        if any(isinstance(user.kind, ops.Layer) for user in x.users):
            self.wanted_rows = max(min(_LAYER_ROWS, _LAYER_ROW_ELEMENTS // self.channels), 8)
        self.rows_per_visit = -(-self.wanted_rows // sample_count)
        self.feeds_softmax = any(isinstance(user.kind, ops.Softmax) for user in x.users)
        self.lows: list[np.ndarray] = []
        self.highs: list[np.ndarray] = []
        self.rows: list[np.ndarray] = []
        self.is_convolved = x.producer is not None and takes_patches(x.producer)
        self.sample_count = sample_count
        self.patches: list[np.ndarray] = []
        self.stride = 1  # rows are kept from every so many visits
        self.visits = self.total_rows = self.backward_passes = 0
        self.weights = np.zeros(self.channels)
        self.least_peak = np.inf
        self.is_settled = False

    def add(self, value: np.ndarray, rng: np.random.Generator) -> None:
        rows = value.reshape(-1, self.channels)
        low, high = _extremes(rows)
        if not (low.min() >= -MASK and high.max() <= MASK):
            rows = np.nan_to_num(rows, neginf=-1e30, posinf=1e30)
            rows = np.where(np.abs(rows) >= 1e30, np.sign(rows) * np.float32(MASK), rows)
            low, high = _extremes(rows)
        self.lows.append(low)
        self.highs.append(high)
        if len(self.lows) == 2 * _MOST_EXTREMES:
            self.lows = list(np.minimum(self.lows[::2], self.lows[1::2]))
            self.highs = list(np.maximum(self.highs[::2], self.highs[1::2]))
        if self.visits % self.stride == 0 and not self.is_settled:
            few = len(rows) <= self.rows_per_visit
            self.rows.append(rows if few else rows[rng.integers(len(rows), size=self.rows_per_visit)])
            if len(self.rows) * len(self.rows[0]) > 2 * self.wanted_rows:
                self.rows, self.stride = self.rows[::2], self.stride * 2
        if self.feeds_softmax and value.ndim:
            peaks = value.max(-1)
            self.least_peak = min(self.least_peak, float(peaks.min(initial=np.inf, where=peaks > MASKED_BELOW)))
        self.visits += 1
        self.total_rows += len(rows)

    def takes_patches(self) -> bool:
        """Of many samples, every so many give one."""
        is_due = (
            len(self.patches) <= self.visits * MOST_PATCHES / self.sample_count and len(self.patches) < MOST_PATCHES
        )
        return self.is_convolved and is_due and not self.is_settled

    def profile(self) -> Profile:
        rows = np.concatenate(self.rows)
        if self.backward_passes:
            weights = (self.weights + tuning.SENSITIVITY_FLOOR * self.weights.mean()) / self.backward_passes
        else:  # its relative error is taken to reach the output unchanged
            weights = np.full(self.channels, 1 / (np.square(rows, dtype=float).mean() * self.channels + 1e-30))
        lows, highs = np.array(self.lows), np.array(self.highs)
        limits = _limit(lows.min(1), lows.min(), -np.inf), _limit(highs.max(1), highs.max(), np.inf)
        patches = np.concatenate(self.patches) if self.patches else None
        row_count = self.total_rows / self.visits
        return Profile(lows, highs, self.visits, rows, weights, row_count, self.least_peak, limits, patches)


def _limit(extremes: np.ndarray, extreme: float, otherwise: float) -> float:
    """An extreme that many samples reach exactly is a limit, as white is in images."""
    return float(extreme) if np.count_nonzero(extremes == extreme) > 2 + len(extremes) / 8 else otherwise


def _extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, channels = rows.shape
    fold = next(each for each in range(max(min(_WIDE_ROW // channels, count), 1), 0, -1) if count % each == 0)
    wide = rows.reshape(-1, fold * channels)
    low, high = wide.min(0), wide.max(0)
    return (low, high) if fold == 1 else (low.reshape(fold, -1).min(0), high.reshape(fold, -1).max(0))


class Tallies:
    def __init__(self, sample_count: int) -> None:
        self._sample_count = sample_count
        self._tallies: dict[Array, _Tally] = {}
        self._rng = np.random.default_rng(0)

    def profiles(self) -> dict[Array, Profile]:
        return {x: tally.profile() for x, tally in self._tallies.items()}

    def add(self, runs: list[dict[Array, np.ndarray]]) -> None:
        """Several iterations of a loop count as one visit, which is much faster."""
        for x in reals(runs[0]):
            values = [run[x] for run in runs if run[x].size]
            if not values or x.is_constant:
                continue
            if x not in self._tallies:
                self._tallies[x] = _Tally(x, self._sample_count)
            if len(values) > 1 and values[0].size <= _ROW_ELEMENTS and len({each.shape for each in values}) == 1:
                values = [np.stack(values) if values[0].ndim else np.array(values)[:, None]]
            tally = self._tallies[x]
            for value in values:
                tally.add(value, self._rng)
            if tally.takes_patches() and x.producer and (images := runs[-1].get(x.producer.inputs[0])) is not None:
                count = -(-MOST_PATCHES // self._sample_count)
                tally.patches.append(random_patches(x.producer, images, count, self._rng))

    def add_gradients(self, graph: Graph, values: dict[Array, np.ndarray], scales: OutputScales) -> None:
        """Finds how much each tensor matters."""
        for x, squares in squared_gradients(graph, values, scales, self._rng):
            if tally := self._tallies.get(x):
                tally.weights += squares.reshape(-1, tally.channels).sum(0)
                tally.backward_passes += 1

    def settle(self) -> None:
        """Further values only add to the extremes of the tensors that have been seen."""
        for tally in self._tallies.values():
            tally.is_settled = True
