"""Runs the float model on samples, with every tensor in view: inside loops and branches too."""

import os
from collections.abc import Callable, Iterable

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.model import with_subgraphs
from toco_py.runtimes.runner import Runner, Runtime, computed_arrays
from toco_py.transforms.quantize.calibrate.gradients import OutputScales
from toco_py.transforms.quantize.calibrate.profiles import Tallies
from toco_py.transforms.quantize.calibrate.samples import Sample, Samples

THREADS = max((os.cpu_count() or 1) // 2, 1)
_MOST_ITERATIONS = 4096  # of one run of a loop
_ITERATIONS_PER_VISIT = 32
_LEAST_FOLLOWED, _FOLLOWED_ITERATIONS = 24, 3000  # the samples, and the iterations in all, on which loops are profiled


class Profiler:
    def __init__(self, samples: Samples, progress: Callable[[str], None], runtime: Runtime) -> None:
        self.tallies = Tallies(len(samples), samples.spool)
        self._runtime, self._progress = runtime, progress
        self._sample_count, self._seen = len(samples), 0
        self._runners: dict[Graph, Runner] = {}
        self._callers: dict[Graph, list[Operator]] = {}  # the loops and branches that can run again
        self._follows_loops, self._followed, self._iterations = True, 0, 0

    def fit(self, graph: Graph, samples: Iterable[Sample], differentiate_every: int, scales: OutputScales) -> None:
        for number, sample in enumerate(samples):
            values = self._run_sample(graph, sample)
            if number % differentiate_every == 0:
                self.tallies.add_gradients(graph, values, scales)
            del values  # before the next sample's are made

    def widen_ranges(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self.tallies.settle()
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
        self.tallies.add([values])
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
                    self.tallies.add(tests)
                    self.tallies.add(steps)
                    tests, steps = [], []
            for runs in filter(None, (tests, steps)):
                self.tallies.add(runs)


def _has_branches(loop: Operator) -> bool:
    return any(isinstance(op.kind, ops.If) for graph in with_subgraphs(loop.kind.subgraphs) for op in graph)


def _can_replay(op: Operator) -> bool:
    return all(map(_runs_alone, op.kind.subgraphs))


def _runs_alone(graph: Graph) -> bool:
    """Variables and tables belong to the interpreter that runs the whole model."""
    return all(not isinstance(op.kind, ops.OnResource) and all(map(_runs_alone, op.kind.subgraphs)) for op in graph)
