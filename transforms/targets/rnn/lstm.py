"""Puts the fused builtin in the place of a loop that computes an LSTM."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, costs
from toco_py.ops.fused_lstm import LstmOperands, cleared_state, lstm_kind
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.control_flow.variables import loop_of
from toco_py.transforms.match import either_way, made_by, with_scalar
from toco_py.transforms.targets.rnn import affine, sequences
from toco_py.transforms.targets.rnn.affine import Term
from toco_py.transforms.targets.rnn.sequences import Counters, Layout


class _Cell(NamedTuple):
    """The arrays of a loop's body, as `hidden = output * tanh(forget * cell + input * candidate)` names them."""

    hidden: Array  # inputs of the body
    cell: Array
    next_hidden: Array
    logits: list[Term]  # of the input gate, the forget gate, the candidate and the output gate
    clip: float

    @property
    def batch(self) -> int:
        return costs.smallest_shape(self.hidden)[0]


class _Gate(NamedTuple):
    of_input: Term  # its source is outside the loop
    recurrent_weights: np.ndarray
    bias: np.ndarray


def fuse_lstm(graph: Graph, loop: Operator) -> bool:
    """Needs first states of zero, a fixed number of steps, and no reader of the last cell state."""
    _, body = loop_of(loop)
    is_static = all(x.static_shape is not None and not x.quantization for x in (*loop.inputs, *body.arrays.values()))
    cell = next(_cells(body), None) if is_static and not loop.kind.is_stateful else None
    steps = sequences.counters_by_step(loop) if cell else None
    if cell is None or not steps:
        return False
    if any(loop.inputs[body.inputs.index(x)].scalar() != 0 for x in (cell.hidden, cell.cell)):
        return False
    gates = [gate for logits in cell.logits if (gate := _gate(logits, cell, loop, steps))]
    if len(gates) < len(cell.logits) or len(affine.summed([gate.of_input for gate in gates])) > 1:
        return False
    layout = sequences.layout_of(gates[0].of_input, len(steps))
    read = {position: _steps_held(position, cell, body, steps) for position, y in enumerate(loop.outputs) if y.uses}
    if layout is None or None in read.values():
        return False

    graph.anchor, g = loop, Builder(graph)
    hidden, cell_state = (cleared_state(graph, (cell.batch, len(gates[0].bias)), loop.origin) for _ in range(2))
    operands = LstmOperands(
        layout.sequence(g, gates[0].of_input),
        [g.constant(gate.of_input.weights) for gate in gates],
        [g.constant(gate.recurrent_weights) for gate in gates],
        [g.constant(gate.bias) for gate in gates],
        hidden,
        cell_state,
    )
    history = graph.add(lstm_kind(graph, operands, layout.is_time_major, cell.clip), *operands.in_order(graph))
    for position, held in read.items():
        assert held is not None
        old = loop.outputs[position]
        graph.redirect(old, g.reshape(_select(g, history, layout, held), costs.smallest_shape(old)))
    graph.remove(loop)
    graph.sort()
    return True


def _unreshaped(x: Array) -> Array:
    while op := made_by(x, ops.Reshaping):
        x = op.inputs[0]
    return x


def _operands(x: Array, kind: type[ops.Binary]) -> list[tuple[Array, Array]]:
    """Both ways to read `x` as this operator's result, without broadcasting."""
    op = made_by(_unreshaped(x), kind)
    return either_way(op) if op and all(each.size == x.size for each in op.inputs) else []


def _cells(body: Graph) -> Iterator[_Cell]:
    """Tries each variable as the hidden state. One that only repeats it, for the loop's result, has no reader."""
    next_values = {x: _unreshaped(result) for x, result in zip(body.inputs, body.outputs, strict=True)}
    for hidden, next_hidden in next_values.items():
        if hidden.dtype != FLOAT32 or hidden.rank < 2 or not hidden.uses or not hidden.size:
            continue
        for output_gate, squashed in _operands(next_hidden, ops.Mul):
            tanh = made_by(_unreshaped(squashed), ops.Tanh)
            if tanh is None:
                continue
            next_cell = _unreshaped(tanh.inputs[0])
            total, clip = _unclipped(next_cell)
            for cell, gates in _cell_updates(total):
                kinds = ops.Logistic, ops.Logistic, ops.Tanh, ops.Logistic
                batch = costs.smallest_shape(hidden)[0]
                found = [_logits(x, kind, batch) for x, kind in zip((*gates, output_gate), kinds, strict=True)]
                logits = [each for each in found if each]
                if next_values.get(cell) is next_cell and len(logits) == len(found):
                    yield _Cell(hidden, cell, next_hidden, logits, clip)


