"""Ranks the operators that would gain most from more precision."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Operator, costs
from toco_py.schema.dtypes import FLOAT32, INT16
from toco_py.transforms.quantize import storage, tuning
from toco_py.transforms.quantize.calibrate.calibration import work
from toco_py.transforms.quantize.grids import step_count
from toco_py.transforms.quantize.kernels import activations
from toco_py.transforms.quantize.plan.planner import Candidate, Planner, Recipe
from toco_py.transforms.quantize.scale_groups import ScaleGroup
from toco_py.transforms.quantize.techniques.ranges import rounding_weights

_FEW_BYTES = 512  # of activations: less than any model's bookkeeping


class Step(NamedTuple):
    gain: float  # in squared relative output error
    floated: frozenset[Operator] = frozenset()
    exact: frozenset[Operator] = frozenset()
    widened: frozenset[Operator] = frozenset()


def with_steps(recipe: Recipe, steps: Iterable[Step]) -> Recipe:
    steps = list(steps)
    return recipe._replace(
        floated=recipe.floated.union(*(step.floated for step in steps)),
        exact=recipe.exact.union(*(step.exact for step in steps)),
        widened=recipe.widened.union(*(step.widened for step in steps)),
    )


def _around(group: ScaleGroup, candidate: Candidate) -> frozenset[Operator]:
    return candidate.plan.integer.intersection(op for x in group.members for op in (x.producer, *x.users))


def _activation_steps(planner: Planner, candidate: Candidate) -> list[Step]:
    """For each grid, first the operators around it but the layers, which can then even out its channels; then all."""
    steps = []
    for group, error in candidate.noise:
        around = _around(group, candidate)
        layers = {op for op in around if isinstance(op.kind, ops.Layer)}
        rest = min(error, _equalized_error(planner, group, layers))
        if len(layers) == len(around):
            rest = error
        steps += [Step(error - rest, around - layers), Step(rest, around)]
    return [step for step in steps if step.gain > 0]


def _equalized_error(planner: Planner, group: ScaleGroup, layers: set[Operator]) -> float:
    total = 0.0
    for x in group.members:
        if x in planner.profiles and layers.intersection([x.producer, *x.users]):
            profile = planner.profiles[x]
            spans = np.maximum(profile.highs.max(0), -profile.lows.min(0)).astype(float) * (2 if profile.low < 0 else 1)
            total += tuning.EQUALIZED_UNEVENNESS * float(
                rounding_weights(profile) @ (spans / step_count(planner.goal.dtype)) ** 2
            )
    return total


def worthwhile_steps(planner: Planner, candidate: Candidate, speed_penalty: float, least_share: float) -> list[Step]:
    """Those for which moving 1% of the work to float removes at least `speed_penalty` percent of the squared error."""
    weight_noise = planner.weight_noise(candidate.plan)
    remaining = sum(error for _, error in candidate.noise) + sum(weight_noise.values())
    works = {op: work(op) for op in candidate.plan.integer}
    total = sum(map(work, planner.operators)) or 1
    steps = _activation_steps(planner, candidate)
    small = [op for op in weight_noise if op in works and not storage.shrinkable(op, "int8")]
    steps += [Step(weight_noise[op], frozenset([op])) for op in small]
    steps.sort(key=lambda step: -step.gain / (1 + sum(works[op] for op in step.floated)))
    products = {op: costs.multiply_adds(op) for op in candidate.plan.integer}
    spare_products = sum(products.values()) - least_share * sum(map(costs.multiply_adds, planner.operators))
    if sum(products.values()) <= tuning.NEGLIGIBLE_WORK:  # integers save no time worth an error
        spare_products = math.inf
    spent, scores = 0, [math.log(remaining + 1e-12)]
    for step in steps:
        spare_products -= sum(products.pop(op, 0) for op in step.floated)
        if spare_products < 0:
            break
        remaining = max(remaining - step.gain, 0)
        spent += sum(works.pop(op, 0) for op in step.floated)
        scores.append(math.log(remaining + 1e-12) + speed_penalty * spent / total)
    return steps[: int(np.argmin(scores))] if speed_penalty else steps


def all_steps(planner: Planner, candidate: Candidate) -> list[Step]:
    """Every way to gain precision, the greatest gain first. Taking them all leaves the float model."""
    steps = _activation_steps(planner, candidate)
    for op, error in planner.weight_noise(candidate.plan).items():
        if candidate.plan.storage.get(op) in ("int4", "dynamic"):
            steps.append(Step(error, floated=frozenset([op])))
            error /= tuning.ERROR_OF_4_BITS if candidate.plan.storage[op] == "int4" else 2
        steps.append(Step(error, exact=frozenset([op])))
    steps.sort(key=lambda step: -step.gain)
    return [*steps, Step(0, exact=frozenset(planner.operators))]


def widening_steps(planner: Planner, candidate: Candidate) -> list[Step]:
    """For each 8-bit grid, the operators around it, which would then have 16 bits. The greatest gain comes first."""
    interface = planner.goal.integer_interface(planner.model)
    steps = []
    for group, error in candidate.noise:
        around = _around(group, candidate)
        if group.dtype != INT16 and interface.isdisjoint(group.members) and all(map(planner.can_widen, around)):
            steps.append(Step(error, widened=around))
    return sorted(steps, key=lambda step: -step.gain)


def _widened_bytes(op: Operator) -> int:
    """Its activations in 16 bits, beside their 8-bit forms."""
    return (INT16.itemsize + 1) * sum(map(costs.element_count, activations(op)))


def worthwhile_widening(planner: Planner, candidate: Candidate) -> list[Step]:
    """The fewest steps that are expected to remove most of what widening can remove.

    Where RAM is scarce, only those that are not likely to raise the peak.
    """
    steps = widening_steps(planner, candidate)
    if not planner.goal.target.has_ample_memory:
        peak = max(map(costs.peak_bytes, planner.model.entry_graphs)) // FLOAT32.itemsize
        steps = [step for step in steps if max(map(_widened_bytes, step.widened), default=0) <= max(peak, _FEW_BYTES)]
    gains = np.cumsum([step.gain for step in steps])
    return steps[: int(np.searchsorted(gains, tuning.WIDENED_SHARE * gains[-1])) + 1] if steps else []
