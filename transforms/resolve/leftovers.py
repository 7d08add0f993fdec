"""Says why each node that is still opaque could not be lowered."""

from collections.abc import Iterator

from toco_py.importers.tensorflow.functions import acts_outside
from toco_py.model import Graph, Operator
from toco_py.ops.source import FUNCTION_ATTRIBUTES, Enter, Exit, Merge, NextIteration, Switch, TensorFlowOp
from toco_py.schema.dtypes import UNTYPED
from toco_py.schema.protos import op_definitions
from toco_py.transforms.lower.registry import find_lowering
from toco_py.transforms.refusals import UNKNOWN, UNSUPPORTED, Refusal

_MOST_OPS_SEARCHED = 200_000
_ACTS_OUTSIDE = (
    "it acts outside the model, as by writing a file, and no builtin does."
    " Keep it with --flex-ops, or choose the other signatures with --signature"
)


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
    if acts_outside(op.kind.name):
        return Refusal(op.origin, op.kind.name, _ACTS_OUTSIDE)
    return Refusal(op.origin, op.kind.name, UNSUPPORTED if op.kind.name in op_definitions() else UNKNOWN)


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
