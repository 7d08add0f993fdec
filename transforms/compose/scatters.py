"""Writes at indices that are given as data. The last axis of the indices holds coordinates."""

from __future__ import annotations

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import flat, known, merge_leading, static_size, trailing_ones


def scatter_nd(g: Builder, indices: Array, updates: Array, shape: Array) -> Array:
    if indices.rank == 1:  # the kernel wants a list of coordinates
        is_one_point = updates.rank < len(shape.values())
        indices, updates = (
            (g.expand(indices, 0), g.expand(updates, 0)) if is_one_point else (g.expand(indices, 1), updates)
        )
    return g.add(ops.ScatterNd(), indices, updates, shape)


def as_row_scatter(g: Builder, x: Array, indices: Array, updates: Array) -> tuple[Array, Array, Array]:
    """The same scatter as a list of row numbers, into rows and from rows."""
    indices = g.expand(indices, 1) if indices.rank == 1 and updates.rank == x.rank else indices
    depth = static_size(indices.shape[-1], "the depth of the indices")
    sizes, indices = g.sizes(x), g.cast(indices, INT32)
    if depth != 1:
        strides = g.vector([g.product(sizes[axis + 1 : depth]) for axis in range(depth)])
        indices = g.reduce(ops.Sum, g.mul(indices, strides), [-1])
    return merge_leading(g, x, depth), flat(g, indices), merge_leading(g, updates, updates.rank - (x.rank - depth))


def last_writers(g: Builder, rows: Array, count: Size, first: Size = 0) -> Array:
    """For each of `count` rows, `first` plus the last place at which `rows` names it. Negative if it never does."""
    places = g.add(ops.Range(), first, g.plus(first, g.dim(rows, 0)), 1)
    return g.add(ops.UnsortedSegmentMax(), places, rows, count)


def scatter_update(g: Builder, x: Array, indices: Array, updates: Array) -> Array:
    """Of several updates to one place the last wins, where SCATTER_ND would add them."""
    if indices.rank > 1 and indices.size == indices.shape[-1] and isinstance(depth := indices.shape[-1], int):
        start = g.pad(flat(g, g.cast(indices, INT32)), [(0, x.rank - depth)])
        return g.add(ops.DynamicUpdateSlice(), x, g.reshape(updates, [*[1] * depth, *g.sizes(x)[depth:]]), start)
    old, rows, new = as_row_scatter(g, x, indices, updates)
    count = g.dim(old, 0)
    sources = g.maximum(last_writers(g, rows, count, first=count), g.range(count))
    return g.reshape(g.gather(g.concat([old, new], 0), sources), g.sizes(x))


def scatter_add(g: Builder, x: Array, indices: Array, updates: Array, subtracts: bool = False) -> Array:
    arithmetic = ops.Sub() if subtracts else ops.Add()
    return g.add(ops.LogicalOr() if x.dtype == BOOL else arithmetic, x, scatter_nd(g, indices, updates, g.shape(x)))


def scatter_extremum(g: Builder, x: Array, indices: Array, updates: Array, is_max: bool) -> Array:
    old, rows, new = as_row_scatter(g, x, indices, updates)
    count = g.dim(old, 0)
    best = g.add(ops.UnsortedSegmentMax() if is_max else ops.UnsortedSegmentMin(), new, rows, count)
    is_written = trailing_ones(g, g.less(-1, last_writers(g, rows, count)), old.rank - 1)
    return g.reshape(g.where(is_written, (g.maximum if is_max else g.minimum)(old, best), old), g.sizes(x))


def scatter(g: Builder, x: Array, indices: Array, updates: Array, combine: type[ops.Binary] | None) -> Array:
    """Combines each update with what lies at its place, or else replaces that."""
    if combine is None:
        return scatter_update(g, x, indices, updates)
    if combine in (ops.Add, ops.Sub, ops.LogicalOr):
        return scatter_add(g, x, indices, updates, subtracts=combine is ops.Sub)
    if combine in (ops.Maximum, ops.Minimum):
        return scatter_extremum(g, x, indices, updates, is_max=combine is ops.Maximum)
    if combine is not ops.Mul:
        raise NodeError(f"TFLite cannot scatter with {combine.code}. Set, add, multiply, or take a maximum or minimum")
    old, rows, new = as_row_scatter(g, x, indices, updates)
    return g.reshape(g.mul(old, g.add(ops.UnsortedSegmentProd(), new, rows, g.dim(old, 0))), g.sizes(x))


def one_past_largest(g: Builder, ids: Array) -> Size:
    count = g.plus(g.reduce(ops.ReduceMax, ids, [0]), 1)
    return known(count if ids.static_shape and ids.size else g.maximum(count, 0))


def lengths_of(g: Builder, ids: Array, count: Size) -> Array:
    """How often each id occurs."""
    return g.add(ops.UnsortedSegmentSum(), g.fill(g.shape(ids), 1, INT32), ids, count)
