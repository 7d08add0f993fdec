"""Recognises piecewise functions by their values, as each library has its own polynomials and guards for them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.graph import dependencies
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.special import softplus
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import is_near, made_by

# Nothing here is periodic or jumps, except where a comparison says so.
_SAMPLED = (
    ops.Arithmetic, ops.Extremum, ops.Clamp, ops.Neg, ops.Abs, ops.Square, ops.Exp, ops.Log, ops.Tanh, ops.Comparison,
    ops.SelectV2,
)  # fmt: skip
_MOST_OPERATORS = 100
_TOLERANCE = 2e-6
_NEGLIGIBLE = 1e-30


@transformation(ops.SelectV2)
def recognize_piecewise_function(graph: Graph, op_index: int) -> bool:
    """Erfc, ELU and softplus. Needs a function of one array that has their values to six digits, from 1e-8 to 1e30."""
    op, g = graph[op_index], Builder(graph)
    test = made_by(op.inputs[0], ops.Comparison)
    if op.output.dtype != FLOAT32 or not test:
        return False
    for x in _possible_arguments(test):
        region = _operators_between(x, op)
        if any(isinstance(each.kind, ops.Exp) for each in region):
            points = _points(region)
            if result := _recognized(g, x, points, _values(region, x, points)):
                return graph.replace(op_index, result)
    return False


def _possible_arguments(test: Operator) -> Iterator[Array]:
    """A function chooses its piece by its argument, or by the argument's size."""
    x = test.inputs[test.inputs[0].is_constant]
    if x.dtype == FLOAT32:
        yield x
        if size := made_by(x, ops.Abs):
            yield size.inputs[0]


def _operators_between(x: Array, last: Operator) -> list[Operator]:
    """In order, if they read only `x` and single numbers. Else none."""
    found = [last]
    for op in found:
        for operand in op.inputs:
            if operand is x or operand.scalar() is not None or operand.producer in found:
                continue
            producer = made_by(operand, _SAMPLED)
            if not producer or len(found) == _MOST_OPERATORS:
                return []
            found.append(producer)
    return dependencies([last], boundary={x}) if x.shape == last.output.shape else []


@cache
def _grid() -> np.ndarray:
    return np.concatenate([np.geomspace(1e-8, 1e30, 400), np.linspace(0, 12, 601)])


def _points(region: list[Operator]) -> np.ndarray:
    """Starts with -1. It also has each constant, and its neighbours, as a piece may end there."""
    constants = np.array([x.scalar() for op in region for x in op.inputs if x.is_constant], float)
    constants = constants[np.abs(constants) < _grid().max()]
    sizes = np.concatenate([[1], _grid(), constants, constants * (1 + _TOLERANCE), constants * (1 - _TOLERANCE)])
    return np.concatenate([-sizes, sizes])


def _values(region: list[Operator], x: Array, points: np.ndarray) -> np.ndarray:
    """In float64, so that only the formula's own error shows."""
    values = {x: points}
    with np.errstate(all="ignore"):
        for op in region:
            values[op.output] = op.kind.evaluate(
                *(np.array(y.scalar()) if y.is_constant else values[y] for y in op.inputs)
            )
    return values[region[-1].output]


def _recognized(g: Builder, x: Array, points: np.ndarray, values: np.ndarray) -> Array | None:
    def equals(wanted: np.ndarray) -> bool:
        return np.allclose(values, wanted, rtol=_TOLERANCE, atol=_NEGLIGIBLE)

    if equals(ops.Erfc().evaluate(points)):
        return g.add(ops.Erfc(), x)
    if equals(np.logaddexp(points, 0)):
        return softplus(g, x)
    alpha = float(values[0] / np.expm1(-1))
    if 0 < alpha < np.inf and equals(np.where(points > 0, points, alpha * np.expm1(np.minimum(points, 0)))):
        elu = g.add(ops.Elu(), x)
        return elu if is_near(alpha, 1) else g.add(ops.LeakyRelu(alpha=alpha), elu)
    return None
