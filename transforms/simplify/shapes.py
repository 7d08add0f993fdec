"""Replaces shape arithmetic and chains of reshapes by one reshape to a constant shape."""

from toco_py import ops
from toco_py.model import Dim, Graph, Sym
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by, reapplied, replace_by_reshape, reshaped, solely_made_by

_MOST_STEPS_BACK = 8


@transformation(ops.Reshaping)
def canonicalize_reshape(graph: Graph, op_index: int) -> bool:
    """Squeeze, ExpandDims and a computed shape become the one form that delegates take."""
    op = graph[op_index]
    x = op.inputs[0]
    is_reshape = isinstance(op.kind, ops.Reshape)
    if x.known_shape == op.output.shape:
        return graph.replace(op_index, x)
    earlier = made_by(x, ops.Reshaping)
    if is_reshape and op.inputs[1].is_constant and op.inputs[1].rank == 1 and not earlier:
        return False
    result = reshaped(graph, earlier.inputs[0] if earlier else x, op.output.shape)
    if result is None and is_reshape and earlier:
        result = graph.add(ops.Reshape(), earlier.inputs[0], op.inputs[1])
    return result is not None and graph.replace(op_index, result)


@transformation(ops.ShapeOf)
def measure_earlier(graph: Graph, op_index: int) -> bool:
    """Takes a shape from an earlier array that has it and has to exist anyway, so that this one can be fused away."""
    op = graph[op_index]
    x = best = op.inputs[0]
    for _ in range(_MOST_STEPS_BACK):
        same = [y for y in (x.producer.inputs if x.producer else ()) if y.known_shape == x.shape]
        if not same:
            break
        x = same[0]
        best = x if not x.producer or not x.has_one_use else best
    best = next((each for each in graph.inputs if each.known_shape == x.shape), best)
    return best is not op.inputs[0] and graph.replace(op_index, graph.add(op.kind, best))


@transformation(ops.StridedSlice, ops.Gather)
def measure_at_input(graph: Graph, op_index: int) -> bool:
    """Needs one size, cut from the shape of an intermediate array, that an input of the graph has too."""
    op = graph[op_index]
    shape = made_by(op.inputs[0], ops.ShapeOf)
    if not shape or not shape.inputs[0].producer or op.output.elements is None or op.output.shape:
        return False
    size = op.output.elements.item()
    for x in graph.inputs:
        if size in (x.known_shape or ()):
            return graph.replace(op_index, Builder(graph).take(graph.add(shape.kind, x), 0, x.shape.index(size)))
    return False


@transformation(ops.Reshaping)
def keep_dims_in_reduction(graph: Graph, op_index: int) -> bool:
    """Needs a reshape that only puts the reduced axes back."""
    op = graph[op_index]
    reduction = solely_made_by(op.inputs[0], ops.Reduction)
    if not reduction or not reduction.inputs[1].is_constant:
        return False
    for keep_dims in (True, False):
        kind = reduction.kind.but(keep_dims=keep_dims)
        if kind.infer(*reduction.inputs) == op.output.type:
            return graph.replace(op_index, reapplied(graph, reduction, reduction.inputs, kind))
    return False


@transformation(ops.Reshape)
def keep_dims_in_dense_layer(graph: Graph, op_index: int) -> bool:
    """Needs a dense layer between two reshapes, of which the second leaves the last axis alone."""
    op = graph[op_index]
    layer = op.inputs[0].producer
    if not layer or not isinstance(layer.kind, ops.FullyConnected) or not layer.output.has_one_use:
        return False
    flatten, (units, depth) = made_by(layer.inputs[0], ops.Reshaping), layer.inputs[1].shape
    if not flatten:
        return False
    source = flatten.inputs[0]
    keeps_units = op.output.shape[-1:] == (units,)
    x = reshaped(graph, source, (*op.output.shape[:-1], depth)) if keeps_units else None
    x = x or source
    if x.shape[-1:] != (depth,) or not 2 <= x.rank <= layer.kind.max_rank:
        return False
    y = reapplied(graph, layer, [x, *layer.inputs[1:]], layer.kind.but(keep_num_dims=x.rank != 2))
    return replace_by_reshape(graph, op_index, y) or graph.replace(op_index, graph.add(op.kind, y, op.inputs[1]))


def learn_sizes(graph: Graph) -> bool:
    """An unknown size that cannot be 1 and is broadcast with a known one must equal it. Says whether any was learnt."""
    learnt: dict[Dim, Dim] = {}
    for op in graph:
        if isinstance(op.kind, ops.Binary) and all(x.known_shape for x in op.inputs):
            for p, q in zip(*(reversed(x.shape) for x in op.inputs), strict=False):
                for unknown, size in ((p, q), (q, p)):
                    if isinstance(unknown, Sym) and isinstance(size, int) and size > 1 and unknown.cannot_be_one:
                        learnt[unknown] = size
    if not learnt:
        return False
    for op in graph:
        op.is_stale = True
        for x in op.outputs:
            x.known_shape = x.known_shape and tuple(learnt.get(dim, dim) for dim in x.known_shape)
    return True
