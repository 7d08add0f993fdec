"""Elementwise arithmetic, activations and reductions."""

import math
from collections.abc import Sequence
from functools import reduce

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Kind, Operator, dims
from toco_py.schema.dtypes import BOOL, INT16, INT32, INT64, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.lower.common import HALVES, is_for_integers, may_be_empty
from toco_py.transforms.lower.registry import Lowering, lowers
from toco_py.transforms.match import made_by

SAME_AS_BUILTIN: dict[str, type[Kind]] = {
    "Abs": ops.Abs, "Neg": ops.Neg, "Sign": ops.Sign, "Exp": ops.Exp, "Log": ops.Log, "Sqrt": ops.Sqrt,
    "Square": ops.Square, "Sin": ops.Sin, "Cos": ops.Cos, "Tanh": ops.Tanh, "Sigmoid": ops.Logistic,
    "Relu": ops.Relu, "Relu6": ops.Relu6, "Elu": ops.Elu, "LogicalNot": ops.LogicalNot,
    "Real": ops.Real, "Imag": ops.Imag, "ComplexAbs": ops.ComplexAbs,
    "Add": ops.Add, "AddV2": ops.Add, "Sub": ops.Sub, "Mul": ops.Mul, "Div": ops.Div, "RealDiv": ops.Div,
    "FloorMod": ops.FloorMod, "Pow": ops.Pow, "SquaredDifference": ops.SquaredDifference,
    "Maximum": ops.Maximum, "Minimum": ops.Minimum, "Atan2": ops.Atan2, "BitwiseXor": ops.BitwiseXor,
    "Less": ops.Less, "LessEqual": ops.LessEqual, "Greater": ops.Greater, "GreaterEqual": ops.GreaterEqual,
    "SelectV2": ops.SelectV2, "Softmax": ops.Softmax, "LogSoftmax": ops.LogSoftmax,
}  # fmt: skip
_ROUNDINGS = {"Floor": ops.Floor, "Ceil": ops.Ceil, "Round": ops.Round, "Rint": ops.Round}
_REDUCTIONS = {
    "Sum": ops.Sum, "Mean": ops.Mean, "Prod": ops.ReduceProd, "Max": ops.ReduceMax, "Min": ops.ReduceMin,
    "Any": ops.ReduceAny, "All": ops.ReduceAll,
}  # fmt: skip
_NEUTRAL = {ops.Sum: 0.0, ops.Mean: 0.0, ops.ReduceMax: -math.inf, ops.ReduceMin: math.inf}


@lowers(*SAME_AS_BUILTIN)
def same_as_builtin(g: Lowering, *inputs: Array) -> Array:
    return g.add(SAME_AS_BUILTIN[g.op](), *inputs)


@lowers(*_ROUNDINGS)
def rounding(g: Lowering, x: Array) -> Array:
    return x if x.dtype.kind in "iu" else g.add(_ROUNDINGS[g.op](), x)


@lowers("Rsqrt")
def reciprocal_root(g: Lowering, x: Array) -> Array:
    """XNNPACK's RSQRT gives NaN for 0, so POW serves unless an epsilon keeps 0 away."""
    match x.producer:
        case Operator(ops.Add() | ops.Maximum(), terms) if any((term.scalar() or 0) > 0 for term in terms):
            return g.add(ops.Rsqrt(), x)
    return g.add(ops.Pow(), x, -0.5) if _keeps_infinities(g) else g.add(ops.Rsqrt(), x)


def _keeps_infinities(g: Lowering) -> bool:
    """Integer kernels have none, and microcontrollers lack the operators that keep them."""
    return not is_for_integers(g) and g.resolver.options.target != "micro"


@lowers("FloorDiv")
def floor_div(g: Builder, a: Array, b: Array) -> Array:
    """The float kernel fails on a zero divisor, and divides in double, so that its `1 // 0.1` is 9."""
    return g.add(ops.Floor(), g.div(a, b)) if a.dtype.kind == "f" or a.dtype in HALVES else g.add(ops.FloorDiv(), a, b)


@lowers("Equal", "NotEqual")
def equality(g: Lowering, a: Array, b: Array, *, incompatible_shape_error: bool) -> Array:
    try:
        return g.add(ops.Equal() if g.op == "Equal" else ops.NotEqual(), a, b)
    except NodeError:
        if incompatible_shape_error:
            raise
        return g.constant(g.op == "NotEqual", BOOL)


def _decided(g: Lowering, result: Array, terms: Sequence[Array]) -> Array:
    """A test that one constant settles, such as `training and ...`, is constant, so that its dead branch goes."""
    decisive = g.op in ("LogicalOr", "Any")
    is_settled = result.known_shape == () and any(term.scalar() is decisive for term in terms)
    return g.constant(decisive, BOOL) if is_settled else result


