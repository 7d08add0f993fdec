"""Recognises activations that are spelt out, and puts clamps into the operator before them."""

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import (
    either_way,
    finite_constant,
    is_near,
    is_plain,
    made_by,
    reapplied,
    solely_made_by,
    with_scalar,
)

_ACTIVATIONS = {bounds: activation for activation, bounds in ops.ACTIVATION_RANGES.items()}
_MOST_DEPTH = 8  # of the expressions that are looked into


@transformation(ops.Clamp)
def fuse_activation(graph: Graph, op_index: int) -> bool:
    """Needs a float operator whose result nothing else reads, and a combined range that kernels can apply."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Clamp)
    (x,) = op.inputs
    producer = x.producer
    if not producer or not isinstance(producer.kind, ops.Activated) or not x.has_one_use or x.dtype != FLOAT32:
        return False
    low, high = ops.ACTIVATION_RANGES.get(producer.kind.fused_activation_function, (1, 0))
    activation = _ACTIVATIONS.get((max(low, op.kind.bounds[0]), min(high, op.kind.bounds[1])))
    if activation is None:
        return False
    return graph.replace(
        op_index, reapplied(graph, producer, producer.inputs, producer.kind.but(fused_activation_function=activation))
    )


def _one_clamp(y: Array) -> tuple[Array, float, float] | None:
    op = made_by(y, (ops.Clamp, ops.Extremum))
    if op and isinstance(op.kind, ops.Clamp):
        return op.inputs[0], *op.kind.bounds
    if not op or not (found := with_scalar(op)):
        return None
    return (found[0], found[1], math.inf) if isinstance(op.kind, ops.Maximum) else (found[0], -math.inf, found[1])


def _as_clamp(y: Array) -> tuple[Array, float, float] | None:
    """The array that `y` clamps, and the bounds, through up to two operators."""
    outer = _one_clamp(y)
    inner = _one_clamp(outer[0]) if outer and outer[0].has_one_use else None
    if not outer or not inner:
        return outer
    low, high = max(outer[1], inner[1]), min(outer[2], inner[2])
    return (inner[0], low, high) if low < high else outer


@transformation(ops.Extremum, ops.Clamp)
def recognize_clamp(graph: Graph, op_index: int) -> bool:
    """Needs bounds that are exactly those of a RELU kernel."""
    op = graph[op_index]
    for found in (_as_clamp(op.output), _one_clamp(op.output)) if op.output.dtype == FLOAT32 else ():
        if (
            found
            and found[1:] in ops.FUSABLE_CLAMPS
            and not (isinstance(op.kind, ops.Clamp) and found[0] is op.inputs[0])
        ):
            return graph.replace(op_index, graph.add(ops.FUSABLE_CLAMPS[found[1:]](), found[0]))
    return False


def _linear_step(y: Array) -> tuple[Array, float, float] | None:
    """`y` as `x * scale + shift` for numbers, through one operator."""
    op = made_by(y, (ops.Arithmetic, ops.Neg))
    if op and isinstance(op.kind, ops.Neg):
        return op.inputs[0], -1, 0
    if not op or not (found := with_scalar(op)):
        return None
    x, number = found
    if isinstance(op.kind, ops.Additive):
        return x, 1, number if isinstance(op.kind, ops.Add) else -number
    return (x, number, 0) if isinstance(op.kind, ops.Mul) else (x, 1 / number, 0) if number else None


def _linear_forms(y: Array) -> list[tuple[Array, float, float]]:
    """Each `(x, scale, shift)` with `y = x * scale + shift`, from `y` itself backwards."""
    forms = [(y, 1.0, 0.0)]
    while len(forms) < _MOST_DEPTH and (step := _linear_step(forms[-1][0])):
        _, scale, shift = forms[-1]
        forms.append((step[0], scale * step[1], shift + scale * step[2]))
    return forms


def _polynomial(y: Array, x: Array, depth: int = _MOST_DEPTH) -> np.ndarray | None:
    """The coefficients, lowest first, of `y` as a polynomial in `x`."""
    if y is x:
        return np.array([0.0, 1.0])
    if y.is_constant:
        value = y.scalar()
        return None if value is None else np.array([value])
    op = made_by(y, (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Square)) if depth else None
    if not op or y.shape != x.shape or (a := _polynomial(op.inputs[0], x, depth - 1)) is None:
        return None
    if isinstance(op.kind, ops.Unary):
        return -a if isinstance(op.kind, ops.Neg) else np.convolve(a, a)
    if (b := _polynomial(op.inputs[1], x, depth - 1)) is None:
        return None
    if isinstance(op.kind, ops.Additive):
        return np.asarray(np.polyadd(a[::-1], b[::-1] * (1 if isinstance(op.kind, ops.Add) else -1))[::-1])
    return np.convolve(a, b) if isinstance(op.kind, ops.Mul) else a / b[0] if len(b) == 1 and b[0] else None


def _is_polynomial(y: Array, x: Array, *wanted: float) -> bool:
    found = _polynomial(y, x)
    return found is not None and len(found) == len(wanted) and all(map(is_near, found, wanted))


def _gate(gate: Array, x: Array) -> tuple[ops.Unary, float] | None:
    """The activation that `x * gate` is a multiple of, and the multiple."""
    core, scale, shift = _linear_forms(gate)[-1]
    root_half, root_two_by_pi = math.sqrt(0.5), math.sqrt(2 / math.pi)
    if op := made_by(core, (ops.Erf, ops.Erfc, ops.Tanh)):
        if isinstance(op.kind, ops.Erfc):
            is_gelu = shift == 0 and _is_polynomial(op.inputs[0], x, 0, -root_half)
        elif isinstance(op.kind, ops.Erf):
            is_gelu = is_near(shift, scale) and _is_polynomial(op.inputs[0], x, 0, root_half)
        else:
            cubic = root_two_by_pi * 0.044715
            is_gelu = is_near(shift, scale) and _is_polynomial(op.inputs[0], x, 0, root_two_by_pi, 0, cubic)
        return (ops.Gelu(approximate=isinstance(op.kind, ops.Tanh)), 2 * scale) if is_gelu else None
    if shift == 0 and (clamp := _as_clamp(core)):
        inner, low, high = clamp
        if low == 0 and high < math.inf and _is_polynomial(inner, x, high / 2, high / 6):
            return ops.HardSwish(), scale * high
    return None


@transformation(ops.Mul)
def recognize_gated_activation(graph: Graph, op_index: int) -> bool:
    """GELU in both forms, and hard-swish, however they are bracketed. Needs their constants to six digits."""
    op = graph[op_index]
    if op.output.dtype != FLOAT32 or not is_plain(op) or any(x.is_constant for x in op.inputs):
        return False
    for value, gate in either_way(op):
        if gate.has_one_use and made_by(
            _linear_forms(gate)[-1][0], (ops.Erf, ops.Erfc, ops.Tanh, ops.Clamp, ops.Extremum)
        ):
            for x, scale, shift in _linear_forms(value):
                if shift == 0 and x.shape == op.output.shape and (found := _gate(gate, x)):
                    g, multiple = Builder(graph), scale * found[1]
                    y = g.add(found[0], x)
                    return graph.replace(op_index, y if is_near(multiple, 1) else g.mul(y, multiple))
    return False


@transformation(ops.Div)
def recognize_logistic(graph: Graph, op_index: int) -> bool:
    """`a / (1 + exp(-x))`. Needs an exponential that nothing else reads."""
    op, g = graph[op_index], Builder(graph)
    numerator, denominator = op.inputs
    total = solely_made_by(denominator, ops.Add) if op.output.dtype == FLOAT32 and is_plain(op) else None
    found = total and with_scalar(total)
    exponential = solely_made_by(found[0], ops.Exp) if found and found[1] == 1 else None
    negation = exponential and made_by(exponential.inputs[0], ops.Neg)
    if not negation:
        return False
    return graph.replace(op_index, g.mul(g.add(ops.Logistic(), negation.inputs[0]), numerator))


def _scaled_forms(y: Array) -> list[tuple[Array, np.ndarray]]:
    """Each `(x, factor)` with `y = x * factor` for a constant, from `y` itself backwards."""
    forms = [(y, np.ones((), FLOAT32))]
    while len(forms) < _MOST_DEPTH and (op := made_by(forms[-1][0], (ops.Mul, ops.Neg))):
        x, *other = sorted(op.inputs, key=lambda each: each.is_constant)
        factor = finite_constant(other[0]) if other else np.array(-1, FLOAT32)
        if factor is None or x.shape != y.shape:
            break
        forms.append((x, forms[-1][1] * factor))
    return forms


def _negative_slope(y: Array, x: Array) -> np.ndarray | None:
    """The constant that `y` is `min(x, 0)` times."""
    core, factor = _scaled_forms(y)[-1]
    if (op := made_by(core, ops.Sub)) and op.inputs[0] is x:
        size = made_by(op.inputs[1], ops.Abs)
        return 2 * factor if size and size.inputs[0] is x else None
    clamp = _one_clamp(core)
    if clamp == (x, -math.inf, 0):
        return factor
    return -factor if clamp and clamp[1:] == (0, math.inf) and _is_polynomial(clamp[0], x, 0, -1) else None


def _rectify(graph: Graph, op: Operator, x: Array, slope: np.ndarray | None) -> bool:
    if slope is None or x.shape != op.output.shape or x.rank > ops.Prelu.max_rank:
        return False
    if slope.size == 1:
        return graph.replace(op.index, graph.add(ops.LeakyRelu(alpha=slope.item()), x))
    return graph.replace(op.index, graph.add(ops.Prelu(), x, graph.constant(slope)))


@transformation(ops.Additive)
def recognize_prelu(graph: Graph, op_index: int) -> bool:
    """`relu(x)` plus a constant times the negative part of the same `x`."""
    op = graph[op_index]
    for positive, negative in either_way(op) if op.output.dtype == FLOAT32 and is_plain(op) else ():
        if (relu := made_by(positive, ops.Relu)) and (slope := _negative_slope(negative, relu.inputs[0])) is not None:
            return _rectify(graph, op, relu.inputs[0], slope if isinstance(op.kind, ops.Add) else -slope)
    return False


@transformation(ops.Maximum, ops.SelectV2)
def recognize_leaky_relu(graph: Graph, op_index: int) -> bool:
    """`max(x, a * x)` needs `a` between 0 and 1; `where(x > 0, x, a * x)` takes any."""
    op = graph[op_index]
    if op.output.dtype != FLOAT32:
        return False
    is_maximum = isinstance(op.kind, ops.Maximum)
    for x, scaled in either_way(op) if is_maximum else [(op.inputs[1], op.inputs[2])]:
        slope = next((factor for source, factor in _scaled_forms(scaled)[1:] if source is x), None)
        if slope is not None:
            test = None if is_maximum else made_by(op.inputs[0], (ops.Greater, ops.GreaterEqual))
            is_valid = ((slope > 0) & (slope < 1)).all() if is_maximum else test and with_scalar(test) == (x, 0)
            return bool(is_valid) and _rectify(graph, op, x, slope)
    return False
