"""TF1's fused recurrent cells."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32
from toco_py.transforms.control_flow.functional import loop
from toco_py.transforms.lower.registry import Lowering, lowers


def _gates(g: Lowering, x: Array, state: Array, weights: Array, bias: Array) -> Array:
    return g.plus(g.add(ops.BatchMatMul(), g.concat([x, state], 1), weights), bias)


@lowers("LSTMBlockCell")
def lstm_cell(
    g: Lowering,
    x: Array,
    cell: Array,
    state: Array,
    weights: Array,
    *peepholes_and_bias: Array,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Array]:
    *peepholes, bias = peepholes_and_bias

    def gate(logits: Array, seen: Array, peephole: Array) -> Array:
        return g.add(ops.Logistic(), g.plus(logits, g.mul(seen, peephole)) if use_peephole else logits)

    write, second, third, show = g.split(_gates(g, x, state, weights, bias), 4, 1)
    candidate, keep = (third, second) if g.op == "BlockLSTMV2" else (second, third)
    write, keep = gate(write, cell, peepholes[0]), gate(g.plus(keep, forget_bias), cell, peepholes[1])
    candidate = g.add(ops.Tanh(), candidate)
    cell = g.plus(g.mul(candidate, write), g.mul(cell, keep))
    if cell_clip > 0:
        cell = g.clip(cell, -cell_clip, cell_clip)
    show, squashed = gate(show, cell, peepholes[2]), g.add(ops.Tanh(), cell)
    return [write, cell, keep, show, candidate, squashed, g.mul(squashed, show)]


@lowers("BlockLSTM", "BlockLSTMV2")
def lstm_sequence(
    g: Lowering,
    length: Array,
    sequence: Array,
    cell: Array,
    state: Array,
    *parameters: Array,
    cell_clip: float,
    use_peephole: bool,
    forget_bias: float = 0.0,
) -> list[Array]:
    """Steps beyond `length` are zeros. Results that nothing reads leave the loop when it is simplified."""
    zeros = g.zeros([g.dim(sequence, 0), *g.sizes(state)], state.dtype)

    def step(inner: Lowering, arguments: list[Array]) -> Sequence[Array]:
        (time, cell, state), histories, (_, sequence, *parameters) = arguments[:3], arguments[3:10], arguments[10:]
        x = inner.gather(sequence, time)
        results = lstm_cell(
            inner, x, cell, state, *parameters, forget_bias=forget_bias, cell_clip=cell_clip, use_peephole=use_peephole
        )
        corner = inner.vector([time, 0, 0])
        pairs = zip(histories, results, strict=True)
        written = [inner.add(ops.DynamicUpdateSlice(), rows, inner.expand(y, 0), corner) for rows, y in pairs]
        return [inner.plus(time, 1), results[1], results[6], *written]

    def has_steps_left(inner: Lowering, arguments: list[Array]) -> Sequence[Array]:
        return [inner.less(arguments[0], arguments[10])]

    captured = [g.cast(length, INT32), sequence, *parameters]
    return loop(g, has_steps_left, step, [g.array(0), cell, state, *[zeros] * 7], captured)[3:]


@lowers("GRUBlockCell")
def gru_cell(
    g: Lowering, x: Array, state: Array, gate_weights: Array, weights: Array, gate_bias: Array, bias: Array
) -> list[Array]:
    reset, keep = g.split(g.add(ops.Logistic(), _gates(g, x, state, gate_weights, gate_bias)), 2, 1)
    candidate = g.add(ops.Tanh(), _gates(g, x, g.mul(state, reset), weights, bias))
    return [reset, keep, candidate, g.plus(g.mul(keep, g.sub(state, candidate)), candidate)]
