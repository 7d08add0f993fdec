"""Runs quantized graphs on samples, and says how far they are from the float model."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.model.model import with_subgraphs
from toco_py.model.quantized import real_values, stored_values
from toco_py.runtimes.differences import Difference, Tolerance
from toco_py.runtimes.parts import Part
from toco_py.runtimes.runner import Runner, Runtime
from toco_py.schema.dtypes import FLOAT32, INT16
from toco_py.silence import without_native_logs
from toco_py.transforms.match import made_by
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiler import THREADS
from toco_py.transforms.quantize.calibrate.samples import Sample, Samples
from toco_py.transforms.quantize.ends import judged_arrays

_MOST_RUNNERS = 4  # each holds a copy of the model
_BATCHES = 32  # of consecutive calls, whose mean errors are taken to be independent


class Agreement(NamedTuple):
    """How often the top class is the float model's."""

    array: Array
    same: int
    total: int


class Measurement(NamedTuple):
    error: float  # of the worst part of any output
    bound: float  # an upper estimate of the error on further samples of the same kind
    array: Array | None = None  # of the float model: where the bound is highest
    part: Part | None = None
    agreement: Agreement | None = None


def has_state(graph: Graph) -> bool:
    operators = (op for each in with_subgraphs([graph]) for op in each)
    return any(op.kind.is_stateful or any(x.is_variable for x in op.inputs) for op in operators)


class Run(NamedTuple):
    """Calls on some of the samples, from a fresh state."""

    samples: Samples
    positions: list[int]
    runtime: Runtime

    def answers(self, graph: Graph, arrays: list[Array]) -> list[list[np.ndarray]]:
        """The real values of each array, for each call."""
        results = [x for op in graph for x in op.outputs if x.quantization]
        # The 16-bit kernels are slow and use one core, so samples that share no state run side by side.
        is_16_bit = bool(results) and all(x.dtype == INT16 for x in results)
        count = min(os.cpu_count() or 1, len(self.positions), _MOST_RUNNERS) if is_16_bit else 1
        if count == 1 or has_state(graph):
            runner = Runner(graph, arrays, THREADS, self.runtime)
            calls = _run(runner, arrays, map(self.samples.__getitem__, self.positions))
        else:
            shares = [[self.samples[position] for position in share] for share in np.array_split(self.positions, count)]
            runners = [Runner(graph, arrays, runtime=self.runtime) for _ in shares]
            with without_native_logs(), ThreadPoolExecutor(count) as pool:
                calls = [call for share in pool.map(_run, runners, [arrays] * count, shares) for call in share]
        return [[call[index] for call in calls] for index in range(len(arrays))]


