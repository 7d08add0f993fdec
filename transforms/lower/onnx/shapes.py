"""Shapes, reshapes, and arrays that are made from a shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array, dims
from toco_py.schema.dtypes import FLOAT32, INT32, INT64
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import arithmetic_sequence, dim_of, static_size
from toco_py.transforms.compose.matrices import index_grid
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, chosen, given_axes, normal_axes, size_in, sizes_in
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering


@lowers("Shape")
def shape_of(g: Lowering, x: Array, *, start: int = 0, end: int | None = None) -> Array:
    if start == 0 and end is None:
        return g.cast(g.shape(x), INT64)
    axes = range(x.rank)[start:end]
    return g.cast(g.slice(g.shape(x), 0, axes.start, axes.stop), INT64) if axes else g.constant([], INT64)


@lowers("Size")
def size_of(g: Lowering, x: Array) -> Array:
    count = g.add(ops.ReduceProd(), g.shape(x), [0]) if x.known_shape is None else g.product(g.sizes(x))
    return g.cast(g.array(count), INT64)


@lowers("Reshape")
def reshape(g: Lowering, x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    """A 0 copies the input's size. One that was computed from other sizes is taken to mean 0, as its author did."""
    if shape.static_shape is None and allowzero:
        return g.add(ops.Reshape(), x, as_int32(g, shape))
    values = shape.values()
    copies = [axis for axis, value in enumerate(values) if value == 0 or not dims.follows_from_sizes(value)]
    if allowzero or not copies:
        return g.add(ops.Reshape(), x, as_int32(g, shape))
    sizes = sizes_in(g, shape)
    for axis in copies:
        if values[axis] == 0:
            sizes[axis] = g.dim(x, axis)
        elif x.known_shape is not None and axis < x.rank:
            sizes[axis] = g.where(g.equal(sizes[axis], 0), g.array(g.dim(x, axis)), sizes[axis])
    return g.reshape(x, sizes)


