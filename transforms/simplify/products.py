"""Chooses the form of a matrix product."""

import math

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation


@transformation(ops.BatchMatMul)
def use_dense_layer(graph: Graph, op_index: int) -> bool:
    """A product by one constant matrix is a dense layer, which can take a bias and an activation."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.BatchMatMul)
    result = as_dense_layer(Builder(graph), op.kind, *op.inputs)
    return result is not None and graph.replace(op_index, result)


def as_dense_layer(g: Builder, kind: ops.BatchMatMul, *operands: Array) -> Array | None:
    x, matrix = operands
    if not matrix.is_constant or matrix.dtype != FLOAT32 or x.dtype != FLOAT32 or not 2 <= matrix.rank <= x.rank:
        return None
    if math.prod(matrix.base.shape[:-2]) != 1 or not matrix.base.size:
        return None
    kind.infer(x, matrix)  # refuses shapes that do not fit, in the user's terms
    weights = matrix.data.reshape(matrix.base.shape[-2:])
    return g.dense(g.move_axis(x, -1, -2) if kind.adj_x else x, g.constant(weights if kind.adj_y else weights.T))