class Check:
    """A run with the float model's answers."""

    def __init__(self, graph: Graph, run: Run, held_out: list[int]) -> None:
        self.graph, self.run = graph, run
        self._is_held_out = np.isin(run.positions, held_out)
        arrays = judged_arrays(graph)
        self.expected = dict(zip(arrays, self.run.answers(graph, arrays), strict=True))
        self.parts = {x: _parts(values) for x, values in self.expected.items()}

    def measure(
        self, graph: Graph, forms: Mapping[Array, Array], divisors: Mapping[Array, np.ndarray], runtime: Runtime | None
    ) -> Measurement:
        """`forms` has the quantized graph's array for each of the float graph's, which is divided by `divisors`."""
        outputs = dict(zip(self.graph.outputs, graph.outputs, strict=True))
        run = self.run._replace(runtime=runtime or self.run.runtime)
        answers = run.answers(graph, [outputs.get(x) or forms[x] for x in self.expected])
        found, agreements = [], []
        for (x, expected), got in zip(self.expected.items(), answers, strict=True):
            if x in divisors and x not in outputs:
                got = [each * divisors[x] for each in got]
            found += self._compare(x, got, expected)
            agreements += _agreement(x, self.parts[x], got, expected)
        lowest = min(agreements, key=lambda each: each.same / each.total, default=None)
        return worst_of(found)._replace(agreement=lowest)

    def _compare(self, x: Array, got: list[np.ndarray], expected: list[np.ndarray]) -> list[Measurement]:
        pairs = list(zip(got, expected, strict=True))
        if x.dtype.kind not in "fc" and not x.quantization:
            shares = np.array([np.count_nonzero(a != b) / (b.size or 1) if a.shape == b.shape else 1 for a, b in pairs])
            return [Measurement(float(shares.mean()), self._upper_mean(shares), x)]
        difference = Difference(Tolerance(math.inf, is_overall=True))
        for a, b in pairs:
            is_finite = np.isfinite(b)  # integers have no infinities
            difference.add(np.where(is_finite, a if a.shape == b.shape else 0, 0), np.where(is_finite, b, 0))
        if difference.error == math.inf:
            return [Measurement(math.inf, math.inf, x)]
        return [
            Measurement(each.error, math.sqrt(self._upper_mean(each.squares)) * self._optimism(x), x, each.part)
            for each in difference.by_part()
        ]

    def _optimism(self, x: Array) -> float:
        count = len(self.run.samples.positions[self.graph])
        if made_by(x, (ops.Softmax, ops.Logistic)):
            return min(1 + tuning.MISSING_CLASSIFIER_SAMPLES / count, tuning.MOST_CLASSIFIER_OPTIMISM)
        return min(1 + tuning.MISSING_SAMPLES / count, tuning.MOST_OPTIMISM)

    def _upper_mean(self, values: np.ndarray) -> float:
        """A few calls make most of the error, so the mean of so few is usually too low."""
        means = np.array([batch.mean() for batch in np.array_split(values, min(len(values), _BATCHES))])
        standard_error = means.std(ddof=1) / math.sqrt(len(means)) if len(means) > 1 else 0
        bound = values.mean() + tuning.STANDARD_ERRORS * standard_error
        if len(values) == len(self._is_held_out) and self._is_held_out.any():  # weights fit the other samples better
            bound = max(bound, values[self._is_held_out].mean())
        return float(bound)


def worst_of(measurements: Sequence[Measurement]) -> Measurement:
    worst = max(measurements, key=lambda each: each.bound, default=Measurement(0.0, 0.0))
    return worst._replace(error=max((each.error for each in measurements), default=0.0))


def _run(runner: Runner, arrays: list[Array], samples: Iterable[Sample]) -> list[list[np.ndarray]]:
    calls = []
    for sample in samples:
        pairs = zip(runner.graph.inputs, sample, strict=True)
        values = runner.run([stored_values(x, value) if value.dtype == FLOAT32 else value for x, value in pairs])
        calls.append([real_values(x, values[x]) for x in arrays])
    return calls


def _parts(expected: list[np.ndarray]) -> list[Part]:
    difference = Difference(Tolerance(math.inf, is_overall=True))
    for value in expected:
        difference.add(value, value)
    return [each.part for each in difference.by_part() if each.part]


def _agreement(x: Array, parts: list[Part], got: list[np.ndarray], expected: list[np.ndarray]) -> list[Agreement]:
    """For an output that holds class scores, or whose smallest part does."""
    shapes = {each.shape[-1:] for each in (*got, *expected)}
    if x.dtype != FLOAT32 or len(shapes) > 1 or shapes & {(), (0,)} or any(part.axis != -1 for part in parts):
        return []
    ours, theirs = (np.concatenate([each.reshape(-1, each.shape[-1]) for each in calls]) for calls in (got, expected))
    if ours.shape != theirs.shape or not len(theirs):
        return []
    if parts:
        ours, theirs = ours[:, parts[-1].indices], theirs[:, parts[-1].indices]
    if theirs.shape[1] == 1:
        same = (ours > 0.5) == (theirs > 0.5)
        return [Agreement(x, int(same.sum()), same.size)] if made_by(x, ops.Logistic) else []
    are_probabilities = theirs.min() >= 0 and np.allclose(theirs.sum(1), 1, atol=1e-3)
    may_be_scores = made_by(x, (ops.LogSoftmax, ops.Logistic, ops.FullyConnected)) and len(x.known_shape or ()) == 2
    if not are_probabilities and (parts or not may_be_scores):
        return []
    return [Agreement(x, int(np.count_nonzero(ours.argmax(1) == theirs.argmax(1))), len(theirs))]
