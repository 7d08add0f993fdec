"""Reads and writes rectangular blocks of an array, at corners that are given as data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, dims
from toco_py.schema.dtypes import BOOL, INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import (
    dim_of,
    flat,
    known,
    merge_leading,
    spread_out,
    static_size,
    trailing_ones,
    transposed_back,
)
from toco_py.transforms.compose.scatters import scatter


class BlockLayout(NamedTuple):
    """How a list of blocks relates to the array that they lie in, and to the indices of their corners."""

    block_axes: Sequence[int]  # of the list: those that run within a block. The others run through the indices
    dropped_axes: Sequence[int]  # of the array: a block has size 1 there, and no axis
    indexed_axes: Sequence[int]  # of the array: one for each coordinate of a corner
    coordinate_axis: int  # of the indices; their rank if a corner has one coordinate and no axis
    batch_axes: Sequence[int] = ()  # of the array: each runs in step with an axis of the indices
    index_batch_axes: Sequence[int] = ()

    def kept_axes(self, rank: int) -> list[int]:
        """The array's axes that the blocks have too."""
        return [axis for axis in range(rank) if axis not in (*self.dropped_axes, *self.batch_axes)]


def as_coordinate(g: Builder, x: Array) -> Array:
    """In int32. What is out of range stays so."""
    if not np.can_cast(x.dtype, INT32):
        x = g.clip(g.cast(x, INT64), -1, LARGEST_INT32)
    return g.cast(x, INT32)


def _last_start(g: Builder, x: Array, axis: int, size: Size) -> Size:
    return known(g.sub(g.dim(x, axis), size))


class _Corners:
    """Where each block starts, along each axis of the array that the blocks do not simply span."""

    def __init__(self, g: Builder, x: Array, indices: Array, layout: BlockLayout, sizes: Sequence[Size]) -> None:
        self.g, self.x, self.layout, self.sizes = g, x, layout, sizes
        indices, along = as_coordinate(g, indices), layout.coordinate_axis
        self.list_axes = [axis for axis in range(indices.rank) if axis != along]
        self.indices = indices
        if along == indices.rank:
            coordinates = [indices]
        elif indices.shape[along] == 1:
            coordinates = [g.squeeze(indices, along)]
        else:
            coordinates = [g.take(indices, along, position) for position in range(len(layout.indexed_axes))]
        self.given = dict(zip(layout.indexed_axes, coordinates, strict=True))
        kept = layout.kept_axes(x.rank)
        is_spanned = [axis in kept and dim_of(sizes[axis]) == x.shape[axis] for axis in range(x.rank)]
        self.cut_axes = [axis for axis in range(x.rank) if not is_spanned[axis]] or [0]
        self.window_axes = [axis for axis in self.cut_axes if axis in kept]
        self.whole_axes = [axis for axis in range(x.rank) if axis not in self.cut_axes]

    def rows(self) -> Array:
        """[*list, *windows] positions in the cut axes, taken as one. A block that juts out is moved inside."""
        g, rows = self.g, None
        for axis in self.cut_axes:
            places = trailing_ones(g, self._start(axis), len(self.window_axes))
            if axis in self.window_axes and dim_of(self.sizes[axis]) != 1:
                later_windows = len(self.window_axes) - 1 - self.window_axes.index(axis)
                places = g.plus(places, trailing_ones(g, g.range(self.sizes[axis]), later_windows))
            rows = places if rows is None else g.plus(g.mul(rows, g.dim(self.x, axis)), places)
        assert rows is not None
        if self.given.keys().isdisjoint(self.cut_axes):
            list_sizes = [g.dim(self.indices, axis) for axis in self.list_axes]
            return g.broadcast_to(rows, [*list_sizes, *(self.sizes[axis] for axis in self.window_axes)])
        return rows

    def _start(self, axis: int) -> Array:
        g = self.g
        if axis in self.given:
            return g.clip(self.given[axis], 0, _last_start(g, self.x, axis, self.sizes[axis]))
        if axis in self.layout.batch_axes:
            index_axis = self.layout.index_batch_axes[self.layout.batch_axes.index(axis)]
            later_axes = sum(each > index_axis for each in self.list_axes)
            return trailing_ones(g, g.range(g.dim(self.indices, index_axis)), later_axes)
        return g.array(0)

    def are_inside(self) -> Array:
        """Whether each block lies within the array."""
        g = self.g
        tests = [
            g.both(g.at_most(0, start), g.at_most(start, _last_start(g, self.x, axis, self.sizes[axis])))
            for axis, start in self.given.items()
        ]
        return trailing_ones(g, reduce(g.both, tests), len(self.window_axes)) if tests else g.constant(True)

    def places_in_list(self, before: Sequence[int], after: Sequence[int]) -> list[int]:
        """Which axis of the list of blocks each of these is: `before`, those of `rows`, and `after`."""
        layout = self.layout
        within = dict(zip(layout.kept_axes(self.x.rank), layout.block_axes, strict=True))
        between = [axis for axis in range(len(within) + len(self.list_axes)) if axis not in layout.block_axes]
        return [*(within[axis] for axis in before), *between, *(within[axis] for axis in (*self.window_axes, *after))]


