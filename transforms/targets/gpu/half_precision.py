"""Keeps norms and long sums within float16, whose largest number is 65,504 and whose precision is 11 bits.

Each rewrite is an identity of real numbers, so a float32 result changes only by rounding.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.schema.dtypes import FLOAT16, FLOAT32
from toco_py.transforms.match import is_plain, made_by, solely_made_by, with_scalar
from toco_py.transforms.targets.gpu.building import StaticBuilder, rewrite, shape_of, size_of
from toco_py.transforms.targets.litert.gpu_operands import LARGEST_HALF

_LEAST_NORMAL_HALF = float(np.finfo(FLOAT16).tiny)  # phones flush what is smaller to zero
_LARGEST_FACTOR = 2.0**15
_LONGEST_SUM = 768  # of terms of one sign, that a layer adds one after the other to within 1%
_TERMS_PER_PART = 512
_MOST_PARTS = 16
_SAMPLED_UNITS, _SAMPLED_TERMS = 8, 64


class _Squares(NamedTuple):
    """`total` is the sum or mean of the squares of `x`."""

    x: Array
    total: Operator


def _squared(g: StaticBuilder, y: Array) -> Array | None:
    match made_by(y, (ops.Square, ops.Mul, ops.SquaredDifference)):
        case Operator(ops.Square(), [x]):
            return x
        case Operator(ops.Mul(), [a, b]) if a is b:
            return a
        case Operator(ops.SquaredDifference(), [a, b]):
            known = _differences(a, b)
            return known[0] if known else g.sub(a, b)
    return None


def _differences(a: Array, b: Array) -> list[Array]:
    return [
        user.output for user in a.users if isinstance(user.kind, ops.Sub) and is_plain(user) and user.inputs == [a, b]
    ]


def _squares_in(g: StaticBuilder, y: Array) -> _Squares | None:
    total = made_by(y, (ops.Mean, ops.Sum))
    if not total or not total.inputs[1].is_constant or not size_of(total.inputs[0]):
        return None
    x = _squared(g, total.inputs[0])
    return _Squares(x, total) if x else None


@rewrite(ops.Sub)
def center_before_squaring(g: StaticBuilder, op: Operator) -> Array | None:
    """The mean of the squares less the square of the mean cancels to nothing, where it does not overflow."""
    assert isinstance(op.kind, ops.Sub)
    is_unbounded = op.kind.fused_activation_function in (ops.Activation.NONE, ops.Activation.RELU)
    if op.output.dtype != FLOAT32 or not is_unbounded or not (squares := _squares_in(g, op.inputs[0])):
        return None
    x, total = squares
    mean = (root := _squared(g, op.inputs[1])) and made_by(root, ops.Mean)
    if not mean or mean.inputs[0] is not x or mean.kind.key() != total.kind.key() or not mean.inputs[1].is_constant:
        return None
    axes = ops.reduced_axes(total.inputs[1], x.rank)
    if ops.reduced_axes(mean.inputs[1], x.rank) != axes:
        return None
    center = g.reshape(mean.output, [1 if axis in axes else size for axis, size in enumerate(shape_of(x))])
    return g.add(total.kind, g.add(ops.SquaredDifference(), x, center), axes)


@rewrite(ops.Rsqrt, ops.Sqrt)
def scale_before_squaring(g: StaticBuilder, op: Operator) -> Array | None:
    """The root of a sum or mean of squares, as in every norm. The elements are first divided by the largest.

    No fixed scale will do: GPT-2's squares overflow, and at its scale those of BERT's embeddings vanish.
    """
    if op.output.dtype != FLOAT32:
        return None
    radicand, epsilon, guard = _without_epsilon(op.inputs[0])
    squares = _squares_in(g, radicand)
    if not squares or _is_scaled(squares.x):
        return None
    x, total = squares
    axes = ops.reduced_axes(total.inputs[1], x.rank)
    least = max(math.sqrt(epsilon), _LEAST_NORMAL_HALF)
    largest = g.maximum(g.reduce(ops.ReduceMax, g.add(ops.Abs(), x), axes, keep_dims=True), least)
    scaled = g.div(x, largest)
    small = g.add(total.kind.but(keep_dims=True), g.add(ops.Square(), scaled), axes)
    if guard:
        small = g.add(guard.kind, small, g.add(ops.Square(), g.mul(g.div(least, largest), math.sqrt(epsilon) / least)))
    root = g.add(op.kind, small)
    if root.shape == op.output.shape:
        _normalize_scaled(g, op, x, scaled, root)
    return g.div(root, largest) if isinstance(op.kind, ops.Rsqrt) else g.mul(root, largest)


def _without_epsilon(y: Array) -> tuple[Array, float, Operator | None]:
    """What is left of a radicand without reshapes and a clamp at zero, and the epsilon with its operator."""
    epsilon, guard = 0.0, None
    while op := made_by(y, (ops.Add, ops.Maximum, ops.Relu, ops.Reshape)):
        found = with_scalar(op) if isinstance(op.kind, ops.Binary) else (op.inputs[0], 0.0)
        if not found or found[1] < 0 or (guard and found[1]):
            break
        y = found[0]
        if found[1]:
            epsilon, guard = found[1], op
    return y, epsilon, guard


def _is_scaled(x: Array) -> bool:
    quotient = made_by(x, ops.Div)
    floor = quotient and made_by(quotient.inputs[1], ops.Maximum)
    return floor is not None and made_by(floor.inputs[0], ops.ReduceMax) is not None


def _normalize_scaled(g: StaticBuilder, op: Operator, x: Array, scaled: Array, root: Array) -> None:
    """Where `x` itself is normalised the scale cancels. That spares the inverse of a tiny norm, which overflows."""
    for user in op.output.users:
        is_product = isinstance(op.kind, ops.Rsqrt) and isinstance(user.kind, ops.Mul) and x in user.inputs
        is_quotient = isinstance(op.kind, ops.Sqrt) and isinstance(user.kind, ops.Div) and user.inputs[0] is x
        if is_product or is_quotient:
            g.graph.set_inputs(user, [scaled, root])


@rewrite(ops.Mul, ops.Div)
def average_instead_of_summing(g: StaticBuilder, op: Operator) -> Array | None:
    """Needs a sum that is scaled down by a constant. MEAN adds in float32, and only its result must fit."""
    found = with_scalar(op) if op.output.dtype == FLOAT32 and is_plain(op) else None
    total = found and solely_made_by(found[0], ops.Sum)
    if not found or not total or not found[1] or not size_of(total.inputs[0]):
        return None
    factor = found[1] if isinstance(op.kind, ops.Mul) else 1 / found[1]
    if abs(factor) >= 1:
        return None
    mean = g.add(ops.Mean(**total.kind.options()), *total.inputs)
    factor *= size_of(total.inputs[0]) // size_of(mean)
    return mean if math.isclose(factor, 1, rel_tol=2e-7) else g.mul(mean, factor)


@rewrite(ops.Div)
def divide_means(g: StaticBuilder, op: Operator) -> Array | None:
    """A weighted average, as a quotient of two sums over the same number of terms."""
    sums = [solely_made_by(x, ops.Sum) for x in op.inputs]
    totals = [total for total in sums if total and total.output.dtype == FLOAT32]
    counts = {size_of(total.inputs[0]) // size_of(total.output) for total in totals}
    if len(totals) < 2 or len(counts) > 1 or min(counts) <= _LONGEST_SUM:
        return None
    return g.add(op.kind, *(g.add(ops.Mean(**total.kind.options()), *total.inputs) for total in totals))


@rewrite(ops.Mul, ops.Div)
def scale_in_steps(g: StaticBuilder, op: Operator) -> Array | None:
    """A factor that float16 cannot hold becomes several, so that `0 * 1e9` is no NaN. Powers of 2 lose no digits."""
    found = with_scalar(op) if op.output.dtype == FLOAT32 else None
    if not found or not found[1] or _LEAST_NORMAL_HALF <= abs(found[1]) <= LARGEST_HALF:
        return None
    x, value = found
    step = _LARGEST_FACTOR if abs(value) > 1 else 2 / _LARGEST_FACTOR
    partly = g.mul(x, step if isinstance(op.kind, ops.Mul) else 1 / step)
    return g.add(op.kind, partly, value / step)


@rewrite(ops.BatchMatMul, ops.FullyConnected, ops.Conv2D)
def sum_in_parts(g: StaticBuilder, op: Operator) -> Array | None:
    """A layer adds term after term in float16, and a long sum of one sign stops growing.

    So an average over many positions is added in parts: attention, or a layer whose weights have one sign.
    """
    x, weights = op.inputs[:2]
    if x.dtype != FLOAT32 or weights.dtype != FLOAT32:
        return None
    if isinstance(op.kind, ops.BatchMatMul):
        data_axis, weight_axis, window = -1 - op.kind.adj_x, -2 + op.kind.adj_y, 1
    else:
        data_axis, weight_axis, window = -1, -1, math.prod(shape_of(weights)[1:-1])
    depth = shape_of(weights)[weight_axis]
    if depth * window <= _LONGEST_SUM or x.shape[data_axis] != depth or _is_part(x):
        return None
    if isinstance(op.kind, ops.Layer) and not _has_one_sign(weights):
        return None
    length = max(_TERMS_PER_PART // window, -(-depth // _MOST_PARTS))
    if length >= depth:
        return None
    kind, bias = op.kind, op.inputs[2:]
    if isinstance(kind, ops.Layer):
        kind = kind.but(fused_activation_function=ops.Activation.NONE)
    no_bias = [g.constant(np.zeros(shape_of(each), each.dtype)) for each in bias]
    parts = [
        g.add(
            kind,
            g.slice(x, data_axis, start, start + length),
            g.slice(weights, weight_axis, start, start + length),
            *(no_bias if start else bias),
        )
        for start in range(0, depth, length)
    ]
    activation = op.kind.options().get("fused_activation_function", ops.Activation.NONE)
    return g.add(ops.Add(fused_activation_function=activation), reduce(g.plus, parts[:-1]), parts[-1])


def _is_part(x: Array) -> bool:
    return made_by(x, ops.StridedSlice) is not None


def _has_one_sign(weights: Array) -> bool:
    if not weights.is_constant:
        return False
    units = weights.base[:_SAMPLED_UNITS]
    first_pixel = units[:, 0, 0] if units.ndim == 4 else units
    # A unit's weights lie all over the source file, so a few are looked at before all its pages are read.
    return bool((_sign_excess(first_pixel[:, :_SAMPLED_TERMS]) >= 0).any() and (_sign_excess(units) > 0).any())


def _sign_excess(units: np.ndarray) -> np.ndarray:
    """For each unit, by how much its sum exceeds half the sum of its magnitudes."""
    rows = units.reshape(len(units), -1)
    return np.asarray(np.abs(rows.sum(1)) - 0.5 * np.abs(rows).sum(1))


RULES = [
    center_before_squaring,
    average_instead_of_summing,
    divide_means,
    scale_before_squaring,
    scale_in_steps,
    sum_in_parts,
]
