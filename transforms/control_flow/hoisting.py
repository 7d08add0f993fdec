"""Moves work out of loops: what is the same at every step, and what can be done for all steps at once."""

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.graph import dependencies
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.control_flow.variables import add_fixed_variable, loop_of, rebuild
from toco_py.transforms.driver import transformation
from toco_py.transforms.folding import known_value
from toco_py.transforms.match import made_by, reapplied, solely_made_by, with_scalar


def fixed_variables(op: Operator) -> dict[Array, Array]:
    """The body's inputs that never change, each with its operand."""
    _, body = loop_of(op)
    return {x: operand for x, result, operand in zip(body.inputs, body.outputs, op.inputs, strict=True) if x is result}


def counter_steps(body: Graph) -> dict[Array, int]:
    """The body's inputs that go up or down by one at each step."""
    steps = {}
    for x, result in zip(body.inputs, body.outputs, strict=True):
        update = made_by(result, ops.Additive) if x.dtype.kind == "i" and x.known_shape == () else None
        if update and (found := with_scalar(update)) and found[0] is x and abs(found[1]) == 1:
            steps[x] = int(found[1]) if isinstance(update.kind, ops.Add) else -int(found[1])
    return steps


def step_of(index: Array, body: Graph, depth: int = 4) -> int | None:
    """How much an integer of the body changes from one step to the next, if that is fixed."""
    if index.is_constant or any(x is index is result for x, result in zip(body.inputs, body.outputs, strict=True)):
        return 0
    op = made_by(index, ops.Additive) if depth else None
    if op is None:
        return counter_steps(body).get(index)
    a, b = (step_of(x, body, depth - 1) for x in op.inputs)
    return None if a is None or b is None else a + b if isinstance(op.kind, ops.Add) else a - b


def _pass_in(graph: Graph, op: Operator, values: Sequence[Array], replaced: Sequence[tuple[Graph, Array]]) -> bool:
    for value, (subgraph, old) in zip(values, replaced, strict=True):
        add_fixed_variable(op, value)
        subgraph.redirect(old, subgraph.inputs[-1])
    return rebuild(graph, op, [*op.inputs, *values], range(len(op.outputs)))


def _runs_at_least_once(op: Operator) -> bool:
    cond, _ = loop_of(op)
    first = known_value(
        cond.outputs[0], {x: y.data for x, y in zip(cond.inputs, op.inputs, strict=True) if y.is_constant}
    )
    return first is not None and bool(np.all(first))


def _cannot_fail(op: Operator) -> bool:
    """Whatever values it gets. Shapes that do not fit fail when the body is prepared, even if it never runs."""
    kind = op.kind
    if isinstance(kind, ops.Div | ops.Pow | ops.FloorDiv | ops.FloorMod):
        return (isinstance(kind, ops.Div | ops.Pow) and op.output.dtype == FLOAT32) or (op.inputs[1].scalar() or 0) > 0
    if isinstance(kind, ops.Elementwise | ops.Convolution | ops.FullyConnected | ops.BatchMatMul | ops.Measuring):
        return True
    if isinstance(kind, ops.Concatenation | ops.Pack | ops.KeepsType) and not kind.int32_inputs:
        return not isinstance(kind, ops.ReverseSequence)
    if not isinstance(
        kind, ops.Reshaping | ops.Transpose | ops.Reduction | ops.Pool | ops.Cutter | ops.Padding | ops.Tile
    ):
        return all(x.is_constant for x in op.inputs) and isinstance(kind, ops.Fill | ops.BroadcastTo)
    data = op.inputs[kind.data_input]
    is_checked = data.static_shape is not None or not isinstance(kind, ops.Cutter)
    return is_checked and all(x.is_constant or x is data for x in op.inputs)


