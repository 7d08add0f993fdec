"""Sums up what each tensor held, in a bounded amount of memory."""

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.runtimes.samples.spool import Spool, SpooledRows
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.gradients import OutputScales, squared_gradients
from toco_py.transforms.quantize.calibrate.patches import MOST_PATCHES, random_patches, takes_patches
from toco_py.transforms.quantize.float_weights import every_nth
from toco_py.transforms.quantize.kernels import reals

MASK = 1e9  # stands in for the infinities and near infinities that mask attention
MASKED_BELOW = -5000.0
_NEAR_INFINITY = 1e30
_MOST_EXTREMES = 128
_ROW_ELEMENTS = 1 << 15
_LAYER_ROWS, _LAYER_ROW_ELEMENTS = 4096, 1 << 21  # a layer's inputs also give a covariance
_MOST_KEPT_ELEMENTS = 1 << 17  # of more, only some rows stay in memory
_KEPT_ROWS = 256
_FEW_ELEMENTS = 1 << 14
_WIDE_ROW = 512  # NumPy reduces narrow rows slowly


class Profile(NamedTuple):
    """A tensor as rows of channels, which are its last axis."""

    lows: np.ndarray  # [visits, channels]: of each visit, or of several together
    highs: np.ndarray
    visits: int
    rows: np.ndarray  # a random choice of rows
    few_rows: np.ndarray  # few enough to weigh many ranges
    weights: np.ndarray  # [channels]: the squared relative output error, if every row is off by 1 there
    row_count: float  # in one visit
    least_peak: float  # the lowest maximum of a row, for what a softmax reads
    limits: tuple[float, float] = (-np.inf, np.inf)  # beyond which no value lies, or none matters
    spooled_rows: SpooledRows | None = None  # of a layer's input, if there are more than `rows` has
    patches: SpooledRows | None = None  # of a convolution's result: a random choice of the windows that it read

    def all_rows(self) -> np.ndarray:
        return self.spooled_rows.read() if self.spooled_rows else self.rows

    @property
    def low(self) -> float:
        return float(self.lows.min())

    @property
    def high(self) -> float:
        return float(self.highs.max())


