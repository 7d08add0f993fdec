"""Builtins that call subgraphs."""

from collections.abc import Sequence
from typing import Any

from toco_py.model import Array, Graph, Shape, Type, dims
from toco_py.ops.base import Builtin
from toco_py.schema.dtypes import TO_TFLITE

__all__ = ["CallOnce", "Caller", "If", "While", "loosened"]


def loosened(a: Shape | None, b: Shape | None) -> Shape | None:
    """The shape of a value that is either of shape `a` or of shape `b`."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(p if p == q else dims.unknown_size() for p, q in zip(a, b, strict=True))


class Caller(Builtin):
    """Subgraphs capture nothing: all that they read from outside comes in as an operand."""

    dtypes, max_rank = frozenset(TO_TFLITE), 32

    @property
    def has_effects(self) -> bool:
        return any(op.kind.has_effects for graph in self.subgraphs for op in graph)

    @property
    def is_stateful(self) -> bool:
        return any(op.kind.is_stateful for graph in self.subgraphs for op in graph)


class If(Caller):
    """Input 0 chooses the branch that the other inputs go to."""

    code, table = "IF", "IfOptions"
    then_branch: Graph
    else_branch: Graph
    may_guard_shapes: bool = False  # the branch that is not taken may not fit the operands, whatever chooses it

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return self.then_branch, self.else_branch

    def options(self) -> dict[str, Any]:
        return {"then_subgraph_index": self.then_branch, "else_subgraph_index": self.else_branch}

    def infer(self, *inputs: Array) -> list[Type]:
        pairs = zip(self.then_branch.outputs, self.else_branch.outputs, strict=True)
        return [(a.dtype, loosened(a.known_shape, b.known_shape)) for a, b in pairs]


class While(Caller):
    code, table = "WHILE", "WhileOptions"
    cond: Graph
    body: Graph

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return self.cond, self.body

    def options(self) -> dict[str, Any]:
        return {"cond_subgraph_index": self.cond, "body_subgraph_index": self.body}

    def infer(self, *inputs: Array) -> list[Type]:
        return [
            (x.dtype, loosened(x.known_shape, carried.known_shape))
            for x, carried in zip(inputs, self.body.inputs, strict=True)
        ]


class CallOnce(Caller):
    code, table = "CALL_ONCE", "CallOnceOptions"
    initializer: Graph

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return (self.initializer,)

    def options(self) -> dict[str, Any]:
        return {"init_subgraph_index": self.initializer}

    def infer(self) -> list[Type]:
        return []
