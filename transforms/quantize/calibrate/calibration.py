"""Decides what each sample is used for, runs the float model on it, and measures quantized models against that."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, costs
from toco_py.model.model import with_subgraphs
from toco_py.runtimes.runner import Runtime
from toco_py.runtimes.state import has_state
from toco_py.schema.dtypes import INT16
from toco_py.transforms.quantize.calibrate.gradients import OutputScales
from toco_py.transforms.quantize.calibrate.measuring import Check, Measurement, Run, worst_of
from toco_py.transforms.quantize.calibrate.profiler import Profiler
from toco_py.transforms.quantize.calibrate.samples import Samples
from toco_py.transforms.quantize.calibrate.screening import Rival
from toco_py.transforms.quantize.goal import Goal

_HELD_OUT_EVERY = 5
_LEAST_TO_HOLD_OUT = 10  # samples
_LEAST_TO_TUNE, _MOST_TUNED_LAYERS = 16, 32
WORK_PER_OPERATOR = 500_000  # what NumPy's overhead is worth
_LEAST_SCREENED_WORK = 3e9  # of measuring one model
_WORK_PER_CALL = 1_000_000
_WORK_PER_ELEMENT = 16  # in multiply-adds, for an operator that only passes over its data


class Budget(NamedTuple):
    """How many samples a step may take: as many as the work allows, between two limits."""

    work: float  # in multiply-adds
    least: int
    most: int

    def samples(self, work_per_sample: int) -> int:
        return int(np.clip(self.work / work_per_sample, self.least, self.most))


_HELD_OUT = Budget(work=2e10, least=8, most=256)
_MEASURED = Budget(work=2e9, least=8, most=512)
_MEASURED_FOR_A_LIMIT = Budget(work=4e10, least=24, most=512)
_TUNED = Budget(work=4e9, least=0, most=64)
_DIFFERENTIATED = Budget(work=4e9, least=3, most=32)


def work(op: Operator) -> int:
    return costs.multiply_adds(op) + _WORK_PER_ELEMENT * sum(map(costs.element_count, op.outputs))


def _spread(positions: list[int], most: int) -> list[int]:
    return [positions[index * len(positions) // most] for index in range(most)] if most < len(positions) else positions


class Calibration:
    """Ranges come from all samples. Weights are fitted to four fifths, so that the others can show overfitting."""

    def __init__(self, samples: Samples, goal: Goal, progress: Callable[[str], None]) -> None:
        self._samples, self._goal = samples, goal
        profiler = Profiler(samples, progress, goal.runtime)
        self.tuning_runs: dict[Graph, Run] = {}
        self.unseen_share = 0.0  # see OutputScales
        self.checks = [self._observe(graph, positions, profiler) for graph, positions in samples.positions.items()]
        tallies = profiler.tallies
        del profiler  # and its copies of the model
        self.profiles = tallies.profiles()
        self.sample_count = sum(len(check.run.positions) for check in self.checks)  # that models are measured on

    def _observe(self, graph: Graph, positions: list[int], profiler: Profiler) -> Check:
        goal, samples = self._goal, self._samples
        operators = [op for each in with_subgraphs([graph]) for op in each]
        total = 1 + sum(map(work, operators))
        slowed = total * (2 if goal.dtype == INT16 else 1)  # 16-bit kernels are slow
        measured = (_MEASURED if goal.max_error is None else _MEASURED_FOR_A_LIMIT).samples(slowed)
        can_hold_out = len(positions) >= _LEAST_TO_HOLD_OUT
        if has_state(graph):  # its calls follow each other in time
            held_out = positions[-(len(positions) // _HELD_OUT_EVERY) :] if can_hold_out else []
            fitted = positions[: len(positions) - len(held_out)]
            checked = positions[-measured:]
        else:
            held_out = positions[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY] if can_hold_out else []
            held_out = _spread(held_out, _HELD_OUT.samples(slowed))
            fitted = sorted(set(positions).difference(held_out))
            checked = held_out + _spread(fitted, max(measured - len(held_out), 0))
        is_screened = slowed * len(checked) > _LEAST_SCREENED_WORK and not has_state(graph)
        check = Check(graph, Run(samples, checked, goal.runtime), held_out, is_screened)
        layers = [op for op in graph if isinstance(op.kind, ops.Layer)]
        tuned = _TUNED.samples(len(layers) * (slowed + _WORK_PER_CALL) or 1)  # each layer takes a run
        if min(tuned, len(fitted)) >= _LEAST_TO_TUNE and 0 < len(layers) <= _MOST_TUNED_LAYERS:
            positions = fitted[:tuned] if has_state(graph) else _spread(fitted, tuned)
            self.tuning_runs[graph] = Run(samples, positions, goal.runtime)
        every = -(-len(fitted) // _DIFFERENTIATED.samples(max(total, len(operators) * WORK_PER_OPERATOR)))
        scales = OutputScales(check.expected, check.parts)
        self.unseen_share = max(self.unseen_share, scales.unseen_share)
        profiler.fit(graph, map(samples.__getitem__, fitted), every, scales)
        profiler.widen_ranges(graph, map(samples.__getitem__, held_out))
        return check

    def measure(
        self,
        graphs: Mapping[Graph, Graph],
        forms: Mapping[Array, Array],
        divisors: Mapping[Array, np.ndarray],
        runtime: Runtime | None = None,
        rival: Rival | None = None,
    ) -> Measurement:
        found = [check.measure(graphs[check.graph], forms, divisors, runtime, rival) for check in self.checks]
        agreement = next((each.agreement for each in found if each.agreement), None)
        return worst_of(found)._replace(agreement=agreement)
