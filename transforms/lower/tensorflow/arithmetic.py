"""Elementwise arithmetic, activations and reductions."""

from collections.abc import Sequence
from functools import partial, reduce

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Kind
from toco_py.schema.dtypes import BOOL, INT16, INT32, VARIANT, DType
from toco_py.transforms.compose.arithmetic import floor_div, reciprocal_root
from toco_py.transforms.compose.reductions import arg_extremum, reduce_along
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering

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


@lowers(*SAME_AS_BUILTIN)
def same_as_builtin(g: Lowering, *inputs: Array) -> Array:
    return g.add(SAME_AS_BUILTIN[g.op](), *inputs)


@lowers(*_ROUNDINGS)
def rounding(g: Lowering, x: Array) -> Array:
    return x if x.dtype.kind in "iu" else g.add(_ROUNDINGS[g.op](), x)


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
    if terms[0].dtype is VARIANT:  # the gradients of a list
        from toco_py.transforms.compose.list_arithmetic import add_lists

        return reduce(partial(add_lists, g), terms)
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
    if len(x.known_shape or ()) > ops.Reshape.max_rank and axes.is_constant and not keep_dims:
        return _reduce_without_unit_axes(g, x, ops.reduced_axes(axes, x.rank))
    result = reduce_along(g, _REDUCTIONS[g.op], x, axes, keep_dims)
    terms = made_by(x, ops.Pack) if x.dtype == BOOL and x.static_shape and x.size else None
    return _decided(g, result, terms.inputs) if terms else result


def _reduce_without_unit_axes(g: Lowering, x: Array, axes: Sequence[int]) -> Array:
    """The gradient of Tile doubles the rank, mostly with axes of size 1 that it then sums over."""
    kept = [axis for axis in range(x.rank) if axis not in axes or x.shape[axis] != 1]
    reshape = made_by(x, ops.Reshape)
    sizes = g.elements(reshape.inputs[1]) if reshape else g.sizes(x)
    smaller = g.reshape(reshape.inputs[0] if reshape else x, [sizes[axis] for axis in kept])
    along = g.vector([position for position, axis in enumerate(kept) if axis in axes])
    return reduce_along(g, _REDUCTIONS[g.op], smaller, along, keep_dims=False)


@lowers("Cumsum")
def cumsum(g: Lowering, x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return g.add(ops.Cumsum(exclusive=exclusive, reverse=reverse), x, axis)


@lowers("TopKV2")
def top_k(g: Lowering, x: Array, k: Array, *, index_type: DType = INT32) -> list[Array]:
    g.assume(k)
    kind = ops.TopK(index_type=INT16 if index_type == INT16 else INT32)
    values, indices = g.add_all(kind, x, k if k.dtype == INT16 else g.cast(k, INT32))
    return [values, g.cast(indices, index_type)]


@lowers("ArgMax", "ArgMin")
def place_of_extremum(g: Lowering, x: Array, axis: Array, *, output_type: DType) -> Array:
    return arg_extremum(g, ops.ArgMax if g.op == "ArgMax" else ops.ArgMin, x, axis, output_type)


@lowers("Rsqrt")
def rsqrt(g: Lowering, x: Array) -> Array:
    return reciprocal_root(g, x)


@lowers("FloorDiv")
def floored_quotient(g: Lowering, a: Array, b: Array) -> Array:
    return floor_div(g, a, b)
