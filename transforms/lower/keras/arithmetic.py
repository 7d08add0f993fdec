"""The arithmetic that `keras.ops` and `tf.*` leave in a functional model."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from toco_py import ops
from toco_py.model import Array, Kind
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import special
from toco_py.transforms.compose.arithmetic import floor_div, reciprocal_root
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.products import matmul, matrix_product
from toco_py.transforms.compose.reductions import arg_extremum, reduce_along
from toco_py.transforms.lower.keras.dialect import axes_of, dtype_named, layer_of, lowers, refusal, require
from toco_py.transforms.lower.keras.operands import as_array, promoted
from toco_py.transforms.resolve.lowering import Lowering

_Meaning = type[Kind] | Callable[..., Array]


def _table(rows: dict[str, _Meaning]) -> dict[str, _Meaning]:
    """A key lists names: Keras 3's classes, which are capitalised, and TensorFlow's functions."""
    return {
        f"ops.{name}" if name[0].isupper() else f"tf.{name}": meaning
        for names, meaning in rows.items()
        for name in names.split()
    }


def _logarithm(base: float) -> _Meaning:
    return lambda g, x: g.mul(g.add(ops.Log(), x), 1 / math.log(base))


def _rounding(kind: type[Kind]) -> _Meaning:
    return lambda g, x: x if x.dtype.kind in "iu" else g.add(kind(), x)


_OF_ANY_DTYPE = _table({
    "Abs Absolute math.abs": ops.Abs, "Negative math.negative": ops.Neg, "Sign math.sign": ops.Sign,
    "Square math.square": ops.Square, "Relu nn.relu": ops.Relu, "Relu6 nn.relu6": ops.Relu6,
    "Add math.add __operators__.add": ops.Add, "Subtract math.subtract": ops.Sub, "Multiply math.multiply": ops.Mul,
    "Maximum math.maximum": ops.Maximum, "Minimum math.minimum": ops.Minimum, "Power math.pow": ops.Pow,
    "Mod math.floormod": ops.FloorMod, "FloorDivide math.floordiv floor_div": floor_div,
    "math.squared_difference": ops.SquaredDifference, "math.round math.rint": _rounding(ops.Round),
    "Equal math.equal __operators__.eq": ops.Equal, "NotEqual math.not_equal __operators__.ne": ops.NotEqual,
    "Less math.less": ops.Less, "LessEqual math.less_equal": ops.LessEqual,
    "Greater math.greater": ops.Greater, "GreaterEqual math.greater_equal": ops.GreaterEqual,
})  # fmt: skip
_OF_FLOATS = _table({
    "Divide TrueDivide math.truediv math.divide realdiv": ops.Div, "Arctan2 math.atan2": ops.Atan2,
    "DivideNoNan math.divide_no_nan": lambda g, a, b: g.where(g.equal(b, 0), 0, g.div(a, b)),
    "Reciprocal math.reciprocal": lambda g, x: g.div(1, x), "Rsqrt math.rsqrt": reciprocal_root,
    "Exp math.exp": ops.Exp, "Expm1 math.expm1": special.expm1, "Sqrt math.sqrt": ops.Sqrt,
    "Log math.log": ops.Log, "Log1p math.log1p": special.log1p, "Log2": _logarithm(2), "Log10": _logarithm(10),
    "Logaddexp": special.log_add_exp, "Floor math.floor": ops.Floor, "Ceil math.ceil": ops.Ceil,
    "Sin math.sin": ops.Sin, "Cos math.cos": ops.Cos, "Tan math.tan": special.tangent,
    "Sinh math.sinh": special.sinh, "Cosh math.cosh": special.cosh, "Tanh math.tanh": ops.Tanh,
    "Arcsin math.asin": special.inverse_sine, "Arccos math.acos": special.inverse_cosine,
    "Arctan math.atan": special.inverse_tangent, "Arcsinh math.asinh": special.inverse_sinh,
    "Arccosh math.acosh": special.inverse_cosh, "Arctanh math.atanh": special.inverse_tanh,
    "Erf math.erf": ops.Erf, "Erfc math.erfc": ops.Erfc, "Sigmoid math.sigmoid": ops.Logistic,
    "Softplus math.softplus": special.softplus, "Softsign nn.softsign math.softsign": special.softsign,
    "Selu nn.selu": special.selu, "HardSilu": ops.HardSwish, "HardTanh": ops.ReluN1To1,
    "Isnan math.is_nan": lambda g, x: g.add(ops.NotEqual(), x, x),
    "Isfinite math.is_finite": special.is_finite, "Isinf math.is_inf": special.is_infinite,
})  # fmt: skip
_OF_BOOLEANS = _table({
    "LogicalAnd math.logical_and": ops.LogicalAnd, "LogicalOr math.logical_or": ops.LogicalOr,
    "LogicalXor math.logical_xor": ops.NotEqual, "LogicalNot math.logical_not": ops.LogicalNot,
})  # fmt: skip
_ELEMENTWISE = _OF_ANY_DTYPE | _OF_FLOATS | _OF_BOOLEANS
_REDUCTIONS: dict[str, Any] = _table({
    "Sum math.reduce_sum": ops.Sum, "Mean math.reduce_mean": ops.Mean, "Prod math.reduce_prod": ops.ReduceProd,
    "Max Amax math.reduce_max": ops.ReduceMax, "Min Amin math.reduce_min": ops.ReduceMin,
    "Any math.reduce_any": ops.ReduceAny, "All math.reduce_all": ops.ReduceAll,
})  # fmt: skip


@lowers(*_ELEMENTWISE)
def elementwise(g: Lowering, x: Any, y: Any = None, *, other: Any = None) -> Array:
    given = [each for each in (x, y, other) if each is not None]
    if g.op in _OF_BOOLEANS:
        operands = [as_array(g, each, BOOL) for each in given]
    else:
        if g.op in _OF_FLOATS and layer_of(g).is_keras_2 and promoted(g, *given)[0].dtype.kind in "iu":
            raise refusal("it gives float64 for integers")
        operands = promoted(g, *given, to_float=g.op in _OF_FLOATS)
    meaning = _ELEMENTWISE[g.op]
    return g.add(meaning(), *operands) if isinstance(meaning, type) else meaning(g, *operands)


@lowers("ops.Round")
def round_to_decimals(g: Builder, x: Array, *, decimals: int = 0) -> Array:
    require("dtype", x.dtype.kind, "f")
    return g.div(g.add(ops.Round(), g.mul(x, 10.0**decimals)), 10.0**decimals)


@lowers("ops.Clip")
def clip(g: Builder, x: Array, x_min: Any, x_max: Any) -> Array:
    return g.clip(*promoted(g, x, x_min, x_max))


@lowers("tf.clip_by_value")
def clip_by_value(g: Builder, x: Array, clip_value_min: Any, clip_value_max: Any) -> Array:
    return clip(g, x, clip_value_min, clip_value_max)


@lowers("ops.Where", "tf.where")
def where(g: Builder, condition: Any, x: Any, y: Any) -> Array:
    if x is None or y is None:
        raise refusal("it lists positions")
    return g.where(as_array(g, condition, BOOL), *promoted(g, x, y))


@lowers("ops.Cast", "tf.cast")
def cast(g: Builder, x: Any, dtype: str) -> Array:
    return as_array(g, x, dtype_named(g, dtype))


@lowers("ops.ConvertToTensor", "tf.convert_to_tensor", also_reads=["dtype_hint", "sparse", "ragged"])
def to_tensor(g: Builder, x: Any, dtype: str | None = None) -> Array:
    return promoted(g, x)[0] if dtype is None else cast(g, x, dtype)


@lowers("tf.math.add_n")
def add_n(g: Builder, terms: list[Any]) -> Array:
    return reduce(g.plus, promoted(g, *terms))


@lowers("tf.nn.bias_add")
def bias_add(g: Builder, x: Array, bias: Any, data_format: str | None = None) -> Array:
    require("data_format", data_format, None, "NHWC")
    return g.plus(*promoted(g, x, bias))


@lowers(*_REDUCTIONS)
def reduction(
    g: Lowering, x: Array, axis: Any = None, keepdims: bool = False, initial: None = None, dtype: None = None
) -> Array:
    require("initial", initial, None)
    require("dtype", dtype, None)
    kind = _REDUCTIONS[g.op]
    if kind in (ops.ReduceAny, ops.ReduceAll):
        x = g.cast(x, BOOL)
    elif g.op == "ops.Mean":
        (x,) = promoted(g, x, to_float=True)
    elif g.op in ("ops.Sum", "ops.Prod") and x.dtype.kind in "biu" and x.dtype.itemsize < 4:
        require("dtype", x.dtype.kind, "b", "i")
        x = g.cast(x, INT32)
    return reduce_along(g, kind, x, g.vector(axes_of(x, axis)), bool(keepdims))


@lowers("ops.Var", "tf.math.reduce_variance")
def variance(g: Builder, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    x, axes = g.cast(x, FLOAT32), axes_of(x, axis)
    deviations = g.add(ops.SquaredDifference(), x, g.reduce(ops.Mean, x, axes, keep_dims=True))
    return g.reduce(ops.Mean, deviations, axes, keepdims)


@lowers("ops.Std", "tf.math.reduce_std")
def deviation(g: Builder, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return g.add(ops.Sqrt(), variance(g, x, axis, keepdims))


@lowers("ops.Moments", "tf.nn.moments", also_reads=["synchronized", "shift"])
def moments(g: Builder, x: Array, axes: Any, keepdims: bool = False) -> list[Array]:
    return [g.reduce(ops.Mean, x, axes_of(x, axes), keepdims), variance(g, x, axes, keepdims)]


@lowers("ops.Logsumexp", "tf.math.reduce_logsumexp")
def log_sum_exp(g: Builder, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    axes = axes_of(x, axis)
    peak = g.reduce(ops.ReduceMax, x, axes, keep_dims=True)
    peak = g.where(special.is_finite(g, peak), peak, 0)
    total = g.reduce(ops.Sum, g.add(ops.Exp(), g.sub(x, peak)), axes, keep_dims=True)
    y = g.plus(g.add(ops.Log(), total), peak)
    return y if keepdims else g.squeeze(y, *axes)


@lowers("ops.Norm", "tf.norm")
def norm(
    g: Builder, x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, keep_dims: None = None
) -> Array:
    axes = axes_of(x, axis)
    require("ord", ord, None, "euclidean", "fro", *([1, 2] if len(axes) == 1 else []))
    if ord == 1:
        return g.reduce(ops.Sum, g.add(ops.Abs(), x), axes, bool(keepdims or keep_dims))
    return g.add(ops.Sqrt(), g.reduce(ops.Sum, g.add(ops.Square(), x), axes, bool(keepdims or keep_dims)))


@lowers("ops.Argmax", "ops.Argmin", "tf.math.argmax", "tf.math.argmin")
def place_of_extremum(
    g: Lowering, x: Array, axis: int | None = None, keepdims: bool = False, output_type: str = "int64"
) -> Array:
    kind, rank = ops.ArgMax if g.op.endswith("max") else ops.ArgMin, x.rank
    if layer_of(g).is_keras_2:
        return arg_extremum(g, kind, x, g.array(axis or 0), dtype_named(g, output_type))
    places = arg_extremum(g, kind, g.reshape(x, [-1]) if axis is None else x, g.array(axis or 0), INT32)
    return g.expand(places, *(range(rank) if axis is None else [axis])) if keepdims else places


@lowers("ops.Cumsum", "tf.math.cumsum")
def cumsum(
    g: Builder, x: Array, axis: int | None = 0, exclusive: bool = False, reverse: bool = False, dtype: Any = None
) -> Array:
    x = g.reshape(x, [-1]) if axis is None else x
    x = cast(g, x, dtype) if dtype else promoted(g, x, 0)[0]
    return g.add(ops.Cumsum(exclusive=exclusive, reverse=reverse), x, axis or 0)


@lowers("ops.TopK", "tf.math.top_k", also_reads=["sorted", "is_stable"])
def top_k(g: Builder, x: Array, k: Any = 1, index_type: str = "int32") -> list[Array]:
    values, indices = g.add_all(ops.TopK(index_type=INT32), x, as_array(g, k))
    return [values, cast(g, indices, index_type)]


@lowers("ops.Matmul", "tf.linalg.matmul", also_reads=["a_is_sparse", "b_is_sparse", "grad_a", "grad_b"])
def product(
    g: Builder,
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    output_type: None = None,
) -> Array:
    require("output_type", output_type, None)
    a, b = promoted(g, a, b)
    if 1 in (a.rank, b.rank):
        return matmul(g, a, b)
    return matrix_product(g, a, b, transpose_a or adjoint_a, transpose_b or adjoint_b)


@lowers("ops.Einsum")
def einstein_sum(g: Builder, *operands: Any, subscripts: str) -> Array:
    if "->" not in subscripts:  # Keras's backends order the result's axes differently then
        raise refusal(f"its equation {subscripts!r} has no result")
    return einsum(g, subscripts, *promoted(g, *operands))


@lowers("ops.Tensordot", "tf.tensordot")
def tensordot(g: Builder, a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = promoted(g, a, b)
    left, right = list("abcdefgh"[: a.rank]), list("ijklmnop"[: b.rank])
    pairs = [range(a.rank - axes, a.rank), range(axes)] if isinstance(axes, int) else axes
    for i, j in zip(*([each] if isinstance(each, int) else each for each in pairs), strict=True):
        right[j] = left[i]
    result = [label for label in left + right if (left + right).count(label) == 1]
    return einsum(g, f"{''.join(left)},{''.join(right)}->{''.join(result)}", a, b)


@lowers("ops.Dot")
def dot(g: Builder, a: Any, b: Any) -> Array:
    a, b = promoted(g, a, b)
    return tensordot(g, a, b, [-1, max(b.rank - 2, 0)]) if a.rank and b.rank else g.mul(a, b)
