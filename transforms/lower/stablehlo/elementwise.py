"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.stablehlo.regions import TensorType
from toco_py.model import Array, Kind, dims
from toco_py.model.operator import as_list
from toco_py.schema.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT64, UINT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import bits, special
from toco_py.transforms.compose.arithmetic import reciprocal_root, round_away, truncate_mod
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


def _may_divide_by_zero(divisor: Array) -> bool:
    """The integer kernel would then fail. JAX takes an open size to be 1 at least."""
    if divisor.dtype.kind not in "iu":
        return False
    if divisor.is_constant:
        return not divisor.data.all()
    return divisor.elements is None or not all(map(dims.follows_from_sizes, divisor.elements.flat))


def _divide(g: Builder, a: Array, b: Array) -> Array:
    """An integer over zero has all its bits set."""
    if _may_divide_by_zero(b):
        is_zero = g.equal(b, 0)
        return g.where(is_zero, ~np.zeros((), a.dtype), g.div(a, g.where(is_zero, 1, b)))
    return divided_window_sums(g, a, b) or g.div(a, b)


def _remainder(g: Builder, a: Array, b: Array) -> Array:
    """A division by zero leaves all of an integer."""
    if _may_divide_by_zero(b):
        return g.sub(a, g.mul(g.div(a, g.where(g.equal(b, 0), 1, b)), b))
    return truncate_mod(g, a, b)


def _extremum(g: Builder, a: Array, b: Array, kind: type[ops.Extremum]) -> Array:
    """JAX passes the initial value of a reduction through one of these."""
    for x, other in ((a, b), (b, a)):
        if not other.rank and other.scalar() == (-np.inf if kind is ops.Maximum else np.inf):
            return x
    return g.add(kind(), a, b)


def _cube_root(g: Builder, x: Array) -> Array:
    return g.mul(g.add(ops.Sign(), x), g.add(ops.Pow(), g.add(ops.Abs(), x), 1 / 3))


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
    "remainder": _remainder,
    "rsqrt": reciprocal_root,
    "cbrt": _rounded_once(_cube_root),
    "round_nearest_afz": _rounded_once(round_away),
    "exponential_minus_one": _rounded_once(special.expm1),
    "log_plus_one": _rounded_once(special.log1p),
    "tan": _rounded_once(special.tangent),
    "is_finite": _rounded_once(special.is_finite),
    "and": partial(bits.and_or, is_or=False),
    "or": partial(bits.and_or, is_or=True),
    "not": bits.invert,
    "shift_left": partial(bits.shift_by_any_count, is_left=True),
    "shift_right_logical": bits.shift_by_any_count,
    "shift_right_arithmetic": partial(bits.shift_by_any_count, keeps_sign=True),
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
        tests_for_nonzero = comparison_direction == "NE" and pair[1].scalar() == 0 and not pair[1].rank
        if tests_for_nonzero and (flags := _as_flags(g, pair[0])):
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