@lowers("Flatten")
def flatten(g: Lowering, x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.rank else dims.normal_axis(axis, x.rank)
    sizes = g.sizes(x)
    return g.reshape(x, [g.product(sizes[:axis]), g.product(sizes[axis:])])


@lowers("Squeeze")
def squeeze(g: Lowering, x: Array, listed: Array | None = None, *, axes: Sequence[int] | None = None) -> Array:
    if listed and not listed.is_constant:
        sizes = g.shape(x)
        for axis in g.elements(_descending(g, listed, x.rank)):
            places = g.range(static_size(sizes.shape[0], "the rank") - 1)
            sizes = g.gather(sizes, g.plus(places, g.cast(g.at_most(axis, places), INT32)))
        return g.add(ops.Reshape(), x, sizes)
    axes = given_axes(axes, listed)
    if not axes:
        return g.add(ops.Squeeze(), x)
    return g.squeeze(x, *(axes if x.known_shape is None else normal_axes(axes, x.rank)))


@lowers("Unsqueeze")
def unsqueeze(g: Lowering, x: Array, listed: Array | None = None, *, axes: Sequence[int] = ()) -> Array:
    if listed and not listed.is_constant:
        for axis in reversed(g.elements(_descending(g, listed, x.rank + len(listed.values())))):
            x = g.add(ops.ExpandDims(), x, axis)
        return x
    axes = given_axes(axes, listed) or ()
    return g.expand(x, *(axes if len(axes) == 1 else sorted(normal_axes(axes, x.rank + len(axes)))))


def _descending(g: Builder, axes: Array, rank: int) -> Array:
    """Axes that are only known at run time."""
    count = len(axes.values())
    return g.add(ops.TopK(), g.add(ops.FloorMod(), g.reshape(as_int32(g, axes), [count]), rank), count)


@lowers("Transpose")
def transpose(g: Lowering, x: Array, *, perm: Sequence[int] | None = None) -> Array:
    if perm is None:
        return g.transpose(x, reversed(range(x.rank)))
    g.assume(x, *[None] * len(perm))
    if len(perm) != x.rank:
        raise NodeError(f"{list(perm)} is no permutation of {x.rank} axes. Check that the source model runs")
    return g.transpose(x, normal_axes(perm, x.rank))


@lowers("Concat")
def concat(g: Lowering, *parts: Array, axis: int) -> Array:
    """PyTorch joins an empty vector to arrays of any rank."""
    ranks = [x.rank for x in parts if x.known_shape not in (None, (0,))]
    for x in parts if ranks else ():
        g.assume(x, *[None] * ranks[0])
    return g.concat([x for x in parts if x.shape != (0,)] or parts[:1], axis)


def _broadcast_size(g: Builder, own: Size, wanted: Size) -> Size:
    if dim_of(wanted) in (1, dim_of(own)) or (isinstance(own, int) and own != 1):
        return own
    if own == 1 or isinstance(wanted, int):
        return wanted
    return g.take(g.add(ops.BroadcastArgs(), g.vector([own]), g.vector([wanted])), 0, 0)


@lowers("Expand")
def expand(g: Lowering, x: Array, shape: Array) -> Array:
    """The shape broadcasts with the input's, so that a 1 in it keeps a size."""
    if shape.static_shape is None or x.known_shape is None:
        return g.broadcast_to(x, g.add(ops.BroadcastArgs(), g.shape(x), as_int32(g, shape)))
    dims.broadcast(x.shape, tuple(shape.values()))  # refuses what does not fit
    pairs = itertools.zip_longest(reversed(g.sizes(x)), reversed(sizes_in(g, shape)), fillvalue=1)
    sizes = [_broadcast_size(g, own, wanted) for own, wanted in pairs][::-1]
    return x if tuple(map(dim_of, sizes)) == x.shape else g.broadcast_to(x, sizes)


@lowers("Tile")
def tile(g: Lowering, x: Array, repeats: Array) -> Array:
    return g.add(ops.Tile(), x, as_int32(g, repeats))


@lowers("ConstantOfShape")
def constant_of_shape(g: Lowering, shape: Array, *, value: np.ndarray | None = None) -> Array:
    value = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return g.fill(as_int32(g, shape), value, value.dtype)


@lowers("Range", also_reads=["stash_type"])  # 16-bit floats are computed in float32 anyway
def sequence(g: Lowering, start: Array, limit: Array, step: Array) -> Array:
    """A limit on the wrong side of the start gives nothing, where the kernel fails."""
    start, limit, step = (g.reshape(x, []) for x in (start, limit, step))
    count = made_by(limit, ops.Cast) if start.scalar() == 0 and step.scalar() == 1 else None
    if count and limit.dtype == FLOAT32 and count.inputs[0].elements is not None:  # a float range up to a size
        size = count.inputs[0]
        return g.cast(sequence(g, g.constant(0, size.dtype), size, g.constant(1, size.dtype)), FLOAT32)
    if start.dtype.kind == "i" and start.dtype.itemsize >= 4 and step.scalar() == 1:
        first, last = start.values()[0], limit.values()[0]
        if dims.is_size(first) and dims.is_size(last - first) and dims.follows_from_sizes(last):
            return g.cast(g.add(ops.Range(), as_int32(g, start), as_int32(g, limit), 1), start.dtype)
    if (direction := step.scalar()) is not None:
        limit = g.maximum(limit, start) if direction > 0 else g.minimum(limit, start)
    else:
        limit = g.where(g.less(0, step), g.maximum(limit, start), g.minimum(limit, start))
    return arithmetic_sequence(g, start, limit, step)


@lowers("EyeLike")
def eye(g: Lowering, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    rows, columns = g.sizes(x)
    row, column = index_grid(g, rows, columns)
    return g.cast(g.equal(g.plus(row, k), column), x.dtype if dtype is None else decode_dtype(dtype))


@lowers("Trilu")
def triangle(g: Lowering, x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    row, column = index_grid(g, g.dim(x, -2), g.dim(x, -1))
    diagonal = g.sub(column, size_in(g, k)) if k else column
    return g.where(g.at_most(row, diagonal) if upper else g.at_most(diagonal, row), x, g.zeros([], x.dtype))


def _blocks_before_channels(channels: Size, block: int) -> list[int]:
    """For each channel of TFLite's order, where it is when a channel's blocks are side by side."""
    count = static_size(channels, "the number of channels")
    if block < 1 or count % block**2:
        raise NodeError(f"{count} channels do not divide into blocks of {block}. Check that the source model runs")
    order: list[int] = np.arange(count).reshape(-1, block**2).T.reshape(-1).tolist()
    return order


_HAS_CHANNELS_FIRST = {"DCR": False, "CRD": True}


@lowers("DepthToSpace")
def depth_to_space(g: Lowering, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    x = g.move_axis(x, 1, -1)
    if chosen("mode", mode, _HAS_CHANNELS_FIRST) and x.shape[-1] != blocksize**2:
        x = g.gather(x, _blocks_before_channels(g.dim(x, -1), blocksize), -1)
    return g.move_axis(g.add(ops.DepthToSpace(block_size=blocksize), x), -1, 1)


@lowers("SpaceToDepth")
def space_to_depth(g: Lowering, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    y = g.add(ops.SpaceToDepth(block_size=blocksize), g.move_axis(x, 1, -1))
    if chosen("mode", mode, _HAS_CHANNELS_FIRST):
        y = g.gather(y, np.argsort(_blocks_before_channels(g.dim(y, -1), blocksize)).tolist(), -1)
    return g.move_axis(y, -1, 1)
