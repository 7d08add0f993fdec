"""Small steps on arrays and sizes."""

from collections.abc import Callable, Iterable, Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Sym
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.match import made_by

_MOST_STEPS_UPSTREAM = 64


def known(size: Size) -> Size:
    """An int, if arithmetic on sizes came out constant."""
    return size.ints()[0] if isinstance(size, Array) and size.is_constant else size


def dim_of(size: Size) -> Dim:
    return size if isinstance(size, int) else size.values()[0]


def count_of(g: Builder, x: Array) -> Size:
    """An operand of one integer, as a size."""
    return known(g.cast(g.reshape(x, []), INT32))


def static_size(dim: Dim | Size, what: str) -> int:
    if not isinstance(dim, int):
        raise NodeError(f"{what} is only known at run time. Give the inputs' shapes with --input NAME=1,224,224,3")
    return dim


def flat(g: Builder, x: Array) -> Array:
    return x if x.known_shape is not None and x.rank == 1 else g.reshape(x, [-1])


def merge_leading(g: Builder, x: Array, count: int) -> Array:
    """Makes one axis of the first `count`."""
    if count == 1:
        return x
    sizes = g.sizes(x)
    return g.reshape(x, [g.product(sizes[:count]), *sizes[count:]])


def trailing_ones(g: Builder, x: Array, count: int) -> Array:
    return g.expand(x, *[-1] * count)


def flipped(g: Builder, x: Array, axes: Iterable[int]) -> Array:
    for axis in axes:  # the kernels agree only on one axis at a time
        if x.shape[axis] != 1:
            x = g.add(ops.Reverse(), x, [axis])
    return x


def rolled(g: Builder, x: Array, axis: int, shift: Size) -> Array:
    """Each element moves this far along the axis, and those that pass its end come in at its start."""
    cut = known(g.add(ops.FloorMod(), g.add(ops.Neg(), shift), g.maximum(g.dim(x, axis), 1)))
    if cut == 0:
        return x
    y = g.concat([g.slice(x, axis, cut, None), g.slice(x, axis, None, cut)], axis)
    y.known_shape = x.shape
    return y


def transposed_back(g: Builder, x: Array, perm: Sequence[int]) -> Array:
    """Undoes a transpose by `perm`."""
    return g.transpose(x, map(perm.index, range(len(perm))))


def along_axes(g: Builder, function: Callable[[Array], Array], x: Array, axes: Sequence[int]) -> Array:
    """Applies a function of the last axis, such as a softmax, to these axes taken as one. None is negative."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = g.transpose(x, order)
    if len(axes) == 1:
        return transposed_back(g, function(moved), order)
    sizes, others = g.sizes(moved), x.rank - len(axes)
    rows = g.reshape(moved, [*sizes[:others], g.product(sizes[others:])])
    return transposed_back(g, g.reshape(function(rows), sizes), order)


def is_in_range(g: Builder, x: Array, end: Size) -> Array:
    """`0 <= x < end`."""
    return g.both(g.at_most(0, x), g.less(x, end))


def positions_of(g: Builder, flags: Array) -> Array:
    """Where a vector is true, as int32."""
    return g.cast(g.squeeze(g.add(ops.Where(), flags), 1), INT32)


def may_be_empty(x: Array, axes: Sequence[int], counts_inputs: bool = True) -> bool:
    """Whether one of these axes can be expected to have no elements in some call.

    A size that the data decides can, and so can an input's. One that has passed a layer with weights is taken not to.
    """
    if not any(isinstance(size := x.shape[axis], Sym) and size.offset <= 0 for axis in axes):
        return False
    pending, seen = [(x, counts_inputs)], {x}
    for y, is_from_input in pending:
        op = y.producer
        if op is None or len(pending) > _MOST_STEPS_UPSTREAM:
            if is_from_input:
                return True
            continue
        sources = [source for source in op.inputs if source.static_shape is None]
        if isinstance(op.kind, ops.Where | ops.Unique) or (isinstance(op.kind, ops.Cutter) and not sources):
            return True
        is_from_input &= not isinstance(op.kind, ops.Windowed | ops.Layer | ops.BatchMatMul)
        if is_from_input and not sources:
            return True
        pending += [(source, is_from_input) for source in sources if source not in seen]
        seen.update(sources)
    return False


def truth(g: Builder, x: Array) -> Array:
    """TensorFlow's rule: a scalar is true unless it is zero or "", and anything else unless it is empty."""
    if x.known_shape:
        return g.add(ops.Greater(), g.array(g.product(g.sizes(x))), 0)
    return x if x.dtype == BOOL else g.add(ops.NotEqual(), x, g.zeros([], x.dtype))


def arithmetic_sequence(g: Builder, start: Array, limit: Array, step: Array) -> Array:
    """The float kernel adds the step up, and so drifts."""
    whole = g.add(ops.Range(), start, limit, step)
    if whole.is_constant or whole.dtype != FLOAT32:
        return whole
    count = (
        g.dim(whole, 0) if whole.static_shape else g.cast(g.add(ops.Ceil(), g.div(g.sub(limit, start), step)), INT32)
    )
    return g.plus(g.mul(g.cast(g.range(count), FLOAT32), step), start)


def are_inside(g: Builder, indices: Array, sizes: Sequence[Size]) -> Array:
    """Whether each list of coordinates, along the last axis, lies within these sizes."""
    limits = g.cast(g.vector(sizes[: static_size(indices.shape[-1], "the depth of the indices")]), indices.dtype)
    return g.reduce(ops.ReduceAll, is_in_range(g, indices, limits), [-1], keep_dims=True)


def one_hot(g: Builder, indices: Array, depth: Array, on: Array, off: Array, axis: int) -> Array:
    if indices.dtype == INT64 and not made_by(indices, ops.ArgExtremum):
        indices = g.clip(indices, -1, LARGEST_INT32)  # the kernel looks only at the low 32 bits
    indices = indices if indices.dtype.itemsize >= 4 else g.cast(indices, INT32)
    return g.add(ops.OneHot(axis=axis), indices, depth, on, off)


def spread_out(g: Builder, x: Array, axis: int, step: int) -> Array:
    """Puts `step - 1` zeros between neighbours along an axis."""
    if step == 1 or x.shape[axis] == 1:
        return x
    sizes = g.sizes(x)
    sizes[axis] = g.product([sizes[axis], step])
    padded = g.pad(g.expand(x, axis + 1), [(0, (step - 1) * (at == axis + 1)) for at in range(x.rank + 1)])
    return g.slice(g.reshape(padded, sizes), axis, None, 1 - step)


def unravel(g: Builder, places: Array, shape: Array) -> list[Array]:
    """The coordinate of each flat position, along each axis."""
    coordinates = []
    for size in reversed(g.elements(shape)):
        divisor = g.cast(g.array(size), places.dtype)
        coordinates.append(g.add(ops.FloorMod(), places, divisor))
        places = g.add(ops.FloorDiv(), places, divisor)
    return coordinates[::-1]
