"""Finds the operators at a model's ends: before its first layers, and after its last."""

from collections.abc import Iterable

from toco_py import ops
from toco_py.model import Array, Graph, Operator, costs
from toco_py.model.model import with_subgraphs
from toco_py.transforms.quantize.kernels import activations

_RANKING = ops.TopK | ops.NonMaxSuppressionV4
_SELECTING = _RANKING | ops.Comparison | ops.While | ops.Custom


def with_inner(operators: Iterable[Operator]) -> list[Operator]:
    """These, and the operators of their loops and branches."""
    operators = list(operators)
    subgraphs = with_subgraphs(graph for op in operators for graph in op.kind.subgraphs)
    return [*operators, *(op for graph in subgraphs for op in graph)]


def _is_backbone(op: Operator) -> bool:
    if costs.multiply_adds(op) or op.kind.is_stateful or isinstance(op.kind, ops.FakeQuant):
        return True
    return any(_is_backbone(inner) for graph in op.kind.subgraphs for inner in graph)


def head(graph: Graph) -> list[Operator]:
    """The operators that no layer comes before."""
    found: dict[Operator, None] = {}
    for op in graph:
        if not _is_backbone(op) and all(x.producer is None or x.producer in found for x in op.inputs):
            found[op] = None
    return list(found)


def tail(graph: Graph) -> list[Operator]:
    """The operators that no layer comes after."""
    found = {graph.sink: None}
    for op in reversed(list(graph)):
        if not _is_backbone(op) and all(user in found for x in op.outputs for user in x.users):
            found[op] = None
    return list(found)[:0:-1]


def _from_first(operators: list[Operator], kinds: object) -> list[Operator]:
    """Those of these kinds, and those that depend on one."""
    found: dict[Operator, None] = {}
    for op in operators:
        if isinstance(op.kind, kinds) or any(x.producer in found for x in op.inputs):  # type: ignore[arg-type]
            found[op] = None
    return list(found)


def joins(graph: Graph) -> list[Operator]:
    """The operators that join the last layers' results, which may differ in magnitude, and those that follow them."""
    return _from_first(tail(graph), ops.Concatenation | ops.Pack)


def postprocessing(graph: Graph) -> list[Operator]:
    """The operators that rank and suppress the last layers' results. The least error can change the order of theirs."""
    operators = tail(graph)
    has_layers = any(map(_is_backbone, graph))
    is_ranked = any(isinstance(op.kind, _RANKING) or op.kind.name == ops.DETECTION for op in with_inner(operators))
    return _from_first(operators, _SELECTING) if has_layers and is_ranked else []


def judged_arrays(graph: Graph) -> list[Array]:
    """Where the error is measured: at the outputs, or else where postprocessing starts."""
    after = dict.fromkeys(postprocessing(graph))
    operands = [x for op in after for x in op.inputs if x in activations(op) and x.producer]
    return list(dict.fromkeys(x for x in (*graph.outputs, *operands) if x.producer not in after))
