"""Resolves TF1's Switch and Merge where the predicate is constant."""

from toco_py.errors import ConversionError
from toco_py.importers.tensorflow.kinds import Merge, Switch
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import operands
from toco_py.schema.dtypes import INT32
from toco_py.transforms.driver import transformation


@transformation(Switch)
def resolve_switch(graph: Graph, op_index: int) -> bool:
    """Waits until the predicate is constant and the Switch is known to run."""
    op = graph[op_index]
    data, predicate, *controls = op.inputs
    if not predicate.is_constant or not all(control.is_typed for control in controls):
        return False
    chosen = int(bool(predicate.data.any()))
    graph.redirect(op.outputs[chosen], data)
    _remove_branch(graph, op.outputs[1 - chosen])
    graph.remove(op)
    return True


@transformation(Merge)
def resolve_merge(graph: Graph, op_index: int) -> bool:
    """Waits until only one input is left that may be alive."""
    op = graph[op_index]
    assert isinstance(op.kind, Merge)
    inputs = operands(op)
    if len(inputs) != 1 or not inputs[0].is_typed:
        return False
    position = op.kind.positions[0] if op.kind.positions else 0
    return graph.replace(op_index, inputs[0], graph.constant(position, INT32))


def _remove_branch(graph: Graph, start: Array) -> None:
    """Removes all that depends on a dead tensor, up to the Merges that have another input."""
    dead = [start]
    while dead:
        array = dead.pop()
        for user in array.users:
            if user is graph.sink:
                raise ConversionError(
                    f"output {array.name!r} lies in a branch that is never taken. Choose one after the Merge"
                )
            if isinstance(user.kind, Merge) and _drop_input(graph, user, array):
                continue
            dead += user.outputs
            graph.remove(user)


def _drop_input(graph: Graph, merge: Operator, dead: Array) -> bool:
    """Says whether the Merge has an input left."""
    assert isinstance(merge.kind, Merge)
    inputs = operands(merge)
    positions = merge.kind.positions or range(len(inputs))
    alive = {position: x for position, x in zip(positions, inputs, strict=True) if x is not dead}
    merge.kind = merge.kind.but(positions=tuple(alive), controls=0)
    graph.set_inputs(merge, list(alive.values()))
    return bool(alive)