@transformation(ops.While)
def hoist_invariants(graph: Graph, op_index: int) -> bool:
    """Needs stateless work on fixed variables that cannot fail, or a loop that is sure to do it at least once."""
    op = graph[op_index]
    cond, body = loop_of(op)
    fixed = fixed_variables(op)
    outside = fixed | {x: fixed[y] for x, y in zip(cond.inputs, body.inputs, strict=True) if y in fixed}
    hoisted: list[tuple[Graph, Array]] = []
    for subgraph, is_sure in ((cond, True), (body, _runs_at_least_once(op))):
        invariant: dict[Operator, None] = {}
        for each in subgraph:
            is_fixed = all(x.is_constant or x in outside or x.producer in invariant for x in each.inputs)
            is_plain = (
                each.inputs
                and not each.kind.is_stateful
                and not any(x.quantization for x in (*each.inputs, *each.outputs))
            )
            if is_fixed and is_plain and not isinstance(each.kind, ops.Dequantize) and (is_sure or _cannot_fail(each)):
                invariant[each] = None
        # Sizes stay inside: the runtime folds them there, but would take them for data if they came in.
        leaving = [x for each in invariant for x in each.outputs if x.elements is None or subgraph is cond]
        hoisted += [(subgraph, x) for x in leaving if any(user not in invariant for user in x.users)]
    if not hoisted:
        return False
    graph.copy_operators(dependencies(x.producer for _, x in hoisted if x.producer), outside)
    return _pass_in(graph, op, [outside[x] for _, x in hoisted], hoisted)


def _row_of(x: Array, op: Operator) -> tuple[Array, Array] | None:
    """The operand of the loop that `x` is the current row of, and the index in the body."""
    gather, fixed = made_by(x, ops.Gather), fixed_variables(op)
    if not gather or gather.kind.options()["axis"] or gather.inputs[0] not in fixed or gather.inputs[1].shape:
        return None
    return (fixed[gather.inputs[0]], gather.inputs[1]) if step_of(gather.inputs[1], loop_of(op)[1]) in (1, -1) else None


def _has_constant_weights(layer: Operator) -> bool:
    return layer.inputs[1].dtype == FLOAT32 and layer.inputs[1].is_constant and layer.inputs[2].is_constant


@transformation(ops.While)
def hoist_input_projection(graph: Graph, op_index: int) -> bool:
    """A layer on the current row of a sequence becomes one large layer on all rows, before the loop."""
    op, g = graph[op_index], Builder(graph)
    _, body = loop_of(op)
    for layer in body:
        if not isinstance(layer.kind, ops.FullyConnected | ops.Conv2D) or not _has_constant_weights(layer):
            continue
        x, *constants = layer.inputs
        if not (row := _row_of(x, op)) or x.rank != layer.output.rank or x.rank >= layer.kind.max_rank:
            continue
        sequence, index = row
        constants = [graph.copy_constant(each) for each in constants]
        if isinstance(layer.kind, ops.FullyConnected):
            projected = reapplied(graph, layer, [sequence, *constants], layer.kind.but(keep_num_dims=True))
        else:
            steps, batch, *image = g.sizes(sequence)
            images = reapplied(graph, layer, [g.reshape(sequence, [g.product([steps, batch]), *image]), *constants])
            projected = g.reshape(images, [steps, batch, *g.sizes(images)[1:]])
        projected.known_shape = (sequence.shape[0], *layer.output.shape)
        body.anchor = layer
        body.replace(layer.index, body.add(ops.Gather(), add_fixed_variable(op, projected), index))
        return rebuild(graph, op, [*op.inputs, projected], range(len(op.outputs)))
    return False


@transformation(ops.While)
def separate_input_weights(graph: Graph, op_index: int) -> bool:
    """TF1's cells multiply input and state, joined, by one matrix. Apart, the input's share can leave the loop."""
    op = graph[op_index]
    _, body = loop_of(op)
    g = Builder(body)
    for layer in body:
        if not isinstance(layer.kind, ops.FullyConnected) or not _has_constant_weights(layer):
            continue
        x, matrix, bias = layer.inputs
        join = solely_made_by(x, ops.Concatenation)
        if (
            not join
            or not _row_of(first := join.inputs[0], op)
            or not matrix.has_one_use
            or x.rank != layer.output.rank
        ):
            continue
        if join.kind.options()["axis"] % x.rank != x.rank - 1 or not isinstance(width := first.shape[-1], int):
            continue
        body.anchor = layer
        projection = g.add(
            layer.kind.but(fused_activation_function=ops.Activation.NONE), first, matrix.data[:, :width], bias
        )
        recurrence = g.dense(g.concat(join.inputs[1:], -1), g.constant(matrix.data[:, width:]))
        total = ops.Add(fused_activation_function=layer.kind.fused_activation_function)
        body.replace(layer.index, g.add(total, projection, recurrence))
        return rebuild(graph, op, op.inputs, range(len(op.outputs)))
    return False