def gather_blocks(g: Builder, x: Array, indices: Array, layout: BlockLayout, sizes: Sequence[Size]) -> Array:
    """`sizes` has a block's size along each axis of `x`. A block that juts out is moved inside."""
    corners = _Corners(g, x, indices, layout, sizes)
    cut = corners.cut_axes
    if not corners.list_axes:
        block = block_at(g, x, [corners.given.get(axis) or g.array(0) for axis in range(x.rank)], sizes)
        return g.squeeze(block, *layout.dropped_axes)
    before, after = list(range(cut[0])), [axis for axis in corners.whole_axes if axis > cut[0]]
    table = g.transpose(x, [*before, *cut, *after])
    if len(cut) > 1:
        merged = g.product(g.dim(x, axis) for axis in cut)
        table = g.reshape(table, [*(g.dim(x, axis) for axis in before), merged, *(g.dim(x, axis) for axis in after)])
    blocks = _rows_at(g, table, corners.rows(), len(before))
    return transposed_back(g, blocks, corners.places_in_list(before, after))


def _rows_at(g: Builder, table: Array, rows: Array, axis: int) -> Array:
    """Rows that each repeat in place, as in a nearest resize, take a form that rules and delegates know."""
    length = table.shape[axis]
    if rows.is_constant and rows.rank == 1 and isinstance(length, int) and 0 < length < rows.base.size:
        repeats = rows.base.size // length
        if np.array_equal(rows.data, np.arange(length).repeat(repeats)):
            sizes = g.sizes(table)
            copies = g.broadcast_to(g.expand(table, axis + 1), [*sizes[: axis + 1], repeats, *sizes[axis + 1 :]])
            return g.reshape(copies, [*sizes[:axis], length * repeats, *sizes[axis + 1 :]])
    return g.gather(table, rows, axis)


def scatter_blocks(
    g: Builder, x: Array, indices: Array, blocks: Array, layout: BlockLayout, combine: type[ops.Binary] | None
) -> Array:
    """Combines each block with what lies at its place, or else replaces that. A block that juts out is left out."""
    block_sizes = dict(zip(layout.kept_axes(x.rank), (g.dim(blocks, axis) for axis in layout.block_axes), strict=True))
    corners = _Corners(g, x, indices, layout, [block_sizes.get(axis, 1) for axis in range(x.rank)])
    order = [*corners.cut_axes, *corners.whole_axes]
    arranged = g.transpose(x, order)
    table, rows = merge_leading(g, arranged, len(corners.cut_axes)), corners.rows()
    updates = merge_leading(g, g.transpose(blocks, corners.places_in_list([], corners.whole_axes)), rows.rank)
    are_inside = corners.are_inside()
    if are_inside.scalar() is True:
        table = scatter(g, table, g.expand(flat(g, rows), 1), updates, combine)
    else:  # a spare row takes what is left out
        rows = flat(g, g.where(are_inside, rows, g.dim(table, 0)))
        longer = g.pad(table, [(0, 1), *[(0, 0)] * (table.rank - 1)])
        table = g.slice(scatter(g, longer, g.expand(rows, 1), updates, combine), 0, None, -1)
    return transposed_back(g, g.reshape(table, g.sizes(arranged)), order)


def block_at(g: Builder, x: Array, starts: Sequence[Array], sizes: Sequence[Size]) -> Array:
    """One block, moved inside if it juts out. Unlike SLICE, GATHER has a static shape wherever it reads."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if dim_of(size) == x.shape[axis]:
            continue
        start = g.clip(as_coordinate(g, start), 0, _last_start(g, x, axis, size))
        if start.is_constant:
            x = g.slice(x, axis, known(start), known(g.plus(start, size)))
        elif dim_of(size) == 1:
            x = g.expand(g.gather(x, start, axis), axis)
        else:
            x = g.gather(x, g.plus(g.range(size), start), axis)
    return x


def padded_or_cropped(
    g: Builder, x: Array, amounts: Sequence[tuple[Size, Size]], value: Array | None = None, gaps: Sequence[Size] = ()
) -> Array:
    """Puts `gaps` elements between neighbours, and then pads. A negative amount crops."""
    fill = None if value is None or value.scalar() == 0 else value
    steps = [static_size(gap, "the padding between elements") + 1 for gap in gaps]
    if any(step != 1 for step in steps):
        is_original = g.fill(g.sizes(x), True, BOOL)
        for axis, step in enumerate(steps):
            x, is_original = spread_out(g, x, axis, step), spread_out(g, is_original, axis, step)
        x = x if fill is None else g.where(is_original, x, fill)
    added = [(at_least_zero(g, before), at_least_zero(g, after)) for before, after in amounts]
    return cropped(g, g.pad(x, added, fill), amounts)


def cropped(g: Builder, x: Array, amounts: Sequence[tuple[Size, Size]]) -> Array:
    """Without what the negative amounts take off."""
    for axis, (before, after) in enumerate(amounts):
        start = None if is_never_negative(before) else known(g.maximum(g.sub(0, before), 0))
        stop = None if is_never_negative(after) else after
        if isinstance(stop, Array):
            stop = g.plus(g.dim(x, axis), g.minimum(stop, 0))
        if start is not None or stop is not None:
            x = g.slice(x, axis, start, stop)
    return x


def at_least_zero(g: Builder, amount: Size) -> Size:
    return amount if is_never_negative(amount) else known(g.maximum(amount, 0))


def is_never_negative(amount: Size) -> bool:
    return dims.is_size(dim_of(amount))
