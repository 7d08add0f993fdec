"""Sparse and ragged tensors, which are plain arrays of values and indices."""

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, dims
from toco_py.schema.dtypes import INT32, INT64, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arithmetic import floor_div
from toco_py.transforms.compose.arrays import known, positions_of, trailing_ones, unravel
from toco_py.transforms.compose.scatters import lengths_of
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def _places(g: Builder, indices: Array, shape: Array) -> Array:
    """The position of each entry in the flattened dense tensor."""
    places = g.take(indices, 1, 0)
    for axis in range(1, len(shape.values())):
        places = g.plus(g.mul(places, g.take(shape, 0, axis)), g.take(indices, 1, axis))
    return places


def _ascending(g: Builder, keys: Array) -> Array:
    """The order that sorts a vector, and keeps ties as they are."""
    return g.add_all(ops.TopK(), g.add(ops.Neg(), keys), g.dim(keys, 0))[1]


@lowers("SparseReshape")
def sparse_reshape(g: Lowering, indices: Array, shape: Array, wanted: Array) -> list[Array]:
    is_open = g.equal(wanted, -1)
    total, given = (g.reduce(ops.ReduceProd, sizes, [0]) for sizes in (shape, g.where(is_open, 1, wanted)))
    result = g.where(is_open, g.add(ops.FloorDiv(), total, g.maximum(given, 1)), wanted)
    return [g.stack(unravel(g, _places(g, indices, shape), g.maximum(result, 1)), 1), result]


@lowers("SparseReorder")
def sparse_reorder(g: Lowering, indices: Array, values: Array, shape: Array) -> list[Array]:
    order = _ascending(g, _places(g, indices, shape))
    return [g.gather(indices, order), g.gather(values, order)]


@lowers("SparseSlice")
def sparse_slice(g: Lowering, indices: Array, values: Array, shape: Array, start: Array, size: Array) -> list[Array]:
    moved = g.sub(indices, start)
    kept = positions_of(g, g.reduce(ops.ReduceAll, g.both(g.at_most(0, moved), g.less(moved, size)), [1]))
    return [g.gather(moved, kept), g.gather(values, kept), g.maximum(g.minimum(size, g.sub(shape, start)), 0)]


@lowers("SparseFillEmptyRows")
def fill_empty_rows(g: Lowering, indices: Array, values: Array, shape: Array, default: Array) -> list[Array]:
    sizes, rows = g.elements(shape), g.cast(g.take(indices, 1, 0), INT32)
    is_empty = g.equal(lengths_of(g, rows, sizes[0]), 0)
    added = positions_of(g, is_empty)
    order = _ascending(g, g.concat([rows, added], 0))
    all_indices = g.concat([indices, g.pad(g.expand(g.cast(added, INT64), 1), [(0, 0), (0, len(sizes) - 1)])], 0)
    all_values = g.concat([values, g.add(ops.Fill(), g.shape(added), default)], 0)
    moved_to = g.slice(_ascending(g, order), 0, None, g.dim(rows, 0))
    return [g.gather(all_indices, order), g.gather(all_values, order), is_empty, g.cast(moved_to, INT64)]


