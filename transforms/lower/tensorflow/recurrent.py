"""TF1's fused recurrent cells."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.recurrent import LstmGates, gru_update, lstm_step, recur
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def _gates(g: Builder, x: Array, state: Array, weights: Array, bias: Array) -> Array:
    return g.plus(g.add(ops.BatchMatMul(), g.concat([x, state], 1), weights), bias)


def _lstm_results(
    g: Builder, op: str, operands: Sequence[Array], forget_bias: float, cell_clip: float, use_peephole: bool
) -> list[Array]:
    x, cell, state, weights, *peepholes, bias = operands
    write, second, third, show = g.split(_gates(g, x, state, weights, bias), 4, 1)
    candidate, keep = (third, second) if op == "BlockLSTMV2" else (second, third)
    logits = LstmGates(write, g.plus(keep, forget_bias), candidate, show)
    gates, cell, squashed, hidden = lstm_step(g, logits, cell, peepholes if use_peephole else (), cell_clip)
    return [gates.input, cell, gates.forget, gates.output, gates.candidate, squashed, hidden]


@lowers("LSTMBlockCell")
def lstm_cell(g: Lowering, *operands: Array, forget_bias: float, cell_clip: float, use_peephole: bool) -> list[Array]:
    return _lstm_results(g, g.op, operands, forget_bias, cell_clip, use_peephole)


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

    def step(
        inner: Builder, rows: list[Array], states: list[Array], fixed: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        results = _lstm_results(inner, g.op, [*rows, *states, *fixed], forget_bias, cell_clip, use_peephole)
        return [results[1], results[6]], results

    return recur(g, step, [sequence], [cell, state], [zeros] * 7, parameters, g.cast(length, INT32))[1]


@lowers("GRUBlockCell")
def gru_cell(
    g: Lowering, x: Array, state: Array, gate_weights: Array, weights: Array, gate_bias: Array, bias: Array
) -> list[Array]:
    reset, keep = g.split(g.add(ops.Logistic(), _gates(g, x, state, gate_weights, gate_bias)), 2, 1)
    candidate = g.add(ops.Tanh(), _gates(g, x, g.mul(state, reset), weights, bias))
    return [reset, keep, candidate, gru_update(g, keep, state, candidate)]
