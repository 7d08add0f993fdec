"""Stable sorts, by TOPK_V2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, FLOAT64, INT32, INT64
from toco_py.transforms.builder import Builder


class SortKey(NamedTuple):
    values: Array
    is_descending: bool


def in_total_order(g: Builder, x: Array) -> Array:
    """Integers that are ordered as IEEE 754 orders these floats: -NaN, -inf, -0, 0, inf, NaN."""
    dtype = INT64 if x.dtype == FLOAT64 else INT32
    bits = g.add(ops.Bitcast(to=dtype), x if x.dtype == FLOAT64 else g.cast(x, FLOAT32))
    return g.where(g.less(bits, 0), g.add(ops.BitwiseXor(), bits, np.iinfo(dtype).max), bits)


def sorted_by(g: Builder, keys: Sequence[SortKey], arrays: Sequence[Array], axis: int) -> list[Array]:
    """The arrays in the order of the keys, of which the first matters most. All have one shape."""

    def taken(x: Array, order: Array) -> Array:
        return g.add(ops.Gather(axis=x.rank - 1, batch_dims=x.rank - 1), x, order)

    order = None
    for key in reversed(keys):
        ranks = g.move_axis(_largest_first(g, key), axis, -1)
        places = g.add_all(ops.TopK(), taken(ranks, order) if order else ranks, g.dim(ranks, -1))[1]
        order = taken(order, places) if order else places
    assert order is not None
    return [g.move_axis(taken(g.move_axis(x, axis, -1), order), -1, axis) for x in arrays]


def _largest_first(g: Builder, key: SortKey) -> Array:
    x = key.values
    if x.dtype.kind not in "iub":
        return x if key.is_descending else g.add(ops.Neg(), x)
    if x.dtype.kind == "u" and x.dtype.itemsize == 8:
        x = g.add(ops.BitwiseXor(), g.add(ops.Bitcast(to=INT64), x), np.iinfo(INT64).min)
    x = g.cast(x, INT32 if np.can_cast(x.dtype, INT32) else INT64)
    return x if key.is_descending else g.sub(-1, x)  # unlike a negation, this cannot overflow
