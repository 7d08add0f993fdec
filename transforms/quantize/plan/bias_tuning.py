"""Tunes biases on the samples: layer by layer, takes out the mean error that the integer kernels really make."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize.apply.rewrite import rewritten
from toco_py.transforms.quantize.calibrate.measuring import Run
from toco_py.transforms.quantize.grids import Grid
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.plan.planner import Planner

_MEDIAN_OF_SQUARED_NORMAL = 0.455
_SIGNIFICANT = 3  # standard errors


def with_tuned_biases(plan: Plan, planner: Planner, runs: Mapping[Graph, Run]) -> Plan:
    offsets: dict[Operator, np.ndarray] = {}
    plan = plan._replace(bias_offsets=offsets)
    for graph, run in runs.items():
        stages = _stages(graph, plan)
        results = [op.output for stage in stages for op in stage]
        expected = dict(zip(results, run.answers(graph, results), strict=True))
        for stage in stages:
            graphs, arrays = rewritten(planner.model, plan, planner.store)
            for op, got in zip(stage, run.answers(graphs[graph], [arrays[op.output] for op in stage]), strict=True):
                divisors = plan.divisors.get(op.output, np.float32(1))
                wanted = [each / divisors for each in expected[op.output]]
                offsets[op] = -_mean_error(got, wanted, plan.grids[op.output]) * divisors
    return plan


def _stages(graph: Graph, plan: Plan) -> list[list[Operator]]:
    """The integer layers, by the number of layers before them."""
    depths: dict[Array, int] = {}
    stages = defaultdict(list)
    for op in graph:
        depth = max((depths.get(x, 0) for x in op.inputs), default=0)
        if op in plan.integer and isinstance(op.kind, ops.Layer):
            depth += 1
            stages[depth].append(op)
        depths |= dict.fromkeys(op.outputs, depth)
    return [stages[depth] for depth in sorted(stages)]


def _mean_error(got: list[np.ndarray], expected: list[np.ndarray], grid: Grid) -> np.ndarray:
    """Of each channel, where it is not clamped. What may be chance is left out."""
    low, high = grid.bounds
    sums, counts = [], []
    for a, b in zip(got, expected, strict=True):
        is_inside = (np.minimum(a, b) > low + grid.scale / 2) & (np.maximum(a, b) < high - grid.scale / 2)
        sums.append(((a - b) * is_inside).reshape(-1, a.shape[-1]).sum(0))
        counts.append(is_inside.reshape(-1, a.shape[-1]).sum(0))
    total = np.sum(counts, 0) + 1
    means = np.sum(sums, 0) / total
    variances = (np.square(sums - means * np.array(counts)).sum(0) + grid.scale**2) / total**2
    typical = max(float(np.median(means**2) / _MEDIAN_OF_SQUARED_NORMAL - np.median(variances)), 0)
    priors = np.maximum(typical, means**2 - _SIGNIFICANT**2 * variances)  # the variance of the true means
    return np.asarray(means * priors / (priors + variances), FLOAT32)