@lowers("SparseTensorDenseAdd")
def add_to_dense(g: Lowering, indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    return g.plus(dense, g.add(ops.ScatterNd(), indices, values, g.shape(dense)))


@lowers("SparseTensorDenseMatMul")
def times_dense(
    g: Lowering, indices: Array, values: Array, shape: Array, dense: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    if values.dtype.kind == "c":
        raise NodeError("TFLite has no product of complex sparse matrices. Multiply the real and imaginary parts")
    rows = g.gather(g.transpose(dense, [1, 0]) if adjoint_b else dense, g.take(indices, 1, 1 - adjoint_a))
    terms = g.mul(rows, g.expand(values, 1))
    return g.add(ops.UnsortedSegmentSum(), terms, g.take(indices, 1, int(adjoint_a)), g.elements(shape)[adjoint_a])


def _splits(g: Builder, lengths: Array) -> Array:
    return g.add(ops.Cumsum(), g.pad(lengths, [(1, 0)]), 0)


def _lengths(g: Builder, splits: Array) -> Array:
    return g.sub(g.slice(splits, 0, 1, None), g.slice(splits, 0, None, -1))


def _cells(g: Builder, splits: Array) -> tuple[Array, Array]:
    """The row and the column of each value, given int32 row splits."""
    count = g.take(splits, 0, -1)
    ends = lengths_of(g, g.slice(splits, 0, 1, None), g.plus(count, 1))
    rows = g.slice(g.add(ops.Cumsum(), ends, 0), 0, None, -1)
    return rows, g.sub(g.range(count), g.gather(splits, rows))


@lowers("RaggedRange")
def ragged_range(g: Lowering, *bounds: Array, Tsplits: DType) -> list[Array]:
    count = next((g.dim(x, 0) for x in bounds if x.rank), 1)
    starts, limits, steps = (x if x.rank else g.broadcast_to(x, [count]) for x in bounds)
    lengths = g.add(ops.Neg(), floor_div(g, g.sub(starts, limits), steps))
    splits = _splits(g, g.maximum(g.cast(lengths, INT32), 0))
    rows, columns = _cells(g, splits)
    values = g.plus(g.gather(starts, rows), g.mul(g.cast(columns, steps.dtype), g.gather(steps, rows)))
    return [g.cast(splits, Tsplits), values]


@lowers("RaggedGather")
def ragged_gather(g: Lowering, *inputs: Array) -> list[Array]:
    *levels, values, indices = inputs
    sizes, dtype = g.sizes(indices), levels[0].dtype
    outer = [g.mul(g.range(g.plus(g.product(sizes[:axis]), 1)), sizes[axis]) for axis in range(1, indices.rank)]
    wanted = g.cast(g.reshape(indices, [-1]), INT32)
    for level in levels:
        splits = g.cast(level, INT32)
        outer.append(_splits(g, g.gather(_lengths(g, splits), wanted)))
        rows, columns = _cells(g, outer[-1])
        wanted = g.plus(g.gather(g.gather(splits, wanted), rows), columns)
    return [*(g.cast(splits, dtype) for splits in outer), g.gather(values, wanted)]


def _longest(g: Builder, lengths: Array) -> Size:
    return known(g.maximum(g.reduce(ops.ReduceMax, lengths, [0]), 0))


@lowers("RaggedTensorToTensor")
def ragged_to_dense(
    g: Lowering, shape: Array, values: Array, default: Array, *partitions: Array, row_partition_types: list[str]
) -> Array:
    """Works out which value each cell holds, level by level. One row past the last stands for a missing one."""
    given = [g.cast(partition, INT32) for partition in partitions]
    if row_partition_types[0] == "FIRST_DIM_SIZE":
        count: Size = known(given.pop(0))
    else:
        count = known(g.sub(g.dim(given[0], 0), 1))
    rank = len(given) + values.rank
    wanted = g.elements(shape) if shape.rank else [-1] * rank

    def size(axis: int, natural: Size) -> Size:
        return known(g.where(g.less(wanted[axis], 0), natural, wanted[axis]))

    cells = g.minimum(g.range(size(0, count)), count)
    for axis, (level, kind) in enumerate(zip(given, row_partition_types[-len(given) :], strict=True), 1):
        splits = level if kind == "ROW_SPLITS" else _splits(g, lengths_of(g, level, count))
        lengths, count = g.pad(_lengths(g, splits), [(0, 1)]), g.take(splits, 0, -1)
        columns, cells = g.range(size(axis, _longest(g, lengths))), g.expand(cells, -1)
        cells = g.where(g.less(columns, g.gather(lengths, cells)), g.plus(g.gather(splits, cells), columns), count)
    inner = dims.static(values.shape[1:])
    if any(
        isinstance(want, int) and want not in (-1, have)
        for want, have in zip(wanted[cells.rank :], inner or (), strict=False)
    ):
        raise NodeError("it also resizes the inner axes, which this form cannot. Slice or pad them afterwards")
    if not values.dtype.hasobject:
        return g.gather(g.concat([values, g.broadcast_to(default, [1, *g.sizes(values)[1:]])], 0), cells)
    is_present = g.less(cells, count)  # strings cannot be joined, but can be selected where they come from a table
    return g.where(
        trailing_ones(g, is_present, values.rank - 1), g.gather(values, g.where(is_present, cells, 0)), default
    )


@lowers("RaggedTensorToSparse")
def ragged_to_sparse(g: Lowering, *inputs: Array) -> list[Array]:
    *levels, values = inputs
    levels, inner = [g.cast(level, INT32) for level in levels], g.sizes(values)
    rows, *coordinates = unravel(g, g.range(g.product(inner)), g.vector([g.maximum(size, 1) for size in inner]))
    for splits in reversed(levels):
        rows, columns = (g.gather(each, rows) for each in _cells(g, splits))
        coordinates.insert(0, columns)
    shape = [g.sub(g.dim(levels[0], 0), 1), *(_longest(g, _lengths(g, splits)) for splits in levels), *inner[1:]]
    return [g.cast(g.stack([rows, *coordinates], 1), INT64), g.reshape(values, [-1]), g.cast(g.vector(shape), INT64)]


@lowers("CTCGreedyDecoder")
def greedy_decode(g: Lowering, logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int) -> list[Array]:
    """A sparse [batch, labels] tensor, and the negated sum of each sequence's best logits."""
    g.assume(logits, None, None, None)
    steps, batch, classes = g.sizes(logits)
    labels = g.transpose(g.add(ops.ArgMax(output_type=INT32), logits, 2), [1, 0])
    is_inside = g.less(g.range(steps), g.expand(lengths, 1))
    is_kept = g.both(is_inside, g.add(ops.NotEqual(), labels, g.add(ops.FloorMod(), blank_index, classes)))
    if merge_repeated:
        previous = g.slice(g.pad(labels, [(0, 0), (1, 0)], -1), 1, None, -1)
        is_kept = g.both(is_kept, g.add(ops.NotEqual(), labels, previous))
    counts, kept = g.cast(is_kept, INT64), g.add(ops.Where(), is_kept)
    columns = g.add(ops.GatherNd(), g.add(ops.Cumsum(exclusive=True), counts, 1), kept)
    best = g.where(is_inside, g.transpose(g.reduce(ops.ReduceMax, logits, [2]), [1, 0]), 0)
    return [
        g.stack([g.take(kept, 1, 0), columns], 1),
        g.cast(g.add(ops.GatherNd(), labels, kept), INT64),
        g.cast(g.vector([batch, _longest(g, g.reduce(ops.Sum, counts, [1]))]), INT64),
        g.add(ops.Neg(), g.reduce(ops.Sum, best, [1], keep_dims=True)),
    ]
