"""The builder that a lowering is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from toco_py.errors import NodeError
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import SourceOp, operands
from toco_py.schema.dtypes import BOOL, FLOAT32, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.halves import HALVES
from toco_py.transforms.options import INTEGER_MODES

if TYPE_CHECKING:
    from toco_py.transforms.resolve.phase import Resolver


class Lowering(Builder):
    """A builder for one source node. The subgraphs that it makes may hold source ops too."""

    def __init__(self, graph: Graph, node: Operator, resolver: Resolver) -> None:
        super().__init__(graph)
        self.node = node
        self.resolver = resolver
        self.is_for_integers = resolver.options.quantize in INTEGER_MODES
        self.keeps_infinities = resolver.target.keeps_infinities and not self.is_for_integers

    @property
    def op(self) -> str:
        """The name of the node's op."""
        return self.node.kind.name

    @property
    def attributes(self) -> Mapping[str, Any]:
        assert isinstance(self.node.kind, SourceOp)
        return self.node.kind.attrs

    def cast(self, x: Array, dtype: DType) -> Array:
        if dtype in HALVES and x.dtype == FLOAT32 and x.is_constant and x.rank > 1:
            self.resolver.narrows_weights = True
        return super().cast(x, FLOAT32 if dtype in HALVES and self.resolver.widens_halves else dtype)

    def is_used(self, index: int) -> bool:
        """Whether anything reads this result of the node, control edges aside."""
        return any(position < len(operands(user)) for user, position in self.node.outputs[index].uses)

    def completed(self, results: Array | Sequence[Array | None] | None) -> list[Array]:
        """One array for each result of the node. Those that only carry control edges get a token."""
        given = [results] if isinstance(results, Array) else results or []
        completed = []
        for index in range(len(self.node.outputs)):
            result = given[index] if index < len(given) else None
            if result is None and self.is_used(index):
                raise NodeError(f"its output {index} has no TFLite form. Export a graph that does not read it")
            completed.append(result or self.constant(True, BOOL))
        return completed

    def subgraph(self, name: str) -> Lowering:
        return Lowering(Graph(name), self.node, self.resolver)

    def finish(self) -> None:
        self.resolver.resolve(self.graph)
        super().finish()

    def attempt(self, number: int) -> AbstractContextManager[None]:
        return self.resolver.attempt(number)
