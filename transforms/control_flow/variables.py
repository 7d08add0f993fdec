"""Trims what loops and branches take and give."""

from collections.abc import Iterable, Sequence

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.transforms.driver import transformation


def loop_of(op: Operator) -> tuple[Graph, Graph]:
    """A While's condition and body."""
    assert isinstance(op.kind, ops.While)
    return op.kind.cond, op.kind.body


def add_fixed_variable(op: Operator, value: Array) -> Array:
    """Gives both subgraphs one more input, which the body passes on, and returns the body's."""
    cond, body = loop_of(op)
    cond.add_input(*value.type)
    inner = body.add_input(*value.type)
    body.outputs = [*body.outputs, inner]
    return inner


def rebuild(graph: Graph, op: Operator, inputs: Sequence[Array], kept: Iterable[int]) -> bool:
    """Replaces a caller whose subgraphs were edited. Its new results stand for the old ones at `kept`."""
    for subgraph in op.kind.subgraphs:
        subgraph.sort()
    results = graph.add_operator(op.kind, inputs).outputs
    for index, result in zip(kept, results, strict=False):
        result.quantization = op.outputs[index].quantization
        graph.redirect(op.outputs[index], result)
    graph.remove(op)
    return True


def needed_inputs(inputs: Sequence[Array], roots: Iterable[Array], next_values: Sequence[Array]) -> set[int]:
    """The variables that the roots depend on, in this pass through a loop or by way of earlier ones."""
    positions = {x: index for index, x in enumerate(inputs)}
    pending, seen = list(roots), set[Array]()
    while pending:
        x = pending.pop()
        if x not in seen:
            seen.add(x)
            pending += x.producer.inputs if x.producer else [next_values[positions[x]]] if x in positions else ()
    return {index for x, index in positions.items() if x in seen}


def effect_operands(graph: Graph) -> list[Array]:
    return [x for op in graph if op.kind.has_effects for x in op.inputs]


@transformation(ops.While)
def bypass_fixed_variables(graph: Graph, op_index: int) -> bool:
    """A variable that never changes is read from before the loop, and a constant one goes into it."""
    op = graph[op_index]
    cond, body = loop_of(op)
    has_changed = False
    for index, operand in enumerate(op.inputs):
        if body.inputs[index] is not body.outputs[index]:
            continue
        if op.outputs[index].uses:
            graph.redirect(op.outputs[index], operand)
            has_changed = True
        if operand.is_constant and (len(body.inputs[index].uses) > 1 or cond.inputs[index].uses):
            for subgraph in (cond, body):
                subgraph.redirect(subgraph.inputs[index], subgraph.copy_constant(operand))
            body.outputs = [body.inputs[index] if at == index else x for at, x in enumerate(body.outputs)]
            has_changed = True
    return has_changed and rebuild(graph, op, op.inputs, range(len(op.outputs)))


@transformation(ops.While)
def merge_twin_variables(graph: Graph, op_index: int) -> bool:
    """Needs two variables that start equal and are updated alike, such as a loop's two counters."""
    op = graph[op_index]
    cond, body = loop_of(op)
    firsts: dict[object, int] = {}
    has_changed = False
    for index, (operand, x, result) in enumerate(zip(op.inputs, body.inputs, list(body.outputs), strict=True)):
        update: object = None if result is x else result
        if result.producer and len(result.producer.outputs) == 1 and not result.producer.kind.is_stateful:
            update = (result.producer.kind.key(), *(None if y is x else y for y in result.producer.inputs))
        first = firsts.setdefault((operand, update), index)
        is_needed = cond.inputs[index].uses or op.outputs[index].uses or any(y is not body.sink for y in x.users)
        if first != index and is_needed:
            for subgraph in (cond, body):
                subgraph.redirect(subgraph.inputs[index], subgraph.inputs[first])
            graph.redirect(op.outputs[index], op.outputs[first])
            has_changed = True
    return has_changed and rebuild(graph, op, op.inputs, range(len(op.outputs)))


@transformation(ops.While)
def remove_unused_variables(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    cond, body = loop_of(op)
    seeds = [x for index, x in enumerate(body.inputs) if cond.inputs[index].uses or op.outputs[index].uses]
    kept = sorted(needed_inputs(body.inputs, [*seeds, *effect_operands(body)], body.outputs))
    if len(kept) in (0, len(op.inputs)):
        return False
    body.outputs = [body.outputs[index] for index in kept]
    for subgraph in (cond, body):
        subgraph.inputs = [subgraph.inputs[index] for index in kept]
    return rebuild(graph, op, [op.inputs[index] for index in kept], kept)


@transformation(ops.If)
def inline_taken_branch(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if not op.inputs[0].is_constant:
        return False
    taken = op.kind.subgraphs[0 if op.inputs[0].data.any() else 1]
    return graph.replace(op_index, *graph.inline(taken, op.inputs[1:]))


@transformation(ops.If)
def trim_branches(graph: Graph, op_index: int) -> bool:
    """Drops unused operands and results, puts constants inside, and bypasses what both branches pass through."""
    op = graph[op_index]
    (then, otherwise), operands = op.kind.subgraphs, op.inputs[1:]
    passed = [dict(zip(branch.inputs, operands, strict=True)) for branch in (then, otherwise)]
    for result, a, b in zip(op.outputs, then.outputs, otherwise.outputs, strict=True):
        if a in passed[0] and passed[0][a] is passed[1].get(b):
            graph.redirect(result, passed[0][a])
    results = [index for index, x in enumerate(op.outputs) if x.uses]
    firsts: dict[Array, int] = {}
    for branch in (then, otherwise):
        branch.outputs = [branch.outputs[index] for index in results]
        branch.remove_dead()
        for index, operand in enumerate(operands):
            first = firsts.setdefault(operand, index)
            if operand.is_constant or first != index:
                inner = branch.copy_constant(operand) if operand.is_constant else branch.inputs[first]
                branch.redirect(branch.inputs[index], inner)
    kept = [index for index in range(len(operands)) if then.inputs[index].uses or otherwise.inputs[index].uses]
    if len(kept) == len(operands) and len(results) == len(op.outputs):
        return False
    for branch in (then, otherwise):
        branch.inputs = [branch.inputs[index] for index in kept]
    return rebuild(graph, op, [op.inputs[0], *(operands[index] for index in kept)], results)
