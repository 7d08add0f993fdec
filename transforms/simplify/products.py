"""Chooses the form of a matrix product."""

import math

from toco_py import ops
from toco_py.model import Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation


@transformation(ops.BatchMatMul)
def use_dense_layer(graph: Graph, op_index: int) -> bool:
    """A product by one constant matrix is a dense layer, which can take a bias and an activation."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.BatchMatMul)
    x, matrix = op.inputs
    if not matrix.is_constant or matrix.dtype != FLOAT32 or x.dtype != FLOAT32 or matrix.rank > x.rank:
        return False
    if math.prod(matrix.base.shape[:-2]) != 1 or not matrix.base.size:
        return False
    weights = matrix.data.reshape(matrix.base.shape[-2:])
    x = g.move_axis(x, -1, -2) if op.kind.adj_x else x
    return graph.replace(op_index, g.dense(x, g.constant(weights if op.kind.adj_y else weights.T)))
