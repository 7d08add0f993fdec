"""Runs the float model on samples, and sums up what each tensor held in a bounded amount of memory."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.model import with_subgraphs
from toco_py.runtimes.runner import Runner, Runtime, computed_arrays
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.gradients import OutputScales, squared_gradients
from toco_py.transforms.quantize.kernels import reals
from toco_py.transforms.quantize.samples import Sample

THREADS = max((os.cpu_count() or 1) // 2, 1)
MASK = 1e9  # stands in for the infinities and near infinities that mask attention
MASKED_BELOW = -5000.0
_MOST_EXTREMES = 128
_ROW_ELEMENTS = 1 << 15
_LAYER_ROWS, _LAYER_ROW_ELEMENTS = 4096, 1 << 21  # a layer's inputs also give a covariance
_WIDE_ROW = 512  # NumPy reduces narrow rows slowly
_MOST_ITERATIONS = 4096  # of one run of a loop
_ITERATIONS_PER_VISIT = 32
_LEAST_FOLLOWED, _FOLLOWED_ITERATIONS = 24, 3000  # the samples, and the iterations in all, on which loops are profiled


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

    def profile(self) -> Profile:
        rows = np.concatenate(self.rows)
        if self.backward_passes:
            weights = (self.weights + tuning.SENSITIVITY_FLOOR * self.weights.mean()) / self.backward_passes
        else:  # its relative error is taken to reach the output unchanged
            weights = np.full(self.channels, 1 / (np.square(rows, dtype=float).mean() * self.channels + 1e-30))
        lows, highs = np.array(self.lows), np.array(self.highs)
        limits = _limit(lows.min(1), lows.min(), -np.inf), _limit(highs.max(1), highs.max(), np.inf)
        return Profile(lows, highs, self.visits, rows, weights, self.total_rows / self.visits, self.least_peak, limits)


def _limit(extremes: np.ndarray, extreme: float, otherwise: float) -> float:
    """An extreme that many samples reach exactly is a limit, as white is in images."""
    return float(extreme) if np.count_nonzero(extremes == extreme) > 2 + len(extremes) / 8 else otherwise


def _extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, channels = rows.shape
    fold = next(each for each in range(max(min(_WIDE_ROW // channels, count), 1), 0, -1) if count % each == 0)
    wide = rows.reshape(-1, fold * channels)
    low, high = wide.min(0), wide.max(0)
    return (low, high) if fold == 1 else (low.reshape(fold, -1).min(0), high.reshape(fold, -1).max(0))


class Profiler:
    def __init__(self, sample_count: int, progress: Callable[[str], None], runtime: Runtime) -> None:
        self._runtime, self._progress = runtime, progress
        self._sample_count, self._seen = sample_count, 0
        self._tallies: dict[Array, _Tally] = {}
        self._runners: dict[Graph, Runner] = {}
        self._callers: dict[Graph, list[Operator]] = {}  # the loops and branches that can run again
        self._follows_loops, self._followed, self._iterations = True, 0, 0
        self._rng = np.random.default_rng(0)

    def profiles(self) -> dict[Array, Profile]:
        return {x: tally.profile() for x, tally in self._tallies.items()}

    def fit(self, graph: Graph, samples: Iterable[Sample], differentiate_every: int, scales: OutputScales) -> None:
        """On every so many samples, also finds how much each tensor matters."""
        for number, sample in enumerate(samples):
            values = self._run_sample(graph, sample)
            if number % differentiate_every == 0:
                for x, squares in squared_gradients(graph, values, scales, self._rng):
                    if tally := self._tallies.get(x):
                        tally.weights += squares.reshape(-1, tally.channels).sum(0)
                        tally.backward_passes += 1

    def widen_ranges(self, graph: Graph, samples: Iterable[Sample]) -> None:
        """These samples only add to the extremes of the tensors that have been seen."""
        for tally in self._tallies.values():
            tally.is_settled = True
        for sample in samples:
            self._run_sample(graph, sample)

    def _run_sample(self, graph: Graph, sample: Sample) -> dict[Array, np.ndarray]:
        self._seen += 1
        self._progress(f"calibrating: sample {self._seen} of {self._sample_count}")
        # Long loops are followed on evenly spread samples, unless they have branches that few samples may take.
        progress = self._seen / self._sample_count
        is_behind = self._followed < _LEAST_FOLLOWED * progress or self._iterations < _FOLLOWED_ITERATIONS * progress
        self._follows_loops = is_behind or graph not in self._runners
        self._followed += self._follows_loops
        return self._run(graph, sample)

    def _run(self, graph: Graph, sample: Sample) -> dict[Array, np.ndarray]:
        values = self._values(graph, sample)
        self._tally([values])
        return values

    def _values(self, graph: Graph, sample: Sample) -> dict[Array, np.ndarray]:
        if graph not in self._runners:
            self._runners[graph] = Runner(graph, computed_arrays(graph), threads=THREADS, runtime=self._runtime)
            self._callers[graph] = [op for op in graph if isinstance(op.kind, ops.If | ops.While) and _can_replay(op)]
        values = self._runners[graph].run(sample)
        for op in self._callers[graph]:
            if all(x.is_constant or x in values for x in op.inputs):
                self._replay(op, [x.data if x.is_constant else values[x] for x in op.inputs])
        return values

    def _tally(self, runs: list[dict[Array, np.ndarray]]) -> None:
        """Several iterations of a loop count as one visit, which is much faster."""
        for x in reals(runs[0]):
            values = [run[x] for run in runs if run[x].size]
            if not values or x.is_constant:
                continue
            if x not in self._tallies:
                self._tallies[x] = _Tally(x, self._sample_count)
            if len(values) > 1 and values[0].size <= _ROW_ELEMENTS and len({each.shape for each in values}) == 1:
                values = [np.stack(values) if values[0].ndim else np.array(values)[:, None]]
            for value in values:
                self._tallies[x].add(value, self._rng)

    def _replay(self, op: Operator, operands: Sample) -> None:
        """The runtime shows nothing of a subgraph's inside, so each branch and iteration runs again on its own."""
        if isinstance(op.kind, ops.If):
            self._run(op.kind.then_branch if operands[0].all() else op.kind.else_branch, operands[1:])
        elif isinstance(op.kind, ops.While) and (self._follows_loops or _has_branches(op)):
            cond, body = op.kind.cond, op.kind.body
            tests, steps = [], []
            for _ in range(_MOST_ITERATIONS):
                tests.append(self._values(cond, operands))
                if not tests[-1][cond.outputs[0]].all():
                    break
                steps.append(self._values(body, operands))
                operands = [steps[-1][x] for x in body.outputs]
                self._iterations += 1
                if len(steps) == _ITERATIONS_PER_VISIT:
                    self._tally(tests)
                    self._tally(steps)
                    tests, steps = [], []
            for runs in filter(None, (tests, steps)):
                self._tally(runs)


def _has_branches(loop: Operator) -> bool:
    return any(isinstance(op.kind, ops.If) for graph in with_subgraphs(loop.kind.subgraphs) for op in graph)


def _can_replay(op: Operator) -> bool:
    return all(map(_runs_alone, op.kind.subgraphs))


def _runs_alone(graph: Graph) -> bool:
    """Variables and tables belong to the interpreter that runs the whole model."""
    return all(not isinstance(op.kind, ops.OnResource) and all(map(_runs_alone, op.kind.subgraphs)) for op in graph)
