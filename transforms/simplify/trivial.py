"""Removes operators that change nothing, or nothing but the shape."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator, dims, weights
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import either_way, is_plain, made_by, replace_by_reshape, shows_last_digits, with_scalar

_NEUTRAL_OPERANDS: dict[type[Kind], int] = {
    ops.Add: 0,
    ops.Sub: 0,
    ops.Mul: 1,
    ops.Div: 1,
    ops.Pow: 1,
    ops.LogicalAnd: 1,
    ops.LogicalOr: 0,
}


@transformation(*_NEUTRAL_OPERANDS)
def remove_neutral_operand(graph: Graph, op_index: int) -> bool:
    """Needs a constant that gives the other operand no more than leading axes of size 1."""
    op = graph[op_index]
    for x, other in either_way(op):
        if other.is_constant and other.scalar() == _NEUTRAL_OPERANDS[type(op.kind)] and is_plain(op):
            added = op.output.rank - x.rank if other.rank else 0
            if not other.rank or op.output.shape == (1,) * added + x.shape:
                return graph.replace(op_index, Builder(graph).expand(x, *[0] * added))
    return False


@transformation(ops.LogicalAnd, ops.LogicalOr, ops.Extremum)
def remove_repeated_operand(graph: Graph, op_index: int) -> bool:
    a, b = graph[op_index].inputs
    return a is b and graph.replace(op_index, a)


@transformation(ops.Neg, ops.LogicalNot, ops.Reverse)
def cancel_involutions(graph: Graph, op_index: int) -> bool:
    """Needs the same operator twice, along the same axes."""
    op = graph[op_index]
    inner = made_by(op.inputs[0], type(op.kind))
    if not inner or not all(
        a.is_constant and b.is_constant and a.ints() == b.ints()
        for a, b in zip(op.inputs[1:], inner.inputs[1:], strict=True)
    ):
        return False
    return graph.replace(op_index, inner.inputs[0])


@transformation(ops.Cast)
def merge_casts(graph: Graph, op_index: int) -> bool:
    """Needs a first cast that loses nothing, and a second that undoes it."""
    op = graph[op_index]
    inner = made_by(op.inputs[0], ops.Cast)
    if not inner or inner.inputs[0].dtype != op.output.dtype:
        return False
    narrow, wide = op.output.dtype, inner.output.dtype
    is_lossless = narrow.kind in "biuf" and wide.itemsize > narrow.itemsize and np.can_cast(narrow, wide, "safe")
    return is_lossless and graph.replace(op_index, inner.inputs[0])


def _changes_nothing(op: Operator) -> bool:
    """For operators whose result has the type of their first operand."""
    match op.kind:
        case ops.Padding() | ops.Tile() | ops.BroadcastTo() | ops.Slice() | ops.Resize() | ops.GrowRows():
            return True
        case ops.StridedSlice():
            steps = op.inputs[3]
            return not op.kind.new_axis_mask and steps.is_constant and min(steps.ints(), default=1) > 0
        case ops.MaxPool() | ops.AveragePool():
            return op.kind.window == (1, 1) and is_plain(op)
        case ops.Gather():
            indices = op.inputs[1]
            return indices.is_constant and indices.rank == 1 and indices.ints() == list(range(indices.data.size))
    return False


@transformation(
    ops.Padding, ops.Tile, ops.BroadcastTo, ops.Slice, ops.Resize, ops.GrowRows, ops.StridedSlice, ops.Pool, ops.Gather
)
def remove_identity(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    x = op.inputs[0]
    return x.shape == op.output.shape and _changes_nothing(op) and graph.replace(op_index, x)


@transformation(ops.StridedSlice, ops.Gather, ops.Reduction, ops.BroadcastTo, ops.Pack)
def reshape_instead(graph: Graph, op_index: int) -> bool:
    """Needs an operator that keeps every element in its order, and only adds or drops axes of size 1."""
    op = graph[op_index]
    x, *others = op.inputs
    if [dim for dim in x.shape if dim != 1] != [dim for dim in op.output.shape if dim != 1]:
        return False
    match op.kind:
        case ops.StridedSlice():
            is_in_order = others[2].is_constant and min(others[2].ints(), default=1) > 0
        case ops.Gather():
            is_in_order = others[0].size == 1 and x.shape[op.kind.axis] == 1 and others[0].is_constant
        case ops.Reduction():
            is_in_order = others[0].is_constant
        case _:
            is_in_order = True
    return is_in_order and replace_by_reshape(graph, op_index, x)


@transformation(ops.DynamicUpdateSlice)
def remove_whole_update(graph: Graph, op_index: int) -> bool:
    x, update, _ = graph[op_index].inputs
    return x.shape == update.shape and graph.replace(op_index, update)


@transformation(ops.SelectV2, ops.Select)
def resolve_selection(graph: Graph, op_index: int) -> bool:
    """Needs a constant condition that is the same everywhere, and a choice that has the result's shape."""
    op = graph[op_index]
    condition, if_true, if_false = op.inputs
    if (truth := condition.scalar()) is None:
        return False
    chosen = if_true if truth else if_false
    return chosen.shape == op.output.shape and graph.replace(op_index, chosen)


