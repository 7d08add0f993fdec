"""Ops that write at indices given as data."""

from collections.abc import Callable, Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.lower.arrays import SLICE_MASKS, are_inside, strided_slice_of
from toco_py.transforms.lower.common import flat, known, merge_leading, positions_of, static_size, trailing_ones
from toco_py.transforms.lower.registry import Lowering, lowers


def scatter_nd(g: Builder, indices: Array, updates: Array, shape: Array) -> Array:
    if indices.rank == 1:  # the kernel wants a list of coordinates
        is_one_point = updates.rank < len(shape.values())
        indices, updates = (
            (g.expand(indices, 0), g.expand(updates, 0)) if is_one_point else (g.expand(indices, 1), updates)
        )
    return g.add(ops.ScatterNd(), indices, updates, shape)


def _rows(g: Builder, x: Array, indices: Array, updates: Array) -> tuple[Array, Array, Array]:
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
    old, rows, new = _rows(g, x, indices, updates)
    count = g.dim(old, 0)
    sources = g.maximum(last_writers(g, rows, count, first=count), g.range(count))
    return g.reshape(g.gather(g.concat([old, new], 0), sources), g.sizes(x))


def scatter_add(g: Lowering, x: Array, indices: Array, updates: Array) -> Array:
    kind = ops.LogicalOr() if x.dtype == BOOL else ops.Sub() if g.op.endswith("Sub") else ops.Add()
    return g.add(kind, x, scatter_nd(g, indices, updates, g.shape(x)))


def scatter_extremum(g: Lowering, x: Array, indices: Array, updates: Array) -> Array:
    old, rows, new = _rows(g, x, indices, updates)
    is_max, count = g.op.endswith("Max"), g.dim(old, 0)
    best = g.add(ops.UnsortedSegmentMax() if is_max else ops.UnsortedSegmentMin(), new, rows, count)
    is_written = trailing_ones(g, g.less(-1, last_writers(g, rows, count)), old.rank - 1)
    return g.reshape(g.where(is_written, (g.maximum if is_max else g.minimum)(old, best), old), g.sizes(x))


_SCATTERS: dict[str, Callable[[Lowering, Array, Array, Array], Array]] = {
    "TensorScatterUpdate": scatter_update,
    **dict.fromkeys(("TensorScatterAdd", "TensorScatterSub", "ScatterNdNonAliasingAdd"), scatter_add),
    **dict.fromkeys(("TensorScatterMax", "TensorScatterMin"), scatter_extremum),
}


def _diverted(g: Builder, indices: Array, updates: Array, sizes: Sequence[Size]) -> Array:
    """The indices, with those that lie outside the sizes moved to one more row."""
    if indices.rank == 1 and updates.rank == len(sizes):
        indices = g.expand(indices, 1)
    depth = static_size(indices.shape[-1], "the depth of the indices")
    spare_row = g.cast(g.vector([sizes[0], *[0] * (depth - 1)]), indices.dtype)
    return g.where(are_inside(g, indices, sizes), indices, spare_row)


@lowers(*_SCATTERS)
def tensor_scatter(g: Lowering, x: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
    if bad_indices_policy != "IGNORE":
        return _SCATTERS[g.op](g, x, indices, updates)
    longer = g.pad(x, [(0, 1), *[(0, 0)] * (x.rank - 1)])
    return g.slice(_SCATTERS[g.op](g, longer, _diverted(g, indices, updates, g.sizes(x)), updates), 0, None, -1)


@lowers("ScatterNd")
def scatter_into_zeros(g: Lowering, indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    if bad_indices_policy != "IGNORE":
        return scatter_nd(g, indices, updates, shape)
    sizes = g.elements(shape)
    longer = g.vector([known(g.plus(sizes[0], 1)), *sizes[1:]])
    return g.slice(scatter_nd(g, _diverted(g, indices, updates, sizes), updates, longer), 0, None, -1)


@lowers("TensorStridedSliceUpdate", also_reads=SLICE_MASKS)
def strided_slice_update(g: Lowering, x: Array, begin: Array, end: Array, strides: Array, value: Array) -> Array:
    sizes = g.sizes(x)
    places = g.add(strided_slice_of(g), g.reshape(g.range(g.product(sizes)), sizes), begin, end, strides)
    value = value if value.known_shape == places.known_shape else g.broadcast_to(value, g.shape(places))
    return g.reshape(scatter_update(g, flat(g, x), g.expand(flat(g, places), 1), flat(g, value)), sizes)


@lowers("InplaceUpdate", "InplaceAdd", "InplaceSub")
def update_rows(g: Lowering, x: Array, rows: Array, values: Array) -> Array:
    indices = g.expand(g.add(ops.FloorMod(), rows, g.dim(x, 0)), 1)
    return scatter_update(g, x, indices, values) if g.op == "InplaceUpdate" else scatter_add(g, x, indices, values)


@lowers("SparseToDense")
def sparse_to_dense(g: Builder, indices: Array, shape: Array, values: Array, default: Array) -> Array:
    rank = len(shape.values())
    indices = indices if indices.rank else g.expand(indices, 0)  # TensorFlow 2.21's kernel mishandles scalars
    values = values if values.rank else g.broadcast_to(values, [g.dim(indices, 0)])
    if rank <= ops.SparseToDense.max_rank:
        return g.add(ops.SparseToDense(), indices, shape, values, default)
    return scatter_update(g, g.add(ops.Fill(), shape, default), indices, values)


@lowers("DynamicPartition")
def dynamic_partition(g: Lowering, x: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    rows, numbers = merge_leading(g, x, partitions.rank), flat(g, partitions)
    return [g.gather(rows, positions_of(g, g.equal(numbers, number))) for number in range(num_partitions)]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(g: Lowering, *inputs: Array) -> Array:
    lists, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    rows = g.concat([flat(g, indices) for indices in lists], 0)
    values = g.concat([merge_leading(g, x, indices.rank) for indices, x in zip(lists, parts, strict=True)], 0)
    return g.gather(values, g.maximum(last_writers(g, rows, one_past_largest(g, rows)), 0))


def one_past_largest(g: Builder, ids: Array) -> Size:
    count = g.plus(g.reduce(ops.ReduceMax, ids, [0]), 1)
    return known(count if ids.static_shape and ids.size else g.maximum(count, 0))
