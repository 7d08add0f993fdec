"""The simplify and fuse phases."""

from toco_py.model import Graph, Model
from toco_py.transforms import driver
from toco_py.transforms.fuse import activations, affine
from toco_py.transforms.legalize import internal
from toco_py.transforms.resolve.constants import resolve_constant
from toco_py.transforms.resolve.duplicates import merge_duplicates
from toco_py.transforms.simplify import products, shapes

SIMPLIFY = [resolve_constant, shapes.canonicalize_reshape, products.use_dense_layer]
FUSE = [affine.fuse_into_preceding_layer, activations.fuse_activation]
FINISH = [internal.spell_out_error_function, internal.spell_out_growth, resolve_constant, shapes.canonicalize_reshape]


def optimize(model: Model, log: driver.Log | None = None) -> None:
    for graph in reversed(model.graphs):
        _optimize(graph, log)


def _optimize(graph: Graph, log: driver.Log | None) -> None:
    for rules in (SIMPLIFY, FUSE, FINISH):
        merge_duplicates(graph)
        is_quantized = any(x.quantization for x in graph.arrays.values())
        driver.run(graph, list(map(_avoiding_quantized, rules)) if is_quantized else rules, log)
    graph.sort()


def _avoiding_quantized(rule: driver.Transformation) -> driver.Transformation:
    """The rules reason about plain numbers. Integers that stand for reals are left as their converter wrote them."""

    def run(graph: Graph, op_index: int) -> bool:
        op = graph[op_index]
        return not any(x.quantization for x in (*op.inputs, *op.outputs)) and rule.run(graph, op_index)

    return driver.Transformation(rule.name, rule.kinds, run)