class _RowSample:
    """A random choice of rows from all visits. Many or long ones go to the spool."""

    def __init__(self, x: Array, channels: int, sample_count: int, spool: Spool) -> None:
        self._wanted = max(_ROW_ELEMENTS // channels, 8)
        if any(isinstance(user.kind, ops.Layer) for user in x.users):
            self._wanted = max(min(_LAYER_ROWS, _LAYER_ROW_ELEMENTS // channels), 8)
        self._per_visit = -(-self._wanted // sample_count)
        self.spooled = SpooledRows(spool) if self._wanted * channels > _MOST_KEPT_ELEMENTS else None
        self._in_memory: list[np.ndarray] = []
        self._first_count = 0
        self._stride = 1  # rows are taken from every so many visits

    def add(self, rows: np.ndarray, visit: int, rng: np.random.Generator) -> None:
        if visit % self._stride:
            return
        if len(rows) > self._per_visit:
            rows = rows[rng.integers(len(rows), size=self._per_visit)]
        self._first_count = self._first_count or len(rows)
        pieces = self._in_memory if self.spooled is None else self.spooled
        pieces.append(rows)
        if len(pieces) * self._first_count > 2 * self._wanted:
            del pieces[1::2]
            self._stride *= 2

    def rows(self) -> np.ndarray:
        return np.concatenate(self._in_memory) if self.spooled is None else self.spooled.read()


class _Tally:
    def __init__(self, x: Array, sample_count: int, spool: Spool) -> None:
        last = x.known_shape[-1] if x.known_shape else 1
        self.channels = last if isinstance(last, int) and last else 1
        self.feeds_softmax = any(isinstance(user.kind, ops.Softmax) for user in x.users)
        self.lows: list[np.ndarray] = []
        self.highs: list[np.ndarray] = []
        self.row_sample = _RowSample(x, self.channels, sample_count, spool)
        self.is_convolved = x.producer is not None and takes_patches(x.producer)
        self.sample_count = sample_count
        self.patches = SpooledRows(spool)
        self.visits = self.total_rows = self.backward_passes = 0
        self.weights = np.zeros(self.channels)
        self.least_peak = np.inf
        self.is_settled = False

    def add(self, value: np.ndarray, rng: np.random.Generator) -> None:
        rows = value.reshape(-1, self.channels)
        low, high = _extremes(rows)
        if not (low.min() >= -MASK and high.max() <= MASK):
            rows = np.nan_to_num(rows, neginf=-_NEAR_INFINITY, posinf=_NEAR_INFINITY)
            rows = np.where(np.abs(rows) >= _NEAR_INFINITY, np.sign(rows) * np.float32(MASK), rows)
            low, high = _extremes(rows)
        self.lows.append(low)
        self.highs.append(high)
        if len(self.lows) == 2 * _MOST_EXTREMES:
            self.lows = list(map(np.minimum, self.lows[::2], self.lows[1::2]))
            self.highs = list(map(np.maximum, self.highs[::2], self.highs[1::2]))
        if not self.is_settled:
            self.row_sample.add(rows, self.visits, rng)
        if self.feeds_softmax and value.ndim:
            peaks = value.max(-1)
            self.least_peak = min(self.least_peak, float(peaks.min(initial=np.inf, where=peaks > MASKED_BELOW)))
        self.visits += 1
        self.total_rows += len(rows)

    def takes_patches(self) -> bool:
        """Of many samples, every so many give one."""
        if not self.is_convolved or self.is_settled:
            return False
        count = len(self.patches)
        return count <= self.visits * MOST_PATCHES / self.sample_count and count < MOST_PATCHES

    def profile(self) -> Profile:
        rows, spooled_rows = self.row_sample.rows(), self.row_sample.spooled
        if self.backward_passes:
            weights = (self.weights + tuning.SENSITIVITY_FLOOR * self.weights.mean()) / self.backward_passes
        else:  # its relative error is taken to reach the output unchanged
            weights = np.full(self.channels, 1 / (np.square(rows, dtype=float).mean() * self.channels + 1e-30))
        lows, highs = np.array(self.lows), np.array(self.highs)
        limits = _limit(lows.min(1), lows.min(), -np.inf), _limit(highs.max(1), highs.max(), np.inf)
        few = few_rows(rows)
        if spooled_rows and rows.size > _MOST_KEPT_ELEMENTS:
            rows, few = rows[every_nth(len(rows), _KEPT_ROWS)].copy(), few.copy()
        else:
            spooled_rows = None
        patches = self.patches or None
        row_count = self.total_rows / self.visits
        return Profile(
            lows, highs, self.visits, rows, few, weights, row_count, self.least_peak, limits, spooled_rows, patches
        )


def few_rows(rows: np.ndarray) -> np.ndarray:
    return rows[every_nth(rows.size, _FEW_ELEMENTS)]


def _limit(extremes: np.ndarray, extreme: float, otherwise: float) -> float:
    """An extreme that many samples reach exactly is a limit, as white is in images."""
    return float(extreme) if np.count_nonzero(extremes == extreme) > 2 + len(extremes) / 8 else otherwise


def _extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, channels = rows.shape
    if count == 1:
        return rows[0], rows[0]
    fold = next(each for each in range(max(min(_WIDE_ROW // channels, count), 1), 0, -1) if count % each == 0)
    wide = rows.reshape(-1, fold * channels)
    low, high = wide.min(0), wide.max(0)
    return (low, high) if fold == 1 else (low.reshape(fold, -1).min(0), high.reshape(fold, -1).max(0))


class Tallies:
    def __init__(self, sample_count: int, spool: Spool) -> None:
        self._sample_count, self._spool = sample_count, spool
        self._tallies: dict[Array, _Tally] = {}
        self._rng = np.random.default_rng(0)

    def profiles(self) -> dict[Array, Profile]:
        """Uses the tallies up, so that they do not take memory beside the profiles."""
        return {x: self._tallies.pop(x).profile() for x in list(self._tallies)}

    def add(self, runs: list[dict[Array, np.ndarray]]) -> None:
        """Several iterations of a loop count as one visit, which is much faster."""
        for x in reals(runs[0]):
            values = [run[x] for run in runs if run[x].size]
            if not values or x.is_constant:
                continue
            if x not in self._tallies:
                self._tallies[x] = _Tally(x, self._sample_count, self._spool)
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