def _cell_updates(total: Array) -> Iterator[tuple[Array, tuple[Array, Array, Array]]]:
    """Each way to read it as `forget * cell + input * candidate`: the cell, and those gates in the builtin's order."""
    for kept, written in _operands(total, ops.Add):
        for forget_gate, cell in _operands(kept, ops.Mul):
            for input_gate, candidate in _operands(written, ops.Mul):
                yield _unreshaped(cell), (input_gate, forget_gate, candidate)


def _unclipped(x: Array) -> tuple[Array, float]:
    """What was clipped to plus and minus a whole number, as Vela needs, and that number; or else `x` and 0."""
    bounds, source = {}, x
    while (op := made_by(source, ops.Extremum)) and type(op.kind) not in bounds and (found := with_scalar(op)):
        source, bounds[type(op.kind)] = found
    limit = float(bounds.get(ops.Minimum, 0))
    return (source, limit) if limit > 0 and limit.is_integer() and bounds.get(ops.Maximum) == -limit else (x, 0)


def _logits(gate: Array, activation: type[ops.Builtin], batch: int) -> Term | None:
    """What the activation was applied to. It may have been applied to several gates at once, and then cut up."""
    terms, bias = affine.trace(affine.whole(gate, batch))
    op = made_by(terms[0].source, activation) if len(terms) == 1 and not np.any(bias) else None
    if op is None:
        return None
    choice = terms[0].weights
    is_choice = np.isin(choice, (0, 1)).all() and (choice.sum(1) == 1).all()
    return terms[0]._replace(source=op.inputs[0]) if is_choice else None


def _gate(logits: Term, cell: _Cell, loop: Operator, steps: list[Counters]) -> _Gate | None:
    """Needs logits that are affine in the hidden state and in one sequence's current row."""
    units = len(logits.weights)
    terms, bias = affine.trace(logits)
    recurrent_weights, of_inputs = np.zeros((units, units), FLOAT32), list[Term]()
    for term in terms:
        if term.source is cell.hidden and np.array_equal(term.rows, np.arange(cell.batch)) and term.width == units:
            recurrent_weights = term.weights
        elif outer := _over_all_steps(term, loop, steps):
            traced = affine.trace(outer, affine.before_projection)
            of_inputs, bias = of_inputs + traced.terms, bias + traced.bias
        else:
            return None
    of_inputs = affine.summed(of_inputs)
    return _Gate(of_inputs[0], recurrent_weights, np.asarray(bias, FLOAT32)) if len(of_inputs) == 1 else None


def _over_all_steps(term: Term, loop: Operator, steps: list[Counters]) -> Term | None:
    """A term on the current row of a sequence, as one on the sequence."""
    found = sequences.gathered_from(term.source, loop)
    times = sequences.values_by_step(found[1], steps) if found else None
    if found is None or times is None or times.min() < 0 or times.max() >= costs.smallest_shape(found[0])[0]:
        return None
    rows_per_step = costs.element_count(term.source) // term.width
    return term._replace(source=found[0], rows=np.ravel(times * rows_per_step + term.rows))


def _steps_held(position: int, cell: _Cell, body: Graph, steps: list[Counters]) -> range | None:
    """The steps whose hidden states a result of the loop holds, in its order."""
    result, count = _unreshaped(body.outputs[position]), len(steps)
    if result is cell.next_hidden:
        return range(count - 1, count)
    update = made_by(result, ops.DynamicUpdateSlice)
    if update is None:
        return None
    history, row, corner = update.inputs
    if history is not body.inputs[position] or _unreshaped(row) is not cell.next_hidden:
        return None
    corners = sequences.values_by_step(corner, steps)
    if corners is None or corners[:, 1:].any() or history.shape != (count, *row.shape[1:]) or row.shape[0] != 1:
        return None
    return next((order for order in (range(count), range(count)[::-1]) if list(order) == list(corners[:, 0])), None)


def _select(g: Builder, history: Array, layout: Layout, held: range) -> Array:
    """Those steps of the builtin's result, with time first."""
    if len(held) == 1:
        corner, sizes = [0, 0, 0], list(costs.smallest_shape(history))
        corner[layout.time_axis], sizes[layout.time_axis] = held[0], 1
        return g.add(ops.Slice(), history, corner, sizes)
    return layout.time_first(g, g.add(ops.Reverse(), history, [layout.time_axis]) if held.step < 0 else history)
