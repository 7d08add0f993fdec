"""Writes out the steps of loops, as MediaPipe takes only files with one subgraph."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.transforms.folding import folded

MOST_STEPS = 1000


def unroll_loops(graph: Graph) -> None:
    """Those whose number of steps follows from constants."""
    loops = _loops(graph.operators)
    for loop in loops:
        graph.anchor = loop
        first = len(graph.operators)
        if results := _all_steps(graph, loop):
            graph.replace(loop.index, *results)
            loops += _loops(graph.operators[first:])
    if loops:
        graph.sort()


def _loops(operators: Sequence[Operator | None]) -> list[Operator]:
    return [op for op in operators if op and isinstance(op.kind, ops.While) and not op.kind.has_effects]


def _all_steps(graph: Graph, loop: Operator) -> list[Array] | None:
    assert isinstance(loop.kind, ops.While)
    values = loop.inputs
    for _ in range(MOST_STEPS + 1):
        (goes_on,) = _inline_and_fold(graph, loop.kind.cond, values)
        if not goes_on.is_constant:
            return None
        if not goes_on.data.all():
            return values
        values = _inline_and_fold(graph, loop.kind.body, values)
    return None


def _inline_and_fold(graph: Graph, source: Graph, arguments: Sequence[Array]) -> list[Array]:
    mapping = dict(zip(source.inputs, arguments, strict=True))
    for op in source:
        graph.copy_operators([op], mapping)
        if constants := folded(graph, graph[len(graph.operators) - 1]):
            mapping.update(zip(op.outputs, constants, strict=True))
    return [mapping.get(x) or graph.copy_constant(x) for x in source.outputs]
