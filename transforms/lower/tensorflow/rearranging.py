"""Rarer ways to rearrange an array, and arithmetic on shapes."""

from itertools import accumulate

from toco_py import ops
from toco_py.model import Array, Shape, dims
from toco_py.schema.dtypes import INT32, DType
from toco_py.transforms.builder import Size
from toco_py.transforms.compose.arrays import flat, known, positions_of, rolled, truth
from toco_py.transforms.lower.tensorflow.arrays import reverse
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("Roll")
def roll(g: Lowering, x: Array, shifts: Array, axes: Array) -> Array:
    shifts, axes = (g.cast(flat(g, y), INT32) for y in (shifts, axes))
    axes = g.add(ops.FloorMod(), axes, x.rank)
    for axis in sorted(set(axes.ints())) if axes.is_constant else range(x.rank):
        x = rolled(g, x, axis, g.reduce(ops.Sum, g.where(g.equal(axes, axis), shifts, 0), [0]))
    return x


@lowers("Reverse")
def reverse_flagged(g: Lowering, x: Array, flags: Array) -> Array:
    return reverse(g, x, g.constant([axis for axis, flag in enumerate(flags.ints()) if flag], INT32))


def _fits_kernel(x: Array, block: Array) -> bool:
    return x.rank in (3, 4) and block.size == x.rank - 2


def _transposed(g: Lowering, x: Array, sizes: list[Size], perm: list[int]) -> Array:
    """`x` in these sizes and permuted, without the axes of size 1, which could take it past any kernel's rank."""
    kept = [axis for axis, size in enumerate(sizes) if size != 1]
    return g.transpose(
        g.reshape(x, [sizes[axis] for axis in kept]), [kept.index(axis) for axis in perm if axis in kept]
    )


@lowers("SpaceToBatchND", "SpaceToBatch")
def space_to_batch(g: Lowering, x: Array, *given: Array, block_size: int = 0) -> Array:
    block, paddings = given if len(given) == 2 else (g.vector([block_size] * 2), *given)
    g.assume(x, *[None] * (len(block.values()) + 2))
    if _fits_kernel(x, block):
        return g.add(ops.SpaceToBatch(), x, block, paddings)
    blocks, amounts = g.elements(block), g.elements(paddings)
    count = len(blocks)
    x = g.pad(x, [(0, 0), *zip(amounts[::2], amounts[1::2], strict=True), *[(0, 0)] * (x.rank - count - 1)])
    batch, *sizes = g.sizes(x)
    image = [known(g.add(ops.FloorDiv(), size, step)) for size, step in zip(sizes, blocks, strict=False)]
    split = [batch, *(size for pair in zip(image, blocks, strict=True) for size in pair), g.product(sizes[count:])]
    x = _transposed(g, x, split, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    return g.reshape(x, [g.product([batch, *blocks]), *image, *sizes[count:]])


@lowers("BatchToSpaceND", "BatchToSpace")
def batch_to_space(g: Lowering, x: Array, *given: Array, block_size: int = 0) -> Array:
    block, crops = given if len(given) == 2 else (g.vector([block_size] * 2), *given)
    g.assume(x, *[None] * (len(block.values()) + 2))
    if _fits_kernel(x, block):
        return g.add(ops.BatchToSpace(), x, block, crops)
    blocks, cuts, (stacked, *sizes) = g.elements(block), g.elements(crops), g.sizes(x)
    count, batch = len(blocks), known(g.add(ops.FloorDiv(), stacked, g.product(blocks)))
    perm = [count, *(at for axis in range(count) for at in (count + 1 + axis, axis)), 2 * count + 1]
    x = _transposed(g, x, [*blocks, batch, *sizes[:count], g.product(sizes[count:])], perm)
    image = [g.product(pair) for pair in zip(sizes, blocks, strict=False)]
    x = g.reshape(x, [batch, *image, *sizes[count:]])
    for axis, (size, before, after) in enumerate(zip(image, cuts[::2], cuts[1::2], strict=True), 1):
        if (before, after) != (0, 0):
            x = g.slice(x, axis, before, known(g.sub(size, after)))
    return x


@lowers("ParallelConcat")
def parallel_concat(g: Lowering, *parts: Array) -> Array:
    return g.concat(parts, 0)


@lowers("Empty")
def empty(g: Lowering, shape: Array, *, dtype: DType) -> Array:
    return g.zeros(shape, dtype)


@lowers("FakeParam")
def unused_value(g: Lowering, *, dtype: DType, shape: Shape | None) -> Array:
    return g.zeros([dim if isinstance(dim, int) else 0 for dim in shape or ()], dtype)


@lowers("ToBool")
def to_bool(g: Lowering, x: Array) -> Array:
    return truth(g, x)


@lowers("ConcatOffset")
def concat_offset(g: Lowering, axis: Array, *shapes: Array) -> list[Array]:
    rank = len(shapes[0].values())
    is_joined = g.equal(g.range(rank), dims.normal_axis(axis.ints()[0], rank))
    starts = accumulate(shapes[:-1], g.plus, initial=g.zeros([rank], shapes[0].dtype))
    return [g.where(is_joined, start, 0) for start in starts]


@lowers("BroadcastGradientArgs")
def broadcast_axes(g: Lowering, a: Array, b: Array) -> list[Array]:
    """The axes of size 1 in each shape, or none if the shapes are equal."""
    g.assume(a, None)
    g.assume(b, None)
    lengths = g.dim(a, 0), g.dim(b, 0)
    padded = [g.pad(x, [(known(g.sub(g.maximum(*lengths), g.dim(x, 0))), 0)], 1) for x in (a, b)]
    are_equal = g.both(g.equal(*lengths), g.reduce(ops.ReduceAll, g.equal(*padded), [0]))
    return [g.cast(positions_of(g, g.both(g.equal(x, 1), g.add(ops.LogicalNot(), are_equal))), a.dtype) for x in padded]


@lowers("DataFormatDimMap")
def map_axes(g: Lowering, axes: Array, *, src_format: str, dst_format: str) -> Array:
    table = g.constant([dst_format.index(letter) for letter in src_format], axes.dtype)
    return g.gather(table, g.add(ops.FloorMod(), axes, len(src_format)))


@lowers("DataFormatVecPermute")
def permute_sizes(g: Lowering, sizes: Array, *, src_format: str, dst_format: str) -> Array:
    if sizes.shape[0] == len(src_format) - 2:
        src_format, dst_format = (text.replace("N", "").replace("C", "") for text in (src_format, dst_format))
    return g.gather(sizes, [src_format.index(letter) for letter in dst_format])
