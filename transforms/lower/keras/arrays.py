"""The slices, reshapes and gathers that `keras.ops` and `tf.*` leave in a functional model."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import arithmetic_sequence, flipped, one_hot, rolled, static_size
from toco_py.transforms.lower.keras.dialect import axes_of, choose, dtype_named, lowers, per_axis, refusal, require
from toco_py.transforms.lower.keras.operands import as_array, promoted
from toco_py.transforms.lower.keras.reshaping import repeat_elements
from toco_py.transforms.resolve.lowering import Lowering


@lowers("ops.GetItem", "tf.__operators__.getitem")
def subscript(g: Builder, x: Any, slice_spec: Any, var: None = None) -> Array:
    (x,) = promoted(g, x)
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    bounds: list[tuple[Any, Any, Any]] = []
    for position, item in enumerate(per_axis(slice_spec, 1)):
        item = slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
        if isinstance(item, slice):
            masks["begin_mask"] |= (item.start is None) << position
            masks["end_mask"] |= (item.stop is None) << position
            bounds.append((item.start or 0, item.stop or 0, item.step or 1))
        elif item is None or item is Ellipsis:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << position
            bounds.append((0, 0, 1))
        else:
            (index,) = promoted(g, item)
            if index.rank or index.dtype == BOOL:
                raise refusal("it is indexed by a list or a mask")
            masks["shrink_axis_mask"] |= 1 << position
            bounds.append((index, g.plus(index, 1), 1))
    return g.add(ops.StridedSlice(**masks), x, *(as_array(g, list(each)) for each in zip(*bounds, strict=True)))


@lowers("tf.slice")
def slice_by_size(g: Builder, x: Array, begin: Any, size: Any) -> Array:
    return g.add(ops.Slice(), x, as_array(g, begin), as_array(g, size))


@lowers("ops.Slice")
def slice_by_shape(g: Builder, x: Array, start_indices: Any, shape: Any) -> Array:
    return slice_by_size(g, x, start_indices, shape)


@lowers("tf.shape")
def shape_of(g: Builder, x: Array, out_type: str | None = None) -> Array:
    return g.cast(g.shape(x), dtype_named(g, out_type or "int32"))


@lowers("ops.Reshape", "tf.reshape")
def reshape(g: Builder, x: Array, shape: Any = None, *, newshape: Any = None) -> Array:
    sizes = newshape if shape is None else shape
    return g.add(ops.Reshape(), x, as_array(g, [sizes] if isinstance(sizes, int) else sizes))


@lowers("ops.Ravel")
def ravel(g: Builder, x: Array) -> Array:
    return g.reshape(x, [-1])


@lowers("ops.ExpandDims", "tf.expand_dims")
def expand_dims(g: Builder, x: Array, axis: Any) -> Array:
    axes = per_axis(axis, 1)
    return g.expand(x, *sorted(range(x.rank + len(axes))[each] for each in axes))


@lowers("ops.Squeeze", "tf.squeeze")
def squeeze(g: Builder, x: Array, axis: Any = None, squeeze_dims: Any = None) -> Array:
    axis = squeeze_dims if axis is None else axis
    return g.add(ops.Squeeze(squeeze_dims=() if axis is None else tuple(axes_of(x, axis))), x)


@lowers("ops.Transpose", "tf.transpose", also_reads=["conjugate"])
def transpose(g: Builder, x: Array, perm: list[int] | None = None, *, axes: list[int] | None = None) -> Array:
    return g.transpose(x, [range(x.rank)[axis] for axis in perm or axes or reversed(range(x.rank))])


@lowers("ops.Swapaxes")
def swap_axes(g: Builder, x: Array, *, axis1: int, axis2: int) -> Array:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return g.transpose(x, order)


@lowers("ops.Moveaxis")
def move_axes(g: Builder, x: Array, *, source: Any, destination: Any) -> Array:
    pairs = zip(per_axis(destination, 1), per_axis(source, 1), strict=True)
    moved = {range(x.rank)[place]: range(x.rank)[axis] for place, axis in pairs}
    rest = (axis for axis in range(x.rank) if axis not in moved.values())
    return g.transpose(x, [moved[place] if place in moved else next(rest) for place in range(x.rank)])


@lowers("ops.Stack", "tf.stack")
def stack(g: Builder, parts: list[Any], axis: int = 0) -> Array:
    return g.stack(promoted(g, *parts), axis)


@lowers("ops.Unstack", "tf.unstack")
def unstack(g: Builder, x: Array, num: int | None = None, axis: int = 0) -> list[Array]:
    count = num or static_size(x.shape[axis], "the number of parts")
    return g.add_all(ops.Unpack(num=count, axis=range(x.rank)[axis]), x)


@lowers("tf.split", also_reads=["num"])
def split_by_sizes(g: Builder, x: Array, num_or_size_splits: Any, axis: int = 0) -> list[Array]:
    if isinstance(num_or_size_splits, int):
        return g.split(x, num_or_size_splits, axis)
    sizes = as_array(g, num_or_size_splits)
    kind = ops.SplitV(num_splits=static_size(sizes.size, "the number of parts"))
    return g.add_all(kind, x, sizes, range(x.rank)[axis])


@lowers("ops.Split")
def split_at_indices(g: Builder, x: Array, *, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if isinstance(indices_or_sections, int):
        return g.split(x, indices_or_sections, axis)
    return [g.slice(x, axis, start, stop) for start, stop in pairwise([None, *map(int, indices_or_sections), None])]


@lowers("ops.Tile", "tf.tile")
def tile(g: Builder, x: Array, multiples: Any = None, *, repeats: Any = None) -> Array:
    if repeats is not None:
        counts = per_axis(repeats, 1)
        x, multiples = g.expand(x, *[0] * (len(counts) - x.rank)), [1] * (x.rank - len(counts)) + counts
    return g.add(ops.Tile(), x, as_array(g, multiples))


@lowers("ops.Repeat", "tf.repeat")
def repeat(g: Builder, x: Array, repeats: Any, axis: int | None = None) -> Array:
    x = ravel(g, x) if axis is None else x
    (along,) = axes_of(x, axis or 0)
    if isinstance(repeats, int):
        return repeat_elements(g, x, repeats, along)
    places = np.arange(static_size(x.shape[along], "the size to repeat"), dtype=INT32)
    return g.gather(x, np.repeat(places, as_array(g, repeats).data), along)


@lowers("ops.BroadcastTo", "tf.broadcast_to")
def broadcast_to(g: Builder, x: Any, shape: Any) -> Array:
    return g.broadcast_to(promoted(g, x)[0], as_array(g, shape))


@lowers("ops.Flip", "tf.reverse")
def flip(g: Builder, x: Array, axis: Any = None) -> Array:
    return flipped(g, x, axes_of(x, axis))


@lowers("ops.Roll", "tf.roll")
def roll(g: Builder, x: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return g.reshape(roll(g, ravel(g, x), shift, 0), g.sizes(x))
    axes = per_axis(axis, 1)
    for each, count in zip(axes, per_axis(shift, len(axes)), strict=True):
        x = rolled(g, x, each, int(count))
    return x


@lowers("ops.Pad", "tf.pad")
def pad(
    g: Builder,
    x: Array,
    constant_values: Any = None,
    *,
    paddings: Any = None,
    pad_width: Any = None,
    mode: str = "constant",
) -> Array:
    if paddings is None:
        paddings = np.broadcast_to(pad_width, (x.rank, 2))
    table, fill = as_array(g, paddings), as_array(g, constant_values or 0, x.dtype)
    if mode.lower() != "constant":
        return g.add(ops.MirrorPad(mode=choose({"reflect": 0, "symmetric": 1}, "mode", mode.lower())), x, table)
    return g.add(ops.Pad(), x, table) if fill.scalar() == 0 else g.add(ops.PadV2(), x, table, fill)


@lowers("tf.gather", also_reads=["validate_indices"])
def gather(g: Builder, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Array:
    (x,), (indices,) = promoted(g, x), promoted(g, indices)
    (along,) = axes_of(x, batch_dims if axis is None else axis)
    return g.add(ops.Gather(axis=along, batch_dims=batch_dims + indices.rank * (batch_dims < 0)), x, indices)


@lowers("ops.Take")
def take(g: Builder, x: Any, indices: Any, axis: int | None = None) -> Array:
    (x,), indices = promoted(g, x), as_array(g, indices)
    x = ravel(g, x) if axis is None else x
    return g.gather(x, g.add(ops.FloorMod(), indices, g.dim(x, axis or 0)), axis or 0)


@lowers("ops.OneHot", "tf.one_hot")
def indicator(
    g: Builder,
    x: Array,
    depth: Any = None,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: str | None = None,
    num_classes: int | None = None,
    sparse: bool = False,
) -> Array:
    require("sparse", sparse, False)
    on, off = promoted(g, 1.0 if on_value is None else on_value, 0 if off_value is None else off_value)
    if dtype:
        on, off = (g.cast(each, dtype_named(g, dtype)) for each in (on, off))
    ids = g.cast(x, INT32) if x.dtype == FLOAT32 else x
    return one_hot(g, ids, as_array(g, depth or num_classes), on, off, range(x.rank + 1)[-1 if axis is None else axis])


@lowers("ops.ZerosLike", "ops.OnesLike", "tf.zeros_like", "tf.ones_like", also_reads=["optimize", "layout"])
def filled_like(g: Lowering, x: Array, dtype: str | None = None) -> Array:
    return g.fill(g.sizes(x), "ones" in g.op.lower(), dtype_named(g, dtype) if dtype else x.dtype)


@lowers("tf.zeros", "tf.ones", also_reads=["layout"])
def filled(g: Lowering, shape: Any, dtype: str = "float32") -> Array:
    return g.fill(g.reshape(as_array(g, shape), [-1]), g.op == "tf.ones", dtype_named(g, dtype))


@lowers("tf.fill", also_reads=["layout"])
def fill(g: Builder, shape: Any, value: Any) -> Array:
    return g.add(ops.Fill(), as_array(g, shape), *promoted(g, value))


@lowers("tf.range")
def sequence(g: Builder, start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Array:
    bounds = promoted(g, *((0, start) if limit is None else (start, limit)), delta)
    return arithmetic_sequence(g, *(g.cast(each, dtype_named(g, dtype)) if dtype else each for each in bounds))
