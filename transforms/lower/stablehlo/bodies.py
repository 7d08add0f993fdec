"""Finds out what the small body of a reduction, a scatter or a sort computes, from the builtins that it lowers to."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Graph, Type
from toco_py.ops.source import Function
from toco_py.schema.dtypes import DType
from toco_py.transforms.match import either_way, made_by
from toco_py.transforms.resolve.lowering import Lowering


def lowered_body(g: Lowering, body: Function, types: Sequence[Type]) -> Graph:
    if body.arity != len(types):
        raise NodeError("its body reads a value that is computed outside it. Pass that value as an operand")
    inner = g.subgraph("body")
    inner.graph.outputs = body.instantiate(inner.graph, [inner.graph.add_input(*each) for each in types])
    inner.finish()
    return inner.graph


def combiner(g: Lowering, body: Function, dtype: DType) -> type[ops.Binary] | None:
    """The one builtin that combines two scalars, or None if the body keeps the second."""
    graph = lowered_body(g, body, [(dtype, ())] * 2)
    (result,) = graph.outputs
    if result is graph.inputs[1]:
        return None
    op = made_by(result, ops.Binary)
    if not op or tuple(graph.inputs) not in either_way(op):
        raise NodeError(
            "TFLite combines values only by a sum, a product, a maximum, a minimum, `and` or `or`. Use those"
        )
    assert isinstance(op.kind, ops.Binary)
    return type(op.kind)
