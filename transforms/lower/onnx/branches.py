"""If. Exports often hold a branch that cannot run, which then becomes a check of the condition."""

from __future__ import annotations

import re
from collections.abc import Sequence

from toco_py import ops
from toco_py.importers.onnx.scope import Body, OnnxOp
from toco_py.model import Array, Operator
from toco_py.model.graph import dependencies
from toco_py.ops.source import SourceOp
from toco_py.schema.dtypes import INT32, UNTYPED, VARIANT
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.loops import Block, branch
from toco_py.transforms.lower.onnx.bodies import captured_by, lowered
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.sequences import without_tuples
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.resolve.lowering import Lowering

_CHECKED = "toco_py.CheckedValue"
_TRIAL = "trial"
_NODES_TRIED = (16, 500)  # a wrong rank mostly shows at once, so a short trial comes first
# The refusals of shapes that do not fit, on which the source fails too. All others are limits of ours.
_MISFIT = re.compile(
    r"^(shapes?|axis|axes|index|an input of shape|an operand has shape) |does not fit into an image"
    r"|Check that the source model runs$|Check the input's shape$"
)


@lowers(_CHECKED)
def checked(g: Lowering, x: Array, has_failed: Array) -> Array:
    """GATHER stops the model if its index is out of range."""
    return g.gather(g.expand(x, 0), g.cast(has_failed, INT32))


def _fails_in_the_source(error: NodesRefusedError) -> bool:
    return any(_MISFIT.search(refusal.reason) for refusal in error.refusals)


@lowers("If")
def lower_if(
    g: Lowering, condition: Array, *captured: Array | None, then_branch: Body, else_branch: Body
) -> list[Array | None]:
    used = [index for index in range(len(g.node.outputs)) if g.is_used(index)]
    bodies = {True: then_branch, False: else_branch}
    if condition.is_constant:
        results = bodies[bool(condition.data.item())].instantiate(g.graph, captured_by(g), used)
    else:
        results = _either(g, g.reshape(condition, []), bodies, used)
    by_position = dict(zip(used, results, strict=True))
    return [by_position.get(index) for index in range(len(g.node.outputs))]


def _either(g: Lowering, condition: Array, bodies: dict[bool, Body], used: list[int]) -> list[Array]:
    results_by_side: dict[bool, list[Array]] = {}
    failing: list[bool] = []

    def block(side: bool) -> Block:
        def lower_side(inner: Builder, arguments: list[Array]) -> list[Array]:
            try:
                results_by_side[side] = lowered(inner, bodies[side], arguments, used)
            except NodesRefusedError as error:
                if _fails_in_the_source(error):
                    failing.append(side)
                raise
            return results_by_side[side]

        return lower_side

    try:
        values = without_tuples(g, captured_by(g))
        results = branch(g, condition, block(True), block(False), values, may_guard_shapes=True)
    except NodesRefusedError:
        if not failing:
            raise
    else:
        if any(x.known_shape is None for x in results) and g.graph.name != _TRIAL:
            failing = _sides_that_break_later_nodes(g, used, results_by_side)
        if len(failing) != 1:
            return results
    has_failed = condition if failing[0] else g.add(ops.LogicalNot(), condition)
    check = OnnxOp(op=_CHECKED, attrs={}, result_count=1)
    return [
        g.graph.add(check, x, has_failed) for x in bodies[not failing[0]].instantiate(g.graph, captured_by(g), used)
    ]


def _sides_that_break_later_nodes(g: Lowering, used: list[int], results_by_side: dict[bool, list[Array]]) -> list[bool]:
    """PyTorch writes `squeeze` of an open size as branches of two ranks, of which the model seldom takes both."""
    for count in _NODES_TRIED:
        readers = _readers(g.node, count)
        if failing := [side for side, results in results_by_side.items() if _breaks(g, readers, used, results)]:
            return failing
    return []


def _breaks(g: Lowering, readers: list[Operator], used: list[int], results: Sequence[Array]) -> bool:
    """Whether these nodes cannot run on one branch's results."""
    if any(x.dtype is VARIANT for x in results):
        return False
    trial = g.subgraph(_TRIAL).graph
    mapping = {g.node.outputs[index]: trial.add_input(*x.type) for index, x in zip(used, results, strict=True)}
    nodes = dependencies(readers, _Lowered(mapping))
    for x in (x for op in nodes for x in op.inputs if x.dtype is VARIANT):
        mapping[x] = trial.add_input(UNTYPED, None)
    trial.copy_operators(nodes, mapping)
    trial.outputs = [mapping[x] for op in nodes for x in op.outputs if x.uses]
    try:
        g.resolver.resolve(trial)
    except NodesRefusedError as error:
        return _fails_in_the_source(error)
    return False


def _readers(node: Operator, count: int) -> list[Operator]:
    """The nearest nodes that depend on this one."""
    reached, seen = [node], {node}
    for op in reached:
        for user in (user for x in op.outputs for user in x.users):
            if isinstance(user.kind, SourceOp) and user not in seen and len(reached) < count:
                seen.add(user)
                reached.append(user)
    return reached[1:]


class _Lowered:
    """The arrays that have types, and these."""

    def __init__(self, arrays: dict[Array, Array]) -> None:
        self._arrays = arrays

    def __contains__(self, x: object) -> bool:
        return isinstance(x, Array) and (x.is_typed or x in self._arrays)
