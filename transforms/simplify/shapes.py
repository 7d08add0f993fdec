"""Replaces shape arithmetic and chains of reshapes by one reshape to a constant shape."""

from toco_py import ops
from toco_py.model import Array, Graph, Shape, dims
from toco_py.schema.dtypes import INT32
from toco_py.transforms.driver import transformation


def constant_sizes(shape: Shape) -> list[int] | None:
    """The operand that reshapes to this shape, if a single -1 can stand for what is unknown."""
    sizes = dims.with_wildcards(shape)
    return sizes if -1 not in sizes or (sizes.count(-1) == 1 and 0 not in sizes) else None


def reshaped(graph: Graph, x: Array, shape: Shape) -> Array | None:
    """`x` in another shape of the same size, if that takes no arithmetic at run time."""
    if x.known_shape == shape:
        return x
    sizes = constant_sizes(shape)
    if sizes is None:
        return None
    result = graph.add(ops.Reshape(), x, graph.constant(sizes, INT32))
    result.known_shape = shape
    return result


@transformation(ops.Reshaping)
def canonicalize_reshape(graph: Graph, op_index: int) -> bool:
    """Squeeze, ExpandDims and a computed shape become the one form that delegates take."""
    op = graph[op_index]
    x = op.inputs[0]
    is_reshape = isinstance(op.kind, ops.Reshape)
    if x.known_shape == op.output.shape:
        return graph.replace(op_index, x)
    source = x.producer.inputs[0] if x.producer and isinstance(x.producer.kind, ops.Reshaping) else x
    if is_reshape and op.inputs[1].is_constant and op.inputs[1].rank == 1 and source is x:
        return False
    result = reshaped(graph, source, op.output.shape)
    if result is None and is_reshape and source is not x:
        result = graph.add(ops.Reshape(), source, op.inputs[1])
    return result is not None and graph.replace(op_index, result)
