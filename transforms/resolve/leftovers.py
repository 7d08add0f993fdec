"""Says why each source op that is left could not be lowered."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from toco_py.model import Graph, Operator
from toco_py.model.operator import as_list
from toco_py.ops.source import Function, SourceOp
from toco_py.schema.dtypes import UNTYPED
from toco_py.transforms.refusals import Refusal
from toco_py.transforms.resolve.dialect import Entry, dialect_of

_MOST_OPS_SEARCHED = 200_000
_STUCK = "is part of control flow that is neither a cond nor a while loop. Export it with structured control flow"
Finder = Callable[[Operator], Entry | None]


def remaining_refusals(graph: Graph, recorded: dict[Operator, list[Refusal]], find: Finder) -> list[Refusal]:
    """Includes the ops that were never tried, as they wait for another."""
    refusals = [refusal for op in graph for refusal in recorded.get(op, ())]
    waiting = [op for op in graph if isinstance(op.kind, SourceOp) and op not in recorded]
    for op in _with_called_operators(waiting, find):
        if op.kind.name not in dialect_of(op).structural_ops and not find(op):
            refusals.append(dialect_of(op).unsupported(op))
    return refusals or [Refusal(op.origin, op.kind.name, _STUCK) for op in waiting[:1]]


def _with_called_operators(waiting: list[Operator], find: Finder) -> Iterator[Operator]:
    seen = set()
    for op in waiting:
        yield op
        if not find(op):
            continue
        for function in _functions_of(op):
            if function not in seen and len(waiting) < _MOST_OPS_SEARCHED:
                seen.add(function)
                body = Graph()
                arguments = [body.add_input(UNTYPED, None) for _ in range(function.arity)]
                body.outputs = function.instantiate(body, arguments)
                body.sort()
                waiting += [each for each in body if isinstance(each.kind, SourceOp)]


def _functions_of(op: Operator) -> list[Function]:
    assert isinstance(op.kind, SourceOp)
    values = [each for name in dialect_of(op).function_attributes for each in as_list(op.kind.attrs.get(name, []))]
    return [value for value in values if hasattr(value, "instantiate")]