@transformation(ops.Softmax, ops.LogSoftmax)
def remove_shift_before_softmax(graph: Graph, op_index: int) -> bool:
    """Needs one small number added to every logit; a large one would have rounded them."""
    op = graph[op_index]
    shift = made_by(op.inputs[0], ops.Additive)
    found = shift and with_scalar(shift)
    if not found or abs(found[1]) > 1:
        return False
    return graph.replace(op_index, graph.add(op.kind, found[0]))


def _unbroadcast(graph: Graph, x: Array) -> Array:
    """A smaller array that broadcasts to `x`, or `x` itself."""
    if x.is_constant:
        seed = weights.compact(x.base)
        return (
            graph.constant(seed.reshape(()) if seed.size == 1 else seed)
            if seed.size < x.base.size and not x.factors
            else x
        )
    op = made_by(x, (ops.BroadcastTo, ops.Fill, ops.Tile))
    if op is None:
        return x
    seed_array = op.inputs[isinstance(op.kind, ops.Fill)]
    if isinstance(op.kind, ops.Tile) and any(p not in (1, q) for p, q in zip(seed_array.shape, x.shape, strict=True)):
        return x
    return seed_array


@transformation(ops.Binary, ops.SelectV2)
def broadcast_implicitly(graph: Graph, op_index: int) -> bool:
    """Drops an explicit broadcast where the other operands give the result its shape anyway.

    Needs a kernel that broadcasts every operand. Above rank 4, some do not.
    """
    op = graph[op_index]
    for position, x in enumerate(op.inputs):
        seed = _unbroadcast(graph, x)
        if seed is not x and op.output.rank <= 4 and not isinstance(op.kind, ops.Atan2 | ops.Prelu):
            inputs = [*op.inputs[:position], seed, *op.inputs[position + 1 :]]
            if ops.broadcast_shape(*inputs) == op.output.shape:
                graph.set_inputs(op, inputs)
                return True
    return False


@transformation(ops.Mul, ops.Div)
def merge_scales(graph: Graph, op_index: int) -> bool:
    """Needs two constant factors whose product neither overflows nor vanishes, and last digits that do not matter."""
    op, g = graph[op_index], Builder(graph)
    if op.output.dtype != FLOAT32:
        return False
    for y, outer in either_way(op):
        if outer.is_constant and y.has_one_use and (earlier := made_by(y, ops.Mul)):
            for x, inner in either_way(earlier):
                if inner.is_constant and _can_merge(inner, outer) and not shows_last_digits(op.output):
                    factor = inner.data / outer.data if isinstance(op.kind, ops.Div) else inner.data * outer.data
                    return graph.replace(op_index, g.add(ops.Mul(**op.kind.options()), x, factor))
    return False


def _can_merge(a: Array, b: Array) -> bool:
    if dims.broadcast(a.shape, b.shape) not in (a.shape, b.shape):
        return False
    sizes = [np.abs(weights.compact(factor.data)) for factor in (a, b)]
    return all(((size > 1e-15) & (size < 1e15)).all() for size in sizes)


@transformation(ops.Pow)
def multiply_instead_of_power(graph: Graph, op_index: int) -> bool:
    """Needs a float square or cube; delegates take no POW."""
    found, g = with_scalar(graph[op_index]), Builder(graph)
    if not found or found[0].dtype != FLOAT32 or found[1] not in (2, 3):
        return False
    square = g.add(ops.Square(), found[0])
    return graph.replace(op_index, square if found[1] == 2 else g.mul(square, found[0]))
