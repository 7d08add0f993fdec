"""Moves transposes and reshapes through the operators that do not care, so that they meet and cancel."""

from toco_py import ops
from toco_py.model import Graph
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by
from toco_py.transforms.simplify.layout.reshapes import move_reshapes as move_reshapes


def move_transposes(graph: Graph) -> bool:
    """Needs a sorted graph. Says whether it moved anything."""
    if not any(isinstance(op.kind, ops.Transpose | ops.Squeeze) for op in graph):
        return False
    from toco_py.transforms.simplify.layout.sinking import sink_transposes

    return sink_transposes(graph)


@transformation(ops.Reshape)
def shuffle_without_transpose(graph: Graph, op_index: int) -> bool:
    """Needs a transpose between two reshapes, whose net effect is a block move or another order of the channels.

    For the channels it needs a layer before or after, whose weights take the new order.
    """
    transpose = made_by(graph[op_index].inputs[0], ops.Transpose)
    first = transpose and made_by(transpose.inputs[0], ops.Reshaping)
    if not transpose or not first or not transpose.inputs[1].is_constant:
        return False
    from toco_py.transforms.simplify.layout.shuffles import replace_shuffle

    return replace_shuffle(graph, first, transpose, graph[op_index])


@transformation(ops.Gather)
def reorder_weights_instead_of_channels(graph: Graph, op_index: int) -> bool:
    """Needs a permutation of the last axis, and a layer before or after whose weights can take it."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Gather)
    x, indices = op.inputs
    if not indices.is_constant or op.kind.batch_dims or op.kind.axis not in (-1, x.rank - 1):
        return False
    if indices.shape != x.shape[-1:] or sorted(indices.ints()) != list(range(indices.data.size)):
        return False
    from toco_py.transforms.simplify.layout.shuffles import replace_channel_gather

    return replace_channel_gather(graph, op)
