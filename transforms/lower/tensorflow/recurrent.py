"""Fused recurrent cells: TF1's, and cuDNN's."""

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.tensorflow.cudnn import CUDNN_OPS
from toco_py.model import Array, Dim
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.recurrent import LstmGates, gru_update, lstm_step, recur
from toco_py.transforms.folding import known_value
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.match import made_by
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


_CUDNN_GATES = {"lstm": [0, 1, 2, 3], "gru": [1, 0, 2]}  # NVIDIA's order, as places in Keras's


@lowers(*CUDNN_OPS, also_reads=["dropout", "seed", "seed2", "is_training"])
def cudnn_layer(
    g: Lowering,
    sequence: Array,
    hidden: Array,
    cell: Array,
    parameters: Array,
    lengths: Array | None = None,
    *,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    keras_gates: list[int],
    num_proj: int = 0,
    time_major: bool = True,
) -> list[Array]:
    """One layer in one direction, as Keras uses it. Steps beyond a length give zeros, and keep the states."""
    layer_axis = 0 if time_major else 1
    is_plain = (input_mode, direction, num_proj, hidden.shape[layer_axis]) == ("linear_input", "unidirectional", 0, 1)
    if rnn_mode not in _CUDNN_GATES or not is_plain:
        raise NodeError("only one layer of LSTM or GRU in one direction is known. Export it on a machine without a GPU")
    sequence = sequence if time_major else g.move_axis(sequence, 1, 0)
    states = [g.squeeze(state, layer_axis) for state in ([hidden, cell] if rnn_mode == "lstm" else [hidden])]
    depth, units = (static_size(x.shape[-1], "the width of its weights") for x in (sequence, hidden))
    gates = keras_gates or _CUDNN_GATES[rnn_mode]
    rows = len(gates) * units
    values = known_value(parameters)
    if values is None or values.shape != (rows * (depth + units + 2),):
        raise NodeError("its weights are not those of one constant layer. Export it on a machine without a GPU")
    parts = np.split(values, np.cumsum([rows * depth, rows * units, rows]))
    kernel, recurrence, bias, recurrent_bias = (
        each.reshape(len(gates), -1)[np.argsort(gates)].ravel() for each in parts
    )

    def linear(inner: Builder, x: Array, weights: np.ndarray, offsets: np.ndarray) -> Array:
        return inner.plus(inner.dense(x, inner.constant(weights.reshape(rows, -1))), offsets)

    def advance(inner: Builder, x: Array, before: list[Array]) -> list[Array]:
        if rnn_mode == "lstm":
            recalled = inner.dense(before[0], inner.constant(recurrence.reshape(rows, units)))
            logits = inner.plus(linear(inner, x, kernel, bias + recurrent_bias), recalled)
            result = lstm_step(inner, LstmGates(*inner.split(logits, 4, 1)), before[1])
            return [result.hidden, result.cell]
        given = inner.split(linear(inner, x, kernel, bias), 3, 1)
        recalls = inner.split(linear(inner, before[0], recurrence, recurrent_bias), 3, 1)
        keep, reset = (inner.add(ops.Logistic(), inner.plus(given[at], recalls[at])) for at in (0, 1))
        candidate = inner.add(ops.Tanh(), inner.plus(given[2], inner.mul(reset, recalls[2])))
        return [gru_update(inner, keep, before[0], candidate)]

    def step(
        inner: Builder, current: list[Array], before: list[Array], _: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        after = advance(inner, current[0], before)
        if len(current) == 1:
            return after, after[:1]
        kept = [inner.where(current[1], new, old) for new, old in zip(after, before, strict=True)]
        return kept, [inner.where(current[1], after[0], 0)]

    steps, batch, _ = g.sizes(sequence)
    sequences = [sequence]
    if lengths and not _are_all(lengths, sequence.shape[0]):
        sequences.append(g.less(g.expand(g.range(steps), 1, 2), g.expand(lengths, 1)))
    states, (outputs,) = recur(g, step, sequences, states, [g.zeros([steps, batch, units], sequence.dtype)])
    return [outputs if time_major else g.move_axis(outputs, 0, 1), *(g.expand(state, layer_axis) for state in states)]


def _are_all(lengths: Array, length: Dim) -> bool:
    fill = made_by(lengths, ops.Fill)
    return fill.inputs[1].values() == [length] if fill else lengths.scalar() == length
