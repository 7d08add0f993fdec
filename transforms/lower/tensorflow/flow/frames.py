"""Turns TF1's Enter, Merge, LoopCond, Switch, NextIteration and Exit into While nodes, by dataflow alone."""

from toco_py.errors import ConversionError
from toco_py.importers.tensorflow.kinds import Enter, Exit, NextIteration, Switch, TensorFlowOp
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import operands
from toco_py.transforms.lower.tensorflow.flow.regions import Region, operators_for
from toco_py.transforms.partition import connected_groups


def recover_loops(graph: Graph) -> bool:
    """Works from the innermost frames outwards."""
    while True:
        graph.sort()
        depths: dict[Array, int] = {}
        frames: dict[int, list[Operator]] = {}
        for op in graph:
            depth = max((depths.get(x, 0) for x in op.inputs), default=0) + isinstance(op.kind, Enter)
            frames.setdefault(depth, []).append(op)
            depths.update(dict.fromkeys(op.outputs, depth - isinstance(op.kind, Exit)))
        deepest = max(frames, default=0)
        if not deepest:
            return True
        inner = {x for x, depth in depths.items() if depth == deepest}
        for frame in connected_groups(frames[deepest], inner.__contains__):
            _replace_frame(graph, frame)


def _replace_frame(graph: Graph, frame: list[Operator]) -> None:
    enters = [op for op in frame if isinstance(op.kind, Enter)]
    conditions = [op for op in frame if op.kind.name == "LoopCond"]
    broken = ConversionError(
        f"the loop at node {frame[0].origin!r} is incomplete. Choose inputs and outputs outside it"
    )
    if len(conditions) != 1:
        raise broken
    (condition,) = conditions

    # Each Enter is a loop variable; one without a back edge keeps its value.
    parameters = {enter.output: index for index, enter in enumerate(enters)}
    next_values = [enter.output for enter in enters]
    for op in frame:
        if isinstance(op.kind, NextIteration):
            value, merged = op.inputs[:2]
            if not merged.producer or (index := parameters.get(merged.producer.inputs[0])) is None:
                raise broken
            parameters[merged], next_values[index] = index, value
    for switch in condition.output.users:
        if isinstance(switch.kind, Switch) and switch.inputs[1] is condition.output:
            if switch.inputs[0] not in parameters:
                raise broken
            parameters.update(dict.fromkeys(switch.outputs, parameters[switch.inputs[0]]))

    def is_outside(x: Array) -> bool:
        return x in parameters or x is condition.output

    test_ops = operators_for(condition.inputs, (), is_outside)
    effects = [op for op in frame if op.kind.has_effects and not isinstance(op.kind, NextIteration)]
    body_ops = operators_for(next_values, [op for op in effects if op not in test_ops], is_outside)
    members = set(frame)
    if not members.issuperset((*test_ops, *body_ops)):
        raise broken
    controls = [x for enter in enters for x in enter.inputs[1:]]
    kind = TensorFlowOp(
        op="While",
        attrs={
            "cond": Region(test_ops, parameters, len(enters), condition.inputs[:1]),
            "body": Region(body_ops, parameters, len(enters), next_values),
        },
        result_count=len(enters),
        controls=len(controls),
        writes=bool(effects),
    )
    graph.anchor = condition
    loop = graph.add_operator(kind, [*(enter.inputs[0] for enter in enters), *controls])
    for op in frame:
        if isinstance(op.kind, Exit):
            if operands(op)[0] not in parameters:
                raise broken
            graph.redirect(op.output, loop.outputs[parameters[op.inputs[0]]])
    if any(user not in members for op in frame for x in op.outputs for user in x.users):
        raise broken
    for op in frame:
        graph.remove(op)
