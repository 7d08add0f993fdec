"""Shapes, layout, slices and gathers."""

import numpy as np

from toco_py import ops
from toco_py.importers.tensorflow.kinds import TensorFlowOp
from toco_py.model import Array, Kind, dims
from toco_py.schema.dtypes import VARIANT, DType
from toco_py.transforms.compose.arrays import (
    are_inside,
    arithmetic_sequence,
    flipped,
    may_be_empty,
    one_hot,
    trailing_ones,
)
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

SAME_AS_BUILTIN: dict[str, type[Kind]] = {
    "Reshape": ops.Reshape, "ExpandDims": ops.ExpandDims, "BroadcastTo": ops.BroadcastTo,
    "Fill": ops.Fill, "Where": ops.Where,
    "ResourceGatherNd": ops.GatherNd, "Rank": ops.Rank, "BroadcastArgs": ops.BroadcastArgs,
}  # fmt: skip
SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_MOST_COLUMNS = 4  # of an input that may be a list of no boxes or points


@lowers(*SAME_AS_BUILTIN)
def same_as_builtin(g: Lowering, *inputs: Array) -> Array:
    return g.add(SAME_AS_BUILTIN[g.op](), *inputs)


def _assume_rank(g: Lowering, x: Array, per_axis: Array, count: int = 1) -> None:
    """An operand with `count` numbers for each axis tells the rank."""
    if x.known_shape is None:
        g.assume(x, *[None] * (len(per_axis.values()) // count))
    shape = (x.rank, count) if count > 1 else (x.rank,)
    g.assume(per_axis, *shape)


@lowers("Tile", "Slice")
def tile_or_slice(g: Lowering, x: Array, *per_axis: Array) -> Array:
    for each in per_axis:
        _assume_rank(g, x, each)
    return g.add(ops.Tile() if g.op == "Tile" else ops.Slice(), x, *per_axis)


@lowers("Shape", "ShapeN")
def shape(g: Lowering, *inputs: Array, out_type: DType) -> list[Array]:
    return [g.add(ops.ShapeOf(out_type=out_type), x) for x in inputs]


@lowers("Size")
def size(g: Lowering, x: Array, *, out_type: DType) -> Array:
    return g.add(ops.ReduceProd(), g.add(ops.ShapeOf(out_type=out_type), x), [0])


@lowers("ZerosLike")
def zeros_like(g: Lowering, x: Array) -> Array:
    if x.dtype is VARIANT:  # the gradient of a list
        from toco_py.transforms.compose.list_arithmetic import zeros_like_list

        return zeros_like_list(g, x)
    return g.zeros(g.shape(x), x.dtype)


@lowers("OnesLike")
def ones_like(g: Lowering, x: Array) -> Array:
    return g.fill(g.shape(x), 1, x.dtype)


@lowers("Squeeze")
def squeeze(g: Lowering, x: Array, *, squeeze_dims: list[int]) -> Array:
    return g.add(ops.Squeeze(squeeze_dims=tuple(squeeze_dims)), x)


@lowers("Transpose")
def transpose(g: Lowering, x: Array, perm: Array) -> Array:
    if not perm.is_constant:
        return g.add(ops.Transpose(), x, perm)
    g.assume(x, *[None] * perm.data.size)
    return g.add(ops.Transpose(), x, [dims.normal_axis(axis, x.rank) for axis in perm.ints()])


@lowers("InvertPermutation")
def invert_permutation(g: Lowering, perm: Array) -> Array:
    if perm.is_constant:
        return g.constant(np.argsort(perm.data), perm.dtype)
    positions = g.cast(g.range(g.dim(perm, 0)), perm.dtype)
    return g.add(ops.ScatterNd(), g.expand(perm, 1), positions, g.shape(perm))


@lowers("ConcatV2")
def concat(g: Lowering, *inputs: Array) -> Array:
    *parts, axis = inputs
    rank = next((x.rank for x in parts if x.known_shape is not None), None)
    if rank is None:
        return g.add(ops.Concatenation(axis=axis.ints()[0]), *parts)
    for x in parts:
        g.assume(x, *[None] * rank)
    return g.concat([x if x.rank else g.expand(x, 0) for x in parts], axis.ints()[0])


@lowers("Concat")
def concat_v1(g: Lowering, axis: Array, *parts: Array) -> Array:
    return concat(g, *parts, axis)


@lowers("Pack")
def pack(g: Lowering, *parts: Array, axis: int) -> Array:
    shape = next((x.shape for x in parts if x.known_shape is not None), None)
    if shape is None:
        return g.add(ops.Pack(values_count=len(parts), axis=axis), *parts)
    for x in parts:
        g.assume(x, *shape)
    return g.expand(parts[0], axis) if len(parts) == 1 else g.stack(parts, axis)


@lowers("Unpack")
def unpack(g: Lowering, x: Array, *, num: int, axis: int) -> list[Array]:
    if x.known_shape is None and num:
        return g.add_all(ops.Unpack(num=num, axis=axis), x)
    axis = dims.normal_axis(axis, x.rank)
    if may_be_empty(x, range(x.rank), counts_inputs=num <= _MOST_COLUMNS):  # UNPACK would fail
        return [g.take(x, axis, index) for index in range(num)]
    return [g.squeeze(x, axis)] if num == 1 else g.add_all(ops.Unpack(num=num, axis=axis), x) if num else []


@lowers("Split")
def split(g: Lowering, axis: Array, x: Array, *, num_split: int) -> list[Array]:
    if axis.is_constant and x.known_shape is not None:
        return g.split(x, num_split, dims.normal_axis(axis.ints()[0], x.rank))
    return g.add_all(ops.Split(num_splits=num_split), axis, x)


@lowers("SplitV")
def split_v(g: Lowering, x: Array, lengths: Array, axis: Array, *, num_split: int) -> list[Array]:
    return [x] if num_split == 1 else g.add_all(ops.SplitV(num_splits=num_split), x, lengths, axis)


def strided_slice_of(g: Lowering) -> ops.StridedSlice:
    """The builtin with the node's masks, less the bits that TensorFlow ignores and the kernel would obey."""
    assert isinstance(g.node.kind, TensorFlowOp)
    attrs, masks, taken = g.node.kind.attrs, {}, 0
    for name in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"):
        masks[name] = attrs[name] & ~taken
        taken |= masks[name]
    return ops.StridedSlice(begin_mask=attrs["begin_mask"] & ~taken, end_mask=attrs["end_mask"] & ~taken, **masks)


@lowers("StridedSlice", also_reads=SLICE_MASKS)
def strided_slice(g: Lowering, x: Array, *bounds: Array) -> Array:
    return g.add(strided_slice_of(g), x, *bounds)


@lowers("Pad", "PadV2")
def pad(g: Lowering, x: Array, amounts: Array, value: Array | None = None) -> Array:
    _assume_rank(g, x, amounts, 2)
    return (
        g.add(ops.Pad(), x, amounts) if value is None or value.scalar() == 0 else g.add(ops.PadV2(), x, amounts, value)
    )


@lowers("MirrorPad")
def mirror_pad(g: Lowering, x: Array, amounts: Array, *, mode: str) -> Array:
    _assume_rank(g, x, amounts, 2)
    return g.add(ops.MirrorPad(mode=int(mode == "SYMMETRIC")), x, amounts)


@lowers("ReverseV2")
def reverse(g: Lowering, x: Array, axes: Array) -> Array:
    if not axes.is_constant:
        return g.add(ops.Reverse(), x, axes) if axes.values() else x
    return flipped(g, x, ops.reduced_axes(axes, x.rank))


@lowers("ReverseSequence")
def reverse_sequence(g: Lowering, x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    return g.add(ops.ReverseSequence(seq_dim=seq_dim % x.rank, batch_dim=batch_dim % x.rank), x, lengths)


@lowers("Gather", "GatherV2", "ResourceGather")
def gather(g: Lowering, x: Array, indices: Array, axis: Array | None = None, *, batch_dims: int = 0) -> Array:
    if batch_dims < 0:
        batch_dims += indices.rank
    along = batch_dims if axis is None else axis.ints()[0]
    return g.add(
        ops.Gather(axis=along + len(x.known_shape or ()) if along < 0 else along, batch_dims=batch_dims), x, indices
    )


@lowers("GatherNd")
def gather_nd(g: Lowering, x: Array, indices: Array, *, bad_indices_policy: str) -> Array:
    if bad_indices_policy != "IGNORE":
        return g.add(ops.GatherNd(), x, indices)
    is_inside = are_inside(g, indices, g.sizes(x))
    found = g.add(ops.GatherNd(), x, g.where(is_inside, indices, 0))
    is_found = trailing_ones(g, g.squeeze(is_inside, -1), found.rank - (indices.rank - 1))
    return g.where(is_found, found, g.zeros([], x.dtype))


@lowers("Range")
def sequence(g: Lowering, start: Array, limit: Array, step: Array) -> Array:
    return arithmetic_sequence(g, start, limit, step)


@lowers("OneHot")
def indicator(g: Lowering, indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    return one_hot(g, indices, depth, on, off, axis)
