"""Reductions along axes."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Array, dims
from toco_py.schema.dtypes import INT32, INT64, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import may_be_empty

_NEUTRAL = {ops.Sum: 0.0, ops.Mean: 0.0, ops.ReduceMax: -math.inf, ops.ReduceMin: math.inf}


def reduce_along(g: Builder, kind: type[ops.Reduction], x: Array, axes: Array, keep_dims: bool) -> Array:
    """Constant axes become an int32 vector, in order, without repeats or negatives.

    The float kernels disagree on a reduction of nothing, so where that can happen they get one neutral element more.
    """
    neutral = _NEUTRAL.get(kind) if x.dtype.kind == "f" and g.keeps_infinities else None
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


def arg_extremum(g: Builder, kind: type[ops.ArgExtremum], x: Array, axis: Array, dtype: DType) -> Array:
    if axis.is_constant and x.known_shape is not None:
        axis = g.constant(dims.normal_axis(axis.ints()[0], x.rank), INT32)
    return g.cast(g.add(kind(output_type=INT64 if dtype == INT64 else INT32), x, axis), dtype)
