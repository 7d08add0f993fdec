"""Chooses the form of a matrix product."""

from toco_py import ops
from toco_py.model import Graph
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.products import as_dense_layer
from toco_py.transforms.driver import transformation


@transformation(ops.BatchMatMul)
def use_dense_layer(graph: Graph, op_index: int) -> bool:
    """A product by one constant matrix is a dense layer, which can take a bias and an activation."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.BatchMatMul)
    result = as_dense_layer(Builder(graph), op.kind, *op.inputs)
    return result is not None and graph.replace(op_index, result)
