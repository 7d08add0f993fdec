"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Dim, dims
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32, INT64, UINT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import bits, special
from toco_py.transforms.compose.arithmetic import truncate_mod
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.infinities import exact_sum
from toco_py.transforms.lower.onnx.operands import as_int32, chosen
from toco_py.transforms.resolve.lowering import Lowering

_BUILTINS: dict[str, type[ops.Builtin]] = {
    "Sub": ops.Sub, "Mul": ops.Mul, "Neg": ops.Neg, "Abs": ops.Abs, "Sign": ops.Sign, "Ceil": ops.Ceil,
    "Floor": ops.Floor, "Round": ops.Round, "Exp": ops.Exp, "Log": ops.Log, "Sqrt": ops.Sqrt, "Sin": ops.Sin,
    "Cos": ops.Cos, "Erf": ops.Erf, "Not": ops.LogicalNot, "And": ops.LogicalAnd, "Or": ops.LogicalOr,
    "Xor": ops.NotEqual, "Less": ops.Less, "LessOrEqual": ops.LessEqual, "Greater": ops.Greater,
    "GreaterOrEqual": ops.GreaterEqual, "BitwiseXor": ops.BitwiseXor,
}  # fmt: skip
_COMPOSITIONS: dict[str, Callable[[Builder, Array], Array]] = {
    "Tan": special.tangent, "Asin": special.inverse_sine, "Acos": special.inverse_cosine,
    "Atan": special.inverse_tangent, "Sinh": special.sinh, "Cosh": special.cosh, "Asinh": special.inverse_sinh,
    "Acosh": special.inverse_cosh, "Atanh": special.inverse_tanh, "Expm1": special.expm1, "Log1p": special.log1p,
    "BitwiseNot": bits.invert,
    "Reciprocal": lambda g, x: g.div(1, x),
    "IsNaN": lambda g, x: g.add(ops.NotEqual(), x, x),
}  # fmt: skip
_VARIADIC: dict[str, type[ops.Binary]] = {"Sum": ops.Add, "Mean": ops.Add, "Max": ops.Maximum, "Min": ops.Minimum}
_EXPONENT_BITS = 6  # a larger exponent overflows int64, unless the base is -1, 0 or 1


@lowers(*_BUILTINS)
def builtin(g: Lowering, *operands: Array) -> Array:
    return g.add(_BUILTINS[g.op](), *operands)


@lowers("Add")
def add(g: Lowering, a: Array, b: Array) -> Array:
    return exact_sum(g, a, b)


@lowers(*_COMPOSITIONS)
def composition(g: Lowering, x: Array) -> Array:
    return _COMPOSITIONS[g.op](g, x)


@lowers(*_VARIADIC)
def variadic(g: Lowering, *operands: Array) -> Array:
    result = reduce(lambda a, b: g.add(_VARIADIC[g.op](), a, b), operands)
    return g.div(result, len(operands)) if g.op == "Mean" else result


def _elements(*operands: Array) -> list[np.ndarray] | None:
    """Of small integer arrays that are not all constants, such as shapes."""
    if all(x.is_constant for x in operands) or not all(x.is_constant or x.elements is not None for x in operands):
        return None
    found = [elements for x in operands if (elements := x.symbolic()) is not None]
    return found if len(found) == len(operands) else None


def _are_sizes(*operands: Array) -> bool:
    elements = _elements(*operands)
    return elements is not None and all(dims.is_size(value) for each in elements for value in each.flat)


@lowers("Div")
def divide(g: Lowering, a: Array, b: Array) -> Array:
    if _are_sizes(a, b):
        return g.cast(g.add(ops.FloorDiv(), as_int32(g, a), as_int32(g, b)), a.dtype)
    return g.div(a, b)


@lowers("Mod")
def remainder(g: Lowering, a: Array, b: Array, *, fmod: int = 0) -> Array:
    return truncate_mod(g, a, b) if fmod and not _are_sizes(a, b) else g.add(ops.FloorMod(), a, b)


@lowers("Pow")
def power(g: Lowering, base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return g.add(ops.Pow(), base, g.cast(exponent, base.dtype))
    number = exponent.scalar()
    if number is not None and 1 <= number < 64 and number == int(number) and exponent.shape in ((), base.shape):
        return g.power(base, int(number))
    if exponent.dtype.kind == "f":
        return g.cast(g.add(ops.Pow(), g.cast(base, FLOAT32), g.cast(exponent, FLOAT32)), base.dtype)
    return _integer_power(g, base, g.cast(exponent, INT64))


def _integer_power(g: Builder, base: Array, exponent: Array) -> Array:
    """By squaring. The kernel lacks int64, and fails on negative exponents, for which the result is truncated."""
    largest = g.plus(g.add(ops.FloorMod(), exponent, 2), 2**_EXPONENT_BITS - 2)
    count = g.cast(g.minimum(g.add(ops.Abs(), exponent), largest), INT32)
    result, square = g.constant(1, base.dtype), base
    for bit in range(_EXPONENT_BITS):
        is_set = g.at_most(1 << bit, g.add(ops.FloorMod(), count, 2 << bit))
        result, square = g.where(is_set, g.mul(result, square), result), g.mul(square, square)
    return g.where(g.both(g.less(exponent, 0), g.less(1, g.add(ops.Abs(), base))), 0, result)


def _are_equal(a: Dim, b: Dim) -> bool | None:
    """None if only running can tell."""
    difference = a - b
    if isinstance(difference, int):
        return difference == 0
    return False if dims.is_size(difference - 1) or dims.is_size(-1 - difference) else None


@lowers("Equal")
def equal(g: Lowering, a: Array, b: Array) -> Array:
    """PyTorch writes `expand` with a test of each size for -1."""
    if elements := _elements(a, b):
        answers = np.asarray(np.frompyfunc(_are_equal, 2, 1)(*elements))
        if None not in answers.flat:
            return g.constant(answers, BOOL)
    return g.equal(a, b)


@lowers("Where")
def where(g: Lowering, condition: Array, a: Array, b: Array) -> Array:
    if condition.is_constant and _elements(a, b) and a.rank == 1 and a.shape == b.shape == condition.shape:
        count = condition.data.size
        return g.gather(g.concat([b, a], 0), g.constant(np.arange(count) + count * condition.data, INT32))
    return g.where(condition, a, b)


@lowers("IsInf")
def is_infinite(g: Lowering, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return special.is_infinite(g, x)
    if not detect_negative and not detect_positive:
        return g.less(x, -math.inf)
    return g.both(special.is_infinite(g, x), g.less(x, 0) if detect_negative else g.less(0, x))


@lowers("BitwiseAnd", "BitwiseOr")
def bitwise(g: Lowering, a: Array, b: Array) -> Array:
    return bits.and_or(g, a, b, is_or=g.op == "BitwiseOr")


@lowers("BitShift")
def shift(g: Lowering, x: Array, count: Array, *, direction: str) -> Array:
    is_left = chosen("direction", direction, {"LEFT": True, "RIGHT": False})
    if x.dtype == UINT64:
        raise NodeError("TFLite has no kernel for uint64. Cast its operands to int64")
    return bits.shift_by_any_count(g, x, count, is_left, keeps_sign=not is_left and x.dtype.kind == "i")
