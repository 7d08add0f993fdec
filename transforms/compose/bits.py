"""Bitwise operations. Only XOR and the right shift have kernels."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32, INT64, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import is_in_range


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


def shift_by_any_count(g: Builder, x: Array, count: Array, is_left: bool = False, keeps_sign: bool = False) -> Array:
    """The count is unsigned, and one past the width shifts everything out."""
    width, dtype = 8 * x.dtype.itemsize, x.dtype
    is_within = is_in_range(g, count, width)
    if keeps_sign:
        count = g.where(is_within, count, width - 1)
    if is_left:
        shifted = shift(g, x, count, is_left=True)
    elif width == 64:  # a negative number is 2^64 less than its bits
        shifted = shift(g, x, count, is_left=False)
        if not keeps_sign:
            wrapped = shift(g, g.constant(2, INT64), g.sub(63, count), is_left=True)
            shifted = g.plus(shifted, g.where(g.less(x, 0), wrapped, 0))
    else:
        as_shifted = np.dtype(f"{'i' if keeps_sign else 'u'}{dtype.itemsize}")
        shifted = g.cast(shift(g, g.cast(x, as_shifted), g.cast(count, as_shifted), is_left=False), dtype)
    return shifted if keeps_sign or is_within.scalar() is True else g.where(is_within, shifted, 0)


def population_count(g: Builder, x: Array) -> Array:
    table = g.constant([byte.bit_count() for byte in range(256)], INT32)
    counts = g.gather(table, g.cast(x if x.dtype == UINT8 else g.add(ops.Bitcast(to=UINT8), x), INT32))
    return g.cast(g.reduce(ops.Sum, counts, range(x.rank, counts.rank)), UINT8)