@lowers("LogicalAnd", "LogicalOr")
def and_or(g: Lowering, a: Array, b: Array) -> Array:
    return _decided(g, g.add(ops.LogicalAnd() if g.op == "LogicalAnd" else ops.LogicalOr(), a, b), (a, b))


@lowers("Select")
def select(g: Lowering, condition: Array, a: Array, b: Array) -> Array:
    is_per_row = condition.known_shape is None or a.known_shape is None or 0 < condition.rank < a.rank
    return g.add(ops.Select() if is_per_row else ops.SelectV2(), condition, a, b)


@lowers("AddN", "AccumulateNV2")
def add_n(g: Lowering, *terms: Array) -> Array:
    return reduce(g.plus, terms)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(g: Lowering, x: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    if data_format.startswith("NC") and x.rank > 2:
        bias = g.expand(bias, *[-1] * (x.rank - 2))
    return g.plus(x, bias)


@lowers("Reciprocal", "Inv")
def reciprocal(g: Lowering, x: Array) -> Array:
    return g.div(1, x)


@lowers("DivNoNan")
def div_no_nan(g: Lowering, a: Array, b: Array) -> Array:
    return g.where(g.equal(b, 0), 0, g.div(a, b))


@lowers("ClipByValue")
def clip_by_value(g: Lowering, x: Array, low: Array, high: Array) -> Array:
    return g.clip(x, low, high)


@lowers("LeakyRelu")
def leaky_relu(g: Lowering, x: Array, *, alpha: float) -> Array:
    return g.add(ops.LeakyRelu(alpha=alpha), x)


@lowers("Erf", "Erfc")
def error_function(g: Lowering, x: Array) -> Array:
    """Stays one internal operator for now, so that GELU can be recognised."""
    return g.add(ops.Erf() if g.op == "Erf" else ops.Erfc(), x)


@lowers(*_REDUCTIONS)
def reduction(g: Lowering, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    result = reduce_along(g, _REDUCTIONS[g.op], x, axes, keep_dims)
    terms = made_by(x, ops.Pack) if x.dtype == BOOL and x.static_shape and x.size else None
    return _decided(g, result, terms.inputs) if terms else result


def reduce_along(g: Lowering, kind: type[ops.Reduction], x: Array, axes: Array, keep_dims: bool) -> Array:
    """Constant axes become an int32 vector, in order, without repeats or negatives.

    The float kernels disagree on a reduction of nothing, so where that can happen they get one neutral element more.
    """
    neutral = _NEUTRAL.get(kind) if x.dtype.kind == "f" and _keeps_infinities(g) else None
    if not axes.is_constant or x.known_shape is None:
        result = g.add(kind(keep_dims=keep_dims), x, g.cast(axes, INT32))
        if neutral is None or not (
            x.known_shape is None or (neutral and (0 in x.shape or may_be_empty(x, range(x.rank))))
        ):
            return result
        is_empty = g.equal(g.add(ops.ReduceProd(), g.shape(x), [0]), 0)
        return g.where(is_empty, math.nan if kind is ops.Mean else neutral, result)
    along = ops.reduced_axes(axes, x.rank)
    if neutral is None or not may_be_empty(x, along):
        return g.reduce(kind, x, along, keep_dims)
    padded = g.pad(x, [(0, int(axis in along and may_be_empty(x, [axis]))) for axis in range(x.rank)], neutral or None)
    if kind is not ops.Mean:
        return g.reduce(kind, padded, along, keep_dims)
    count = g.array(g.product(g.dim(x, axis) for axis in along))
    return g.div(g.reduce(ops.Sum, padded, along, keep_dims), g.cast(count, x.dtype))


@lowers("ArgMax", "ArgMin")
def arg_extremum(g: Lowering, x: Array, axis: Array, *, output_type: DType) -> Array:
    kind = ops.ArgMax if g.op == "ArgMax" else ops.ArgMin
    if axis.is_constant and x.known_shape is not None:
        axis = g.constant(dims.normal_axis(axis.ints()[0], x.rank), INT32)
    return g.cast(g.add(kind(output_type=INT64 if output_type == INT64 else INT32), x, axis), output_type)


@lowers("Cumsum")
def cumsum(g: Lowering, x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return g.add(ops.Cumsum(exclusive=exclusive, reverse=reverse), x, axis)


@lowers("TopKV2")
def top_k(g: Lowering, x: Array, k: Array, *, index_type: DType = INT32) -> list[Array]:
    g.assume(k)
    kind = ops.TopK(index_type=INT16 if index_type == INT16 else INT32)
    values, indices = g.add_all(kind, x, k if k.dtype == INT16 else g.cast(k, INT32))
    return [values, g.cast(indices, index_type)]
