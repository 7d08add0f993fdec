"""Keeps the cost of a write to a list from growing with the list.

The runtime copies every changing loop variable at every step. So a loop that fills rows one by one becomes a nest:
each inner loop fills a short window, which the loop around it writes back.
"""

import math
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Graph, Operator, dims
from toco_py.model.graph import dependencies
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.control_flow.hoisting import counter_steps, step_of
from toco_py.transforms.control_flow.variables import add_fixed_variable, loop_of, rebuild
from toco_py.transforms.match import made_by, solely_made_by, with_scalar
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK

WINDOW_ROWS = (32, 1024)  # innermost first; each divides the next
_CHEAP_BYTES = 1 << 15  # copying a list this small costs less than starting an inner loop


class _List(NamedTuple):
    position: int  # among the loop's variables
    write: Operator
    row: Array  # the index that it writes
    step: int
    growth: Operator | None


def _filled_list(op: Operator, position: int) -> _List | None:
    """Needs a variable that nothing reads, and that gets the next row up or down at each step."""
    cond, body = loop_of(op)
    rows, write = body.inputs[position], solely_made_by(body.outputs[position], ops.DynamicUpdateSlice)
    if not write or cond.inputs[position].uses or not rows.has_one_use or rows.quantization or not rows.known_shape:
        return None
    growth, corner = solely_made_by(write.inputs[0], ops.GrowRows), made_by(write.inputs[2], (ops.Pack, ops.Reshape))
    if (growth or write).inputs[0] is not rows or not corner or (write.inputs[1].known_shape or ())[:1] != (1,):
        return None
    row, step = corner.inputs[0], step_of(corner.inputs[0], body)
    if step not in (1, -1) or row.dtype != INT32 or row.known_shape != ():
        return None
    if isinstance(corner.kind, ops.Pack) and any(x.scalar() != 0 for x in corner.inputs[1:]):
        return None
    if growth and not (step == 1 and (least := made_by(growth.inputs[1], ops.Add)) and with_scalar(least) == (row, 1)):
        return None
    return _List(position, write, row, step or 0, growth)


def _window_sizes(body: Graph, lists: list[_List]) -> list[int]:
    shapes = [body.inputs[each.position].shape for each in lists]
    lengths = dims.static([shape[0] for shape in shapes])
    if lengths is None:
        return list(WINDOW_ROWS)
    row_bytes = 4 * sum(abs(math.prod(dims.with_wildcards(shape[1:]))) for shape in shapes)
    return [rows for rows in WINDOW_ROWS if max(lengths) > 2 * rows and max(lengths) * row_bytes > _CHEAP_BYTES]


def fill_lists_through_windows(graph: Graph, op: Operator) -> bool:
    """Says whether it replaced the loop."""
    if low := [each for each in _filled_lists(op) if each.write.output.rank < FULL_RANK]:
        op = _carry_at_full_rank(graph, op, low)
    return _nest(graph, op) or bool(low)


def _filled_lists(op: Operator) -> list[_List]:
    return [each for position in range(len(op.inputs)) if (each := _filled_list(op, position))]


def _carry_at_full_rank(graph: Graph, op: Operator, lists: list[_List]) -> Operator:
    """The GPU accelerator needs that of a write. Reshaping outside the loop spares a copy at each step."""
    cond, body = loop_of(op)
    g, inner = Builder(graph), Builder(body)
    operands, added_axes = list(op.inputs), {}
    graph.anchor = op
    for each in lists:
        rows, update, _ = each.write.inputs
        axes = added_axes[each.position] = range(1, 1 + FULL_RANK - rows.rank)
        operands[each.position] = _with_unit_axes(g, operands[each.position], axes)
        for x in {cond.inputs[each.position], body.inputs[each.position], rows, each.write.output}:
            x.known_shape, x.elements = (x.shape[0], *[1] * len(axes), *x.shape[1:]), None
        body.anchor = each.write
        corner = inner.vector([each.row, *[0] * (FULL_RANK - 1)])
        body.set_inputs(each.write, [rows, inner.expand(update, *axes), corner])
    body.sort()
    loop = graph.add_operator(op.kind, operands)
    for old, new in zip(op.outputs, loop.outputs, strict=True):
        new.quantization = old.quantization
    graph.replace(op.index, *(g.squeeze(y, *added_axes.get(at, ())) for at, y in enumerate(loop.outputs)))
    return loop


def _with_unit_axes(g: Builder, rows: Array, axes: range) -> Array:
    """A list usually starts as zeros, which can be made in the new shape at once."""
    if (fill := made_by(rows, ops.Fill)) and (sizes := made_by(fill.inputs[0], ops.Pack)):
        length, *rest = sizes.inputs
        return g.add(fill.kind, g.vector([length, *[1] * len(axes), *rest]), fill.inputs[1])
    return g.expand(rows, *axes)


