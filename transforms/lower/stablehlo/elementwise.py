"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.stablehlo.regions import TensorType
from toco_py.model import Array, Kind
from toco_py.model.operator import as_list
from toco_py.schema.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT64, UINT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import bits, special
from toco_py.transforms.compose.arithmetic import reciprocal_root, truncate_mod
from toco_py.transforms.compose.broadcasts import on_seeds
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.compose.sorting import in_total_order
from toco_py.transforms.compose.window_reductions import divided_window_sums
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering

_SAME_AS_BUILTIN: dict[str, type[Kind]] = {
    "add": ops.Add, "subtract": ops.Sub, "multiply": ops.Mul, "power": ops.Pow, "atan2": ops.Atan2,
    "negate": ops.Neg, "sign": ops.Sign, "exponential": ops.Exp, "log": ops.Log, "sqrt": ops.Sqrt,
    "sine": ops.Sin, "cosine": ops.Cos, "tanh": ops.Tanh, "logistic": ops.Logistic, "floor": ops.Floor,
    "ceil": ops.Ceil, "round_nearest_even": ops.Round, "xor": ops.BitwiseXor, "select": ops.SelectV2,
    "@mhlo.erf": ops.Erf,
}  # fmt: skip
_ON_BOOLEANS: dict[str, type[Kind]] = {
    "and": ops.LogicalAnd, "multiply": ops.LogicalAnd, "minimum": ops.LogicalAnd,
    "or": ops.LogicalOr, "add": ops.LogicalOr, "maximum": ops.LogicalOr,
    "xor": ops.NotEqual, "not": ops.LogicalNot,
}  # fmt: skip
_COMPARISONS = {
    "EQ": ops.Equal, "NE": ops.NotEqual, "LT": ops.Less, "LE": ops.LessEqual, "GT": ops.Greater,
    "GE": ops.GreaterEqual,
}  # fmt: skip
_SAME_BITS_IF_SIGNED = ("add", "subtract", "multiply", "shift_left", "shift_right_logical", "shift_right_arithmetic")
_FLOAT_FORMATS = {(8, 23): FLOAT32, (5, 10): FLOAT16, (8, 7): BFLOAT16}  # by the bits of exponent and mantissa


def _absolute(g: Builder, x: Array) -> Array:
    return g.add(ops.ComplexAbs() if x.dtype.kind == "c" else ops.Abs(), x)


def _divide(g: Builder, a: Array, b: Array) -> Array:
    return divided_window_sums(g, a, b) or g.div(a, b)


def _extremum(g: Builder, a: Array, b: Array, kind: type[ops.Extremum]) -> Array:
    """JAX passes the initial value of a reduction through one of these."""
    for x, other in ((a, b), (b, a)):
        if not other.rank and other.scalar() == (-np.inf if kind is ops.Maximum else np.inf):
            return x
    return g.add(kind(), a, b)


def _cube_root(g: Builder, x: Array) -> Array:
    return g.mul(g.add(ops.Sign(), x), g.add(ops.Pow(), g.add(ops.Abs(), x), 1 / 3))


def _round_away(g: Builder, x: Array) -> Array:
    """Adding a half would itself round, just below a half and for large odd numbers."""
    size = g.add(ops.Abs(), x)
    whole = g.add(ops.Floor(), size)
    return g.mul(g.add(ops.Sign(), x), g.plus(whole, g.cast(g.at_most(0.5, g.sub(size, whole)), x.dtype)))


def _shift(g: Builder, x: Array, count: Array, is_left: bool = False, keeps_sign: bool = False) -> Array:
    """The count is unsigned, and one past the width shifts everything out."""
    width, dtype = 8 * x.dtype.itemsize, x.dtype
    is_within = g.both(g.at_most(0, count), g.less(count, width))
    count = g.where(is_within, count, width - 1)
    if is_left:
        shifted = bits.shift(g, x, count, is_left=True)
    elif width == 64:  # a negative number is 2^64 less than its bits
        shifted = bits.shift(g, x, count, is_left=False)
        if not keeps_sign:
            wrapped = bits.shift(g, g.constant(2, INT64), g.sub(63, count), is_left=True)
            shifted = g.plus(shifted, g.where(g.less(x, 0), wrapped, 0))
    else:
        as_shifted = np.dtype(f"{'i' if keeps_sign else 'u'}{dtype.itemsize}")
        shifted = g.cast(bits.shift(g, g.cast(x, as_shifted), g.cast(count, as_shifted), is_left=False), dtype)
    return shifted if keeps_sign or is_within.scalar() is True else g.where(is_within, shifted, 0)


