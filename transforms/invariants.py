"""What must hold of every graph: its links, and the types that each operator gives for its operands."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from toco_py import ops
from toco_py.errors import MALFORMED, InternalError, NodeError, UnknownRankError
from toco_py.model import Array, Graph, Model, Operator, Shape, Type, dims
from toco_py.model.operator import as_list
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import ABSENT, dtype_name
from toco_py.transforms.driver import Transformation

_INDEXED = (ops.Gather, ops.GatherNd, ops.Slice, ops.Padding, ops.Tile, ops.BroadcastTo, ops.ArgExtremum)


class Violation(NamedTuple):
    op: Operator
    problem: str


def first_violation(model: Model) -> Violation | None:
    for graph in model.graphs:
        inputs = set(graph.inputs)
        for op in (*graph, graph.sink):
            if problem := _link_problem(graph, op, inputs) or _type_problem(op):
                return Violation(op, f"{op.kind.name} {problem}")
    return None


def check_invariants(model: Model, culprit: str) -> None:
    """Raises InternalError, naming `culprit`: the phase that ran last."""
    if violation := first_violation(model):
        raise InternalError.of(culprit, violation.op.origin, violation.problem)


def checked(rule: Transformation) -> Transformation:
    """A user's rule, with all that it touches checked after each rewrite, so that a failure names the rule."""

    def run(graph: Graph, op_index: int) -> bool:
        op, culprit = graph[op_index], f"the rule {rule.name}"
        uses = [(user, position, y.type) for y in op.outputs for user, position in y.uses]
        first_touched = len(graph.touched)
        try:
            has_rewritten = rule.run(graph, op_index)
        except UnknownRankError:
            raise
        except NodeError as error:
            raise InternalError.of(culprit, op.origin, str(error)) from error
        if not has_rewritten:
            return False
        for user, position, (dtype, shape) in uses:
            x = user.inputs[position] if position < len(user.inputs) else None
            if x and (x.dtype != dtype or _contradict(x.known_shape, shape)):
                problem = f"it puts {_describe(x.type)} in the place of {_describe((dtype, shape))}"
                raise InternalError.of(culprit, op.origin, problem)
        for each in graph.touched[first_touched:]:
            if each in graph and (found := _link_problem(graph, each, graph.inputs) or _type_problem(each)):
                raise InternalError.of(culprit, each.origin, f"{each.kind.name} {found}")
        return True

    return Transformation(rule.name, rule.kinds, run)


def _describe(type: Type) -> str:
    return dtype_name(type[0]) + dims.show(type[1])


def _link_problem(graph: Graph, op: Operator, inputs: Container[Array]) -> str | None:
    operators = graph.operators
    for position, x in enumerate(op.inputs):
        if (op, position) not in x.uses:
            return f"is not among the uses of its operand {x.name!r}"
        if producer := x.producer:
            if producer.index >= len(operators) or operators[producer.index] is not producer:
                return f"reads {x.name!r}, whose operator is not in the graph"
        elif not (x.is_constant or x.is_variable or x in inputs or isinstance(op.kind, Opaque)):
            return f"reads {x.name!r}, which nothing computes"
    for y in op.outputs:
        if y.producer is not op:
            return f"is not the producer of its result {y.name!r}"
    return None


def _type_problem(op: Operator) -> str | None:
    kind = op.kind
    if not isinstance(kind, ops.Builtin):
        return None
    try:
        types = as_list(kind.infer(*op.inputs))
        problem = _operand_problem(op, kind)
    except UnknownRankError:
        return None
    except (NodeError, *MALFORMED) as error:
        return f"does not take its operands: {error}"
    if len(types) != len(op.outputs):
        return f"has {len(op.outputs)} results, not {len(types)}"
    for y, (dtype, shape) in zip(op.outputs, types, strict=True):
        if y.dtype != dtype or (y.known_shape != shape and _contradict(y.known_shape, shape)):
            return f"gives {_describe((dtype, shape))}, but its result is declared {_describe(y.type)}"
    return problem


def _operand_problem(op: Operator, kind: ops.Builtin) -> str | None:
    """What `infer` need not look at."""
    if isinstance(kind, ops.Layer):
        x, filters, bias = op.inputs[kind.data_input], op.inputs[1], op.inputs[-1]
        if any(y.dtype not in (x.dtype, ABSENT) and not (y.quantization or x.quantization) for y in (filters, bias)):
            return "has operands of different dtypes"
        if bias.dtype == ABSENT:
            return "needs a bias" if isinstance(kind, ops.Conv2D | ops.DepthwiseConv2D) else None
        if bias.static_shape is not None and _contradict((bias.size,), op.output.shape[-1:]):
            return f"has a bias of shape {dims.show(bias.shape)} for a result of {dims.show(op.output.shape)}"
    elif isinstance(kind, ops.BatchMatMul):
        a, b = op.inputs
        if a.dtype != b.dtype and not b.quantization:
            return "has operands of different dtypes"
    elif isinstance(kind, ops.While | ops.If):
        return _subgraph_problem(op)
    elif isinstance(kind, _INDEXED) and op.inputs[1].dtype.kind not in "iu":
        return f"has indices of dtype {dtype_name(op.inputs[1].dtype)}"
    elif isinstance(kind, ops.Unary | ops.AlongLastAxis) and len(op.inputs) != 1:
        return f"has {len(op.inputs)} operands, not 1"
    return None


def _subgraph_problem(op: Operator) -> str | None:
    first, second = op.kind.subgraphs
    if isinstance(op.kind, ops.While):
        pairs = [(op.inputs, first.inputs), (op.inputs, second.inputs), (op.inputs, second.outputs)]
    else:
        pairs = [(op.inputs[1:], first.inputs), (op.inputs[1:], second.inputs), (first.outputs, second.outputs)]
    fit = all([x.dtype for x in one] == [x.dtype for x in other] for one, other in pairs)
    return None if fit else "does not fit the inputs and outputs of its subgraphs"


def _contradict(a: Shape | None, b: Shape | None) -> bool:
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(
        isinstance(p, int) and isinstance(q, int) and p != q for p, q in zip(a, b, strict=True)
    )
