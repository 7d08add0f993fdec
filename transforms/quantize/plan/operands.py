"""The grid on which an integer operator reads each of its operands, and the values that it reads for a constant."""

import numpy as np

from toco_py import ops
from toco_py.model import Operator, weights
from toco_py.transforms.quantize.grids import Grid, covering
from toco_py.transforms.quantize.plan.plan import Plan

_LEAST_TERM_RATIO = 2.0**-9  # between the scales of a term and of its sum, that XNNPACK takes


def operand_grid(plan: Plan, op: Operator, position: int) -> Grid:
    """Of a float operand that is not a layer's weights or bias."""
    x = op.inputs[position]
    if grid := plan.wanted.get((op, position)):
        return grid
    if not x.is_constant:
        return plan.grids[x]
    sibling = next(plan.grids[each] for each in (*op.inputs, *op.outputs) if each in plan.grids)
    dtype = plan.wanted.get((op, 1 - position), sibling).dtype
    values = weights.compact(constant_values(plan, op, position))
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not np.isfinite(high - low):
        finite = np.nan_to_num(values, neginf=sibling.bounds[0], posinf=sibling.bounds[1])
        low, high = finite.min(initial=0), finite.max(initial=0)
    grid = covering(dtype, low, high, is_symmetric=isinstance(op.kind, ops.BatchMatMul))
    if isinstance(op.kind, ops.Additive):
        return grid._replace(scale=max(grid.scale, plan.grids[op.output].scale * _LEAST_TERM_RATIO))
    return grid


def constant_values(plan: Plan, op: Operator, position: int) -> np.ndarray:
    """A mask is read clipped, and a term is divided as its sum is. An operand that is tied to a grid stays as it is."""
    values = op.inputs[position].data
    if (op, position) in plan.wanted:
        return values
    values = plan.constants.get((op, position), values)
    if isinstance(op.kind, ops.Additive) and op.output in plan.divisors:
        return np.asarray(values / plan.divisors[op.output])
    return values
