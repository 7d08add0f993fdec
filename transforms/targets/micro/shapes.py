"""Micro never resizes a tensor, so every shape is fixed in the file."""

from toco_py.model import Graph, costs
from toco_py.ops.opaque import Opaque


def trust_declared_shapes(graph: Graph) -> None:
    """An operator that we do not model keeps its file's unknown batch size, which the file declares as 1."""
    for op in graph:
        if any(y.known_shape and y.static_shape is None for y in op.outputs):
            if not isinstance(op.kind, Opaque):
                graph.refine(op)
            elif all(x.static_shape is not None for x in op.inputs):
                for y in op.outputs:
                    y.known_shape = y.known_shape and (*costs.smallest_shape(y)[:1], *y.shape[1:])