def _population_count(g: Builder, x: Array) -> Array:
    return g.cast(bits.population_count(g, x), x.dtype)


def _rounded_once(function: Callable[..., Array]) -> Callable[..., Array]:
    widened = in_float32(function)
    return lambda g, *operands: as_list(widened(g, *operands))[0]


_COMPOSITIONS: dict[str, Callable[..., Array]] = {
    "abs": _absolute,
    "divide": _divide,
    "maximum": partial(_extremum, kind=ops.Maximum),
    "minimum": partial(_extremum, kind=ops.Minimum),
    "clamp": lambda g, low, x, high: g.minimum(g.maximum(x, low), high),
    "remainder": truncate_mod,
    "rsqrt": reciprocal_root,
    "cbrt": _rounded_once(_cube_root),
    "round_nearest_afz": _rounded_once(_round_away),
    "exponential_minus_one": _rounded_once(special.expm1),
    "log_plus_one": _rounded_once(special.log1p),
    "tan": _rounded_once(special.tangent),
    "is_finite": _rounded_once(special.is_finite),
    "and": partial(bits.and_or, is_or=False),
    "or": partial(bits.and_or, is_or=True),
    "not": bits.invert,
    "shift_left": partial(_shift, is_left=True),
    "shift_right_logical": _shift,
    "shift_right_arithmetic": partial(_shift, keeps_sign=True),
    "popcnt": _population_count,
}


@lowers(*_SAME_AS_BUILTIN, *_COMPOSITIONS)
def elementwise(g: Lowering, *operands: Array) -> Array:
    function: Callable[..., Any]
    if operands[0].dtype == BOOL and g.op in _ON_BOOLEANS:
        function = partial(g.add, _ON_BOOLEANS[g.op]())
    elif g.op in _SAME_AS_BUILTIN:
        function = partial(g.add, _SAME_AS_BUILTIN[g.op]())
    else:
        function = partial(_COMPOSITIONS[g.op], g)
    if operands[0].dtype == UINT64 and g.op in _SAME_BITS_IF_SIGNED:  # it has no kernels
        return on_seeds(g, lambda *seeds: g.cast(function(*(g.cast(x, INT64) for x in seeds)), UINT64), *operands)
    return on_seeds(g, function, *operands)


@lowers("compare")
def compare(g: Lowering, a: Array, b: Array, *, comparison_direction: str, compare_type: str = "") -> Array:
    def compared(*pair: Array) -> Array:
        if (
            comparison_direction == "NE"
            and pair[1].scalar() == 0
            and not pair[1].rank
            and (flags := _as_flags(g, pair[0]))
        ):
            return flags
        ranks = [in_total_order(g, x) for x in pair] if compare_type == "TOTALORDER" else pair
        return g.add(_COMPARISONS[comparison_direction](), *ranks)

    return on_seeds(g, compared, a, b)


def _as_flags(g: Builder, x: Array) -> Array | None:
    """The booleans that `x` was cast from. Flax passes its masks around as floats."""
    if cast := made_by(x, ops.Cast):
        return cast.inputs[0] if cast.inputs[0].dtype == BOOL else None
    mover = made_by(x, (ops.Reshaping, ops.Transpose, ops.BroadcastTo))
    flags = mover and _as_flags(g, mover.inputs[0])
    return g.add(mover.kind, flags, *mover.inputs[1:]) if mover and flags else None


@lowers("convert")
def convert(g: Lowering, x: Array, *, result: TensorType) -> Array:
    return x if x.dtype == result.dtype else on_seeds(g, lambda seed: g.cast(seed, result.dtype), x)


@lowers("bitcast_convert")
def bitcast(g: Lowering, x: Array, *, result: TensorType) -> Array:
    if x.dtype != result.dtype and BOOL in (x.dtype, result.dtype):
        raise NodeError("TFLite does not pack booleans as bits. Cast them to uint8")
    return x if x.dtype == result.dtype else g.add(ops.Bitcast(to=result.dtype), x)


@lowers("reduce_precision")
def reduce_precision(g: Lowering, x: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    dtype = _FLOAT_FORMATS.get((exponent_bits, mantissa_bits))
    if dtype is None:
        raise NodeError("TFLite rounds only to float32, float16 and bfloat16. Use one of those")
    return g.cast(g.cast(x, dtype), x.dtype)
