"""The subgraphs of a node, and what they read from outside."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py.importers.onnx.scope import Body, OnnxOp
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.lower.onnx.sequences import without_tuples
from toco_py.transforms.resolve.lowering import Lowering


def captured_by(g: Lowering) -> list[Array]:
    """The outer values that the node's subgraphs read."""
    assert isinstance(g.node.kind, OnnxOp)
    return g.node.inputs[len(g.node.inputs) - g.node.kind.captured :]


def own_inputs(g: Lowering, inputs: Sequence[Array | None]) -> list[Array | None]:
    count = len(g.node.inputs) - len(captured_by(g))
    return [*inputs, *[None] * count][:count]


def lowered(g: Builder, body: Body, arguments: Sequence[Array], wanted: Sequence[int] | None = None) -> list[Array]:
    """A body's results as builtins, inside a new subgraph."""
    assert isinstance(g, Lowering)
    kept = [*g.graph.outputs, *arguments]  # resolving removes whatever has no use yet
    g.graph.outputs = [*kept, *body.instantiate(g.graph, arguments, wanted)]
    g.resolver.resolve(g.graph)
    return without_tuples(g, g.graph.outputs[len(kept) :])
