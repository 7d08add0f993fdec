"""Simplifies concatenations, and the splits that they undo."""

from toco_py import ops
from toco_py.model import Graph, dims
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by, replace_by_reshape


@transformation(ops.Concatenation)
def drop_empty_parts(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    assert isinstance(op.kind, ops.Concatenation)
    parts = [x for x in op.inputs if x.shape[op.kind.axis] != 0]
    if not parts or len(parts) == len(op.inputs) > 1:
        return False
    return graph.replace(op_index, Builder(graph).concat(parts, op.kind.axis))


@transformation(ops.Concatenation, ops.Pack)
def cancel_split(graph: Graph, op_index: int) -> bool:
    """Needs all the pieces of one split, in their order. Pieces stacked on another axis are a transpose."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.Concatenation | ops.Pack)
    split = made_by(op.inputs[0], (ops.Splitter, ops.Unpack))
    if not split or split.outputs != op.inputs:
        return False
    assert isinstance(split.kind, ops.Builtin)
    x, axis = split.inputs[split.kind.data_input], dims.normal_axis(op.kind.axis, op.output.rank)
    if isinstance(split.kind, ops.Unpack):
        moved = g.move_axis(x, split.kind.axis, axis)
        return (
            graph.replace(op_index, moved)
            if isinstance(op.kind, ops.Pack)
            else replace_by_reshape(graph, op_index, moved)
        )
    along = split.inputs[0 if isinstance(split.kind, ops.Split) else 2]
    is_same_axis = along.is_constant and dims.normal_axis(along.ints()[0], x.rank) == axis
    return isinstance(op.kind, ops.Concatenation) and is_same_axis and graph.replace(op_index, x)
