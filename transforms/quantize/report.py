"""The lines of the summary that say what was quantized, and how well."""

import math
from collections import Counter

from toco_py.errors import listing, printable
from toco_py.model import costs
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize.kernels import computes_in_float
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.plan.planner import Candidate, Planner
from toco_py.transforms.quantize.storage import shrinkable

_MOST_LISTED = 5
_INDENT = " " * 11


def coverage(planner: Planner, plan: Plan) -> list[str]:
    goal = planner.goal
    if goal.mode is None:
        return []
    operators = [op for op in planner.operators if computes_in_float(op)]
    if not operators:
        return ["quantized: nothing, as no operator computes in float"]
    if goal.dtype == FLOAT32:
        spared = [op.origin for op in operators if op in planner.sensitive and shrinkable(op, goal.mode)]
        lines = [f"in float:  {listing(dict.fromkeys(spared), 3)}, whose small results matter"] if spared else []
        if not plan.storage:
            return [
                f"quantized: nothing, as no {'other ' if spared else ''}weights are large enough to gain from it",
                *lines,
            ]
        return [f"quantized: {goal.mode}, the weights of {len(plan.storage)} of {len(operators)} operators", *lines]
    floats = [op for op in operators if op not in plan.integer]
    if not floats:
        return [f"quantized: {goal.mode}, all operators"]
    line = f"quantized: {goal.mode}, {len(operators) - len(floats)} of {len(operators)} operators"
    if total := sum(map(costs.multiply_adds, operators)):
        line += f", with {1 - sum(map(costs.multiply_adds, floats)) / total:.0%} of the multiply-adds"
    kinds = Counter(op.kind.code for op in floats)
    counts = [f"{count} {code}" for code, count in kinds.most_common(_MOST_LISTED)]
    counts += ["..."] * (len(kinds) > _MOST_LISTED)
    return [line, f"in float:  {', '.join(counts)}"]


def errors(planner: Planner, candidate: Candidate, error: float, plain_error: float, samples: str) -> list[str]:
    line = f"error:     {error:.3g} (relative RMS, on {samples}"
    lines = [line + (f"; {plain_error:.3g} with plain min/max ranges)" if error < plain_error < math.inf else ")")]
    by_layer: Counter[str] = Counter()
    for op, noise in planner.weight_noise(candidate.plan).items():
        by_layer[op.origin] += noise  # type: ignore[assignment]
    for group, noise in candidate.noise:
        first = group.members[0]
        by_layer[first.producer.origin if first.producer else first.name] += noise  # type: ignore[assignment]
    total = by_layer.total()
    worst = [(name, noise / total) for name, noise in by_layer.most_common(_MOST_LISTED) if noise > total / 100]
    lines += [f"{_INDENT}the largest shares of it, by estimate:"] * bool(worst)
    return lines + [f"{_INDENT}{share:4.0%} {printable(name)}" for name, share in worst]