def _nest(graph: Graph, op: Operator) -> bool:
    cond, body = loop_of(op)
    lists = _filled_lists(op)
    counters = [(body.inputs.index(x), step) for x, step in counter_steps(body).items() if x.dtype == INT32]
    if any(each.kind.is_stateful for each in cond):  # a nest asks the condition more often
        return False
    if not lists or not counters or not (sizes := _window_sizes(body, lists)):
        return False
    counter, step = counters[0]
    g, inner, test = Builder(graph), Builder(body), Builder(cond)
    graph.anchor = op

    # More variables: for each list the row at which its window starts, and last the count at which to pause.
    extras = [*(g.array(0) for _ in lists), g.sub(op.inputs[counter], step)]
    for each, extra in zip(lists, extras, strict=False):
        start, rows = add_fixed_variable(op, extra), body.inputs[each.position]
        body.anchor = each.write
        corner = inner.vector([inner.sub(each.row, start), *[0] * (rows.rank - 1)])
        body.set_inputs(each.write, [rows, each.write.inputs[1], corner])
    add_fixed_variable(op, extras[-1])
    cond.outputs = [test.both(cond.outputs[0], test.add(ops.NotEqual(), cond.inputs[counter], cond.inputs[-1]))]
    cond.sort()

    whole_shapes = [x.known_shape for x in body.inputs]
    kind = ops.While(cond=cond, body=body)
    for size, next_size in zip(sizes, [*sizes[1:], None], strict=True):
        shapes = _with_window(whole_shapes, lists, next_size) if next_size else whole_shapes
        outer, outer_cond = Graph("body"), _copy(cond, shapes)
        for x, shape in zip(body.inputs, shapes, strict=True):
            outer.add_input(x.dtype, shape)
        _run_window(Builder(outer), kind, body, lists, (counter, step * size), is_outermost=not next_size)
        kind = ops.While(cond=outer_cond, body=outer)
    op.kind = kind
    return rebuild(graph, op, [*op.inputs, *extras], range(len(op.outputs)))


def _with_window(shapes: list[dims.Shape | None], lists: list[_List], rows: int) -> list[dims.Shape | None]:
    """The variables' shapes, once each list is cut to a window."""
    shapes = list(shapes)
    for each in lists:
        length, *rest = shapes[each.position] or ()
        shapes[each.position] = (min(length, rows) if isinstance(length, int) else dims.unknown_size(), *rest)
    return shapes


def _copy(source: Graph, shapes: list[dims.Shape | None]) -> Graph:
    copy = Graph(source.name)
    copy.outputs = copy.inline(
        source, [copy.add_input(x.dtype, shape) for x, shape in zip(source.inputs, shapes, strict=True)]
    )
    return copy


def _run_window(
    g: Builder, loop: ops.While, body: Graph, lists: list[_List], pause: tuple[int, int], is_outermost: bool
) -> None:
    """Makes `g`'s graph the body that cuts a window from each list, runs `loop` on them, and writes them back."""
    counter, steps = pause
    variables = g.graph.inputs
    operands, results = list(variables), list(variables)
    operands[-1] = g.plus(variables[counter], steps)
    here = dict(zip(body.inputs, variables, strict=True))
    g.graph.copy_operators(dependencies(each.row.producer for each in lists if each.row.producer), here)
    offsets = []
    for slot, each in enumerate(lists, len(variables) - len(lists) - 1):
        rows, row = variables[each.position], g.sub(here[each.row], variables[slot])
        if each.growth and is_outermost:
            rows = g.add(each.growth.kind, rows, g.plus(row, abs(steps)))
        length = g.array(abs(steps)) if each.growth else g.minimum(g.array(g.dim(rows, 0)), abs(steps))
        lowest = row if each.step > 0 else g.sub(row, abs(steps) - 1)
        offsets.append(g.maximum(g.minimum(lowest, g.sub(g.dim(rows, 0), length)), 0))
        window = g.gather(rows, g.plus(g.range(length), offsets[-1]))
        results[each.position], operands[each.position] = rows, window
        operands[slot] = g.plus(variables[slot], offsets[-1])
        _declare_length(loop, each.position, window.shape[0])
    finals = g.graph.add_operator(loop, operands).outputs
    for index, final in enumerate(finals[: len(variables) - len(lists) - 1]):
        if body.inputs[index] is not body.outputs[index] and all(each.position != index for each in lists):
            results[index] = final
    for each, offset in zip(lists, offsets, strict=True):
        rows = results[each.position]
        corner = g.vector([offset, *[0] * (rows.rank - 1)])
        results[each.position] = g.add(ops.DynamicUpdateSlice(), rows, finals[each.position], corner)
    g.graph.outputs = results
    for graph in (g.graph, loop.body):
        graph.sort()


def _declare_length(loop: ops.While, position: int, length: dims.Dim) -> None:
    """The inner loop's variable is no longer the whole list. The runtime works out sizes itself, so this is a hint."""
    for x in (loop.cond.inputs[position], loop.body.inputs[position], loop.body.outputs[position]):
        x.known_shape = (length, *x.shape[1:])
