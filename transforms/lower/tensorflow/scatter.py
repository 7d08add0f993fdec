"""Ops that write at indices given as data."""

from collections.abc import Callable, Sequence
from functools import partial

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import (
    are_inside,
    flat,
    known,
    merge_leading,
    positions_of,
    static_size,
)
from toco_py.transforms.compose.scatters import (
    last_writers,
    one_past_largest,
    scatter_add,
    scatter_extremum,
    scatter_nd,
    scatter_update,
)
from toco_py.transforms.lower.tensorflow.arrays import SLICE_MASKS, strided_slice_of
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_SCATTERS: dict[str, Callable[[Builder, Array, Array, Array], Array]] = {
    "TensorScatterUpdate": scatter_update,
    "TensorScatterAdd": scatter_add,
    "ScatterNdNonAliasingAdd": scatter_add,
    "TensorScatterSub": partial(scatter_add, subtracts=True),
    "TensorScatterMax": partial(scatter_extremum, is_max=True),
    "TensorScatterMin": partial(scatter_extremum, is_max=False),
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
    return _SCATTERS[g.op.replace("Inplace", "TensorScatter")](g, x, indices, values)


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
