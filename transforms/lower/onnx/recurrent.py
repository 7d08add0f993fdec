"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import special
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.products import matrix_product
from toco_py.transforms.compose.recurrent import Activation, LstmGates, gru_update, lstm_step, recur, sigmoid, tanh
from toco_py.transforms.lower.onnx import activations as plain
from toco_py.transforms.lower.onnx.attention import join_heads, split_heads, usual_scale
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, chosen, is_wanted, widened
from toco_py.transforms.lower.onnx.retired import affine, scaled_tanh
from toco_py.transforms.resolve.lowering import Lowering

_ATTRIBUTES = ("activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "layout")
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each activation, with the defaults of the parameters that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "sigmoid": (sigmoid, {}),
    "tanh": (tanh, {}),
    "relu": (lambda g, x: g.add(ops.Relu(), x), {}),
    "softsign": (special.softsign, {}),
    "softplus": (special.softplus, {}),
    "leakyrelu": (plain.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (plain.thresholded_relu, {"alpha": 1.0}),
    "elu": (plain.elu, {"alpha": 1.0}),
    "hardsigmoid": (plain.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (affine, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
}
# Given the input's part of the logits, the states, the parameters and the activations: the next states, hidden first.
_Cell = Callable[[Builder, Array, list[Array], list[Array], list[Activation]], list[Array]]


class _Layer(NamedTuple):
    """Each array has an entry for each direction."""

    cell: _Cell
    default_activations: list[str]
    input_weights: Array
    input_bias: Array
    parameters: list[Array]  # the recurrent weights first
    first_states: list[Array | None]


def _activations(g: Lowering, defaults: list[str]) -> list[Activation]:
    lists = {name: iter(g.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in g.attributes.get("activations") or defaults:
        function, parameters = chosen("activation", name.lower(), _ACTIVATIONS)
        functions.append(partial(function, **{key: next(lists[key], value) for key, value in parameters.items()}))
    if len(functions) < len(defaults):
        raise NodeError(f"it names {len(functions)} activations, not {len(defaults)}. Check that the source model runs")
    return functions


def _clipped(g: Lowering, activation: Activation) -> Activation:
    limit = g.attributes.get("clip")
    return activation if limit is None else lambda inner, x: activation(inner, inner.clip(x, -limit, limit))


def _times(g: Builder, x: Array, weights: Array) -> Array:
    return matrix_product(g, x, weights, transpose_b=True)


def _run(g: Lowering, layer: _Layer, x: Array, lengths: Array | None) -> list[Array | None]:
    """All the hidden states, and then the last of each state."""
    directions = chosen("direction", g.attributes.get("direction", "forward"), _IS_REVERSED)
    is_batch_first, count = bool(g.attributes.get("layout")), len(layer.default_activations)
    activations = _activations(g, layer.default_activations * len(directions))
    g.assume(x, None, None, None)
    if x.rank != 3:
        raise NodeError(f"its input has rank {x.rank}, not 3. Check that the source model runs")
    x = g.move_axis(x, 1, 0) if is_batch_first else x
    lengths = lengths and as_int32(g, lengths)
    if lengths and lengths.scalar() == x.shape[0]:
        lengths = None
    zeros = g.zeros([g.dim(x, 1), g.dim(layer.parameters[0], 2)], x.dtype)
    histories, last_states = [], []
    for index, is_reversed in enumerate(directions):
        weights, bias, *parameters = (
            g.take(y, 0, index) for y in (layer.input_weights, layer.input_bias, *layer.parameters)
        )
        states = [g.take(first, int(is_batch_first), index) if first else zeros for first in layer.first_states]
        cell = partial(_with_activations, layer.cell, activations[index * count : (index + 1) * count])
        last, history = _one_direction(
            g, cell, g.plus(_times(g, x, weights), bias), states, parameters, lengths, is_reversed
        )
        histories += history
        last_states.append(last)
    hidden = g.stack(histories, 1) if histories else None
    if hidden and is_batch_first:
        hidden = g.transpose(hidden, [2, 0, 1, 3])
    return [hidden, *(g.stack(each, int(is_batch_first)) for each in zip(*last_states, strict=True))]


def _with_activations(
    cell: _Cell, activations: list[Activation], g: Builder, row: Array, states: list[Array], parameters: list[Array]
) -> list[Array]:
    return cell(g, row, states, parameters, activations)


def _one_direction(
    g: Lowering,
    cell: Callable[[Builder, Array, list[Array], list[Array]], list[Array]],
    logits: Array,
    states: list[Array],
    parameters: list[Array],
    lengths: Array | None,
    is_reversed: bool,
) -> tuple[list[Array], list[Array]]:
    """Beyond a sample's length its states stay as they are, and its outputs are zeros."""
    steps, batch, _ = g.sizes(logits)
    histories = [g.zeros([steps, batch, g.dim(states[0], 1)], logits.dtype)] if is_wanted(g, 0) else []
    masks = [g.expand(g.less(g.expand(g.range(steps), 1), lengths), 2)] if lengths else []

    def step(
        inner: Builder, rows: list[Array], states: list[Array], fixed: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        next_states = cell(inner, rows[0], states, fixed)
        output = next_states[0]
        if masks:
            next_states = [inner.where(rows[1], new, old) for new, old in zip(next_states, states, strict=True)]
            output = inner.where(rows[1], output, 0)
        return next_states, [output] if histories else []

    last, histories = recur(g, step, [logits, *masks], states, histories, parameters, is_reversed=is_reversed)
    if lengths:  # onnxruntime gives zeros for a sample without steps
        last = [g.where(g.expand(g.less(0, lengths), 1), state, 0) for state in last]
    return last, histories


def _biases(g: Builder, weights: Array, bias: Array | None) -> list[Array]:
    """The input's, and the hidden state's."""
    return g.split(bias, 2, 1) if bias else [g.zeros(g.sizes(weights)[:2], weights.dtype)] * 2


@lowers("RNN", also_reads=_ATTRIBUTES)
def simple_rnn(
    g: Lowering,
    x: Array,
    weights: Array,
    recurrent_weights: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
) -> list[Array | None]:
    def cell(b: Builder, row: Array, states: list[Array], fixed: list[Array], each: list[Activation]) -> list[Array]:
        return [_clipped(g, each[0])(b, b.plus(row, _times(b, states[0], fixed[0])))]

    layer = _Layer(cell, ["Tanh"], weights, g.plus(*_biases(g, weights, bias)), [recurrent_weights], [hidden])
    return _run(g, layer, x, lengths)


@lowers("GRU", also_reads=_ATTRIBUTES)
def gru(
    g: Lowering,
    x: Array,
    weights: Array,
    recurrent_weights: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    linear_before_reset: int = 0,
) -> list[Array | None]:
    """The order is the update gate, the reset gate, the candidate."""
    gate_count = 2 * static_size(recurrent_weights.shape[2], "the size of the hidden state")

    def parts(b: Builder, y: Array, axis: int) -> tuple[Array, Array]:
        return b.slice(y, axis, None, gate_count), b.slice(y, axis, gate_count, None)

    def cell(b: Builder, row: Array, states: list[Array], fixed: list[Array], each: list[Activation]) -> list[Array]:
        (state,), (of_gates, of_candidate) = states, (_clipped(g, activation) for activation in each)
        gates_of_input, candidate_of_input = parts(b, row, 1)
        if linear_before_reset:
            gates_of_state, candidate_of_state = parts(b, b.plus(_times(b, state, fixed[0]), fixed[1]), 1)
            keep, reset = b.split(of_gates(b, b.plus(gates_of_input, gates_of_state)), 2, 1)
            candidate_of_state = b.mul(reset, candidate_of_state)
        else:
            gate_weights, candidate_weights = parts(b, fixed[0], 0)
            keep, reset = b.split(of_gates(b, b.plus(gates_of_input, _times(b, state, gate_weights))), 2, 1)
            candidate_of_state = _times(b, b.mul(reset, state), candidate_weights)
        return [gru_update(b, keep, state, of_candidate(b, b.plus(candidate_of_input, candidate_of_state)))]

    input_bias, recurrent_bias = _biases(g, weights, bias)
    input_bias = input_bias if linear_before_reset else g.plus(input_bias, recurrent_bias)
    layer = _Layer(cell, ["Sigmoid", "Tanh"], weights, input_bias, [recurrent_weights, recurrent_bias], [hidden])
    return _run(g, layer, x, lengths)


@lowers("LSTM", also_reads=_ATTRIBUTES)
def lstm(
    g: Lowering,
    x: Array,
    weights: Array,
    recurrent_weights: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int = 0,
) -> list[Array | None]:
    """The order is the input gate, the output gate, the forget gate, the candidate."""
    if input_forget and {name.lower() for name in g.attributes.get("activations", ())[::3]} - {"sigmoid"}:
        raise NodeError("it couples gates that are no sigmoids. Export it without input_forget")

    def cell(b: Builder, row: Array, states: list[Array], fixed: list[Array], each: list[Activation]) -> list[Array]:
        write, show, keep, candidate = b.split(b.plus(row, _times(b, states[0], fixed[0])), 4, 1)
        gains = [b.split(fixed[1], 3, 0)[index] for index in (0, 2, 1)] if peepholes else []
        if input_forget:  # 1 - sigmoid(x) is sigmoid(-x)
            keep = b.add(ops.Neg(), write)
            gains[1:2] = [b.add(ops.Neg(), gain) for gain in gains[:1]]
        activations = _clipped(g, each[0]), _clipped(g, each[1]), each[2]
        step = lstm_step(b, LstmGates(write, keep, candidate, show), states[1], gains, activations=activations)
        return [step.hidden, step.cell]

    parameters = [recurrent_weights, peepholes] if peepholes else [recurrent_weights]
    whole_bias = g.plus(*_biases(g, weights, bias))
    return _run(
        g, _Layer(cell, ["Sigmoid", "Tanh", "Tanh"], weights, whole_bias, parameters, [hidden, memory]), x, lengths
    )


@lowers("LinearAttention", also_reads=["chunk_size"])  # a hint for kernels
def linear_attention(
    g: Lowering,
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    rate: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
) -> list[Array | None]:
    """The state is a matrix for each head, from keys to values."""
    needs = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}
    if chosen("update_rule", update_rule, needs) != (decay is not None, rate is not None):
        raise NodeError(f"its inputs do not fit the rule {update_rule!r}. Check that the source model runs")
    heads, (batch, steps, _) = v_num_heads or kv_num_heads, g.sizes(query)

    def by_head(x: Array, count: int) -> Array:
        """[time, batch, state's head, rows, depth], where several query heads may read one state."""
        x = split_heads(g, widened(g, x), count)
        if count < heads:
            x = g.gather(x, g.add(ops.FloorDiv(), g.range(heads), heads // count), 2)
        rows = max(count // heads, 1)
        return g.move_axis(g.reshape(x, [batch, steps, heads, rows, g.dim(x, 3)]), 1, 0)

    queries, keys, values = by_head(query, q_num_heads), by_head(key, kv_num_heads), by_head(value, heads)
    queries = g.mul(queries, scale or usual_scale(keys))
    extras = [g.add(ops.Exp(), g.move_axis(by_head(decay, heads), 4, 3))] if decay else []
    extras += [g.expand(g.move_axis(widened(g, rate), 1, 0), 3, 4)] if rate else []
    state_sizes = [batch, heads, g.dim(keys, 4), g.dim(values, 4)]
    histories = [g.zeros([*g.sizes(queries)[:4], g.dim(values, 4)], FLOAT32)]
    histories += [g.zeros([steps, *state_sizes], FLOAT32)] if is_wanted(g, 2) else []

    def step(b: Builder, rows: list[Array], states: list[Array], _: list[Array]) -> tuple[list[Array], list[Array]]:
        own_query, own_key, update = rows[:3]
        state = b.mul(states[0], rows[3]) if decay else states[0]
        if rate:
            update = b.mul(rows[-1], b.sub(update, b.add(ops.BatchMatMul(), own_key, state)))
        state = b.plus(state, b.mul(b.move_axis(own_key, 3, 2), update))
        return [state], [b.add(ops.BatchMatMul(), own_query, state), state][: len(histories)]

    first = widened(g, past) if past else g.zeros(state_sizes, FLOAT32)
    (last,), (outputs, *states) = recur(g, step, [queries, keys, values, *extras], [first], histories)
    outputs = g.reshape(g.move_axis(outputs, 0, 1), [batch, steps, max(heads, q_num_heads), g.dim(values, 4)])
    kept = [g.cast(y, (past or query).dtype) for y in (last, *(g.move_axis(y, 0, 1) for y in states))]
    return [g.cast(join_heads(g, outputs), query.dtype), *kept]
