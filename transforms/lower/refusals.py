"""Reports, all together, the nodes that could not be lowered."""

from collections.abc import Iterator
from typing import NamedTuple

from toco_py.errors import ConversionError, listing
from toco_py.model import Graph, Operator
from toco_py.ops.source import FUNCTION_ATTRIBUTES, Enter, Exit, Merge, NextIteration, Switch, TensorFlowOp
from toco_py.schema.dtypes import UNTYPED
from toco_py.schema.protos import op_definitions
from toco_py.transforms.lower.registry import find_lowering

_UNSUPPORTED = "has no TFLite form"
_UNKNOWN = "is not a TensorFlow op"
_MOST_REASONS = 3
_MOST_OPS_SEARCHED = 200_000


class Refusal(NamedTuple):
    node: str
    op: str
    reason: str


class NodesRefusedError(ConversionError):
    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = list(dict.fromkeys(refusals))
        super().__init__(_message(self.refusals))


def remaining_refusals(graph: Graph, recorded: dict[Operator, list[Refusal]]) -> list[Refusal]:
    """Why each opaque operator is left, including those that were never tried as they wait for another."""
    refusals = [refusal for op in graph for refusal in recorded.get(op, ())]
    waiting = [op for op in graph if isinstance(op.kind, TensorFlowOp) and op not in recorded]
    for op in _with_called_operators(waiting):
        if not isinstance(op.kind, Switch | Merge | Enter | Exit | NextIteration) and op.kind.name != "LoopCond":
            refusals += [] if find_lowering(op.kind.name) else [unsupported(op)]
    stuck = "is part of control flow that is neither a cond nor a while loop. Export it with TF2 control flow"
    return refusals or [Refusal(op.origin, op.kind.name, stuck) for op in waiting[:1]]


def unsupported(op: Operator) -> Refusal:
    return Refusal(op.origin, op.kind.name, _UNSUPPORTED if op.kind.name in op_definitions() else _UNKNOWN)


def _with_called_operators(waiting: list[Operator]) -> Iterator[Operator]:
    seen = set()
    for op in waiting:
        yield op
        assert isinstance(op.kind, TensorFlowOp)
        for name in FUNCTION_ATTRIBUTES if find_lowering(op.kind.name) else ():
            value = op.kind.attrs.get(name, [])
            for function in value if isinstance(value, list) else [value]:
                if hasattr(function, "instantiate") and function not in seen and len(waiting) < _MOST_OPS_SEARCHED:
                    seen.add(function)
                    body = Graph()
                    body.outputs = function.instantiate(
                        body, [body.add_input(UNTYPED, None) for _ in range(function.arity)]
                    )
                    body.sort()
                    waiting += [each for each in body if isinstance(each.kind, TensorFlowOp)]


def _message(refusals: list[Refusal]) -> str:
    nodes_by_cause: dict[tuple[str, str], list[str]] = {}
    for node, op, reason in refusals:
        nodes_by_cause.setdefault((op, reason), []).append(node)
    lines, missing = [], []
    for (op, reason), nodes in nodes_by_cause.items():
        named = f"node{'s' * (len(nodes) > 1)} {listing(nodes, 3)}"
        if reason in (_UNSUPPORTED, _UNKNOWN):
            missing.append(f"{op} ({named}{', not a TensorFlow op' * (reason == _UNKNOWN)})")
        else:
            lines.append(f"{named} ({op}): {reason}")
    if len(lines) > _MOST_REASONS:
        lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more problems"]
    if missing:
        lines.append(f"no TFLite builtins compute {', '.join(missing)}.")
        lines.append("Cut them off with --input and --output, or keep them with --flex-ops or --custom-ops")
    return "\n".join(lines)
