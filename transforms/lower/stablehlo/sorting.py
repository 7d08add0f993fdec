"""Sorts, and the largest elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Graph
from toco_py.ops.source import Function
from toco_py.transforms.compose.arrays import count_of
from toco_py.transforms.compose.sorting import SortKey, sorted_by
from toco_py.transforms.lower.stablehlo.bodies import lowered_body
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.match import either_way, made_by
from toco_py.transforms.resolve.lowering import Lowering

_NO_KEYS = "TFLite sorts only by keys, and its comparator is something else. Compute keys, and use jax.lax.sort"


@lowers("sort")
def sort(g: Lowering, *arrays: Array, regions: list[Function], dimension: int = -1) -> list[Array]:
    """The comparator is elementwise, so given whole arrays it computes whole keys."""
    comparator = lowered_body(g, regions[0], [x.type for x in arrays for _ in range(2)])
    keys = _Comparator(comparator).keys(comparator.outputs[0])
    comparator.outputs = [key.values for key in keys]
    comparator.sort()
    values = g.graph.inline(comparator, [x for x in arrays for _ in range(2)])
    return sorted_by(g, [key._replace(values=x) for key, x in zip(keys, values, strict=True)], arrays, dimension)


class _Comparator:
    """Its inputs are in pairs: from each array, an element that may come first, and one that may come second."""

    def __init__(self, graph: Graph) -> None:
        self.partners = dict(zip(graph.inputs[::2], graph.inputs[1::2], strict=True))
        self.mirrors = cache(self._mirrors)

    def keys(self, test: Array) -> list[SortKey]:
        """Reads `a < b`, or `a < b or (a == b and ...)`."""
        either = made_by(test, ops.LogicalOr)
        if not either:
            return [self._key(test)]
        first, tie = either.inputs
        key, both = self._key(first), made_by(tie, ops.LogicalAnd)
        equal = both and made_by(both.inputs[0], ops.Equal)
        assert first.producer is not None
        second_key = next(x for x in first.producer.inputs if x is not key.values)
        tied = either_way(equal) if equal else []
        if not both or not any(self.mirrors(a, second_key) and self.mirrors(key.values, b) for a, b in tied):
            raise NodeError(_NO_KEYS)
        return [key, *self.keys(both.inputs[1])]

    def _key(self, test: Array) -> SortKey:
        if order := made_by(test, (ops.Less, ops.Greater)):
            a, b = order.inputs
            if self.mirrors(a, b):
                return SortKey(a, is_descending=isinstance(order.kind, ops.Greater))
            if self.mirrors(b, a):
                return SortKey(b, is_descending=isinstance(order.kind, ops.Less))
        raise NodeError(_NO_KEYS)

    def _mirrors(self, a: Array, b: Array) -> bool:
        """Whether `b` is computed from the second elements as `a` is from the first."""
        if a.is_constant or b.is_constant:
            return a.is_constant and b.is_constant and a.type == b.type and a.data.tobytes() == b.data.tobytes()
        if not a.producer or not b.producer:
            return self.partners.get(a) is b
        same_kind = a.producer.kind.key() == b.producer.kind.key() and len(a.producer.outputs) == 1
        return same_kind and all(map(self.mirrors, a.producer.inputs, b.producer.inputs))


@lowers("@mhlo.topk", "@stablehlo.dynamic_top_k")
def top_k(g: Lowering, x: Array, count: Array | None = None) -> Sequence[Array]:
    """Its options are in a note of the MHLO dialect."""
    options = g.attributes.get("mhlo.attributes", {})
    if not options.get("largest", True):
        raise NodeError("TFLite finds the largest elements. Negate the values")
    return g.add_all(ops.TopK(), x, count_of(g, count) if count else options["k"])
