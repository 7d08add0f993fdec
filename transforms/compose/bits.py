"""Bitwise operations. Only XOR and the right shift have kernels."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32, UINT8
from toco_py.transforms.builder import Builder


def invert(g: Builder, x: Array) -> Array:
    return g.add(ops.BitwiseXor(), x, ~np.zeros((), x.dtype))


def and_or(g: Builder, a: Array, b: Array, is_or: bool) -> Array:
    """a + b is (a ^ b) + 2 (a & b). Halving first keeps the top bit, and the lowest is a product."""
    dtype, is_long = a.dtype, a.dtype.itemsize == 8
    a, b = (g.add(ops.Bitcast(to=INT32), x) if is_long else g.cast(x, INT32) for x in (a, b))
    differing = g.add(ops.BitwiseXor(), a, b)
    half_a, half_b, half_differing = (g.add(ops.RightShift(), x, 1) for x in (a, b, differing))
    lowest = g.mul(g.sub(a, g.mul(half_a, 2)), g.sub(b, g.mul(half_b, 2)))
    result = g.plus(g.sub(g.plus(half_a, half_b), half_differing), lowest)
    result = g.add(ops.BitwiseXor(), result, differing) if is_or else result
    return g.add(ops.Bitcast(to=dtype), result) if is_long else g.cast(result, dtype)


def shift(g: Builder, x: Array, count: Array, is_left: bool) -> Array:
    bits = 8 * x.dtype.itemsize
    if not is_left and bits < 64:
        return g.add(ops.RightShift(), x, count)
    powers = g.constant(np.ones((), x.dtype) << np.arange(bits, dtype=x.dtype))
    count = g.cast(g.clip(count, 0, bits - 1), INT32)
    if is_left:
        return g.mul(x, g.gather(powers, count))
    shifted = g.add(ops.FloorDiv(), x, g.gather(powers, g.minimum(count, 62)))  # 2^63 is negative
    return g.where(g.less(count, 63), shifted, g.minimum(g.maximum(x, -1), 0))


def population_count(g: Builder, x: Array) -> Array:
    table = g.constant([byte.bit_count() for byte in range(256)], INT32)
    counts = g.gather(table, g.cast(x if x.dtype == UINT8 else g.add(ops.Bitcast(to=UINT8), x), INT32))
    return g.cast(g.reduce(ops.Sum, counts, range(x.rank, counts.rank)), UINT8)
