"""Turns TF1's Switch and Merge on a run-time predicate into If nodes, so that only the taken branch runs."""

from typing import NamedTuple

from toco_py.errors import ConversionError
from toco_py.importers.tensorflow.kinds import Merge, Switch, TensorFlowOp, without_identities
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import operands
from toco_py.schema.dtypes import INT32
from toco_py.transforms.lower.tensorflow.flow.regions import Region, operators_for
from toco_py.transforms.partition import connected_groups


class _Guard(NamedTuple):
    """An array is alive only if the predicate has this value. It lies within `depth` Switches."""

    predicate: Array
    value: int
    depth: int


def recover_conds(graph: Graph) -> bool:
    """Recovers the outermost conds. Those inside them are recovered when their branch is resolved."""
    for op in graph:  # what is lowered has run; control edges no longer say so
        op.order = (isinstance(op.kind, TensorFlowOp), *op.order)
    graph.sort()
    guards: dict[Array, _Guard] = {}
    entries: dict[Array, Array] = {}  # an outermost Switch's outputs, and its input
    cheap: set[Operator] = set()  # may be copied into several Ifs, so it does not tie them together
    members, merges = [], set()
    for op in graph:
        found = [guards[x] for x in (operands(op) if isinstance(op.kind, Merge) else op.inputs) if x in guards]
        guard = max(found, key=lambda each: each.depth, default=None)
        if guard is None:
            if isinstance(op.kind, Switch):
                predicate = without_identities(op.inputs[1])
                guards.update({x: _Guard(predicate, value, 1) for value, x in enumerate(op.outputs)})
                entries.update(dict.fromkeys(op.outputs, op.inputs[0]))
                members.append(op)
                cheap.add(op)
            continue
        members.append(op)
        step = isinstance(op.kind, Switch) - (isinstance(op.kind, Merge) and len(operands(op)) > 1)
        if guard.depth + step == 0:
            if len(operands(op)) != 2 or set(found) != {guard, guard._replace(value=1 - guard.value)}:
                raise _unstructured(op)
            merges.add(op)
            continue
        if any(each[:2] != guard[:2] for each in found):
            raise _unstructured(op)
        guards.update(dict.fromkeys(op.outputs, guard._replace(depth=guard.depth + step)))
        if op.kind.name in ("Identity", "Const") and all(x.producer in cheap or x not in guards for x in op.inputs):
            cheap.add(op)
    for x in graph.outputs:
        if x in guards and x.producer:
            raise _unstructured(x.producer)
    replacements = []
    for group in connected_groups(members, lambda x: x in guards and x.producer not in cheap):
        if any(op in merges or op.kind.has_effects for op in group):
            replacements += _add_if(graph, group, [op for op in group if op in merges], guards, entries)
    for old, new in replacements:
        graph.redirect(old, new)
    for op in members:
        graph.remove(op)
    graph.sort()
    return bool(members)


def _unstructured(op: Operator) -> ConversionError:
    return ConversionError(
        f"node {op.origin!r} depends on a Switch that no Merge closes as tf.cond would."
        " Choose outputs after the Merge, or fix the predicate with --bind NAME=VALUE"
    )


def _add_if(
    graph: Graph,
    group: list[Operator],
    merges: list[Operator],
    guards: dict[Array, _Guard],
    entries: dict[Array, Array],
) -> list[tuple[Array, Array]]:
    """Returns each output of the Merges with the array that takes its place."""

    def is_outside(x: Array) -> bool:
        return x in entries or x not in guards

    arguments: dict[Array, int] = {}
    parameters: dict[Array, int] = {}
    controls: dict[Array, None] = {}
    sides = []
    for value in (0, 1):
        results = []
        for merge in merges:
            assert isinstance(merge.kind, Merge)
            position = [guards[x].value for x in operands(merge)].index(value)
            results.append(merge.inputs[position])
            results.append(graph.constant((merge.kind.positions or (0, 1))[position], INT32))
        effects = [op for op in group if op.kind.has_effects and guards[op.output].value == value]
        ops = operators_for(results, effects, is_outside)
        for x in filter(is_outside, (*(x for op in ops for x in operands(op)), *results)):
            if not x.is_constant:
                parameters[x] = arguments.setdefault(entries.get(x, x), len(arguments))
        for x in filter(is_outside, (*(x for op in ops for x in op.inputs), *results)):
            waits = [entries[x], *x.producer.inputs[2:]] if x in entries and x.producer else [x]
            controls.update((each, None) for each in waits if not each.is_typed)
        sides.append((ops, results))
    else_branch, then_branch = (Region(ops, parameters, len(arguments), results) for ops, results in sides)
    predicate = next(guards[x].predicate for op in group for x in op.inputs if x in guards)
    kind = TensorFlowOp(
        op="If",
        attrs={"then_branch": then_branch, "else_branch": else_branch},
        result_count=2 * len(merges),
        controls=len(controls),
        writes=any(op.kind.has_effects for op in group),
    )
    graph.anchor = group[-1]
    outputs = graph.add_operator(kind, [predicate, *arguments, *controls]).outputs
    return list(zip((x for merge in merges for x in merge.outputs), outputs, strict=False))
