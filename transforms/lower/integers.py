"""Truncating division, and bitwise ops."""

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32, UINT8
from toco_py.transforms.lower.registry import Lowering, lowers


@lowers("TruncateDiv")
def truncate_div(g: Lowering, a: Array, b: Array) -> Array:
    quotient = g.div(a, b)
    if a.dtype.kind in "iu":
        return quotient
    return g.where(g.less(quotient, 0), g.add(ops.Ceil(), quotient), g.add(ops.Floor(), quotient))


@lowers("TruncateMod", "Mod")
def truncate_mod(g: Lowering, a: Array, b: Array) -> Array:
    if a.dtype.kind in "iu":
        return g.sub(a, g.mul(g.div(a, b), b))
    return g.mul(g.add(ops.Sign(), a), g.add(ops.FloorMod(), g.add(ops.Abs(), a), g.add(ops.Abs(), b)))


@lowers("Invert")
def invert(g: Lowering, x: Array) -> Array:
    return g.add(ops.BitwiseXor(), x, ~np.zeros((), x.dtype))


@lowers("BitwiseAnd", "BitwiseOr")
def and_or(g: Lowering, a: Array, b: Array) -> Array:
    """a + b is (a ^ b) + 2 (a & b). Halving first keeps the top bit, and the lowest is a product."""
    dtype, is_long = a.dtype, a.dtype.itemsize == 8
    a, b = (g.add(ops.Bitcast(to=INT32), x) if is_long else g.cast(x, INT32) for x in (a, b))
    differing = g.add(ops.BitwiseXor(), a, b)
    half_a, half_b, half_differing = (g.add(ops.RightShift(), x, 1) for x in (a, b, differing))
    lowest = g.mul(g.sub(a, g.mul(half_a, 2)), g.sub(b, g.mul(half_b, 2)))
    result = g.plus(g.sub(g.plus(half_a, half_b), half_differing), lowest)
    result = result if g.op == "BitwiseAnd" else g.add(ops.BitwiseXor(), result, differing)
    return g.add(ops.Bitcast(to=dtype), result) if is_long else g.cast(result, dtype)


@lowers("LeftShift", "RightShift")
def shift(g: Lowering, x: Array, count: Array) -> Array:
    bits = 8 * x.dtype.itemsize
    if g.op == "RightShift" and bits < 64:
        return g.add(ops.RightShift(), x, count)
    powers = g.constant(np.ones((), x.dtype) << np.arange(bits, dtype=x.dtype))
    count = g.cast(g.clip(count, 0, bits - 1), INT32)
    if g.op == "LeftShift":
        return g.mul(x, g.gather(powers, count))
    shifted = g.add(ops.FloorDiv(), x, g.gather(powers, g.minimum(count, 62)))  # 2^63 is negative
    return g.where(g.less(count, 63), shifted, g.minimum(g.maximum(x, -1), 0))


@lowers("PopulationCount")
def population_count(g: Lowering, x: Array) -> Array:
    table = g.constant([byte.bit_count() for byte in range(256)], INT32)
    counts = g.gather(table, g.cast(x if x.dtype == UINT8 else g.add(ops.Bitcast(to=UINT8), x), INT32))
    return g.cast(g.reduce(ops.Sum, counts, range(x.rank, counts.rank)), UINT8)
