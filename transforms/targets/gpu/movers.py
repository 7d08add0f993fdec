"""Moves elements with the few forms that the accelerator takes: plain slices, joins, tiles and rank-1 gathers."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.model.quantized import stored_values
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from toco_py.transforms.match import made_by
from toco_py.transforms.targets import spellings
from toco_py.transforms.targets.gpu.building import StaticBuilder, is_stored, rewrite, shape_of, size_of
from toco_py.transforms.targets.litert.gpu_kernels import has_pad_kernel
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK
from toco_py.transforms.targets.spellings import stored_half

_LEAST_SLICED_RANK = 3  # for the classic delegate
_PLACES = {0: [], 1: [0], 2: [0, 3], 3: [0, 2, 3], 4: [0, 1, 2, 3]}  # in [batch, height, width, channels], by rank


def _as_image(g: StaticBuilder, x: Array) -> tuple[Array, list[int]]:
    """At rank 4 in the way that the accelerator holds it anyway, and where each of its axes then is."""
    places = _PLACES[x.rank]
    sizes = dict(zip(places, shape_of(x), strict=True))
    return g.reshape(x, [sizes.get(axis, 1) for axis in range(FULL_RANK)]), places


@rewrite(ops.Reshaping)
def reshape_once(g: StaticBuilder, op: Operator) -> Array | None:
    x = op.inputs[0]
    is_plain = isinstance(op.kind, ops.Reshape) and op.inputs[1].is_constant
    follows_reshape = x.producer is not None and isinstance(x.producer.kind, ops.Reshaping)
    if is_plain and not follows_reshape and not is_stored(x):
        return None
    return x.producer.inputs[0] if x.producer and follows_reshape else x


# Slices


def _cut(g: StaticBuilder, x: Array, ranges: Sequence[range]) -> Array:
    """The elements at these positions along each axis."""
    ranges = [range(each.start, each.start + 1) if len(each) == 1 else each for each in ranges]
    changed = [axis for axis, size in enumerate(shape_of(x)) if ranges[axis] != range(size)]
    if not changed:
        return x
    if not all(ranges):
        return g.like(x, np.empty([len(each) for each in ranges]))
    if is_stored(x):
        return g.rearranged(x, lambda data: data[np.ix_(*ranges)])
    if x.rank > FULL_RANK or any(ranges[axis].step < 0 for axis in changed):
        for axis in changed:
            x = g.along(x, axis, partial(_cut_axis, g, ranges[axis]))
        return x
    if x.rank < _LEAST_SLICED_RANK:
        image, places = _as_image(g, x)
        by_place = dict(zip(places, ranges, strict=True))
        y = _cut(g, image, [by_place.get(axis, range(1)) for axis in range(FULL_RANK)])
        return g.reshape(y, [len(each) for each in ranges])
    starts = [each.start for each in ranges]
    if all(each.step == 1 for each in ranges):
        return g.add(ops.Slice(), x, starts, [len(each) for each in ranges])
    return g.add(ops.StridedSlice(), x, starts, [each[-1] + 1 for each in ranges], [each.step for each in ranges])


def _cut_axis(g: StaticBuilder, positions: range, x: Array, axis: int) -> Array:
    if positions.step < 0:
        return g.pick(x, axis, positions)
    return _cut(g, x, [positions if at == axis else range(size) for at, size in enumerate(shape_of(x))])


@rewrite(ops.StridedSlice)
def slice_plainly(g: StaticBuilder, op: Operator) -> Array | None:
    """Without masks, and with bounds inside the axes. A computed index becomes a gather."""
    kind, (x, *bounds) = op.kind, op.inputs
    assert isinstance(kind, ops.StridedSlice)
    items = [item for item in kind.subscripts(x.rank, *(each.values() for each in bounds)) if item is not None]
    begin = bounds[0].values()
    ranges, computed = [], {}
    for axis, (item, size) in enumerate(zip(items, shape_of(x), strict=True)):
        if isinstance(item, ops.Span):
            if not all(isinstance(bound, int | None) for bound in item):
                return None
            ranges.append(range(size)[slice(*item)])  # type: ignore[arg-type]
        elif isinstance(item, int):
            ranges.append(range(item % size, item % size + 1))
        else:
            ranges.append(range(size))
            computed[axis] = g.slice(bounds[0], 0, begin.index(item), begin.index(item) + 1)
    if not computed and _is_plain_slice(op, ranges):
        return None
    y = _cut(g, x, ranges)
    for axis, index in computed.items():
        y = g.gather(y, g.add(ops.FloorMod(), index, len(ranges[axis])), axis)
    return y


def _is_plain_slice(op: Operator, ranges: Sequence[range]) -> bool:
    x, *bounds = op.inputs
    if any(op.kind.options().values()) or not _LEAST_SLICED_RANK <= x.rank <= FULL_RANK:
        return False
    plain = [[each.start for each in ranges], [each[-1] + 1 for each in ranges], [each.step for each in ranges]]
    return min(plain[2]) > 0 and [each.values() for each in bounds] == plain


@rewrite(ops.Slice)
def slice_at_constants(g: StaticBuilder, op: Operator) -> Array | None:
    """A start that is computed becomes a gather."""
    x, begin, size = op.inputs
    lengths = shape_of(op.output)
    is_plain = begin.is_constant and size.is_constant and begin.dtype == size.dtype == INT32
    if is_plain and _LEAST_SLICED_RANK <= x.rank <= FULL_RANK and not is_stored(x):
        return None
    ranges = []
    for axis, (start, length) in enumerate(zip(begin.values(), lengths, strict=True)):
        if not isinstance(start, int) and length != x.shape[axis]:
            first = g.cast(g.slice(begin, 0, axis, axis + 1), INT32)
            x = g.gather(x, g.plus(first, np.arange(length, dtype=INT32)), axis)
        ranges.append(range(start, start + length) if isinstance(start, int) else range(length))
    return _cut(g, x, ranges)


@rewrite(ops.Splitter, ops.Unpack)
def slice_instead_of_splitting(g: StaticBuilder, op: Operator) -> list[Array] | None:
    """SPLIT stays where it is taken: for reals, and into equal parts."""
    match op:
        case Operator(ops.Unpack(axis=axis), [x]):
            lengths = [1] * len(op.outputs)
        case Operator(ops.Split(), [along, x]) | Operator(ops.SplitV(), [x, _, along]) if along.is_constant:
            axis = along.ints()[0]
            lengths = [shape_of(y)[axis] for y in op.outputs]
        case _:
            return None
    is_real = x.dtype == FLOAT32 or x.quantization is not None
    if isinstance(op.kind, ops.Split) and is_real and x.rank <= FULL_RANK and not is_stored(x):
        return None
    ends = np.cumsum(lengths).tolist()
    spans = [range(end - length, end) for end, length in zip(ends, lengths, strict=True)]
    return [g.along(x, axis % x.rank, partial(_cut_axis, g, span)) for span in spans]


@rewrite(ops.Reverse)
def gather_backwards(g: StaticBuilder, op: Operator) -> Array | None:
    """REVERSE_V2 mixes up the channels unless there is a multiple of 4, and the classic delegate has none."""
    x, axes = op.inputs
    if not axes.is_constant:
        return None
    backwards = ops.reduced_axes(axes, x.rank)
    return _cut(g, x, [range(size)[:: -1 if axis in backwards else 1] for axis, size in enumerate(shape_of(x))])


# Joins


@rewrite(ops.Pack)
def concatenate_instead_of_packing(g: StaticBuilder, op: Operator) -> Array:
    assert isinstance(op.kind, ops.Pack)
    shape, axis = shape_of(op.output), op.kind.axis % op.output.rank
    if len(shape) > FULL_RANK:
        shape, axis = (1, math.prod(shape[:axis]), 1, math.prod(shape[axis + 1 :])), 2
    return g.concat([g.reshape(x, [*shape[:axis], 1, *shape[axis + 1 :]]) for x in op.inputs], axis)


@rewrite(ops.DynamicUpdateSlice)
def join_updates(g: StaticBuilder, op: Operator) -> Array | None:
    """Needs constant starts. Updates in a row along one axis, as an unrolled loop leaves them, become one join."""
    (axis, _), y = _updated_range(op) or (None, None), op.output
    if axis is None or (y.has_one_use and _continues(y.users[0], y, axis)):
        return None
    updates: list[tuple[range, Array]] = []
    written: set[int] = set()
    base = y
    while base.producer and (base is y or base.has_one_use):
        found = _updated_range(base.producer)
        if not found or found[0] != axis or not written.isdisjoint(found[1]):
            break
        written.update(found[1])
        updates.append((found[1], base.producer.inputs[1]))
        base = base.producer.inputs[0]
    parts, end = [], 0
    for span, update in [*sorted(updates, key=lambda each: each[0].start), (range(shape_of(y)[axis], 0), None)]:
        if span.start > end:
            parts.append(g.along(base, axis, partial(_cut_axis, g, range(end, span.start))))
        if update:
            parts.append(update)
        end = span.stop
    return g.concat(parts, axis)


def _continues(user: Operator, y: Array, axis: int) -> bool:
    found = _updated_range(user)
    return found is not None and found[0] == axis and user.inputs[0] is y


def _updated_range(op: Operator) -> tuple[int, range] | None:
    """The one axis along which a constant update is partial, and its positions there."""
    if not isinstance(op.kind, ops.DynamicUpdateSlice) or not op.inputs[2].is_constant:
        return None
    x, update, start = op.inputs
    if x.static_shape is None or update.static_shape is None or not x.rank:
        return None
    partial_axes = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]] or [0]
    if len(partial_axes) > 1:
        return None
    (axis,) = partial_axes
    length = shape_of(update)[axis]
    first = min(max(start.ints()[axis], 0), shape_of(x)[axis] - length)
    return axis, range(first, first + length)


@rewrite(ops.DynamicUpdateSlice)
def select_computed_update(g: StaticBuilder, op: Operator) -> Array | None:
    """The kernel misreads its start below rank 4, and does not move it to make the update fit."""
    x, update, start = op.inputs
    if _updated_range(op) or not size_of(update):
        return None
    is_inside = None
    for axis, (size, length) in enumerate(zip(shape_of(x), shape_of(update), strict=True)):
        if length != size:
            first = g.clip(g.cast(g.slice(start, 0, axis, axis + 1), INT32), 0, size - length)
            offsets = g.plus(g.add(ops.Neg(), first), np.arange(size, dtype=INT32))
            nearest = g.clip(offsets, 0, length - 1)
            update = g.gather(update, nearest, axis)
            flags = g.reshape(g.equal(offsets, nearest), [size, *[1] * (x.rank - 1 - axis)])
            is_inside = flags if is_inside is None else g.both(is_inside, flags)
    return update if is_inside is None else g.where(is_inside, update, x)


# Repeats and borders


@rewrite(ops.BroadcastTo, ops.Fill)
def tile_instead_of_broadcasting(g: StaticBuilder, op: Operator) -> Array | None:
    assert isinstance(op.kind, ops.Builtin)
    x = op.inputs[op.kind.data_input]
    return None if x.is_constant else g.spread(x, shape_of(op.output))


@rewrite(ops.Tile)
def tile_axis_by_axis(g: StaticBuilder, op: Operator) -> Array | None:
    x, multiples = op.inputs
    if (0 < x.rank <= FULL_RANK and multiples.is_constant) or x.is_constant:
        return None

    def tile(count: int, y: Array, axis: int) -> Array:
        return g.add(ops.Tile(), y, [count if at == axis else 1 for at in range(y.rank)])

    for axis, (size, wanted) in enumerate(zip(shape_of(x), shape_of(op.output), strict=True)):
        if size != wanted:
            x = g.along(x, axis, partial(tile, wanted // size))
    return x


@rewrite(ops.Padding)
def pad_as_image(g: StaticBuilder, op: Operator) -> Array | None:
    """The kernels take reals of rank 4, with a constant value. They reflect, but do not repeat the edge."""
    x, amounts, *value = op.inputs
    if not amounts.is_constant:
        return None
    pairs = [(before, after) for before, after in amounts.data.tolist()]
    has_kernel = has_pad_kernel(op)
    if has_kernel and x.rank == FULL_RANK and amounts.dtype == INT32 and size_of(x):
        return None
    if has_kernel and x.rank <= FULL_RANK and size_of(x):
        image, places = _as_image(g, x)
        by_place = dict(zip(places, pairs, strict=True))
        return g.add(op.kind, image, [by_place.get(axis, (0, 0)) for axis in range(FULL_RANK)], *value)

    def pad(before: int, after: int, y: Array, axis: int) -> Array:
        shape = shape_of(y)
        if isinstance(op.kind, ops.MirrorPad):
            mode = "symmetric" if op.kind.mode else "reflect"
            return g.pick(y, axis, np.pad(np.arange(shape[axis]), (before, after), mode))  # type: ignore[call-overload]
        filler = g.reshape(value[0], []) if value else g.like(y, stored_values(y, np.zeros((), FLOAT32)))
        sizes = (before, shape[axis], after)
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
        parts = [y if place == 1 else g.spread(filler, shapes[place]) for place, size in enumerate(sizes) if size]
        return g.concat(parts, axis)

    if not size_of(x):
        return g.spread(value[0], shape_of(op.output)) if value else g.zeros(shape_of(op.output), x.dtype)
    for axis, (before, after) in enumerate(pairs):
        if before or after:
            x = g.along(x, axis, partial(pad, before, after))
    return x


@rewrite(ops.BatchMover)
def transpose_blocks(g: StaticBuilder, op: Operator) -> Array | None:
    x, block, amounts = op.inputs
    if not block.is_constant or not amounts.is_constant:
        return None
    blocks, borders = block.ints(), [(before, after) for before, after in amounts.data.tolist()]
    count, rest = len(blocks), shape_of(x)[1 + len(blocks) :]
    # As [*block, batch, *image], and as [batch, image, block, image, block].
    to_space = [count, *(axis for at in range(count) for axis in (count + 1 + at, at))]
    to_space += range(2 * count + 1, 2 * count + 1 + len(rest))
    if isinstance(op.kind, ops.SpaceToBatch):
        padded = g.pad(x, [(0, 0), *borders, *[(0, 0)] * len(rest)])
        apart = [*blocks, shape_of(x)[0], *shape_of(op.output)[1:]]
        return g.transpose(g.reshape(padded, [apart[axis] for axis in to_space]), np.argsort(to_space).tolist())
    batch = shape_of(op.output)[0]
    image = [size * factor for size, factor in zip(shape_of(x)[1:], blocks, strict=False)]
    whole = g.reshape(g.transpose(g.reshape(x, [*blocks, batch, *shape_of(x)[1:]]), to_space), [batch, *image, *rest])
    crops = [range(before, size - after) for size, (before, after) in zip(image, borders, strict=True)]
    return _cut(g, whole, [range(batch), *crops, *map(range, rest)])


@rewrite(ops.Transpose, ops.SpaceToDepth, ops.DepthToSpace, ops.Concatenation)
def skip_idle_mover(g: StaticBuilder, op: Operator) -> Array | None:
    x = op.inputs[0]
    if isinstance(op.kind, ops.Concatenation):
        parts = [part for part in op.inputs if size_of(part)]
        return g.concat(parts, op.kind.axis) if len(parts) == 1 or parts != op.inputs else None
    return x if x.rank < 2 or op.kind.options().get("block_size") == 1 else None


# Gathers


@rewrite(ops.Gather, ops.GatherNd, ops.EmbeddingLookup)
def gather_by_vector(g: StaticBuilder, op: Operator) -> Array | None:
    """The indices are an int32 vector. Several axes are merged, and indexed by one offset."""
    match op:
        case Operator(ops.EmbeddingLookup(), [indices, x]):
            return g.gather(x, indices) if x.dtype == FLOAT32 else None
        case Operator(ops.GatherNd(), [x, indices]) if size_of(indices):
            rows = math.prod(shape_of(x)[: shape_of(indices)[-1]])
            return g.gather(g.reshape(x, [rows, size_of(x) // rows]), g.offsets(indices, shape_of(x)))
        case Operator(ops.Gather(axis=axis, batch_dims=batch_dims), [x, indices]) if size_of(x):
            axis %= x.rank
            if batch_dims:
                return _gather_in_batches(g, x, g.cast(indices, INT32), axis, batch_dims % indices.rank or batch_dims)
            if indices.is_constant and size_of(indices) == 1 and 0 <= (at := indices.ints()[0]) < shape_of(x)[axis]:
                return g.along(x, axis, partial(_cut_axis, g, range(at, at + 1)))
            if indices.rank == 1 and indices.dtype == INT32 and x.rank <= FULL_RANK:
                return None
            vector = g.reshape(g.cast(indices, INT32), [size_of(indices)])
            return g.along(x, axis, lambda y, at: g.gather(y, vector, at))
    return None


def _gather_in_batches(g: StaticBuilder, x: Array, indices: Array, axis: int, batch_dims: int) -> Array:
    shape = shape_of(x)
    batch, between, length = math.prod(shape[:batch_dims]), math.prod(shape[batch_dims:axis]), shape[axis]
    firsts = np.arange(batch * between, dtype=INT32).reshape(batch, between, 1) * np.int32(length)
    offsets = g.plus(g.reshape(indices, [batch, 1, size_of(indices) // batch]), firsts)
    return g.gather(g.reshape(x, [batch * between * length, math.prod(shape[axis + 1 :])]), offsets)


@rewrite(ops.Gather)
def gather_unsigned(g: StaticBuilder, op: Operator) -> Array | None:
    """For int8, GATHER has a version that the classic delegate refuses. For uint8 it has not."""
    x, indices = op.inputs
    if x.dtype != INT8 or not x.quantization or x.quantization.scale.size > 1:
        return None
    unsigned = (
        g.constant(x.data.view(UINT8) ^ np.uint8(128)) if x.is_constant else g.graph.add(ops.Quantize(to=UINT8), x)
    )
    unsigned.quantization = x.quantization._replace(zero_point=x.quantization.zero_point + 128)
    return g.graph.add(ops.Quantize(to=INT8), g.add(op.kind, unsigned, indices))


@rewrite(ops.Gather)
def gather_before_widening(g: StaticBuilder, op: Operator) -> Array | None:
    """The accelerator skips the DEQUANTIZE of a float16 table, and then finds that the dtypes differ."""
    table, indices = op.inputs
    half = stored_half(table)
    return half and g.graph.add(ops.Cast(to=FLOAT32), g.graph.add(op.kind, half, indices))


@rewrite(ops.Gather)
def widen_table(g: StaticBuilder, op: Operator) -> Array | None:
    """The same for older releases, whose GATHER takes no float16."""
    table, indices = op.inputs
    return stored_half(table) and g.add(op.kind, spellings.without_half(g, table), indices)


@rewrite(ops.Gather, ops.StridedSlice, ops.Tile)
def move_flags_as_integers(g: StaticBuilder, op: Operator) -> Array | None:
    x, *rest = op.inputs
    if x.dtype != BOOL:
        return None
    earlier = made_by(x, ops.Cast)
    is_round_trip = earlier is not None and earlier.inputs[0].dtype == INT32
    numbers = earlier.inputs[0] if earlier and is_round_trip else g.cast(x, INT32)
    return g.cast(g.add(op.kind, numbers, *rest), BOOL)


RULES = [
    reshape_once,
    skip_idle_mover,
    slice_plainly,
    slice_at_constants,
    slice_instead_of_splitting,
    gather_backwards,
    concatenate_instead_of_packing,
    join_updates,
    select_computed_update,
    tile_instead_of_broadcasting,
    tile_axis_by_axis,
    pad_as_image,
    transpose_blocks,
    gather_by_vector,
    gather_unsigned,
    move_flags_as_integers,
]
