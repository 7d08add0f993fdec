"""Gathers and scatters."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Array, dims
from toco_py.schema.dtypes import BOOL, INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import (
    flat,
    is_in_range,
    merge_leading,
    one_hot,
    positions_of,
    static_size,
    trailing_ones,
)
from toco_py.transforms.compose.scatters import scatter
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, chosen, from_the_start, size_in
from toco_py.transforms.resolve.lowering import Lowering

_REDUCTIONS: dict[str, type[ops.Binary] | None] = {
    "none": None, "add": ops.Add, "mul": ops.Mul, "max": ops.Maximum, "min": ops.Minimum,
}  # fmt: skip


@lowers("Gather")
def gather(g: Lowering, x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = dims.normal_axis(axis, x.rank)
    if indices.is_constant and not indices.rank:
        index = indices.ints()[0]
        return g.squeeze(g.slice(x, axis, -1, None), axis) if index == -1 else g.take(x, axis, index)
    return g.gather(x, from_the_start(g, indices, g.dim(x, axis)), axis)


@lowers("GatherElements")
def gather_elements(g: Lowering, x: Array, indices: Array, *, axis: int = 0) -> Array:
    """The indices may cover only a corner of the other axes."""
    axis = dims.normal_axis(axis, x.rank)
    for other in range(x.rank):
        if other != axis and x.shape[other] != indices.shape[other]:
            x = g.slice(x, other, None, g.dim(indices, other))
    places = g.move_axis(from_the_start(g, indices, g.dim(x, axis)), axis, -1)
    rows = g.add(ops.Gather(axis=x.rank - 1, batch_dims=x.rank - 1), g.move_axis(x, axis, -1), places)
    return g.move_axis(rows, -1, axis)


def _coordinates(g: Builder, x: Array, indices: Array, first_axis: int = 0) -> Array:
    depth = static_size(indices.shape[-1], "the depth of the indices")
    return from_the_start(g, indices, g.vector(g.sizes(x)[first_axis : first_axis + depth]))


@lowers("GatherND")
def gather_points(g: Lowering, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    indices = _coordinates(g, x, indices, batch_dims)
    if not batch_dims:
        return g.add(ops.GatherNd(), x, indices)
    batch = g.sizes(indices)[:batch_dims]
    rows = trailing_ones(g, g.reshape(g.range(g.product(batch)), batch), indices.rank - batch_dims)
    rows = g.broadcast_to(rows, [*g.sizes(indices)[:-1], 1])
    return g.add(ops.GatherNd(), merge_leading(g, x, batch_dims), g.concat([rows, indices], -1))


def _scattered(g: Builder, x: Array, points: Array, updates: Array, reduction: str) -> Array:
    return scatter(g, x, points, updates, chosen("reduction", reduction, _REDUCTIONS))


@lowers("ScatterND")
def scatter_points(g: Lowering, x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if indices.rank == 1:
        indices, updates = g.expand(indices, 0), g.expand(updates, 0)
    return _scattered(g, x, _coordinates(g, x, indices), updates, reduction)


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    g: Lowering, x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    axis, sizes = dims.normal_axis(axis, x.rank), g.sizes(x)
    places = g.mul(from_the_start(g, indices, sizes[axis]), g.product(sizes[axis + 1 :]))
    for other in range(x.rank):
        if other != axis and indices.shape[other] != 1:
            steps = g.mul(g.range(g.dim(indices, other)), g.product(sizes[other + 1 :]))
            places = g.plus(places, trailing_ones(g, steps, x.rank - other - 1))
    return g.reshape(_scattered(g, flat(g, x), g.expand(flat(g, places), 1), flat(g, updates), reduction), sizes)


@lowers("TensorScatter")
def update_cache(
    g: Lowering, cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    """Each sample of the batch is written from a place of its own."""
    axis, wraps = dims.normal_axis(axis, cache.rank), chosen("mode", mode, {"linear": False, "circular": True})
    if starts is None or (cache.shape[0] == 1 and not wraps):
        corner = [size_in(g, starts) if starts and at == axis else 0 for at in range(cache.rank)]
        return g.add(ops.DynamicUpdateSlice(), cache, update, g.vector(corner))
    capacity, count = g.dim(cache, axis), g.dim(update, axis)
    places = g.range(capacity)
    offsets = g.sub(places, g.expand(as_int32(g, starts), 1))
    offsets = g.add(ops.FloorMod(), offsets, capacity) if wraps else offsets
    sources = g.where(is_in_range(g, offsets, count), g.plus(offsets, capacity), places)
    return g.add(ops.Gather(axis=axis, batch_dims=1), g.concat([cache, update], axis), sources)


@lowers("OneHot")
def one_hot_of(g: Lowering, indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    count = g.array(size_in(g, depth))
    indices = g.clip(indices, -(2**30), 2**30) if indices.dtype == INT64 else indices
    axis = dims.normal_axis(axis, indices.rank + 1)
    return one_hot(g, from_the_start(g, indices, count), count, g.take(values, 0, 1), g.take(values, 0, 0), axis)


@lowers("NonZero")
def non_zero(g: Lowering, x: Array) -> Array:
    flags = x if x.dtype == BOOL else g.add(ops.NotEqual(), x, g.zeros([], x.dtype))
    return g.transpose(g.add(ops.Where(), flags if x.rank else g.expand(flags, 0)), [1, 0])


@lowers("Compress")
def compress(g: Lowering, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = flat(g, x), 0
    return g.gather(x, positions_of(g, condition), dims.normal_axis(axis, x.rank))


@lowers("ReverseSequence")
def reverse_sequence(g: Lowering, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError(f"the axes are {batch_axis} and {time_axis}")
    return g.add(ops.ReverseSequence(seq_dim=time_axis, batch_dim=batch_axis), x, g.cast(lengths, INT32))
