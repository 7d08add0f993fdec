"""Runs quantized graphs on samples, and says how far they are from the float model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.model.quantized import real_values, stored_values
from toco_py.runtimes.differences import Difference, Tolerance
from toco_py.runtimes.parts import Part
from toco_py.runtimes.runner import Runner, Runtime
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.match import made_by
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.fast_kernels import narrow_biases
from toco_py.transforms.quantize.calibrate.profiler import THREADS
from toco_py.transforms.quantize.calibrate.samples import Samples
from toco_py.transforms.quantize.calibrate.screening import Rival, Screening
from toco_py.transforms.quantize.ends import judged_arrays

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
    squares: np.ndarray | None = None  # the squared error of each call, in that part of that array

    def as_rival(self, error_to_beat: float) -> Rival | None:
        if self.array is None or self.squares is None or not self.squares.any():
            return None
        return Rival(self.array, self.part, self.squares, error_to_beat)


class Run(NamedTuple):
    """Calls on some of the samples, from a fresh state."""

    samples: Samples
    positions: list[int]
    runtime: Runtime
    may_change_kernels: bool = True  # for faster ones with the same results

    def answers(self, graph: Graph, arrays: list[Array]) -> list[list[np.ndarray]]:
        """The real values of each array, for each call."""
        calls = list(self.calls(graph, arrays))
        return [[call[index] for call in calls] for index in range(len(arrays))]

    def calls(self, graph: Graph, arrays: list[Array]) -> Iterator[list[np.ndarray]]:
        """For each call, the real value of each array."""
        with narrow_biases(graph) if self.may_change_kernels else nullcontext():
            runner = Runner(graph, arrays, THREADS, self.runtime)
        for position in self.positions:
            pairs = zip(graph.inputs, self.samples[position], strict=True)
            values = runner.run([stored_values(x, value) if value.dtype == FLOAT32 else value for x, value in pairs])
            yield [real_values(x, values[x]) for x in arrays]


class Check:
    """A run with the float model's answers. If it is screened, hopeless models get only a few of the calls."""

    def __init__(self, graph: Graph, run: Run, held_out: list[int], is_screened: bool) -> None:
        self.graph, self.run = graph, run
        self._is_held_out, self._is_screened = np.isin(run.positions, held_out), is_screened
        arrays = judged_arrays(graph)
        self.expected = dict(zip(arrays, self.run.answers(graph, arrays), strict=True))
        self.parts = {x: _parts(values) for x, values in self.expected.items()}

    def measure(
        self,
        graph: Graph,
        forms: Mapping[Array, Array],
        divisors: Mapping[Array, np.ndarray],
        runtime: Runtime | None,
        rival: Rival | None,
    ) -> Measurement:
        """`forms` has the quantized graph's array for each of the float graph's, which is divided by `divisors`."""
        outputs = dict(zip(self.graph.outputs, graph.outputs, strict=True))
        count, screening = len(self.run.positions), self._screening(rival)
        order = screening.order if screening else range(count)
        run = self.run._replace(positions=[self.run.positions[index] for index in order])
        if runtime:
            run = run._replace(runtime=runtime, may_change_kernels=False)
        answers: dict[int, dict[Array, np.ndarray]] = {}
        for index, call in zip(
            order, run.calls(graph, [outputs.get(x) or forms[x] for x in self.expected]), strict=True
        ):
            pairs = zip(self.expected, call, strict=True)
            answers[index] = {x: got * divisors[x] if x in divisors and x not in outputs else got for x, got in pairs}
            if screening:
                screening.add(index, answers[index])
        found, agreements = [], []
        for x, expected in self.expected.items():
            values = [answers[index][x] for index in range(count)]
            found += self._compare(x, values, expected)
            agreements += _agreement(x, self.parts[x], values, expected)
        lowest = min(agreements, key=lambda each: each.same / each.total, default=None)
        return worst_of(found)._replace(agreement=lowest)

    def _screening(self, rival: Rival | None) -> Screening | None:
        if not rival or not self._is_screened or rival.array not in self.expected:
            return None
        expected = self.expected[rival.array]
        return Screening(rival, expected) if len(rival.squares) == len(expected) else None  # none was empty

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
            Measurement(
                each.error,
                math.sqrt(self._upper_mean(each.squares)) * self._optimism(x),
                x,
                each.part,
                squares=each.squares,
            )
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
