"""The fused steps of optimisers.

Each rule takes the op's operands, with its variables read, and returns their new values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.protos import op_definition
from toco_py.transforms.compose.scatters import scatter_update
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import values_of, write_variable


def _decayed(g: Lowering, average: Array, value: Array, decay: Array) -> Array:
    return g.plus(average, g.mul(g.sub(value, average), g.sub(1, decay)))


def _root(g: Lowering, x: Array) -> Array:
    return g.add(ops.Sqrt(), x)


def _uses_nesterov(g: Lowering) -> bool:
    return bool(g.attributes.get("use_nesterov"))


def _descent(g: Lowering, weights: Array, rate: Array, gradient: Array) -> list[Array]:
    return [g.sub(weights, g.mul(gradient, rate))]


def _momentum(g: Lowering, weights: Array, total: Array, rate: Array, gradient: Array, momentum: Array) -> list[Array]:
    total = g.plus(g.mul(total, momentum), gradient)
    direction = g.plus(gradient, g.mul(total, momentum)) if _uses_nesterov(g) else total
    return [*_descent(g, weights, rate, direction), total]


def _keras_momentum(
    g: Lowering, weights: Array, velocity: Array, rate: Array, gradient: Array, momentum: Array
) -> list[Array]:
    step = g.mul(gradient, rate)
    velocity = g.sub(g.mul(velocity, momentum), step)
    return [g.plus(weights, g.sub(g.mul(velocity, momentum), step) if _uses_nesterov(g) else velocity), velocity]


def _adam(g: Lowering, weights: Array, mean: Array, square: Array, *rest: Array) -> list[Array]:
    """AMSGrad has one more variable: the highest mean square so far."""
    *highest, power1, power2, rate, beta1, beta2, epsilon, gradient = rest
    mean, square = _decayed(g, mean, gradient, beta1), _decayed(g, square, g.mul(gradient, gradient), beta2)
    highest = [g.maximum(each, square) for each in highest]
    rate = g.div(g.mul(rate, _root(g, g.sub(1, power2))), g.sub(1, power1))
    direction = _decayed(g, mean, gradient, beta1) if _uses_nesterov(g) else mean
    spread = g.plus(_root(g, highest[0] if highest else square), epsilon)
    return [*_descent(g, weights, rate, g.div(direction, spread)), mean, square, *highest]


def _adamax(g: Lowering, weights: Array, mean: Array, peak: Array, *rest: Array) -> list[Array]:
    power1, rate, beta1, beta2, epsilon, gradient = rest
    mean, peak = _decayed(g, mean, gradient, beta1), g.maximum(g.mul(peak, beta2), g.add(ops.Abs(), gradient))
    return [*_descent(g, weights, g.div(rate, g.sub(1, power1)), g.div(mean, g.plus(peak, epsilon))), mean, peak]


def _rmsprop(g: Lowering, weights: Array, *rest: Array) -> list[Array]:
    """The centred form has one more variable: the mean gradient."""
    *mean, square, velocity, rate, rho, momentum, epsilon, gradient = rest
    mean = [_decayed(g, each, gradient, rho) for each in mean]
    square = _decayed(g, square, g.mul(gradient, gradient), rho)
    variance = g.sub(square, g.mul(mean[0], mean[0])) if mean else square
    velocity = g.plus(g.mul(velocity, momentum), g.div(g.mul(gradient, rate), _root(g, g.plus(variance, epsilon))))
    return [g.sub(weights, velocity), *mean, square, velocity]


def _adagrad(g: Lowering, weights: Array, total: Array, rate: Array, *rest: Array) -> list[Array]:
    *epsilon, gradient = rest
    if g.attributes["update_slots"]:
        total = g.plus(total, g.mul(gradient, gradient))
    spread = g.plus(_root(g, total), epsilon[0]) if epsilon else _root(g, total)
    return [*_descent(g, weights, rate, g.div(gradient, spread)), total]


def _adadelta(g: Lowering, weights: Array, square: Array, step_square: Array, *rest: Array) -> list[Array]:
    rate, rho, epsilon, gradient = rest
    square = _decayed(g, square, g.mul(gradient, gradient), rho)
    step = g.mul(g.div(_root(g, g.plus(step_square, epsilon)), _root(g, g.plus(square, epsilon))), gradient)
    return [*_descent(g, weights, rate, step), square, _decayed(g, step_square, g.mul(step, step), rho)]


class _Rule(NamedTuple):
    step: Callable[..., list[Array]]
    variables: int  # so many first operands


_RULES = {
    "GradientDescent": _Rule(_descent, variables=1),
    "Momentum": _Rule(_momentum, variables=2),
    "KerasMomentum": _Rule(_keras_momentum, variables=2),
    "Adam": _Rule(_adam, variables=3),
    "AdamWithAmsgrad": _Rule(_adam, variables=4),
    "AdaMax": _Rule(_adamax, variables=3),
    "RMSProp": _Rule(_rmsprop, variables=3),
    "CenteredRMSProp": _Rule(_rmsprop, variables=4),
    "Adagrad": _Rule(_adagrad, variables=2),
    "AdagradV2": _Rule(_adagrad, variables=2),
    "Adadelta": _Rule(_adadelta, variables=3),
}
_SWITCHES = ("use_nesterov", "update_slots")


def _ops_named(*prefixes: str) -> list[str]:
    return [prefix + name for prefix in prefixes for name in _RULES if op_definition(prefix + name)]


def _rule_of(g: Lowering) -> _Rule:
    return _RULES[g.op.partition("Apply")[2]]


@lowers(*_ops_named("Apply", "ResourceApply"), takes_handles=True, also_reads=_SWITCHES)
def apply(g: Lowering, *operands: Array) -> Array:
    for handle, value in zip(operands, _rule_of(g).step(g, *values_of(g, *operands)), strict=False):
        write_variable(g, handle, value)
    return operands[0]


@lowers(*_ops_named("SparseApply", "ResourceSparseApply"), takes_handles=True, also_reads=_SWITCHES)
def apply_to_rows(g: Lowering, *operands: Array) -> Array:
    rule, values = _rule_of(g), values_of(g, *operands)
    rows = values.pop([each.name for each in op_definition(g.op).input_arg].index("indices"))
    if not _are_distinct(rows):
        raise NodeError("TFLite cannot step twice for a row that repeats. Sum the gradients by tf.unique first")
    tables, others = values[: rule.variables], values[rule.variables :]
    updates = rule.step(g, *(g.gather(table, rows) for table in tables), *others)
    for handle, table, update in zip(operands, tables, updates, strict=False):
        write_variable(g, handle, scatter_update(g, table, g.expand(rows, 1), update))
    return operands[0]


def _are_distinct(rows: Array) -> bool:
    if rows.is_constant:
        return np.unique(rows.data).size == rows.data.size
    unique = made_by(rows, ops.Unique)
    return unique is not None and rows is unique.outputs[0]
