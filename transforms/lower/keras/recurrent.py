"""Recurrent layers, their cells, and Bidirectional."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.importers.keras.layers import Layer, flatten
from toco_py.importers.keras.slots import RNN_LAYERS
from toco_py.model import Array
from toco_py.ops.source import Variable
from toco_py.schema.dtypes import BOOL, FLOAT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.arrays import merge_leading, static_size, trailing_ones
from toco_py.transforms.compose.convolutions import convolve
from toco_py.transforms.compose.recurrent import LstmGates, gru_update, lstm_step, recur
from toco_py.transforms.lower.keras.activations import activate
from toco_py.transforms.lower.keras.convolutions import as_given, channels_last, window_of
from toco_py.transforms.lower.keras.dialect import (
    apply_layer,
    choose,
    is_channels_first,
    layer_of,
    lowers,
    refusal,
    require,
    unwrapped,
)
from toco_py.transforms.resolve.dialect import Entry
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import read_variable, write_variable

_MOST_UNROLLED_STEPS = 10_000
_CELL_SETTINGS = (
    "units", "use_bias", "unit_forget_bias", "dropout", "recurrent_dropout", "implementation", "use_cudnn",
    "enable_caching_device", "filters", "kernel_size", "input_length", "input_dim",
)  # fmt: skip


class Cell(NamedTuple):
    """`step` gives the output and the next states. It may run in a subgraph, so it holds no array of this graph."""

    step: Callable[[Builder, Array, list[Array]], tuple[Array, list[Array]]]
    state_shapes: list[list[Size]]  # without the batch
    output_state: int = 0  # the state that equals the output


class Sweep(NamedTuple):
    """The settings with which a layer runs its cell."""

    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    stateful: bool = False
    unroll: bool = False
    time_major: bool = False
    zero_output_for_mask: bool = False


def _linear(g: Builder, x: Array, kernel: np.ndarray, bias: Array | None = None) -> Array:
    y = g.dense(x, g.constant(kernel.T))
    return y if bias is None else g.plus(y, bias.data)


def _simple_cell(
    g: Builder, *, kernel: Array, recurrent_kernel: Array, bias: Array | None = None, activation: Any
) -> Cell:
    def step(g: Builder, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        total = g.plus(_linear(g, x, kernel.data, bias), _linear(g, states[0], recurrent_kernel.data))
        hidden = activate(g, total, activation)
        return hidden, [hidden]

    return Cell(step, [[g.dim(recurrent_kernel, 0)]])


def _lstm_gates(g: Builder, logits: Array, cell: Array, of_gates: Any, of_values: Any) -> tuple[Array, list[Array]]:
    squash = partial(activate, activation=of_values)
    activations = partial(activate, activation=of_gates), squash, squash
    result = lstm_step(g, LstmGates(*g.split(logits, 4, -1)), cell, activations=activations)
    return result.hidden, [result.hidden, result.cell]


def _lstm_cell(
    g: Builder,
    *,
    kernel: Array,
    recurrent_kernel: Array,
    bias: Array | None = None,
    activation: Any,
    recurrent_activation: Any,
) -> Cell:
    def step(g: Builder, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        logits = g.plus(_linear(g, x, kernel.data, bias), _linear(g, states[0], recurrent_kernel.data))
        return _lstm_gates(g, logits, states[1], recurrent_activation, activation)

    return Cell(step, [[g.dim(recurrent_kernel, 0)]] * 2)


def _gru_cell(
    g: Builder,
    *,
    kernel: Array,
    recurrent_kernel: Array,
    bias: Array | None = None,
    activation: Any,
    recurrent_activation: Any,
    reset_after: bool = False,
) -> Cell:
    """The columns are those of the update gate, the reset gate and the candidate."""
    recurrence, units = recurrent_kernel.data, len(recurrent_kernel.data)
    input_bias, recurrent_bias = map(g.constant, bias.data) if bias and reset_after else (bias, None)

    def step(g: Builder, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        (state,) = states
        from_input = g.split(_linear(g, x, kernel.data, input_bias), 3, -1)
        if reset_after:
            from_state = g.split(_linear(g, state, recurrence, recurrent_bias), 3, -1)
        else:
            from_state = g.split(_linear(g, state, recurrence[:, : 2 * units]), 2, -1)
        keep, reset = (activate(g, g.plus(from_input[at], from_state[at]), recurrent_activation) for at in (0, 1))
        if reset_after:
            recalled = g.mul(reset, from_state[2])
        else:
            recalled = _linear(g, g.mul(reset, state), recurrence[:, 2 * units :])
        hidden = gru_update(g, keep, state, activate(g, g.plus(from_input[2], recalled), activation))
        return hidden, [hidden]

    return Cell(step, [[units]])


def _from_cudnn(g: Builder, gates: int, **kernels: Array) -> dict[str, Any]:
    """cuDNN reads the block of each gate as a matrix with a row for each unit, and knows no other activations."""

    def in_keras_order(kernel: Array) -> Array:
        blocks = np.hsplit(kernel.data, gates)
        return g.constant(np.hstack([block.reshape(block.shape[::-1]).T for block in blocks]))

    ordered = {role: in_keras_order(kernel) for role, kernel in kernels.items()}
    return {**ordered, "activation": "tanh", "recurrent_activation": "sigmoid"}


def _cudnn_lstm_cell(g: Builder, *, kernel: Array, recurrent_kernel: Array, bias: Array) -> Cell:
    settings = _from_cudnn(g, 4, kernel=kernel, recurrent_kernel=recurrent_kernel)
    return _lstm_cell(g, bias=g.plus(*g.split(bias, 2, 0)), **settings)


def _cudnn_gru_cell(g: Builder, *, kernel: Array, recurrent_kernel: Array, bias: Array) -> Cell:
    settings = _from_cudnn(g, 3, kernel=kernel, recurrent_kernel=recurrent_kernel)
    return _gru_cell(g, bias=g.reshape(bias, [2, -1]), reset_after=True, **settings)


def _stacked(cells: Sequence[Cell]) -> Cell:
    def step(g: Builder, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        done: list[Array] = []
        for cell in cells:
            x, own = cell.step(g, x, states[len(done) :][: len(cell.state_shapes)])
            done += own
        return x, done

    shapes = [shape for cell in cells for shape in cell.state_shapes]
    return Cell(step, shapes, len(shapes) - len(cells[-1].state_shapes) + cells[-1].output_state)


def _convolutional_cell(
    g: Builder,
    sequence: Array,
    *,
    kernel: Array,
    recurrent_kernel: Array,
    bias: Array | None = None,
    strides: Any,
    padding: str,
    dilation_rate: Any,
    activation: Any,
    recurrent_activation: Any,
) -> tuple[Cell, Array]:
    """Also gives the input's share of the gates, for all steps at once. Channels are last."""
    window = window_of(g, kernel.shape[:-2], strides, padding, dilation_rate)
    projected = convolve(window, merge_leading(g, sequence, 2), kernel)
    projected = with_bias(g, projected, bias)

    def step(g: Builder, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        recalled = convolve(window_of(g, kernel.shape[:-2], 1, "same"), states[0], g.constant(recurrent_kernel.data))
        return _lstm_gates(g, g.plus(x, recalled), states[1], recurrent_activation, activation)

    cell = Cell(step, [[*g.sizes(projected)[1:-1], g.dim(recurrent_kernel, -2)]] * 2)
    return cell, g.reshape(projected, [*g.sizes(sequence)[:2], *g.sizes(projected)[1:]])


def _entry(function: Any, *also_reads: str) -> Entry:
    return Entry.of(function, also_reads=(*_CELL_SETTINGS, *Sweep._fields, *also_reads))


_CELLS = {
    name + suffix: _entry(function)
    for name, function in {"SimpleRNN": _simple_cell, "LSTM": _lstm_cell, "GRU": _gru_cell}.items()
    for suffix in ("", "Cell")
} | {"CuDNNLSTM": _entry(_cudnn_lstm_cell), "CuDNNGRU": _entry(_cudnn_gru_cell)}
_CONVOLUTIONAL_CELL = _entry(_convolutional_cell, "data_format")
_OWN_CELL = _entry(lambda g, cell: cell)


def _cell_of(g: Builder, layer: Layer, kwargs: dict[str, Any]) -> Cell:
    if layer.class_name == "RNN":
        made = [_cell_of(g, layer.children["cell"], {})]
    elif layer.class_name == "StackedRNNCells":
        made = [_stacked([_cell_of(g, each, {}) for each in layer.members])]
    elif layer.class_name in _CELLS:
        made = []
    else:
        raise refusal(f"the class {layer.class_name} of its cell is not known")
    cell: Cell = apply_layer(g, layer, made, kwargs, _OWN_CELL if made else _CELLS[layer.class_name])
    return cell


def _masked(cell: Cell, zeroes_output: bool, carries_output: bool) -> Callable[..., tuple[Array, list[Array]]]:
    """A masked step keeps the states, and repeats the last output or gives zeros. That may be one more state."""

    def step(g: Builder, x: Array, states: list[Array], is_valid: Array) -> tuple[Array, list[Array]]:
        count = len(cell.state_shapes)
        output, fresh = cell.step(g, x, states[:count])
        kept = [g.where(is_valid, new, old) for new, old in zip(fresh, states, strict=False)]
        if not carries_output:
            return g.where(is_valid, output, 0) if zeroes_output else kept[cell.output_state], kept
        output = g.where(is_valid, output, 0 if zeroes_output else states[count])
        return output, [*kept, output]

    return step


def _run(g: Builder, cell: Cell, sweep: Sweep, x: Array, mask: Array | None, given: list[Array]) -> list[Array]:
    """The output, in the order of the input's steps, and the last states. Time is the first axis."""
    batch, count = g.dim(x, 1), len(cell.state_shapes)
    output_shape = [batch, *cell.state_shapes[cell.output_state]]
    states = given or [g.zeros([batch, *shape], FLOAT32) for shape in cell.state_shapes]
    if len(states) != count:
        raise refusal(f"it is given {len(states)} states, and has {count}")
    sequences, step = [x], cell.step
    if mask:
        sequences.append(trailing_ones(g, g.cast(mask, BOOL), len(output_shape) + 1 - mask.rank))
        carries_output = not sweep.return_sequences if sweep.zero_output_for_mask else bool(given)
        step = _masked(cell, sweep.zero_output_for_mask, carries_output)
        states = [*states, g.zeros(output_shape, FLOAT32)] if carries_output else states

    def advance(g: Builder, rows: list[Array], states: list[Array], _: list[Array]) -> tuple[list[Array], list[Array]]:
        output, states = step(g, rows[0], states, *rows[1:])
        return states, [output] if sweep.return_sequences else []

    if sweep.unroll and isinstance(steps := x.shape[0], int) and 0 < steps <= _MOST_UNROLLED_STEPS:
        states, histories = _unrolled(g, advance, sequences, states, sweep.go_backwards)
    else:
        empty = [g.zeros([g.dim(x, 0), *output_shape], FLOAT32)] if sweep.return_sequences else []
        states, histories = recur(g, advance, sequences, states, empty, is_reversed=sweep.go_backwards)
    last = states[count] if len(states) > count else states[cell.output_state]
    return [histories[0] if histories else last, *states[:count]]


def _unrolled(
    g: Builder, advance: Callable[..., Any], sequences: list[Array], states: list[Array], is_reversed: bool
) -> tuple[list[Array], list[Array]]:
    steps = static_size(sequences[0].shape[0], "the length of its sequence")
    rows = [g.add_all(ops.Unpack(num=steps, axis=0), each) for each in sequences]
    collected: list[list[Array]] = [[]] * steps
    for time in reversed(range(steps)) if is_reversed else range(steps):
        states, collected[time] = advance(g, [each[time] for each in rows], states, [])
    return states, [g.stack(history) for history in zip(*collected, strict=True)]


def _state_handles(g: Builder, layer: Layer, cell: Cell, batch: Size) -> list[Array]:
    for index, sizes in enumerate(cell.state_shapes):
        shape = tuple(static_size(size, "the shape of its state") for size in (batch, *sizes))
        if index not in layer.states or layer.states[index].shape != shape:
            name = f"{g.graph.anchor and g.graph.anchor.origin}/{layer.name}/state_{index}"
            layer.states[index] = Variable(name, FLOAT32, shape, False, partial(np.zeros, shape, FLOAT32))
            layer.states[index].is_written = True
    return [variable.handle(g.graph) for variable in layer.states.values()]


def _apply_recurrent(
    g: Lowering, layer: Layer, x: Array, given: list[Array], mask: Array | None, sweep: Sweep, kwargs: dict[str, Any]
) -> list[Array]:
    """The output, in the order of the input's steps, and the last states."""
    x, layout = g.cast(x, FLOAT32), layer.settings.get("data_format")
    if layer.class_name.startswith("ConvLSTM"):
        images = g.move_axis(x, 2, -1) if is_channels_first(layout) else x
        cell, x = apply_layer(g, layer, [images], kwargs, _CONVOLUTIONAL_CELL)
        given = [channels_last(g, state, layout) for state in given]
    else:
        cell = _cell_of(g, layer, kwargs)
    if not sweep.time_major:
        x, mask = g.move_axis(x, 1, 0), mask and g.move_axis(mask, 1, 0)
    handles = _state_handles(g, layer, cell, g.dim(x, 1)) if sweep.stateful else []
    if handles and given and layer.is_keras_2:
        raise refusal("it is stateful, and has an initial state too")
    output, *states = _run(g, cell, sweep, x, mask, given or [read_variable(g, handle) for handle in handles])
    for handle, state in zip(handles, states, strict=False):
        write_variable(g, handle, state)
    if sweep.return_sequences and not sweep.time_major:
        output = g.move_axis(output, 0, 1)
    if is_channels_first(layout):
        output = g.move_axis(output, -1, 2 if sweep.return_sequences else 1)
    return [output, *(as_given(g, state, layout) for state in states)]


def _sweep_of(layer: Layer) -> Sweep:
    return Sweep(**{name: bool(layer.settings.get(name)) for name in Sweep._fields})


def _in_the_order_of_work(g: Builder, output: Array, sweep: Sweep, is_reversed: bool) -> Array:
    if not (is_reversed and sweep.return_sequences):
        return output
    return g.add(ops.Reverse(), output, [0 if sweep.time_major else 1])


def _operands(inputs: Any, initial_state: Any, mask: Any) -> tuple[Array, list[Array], Array | None]:
    """Keras 2 lists the initial states after the sequence."""
    x, *states = flatten(inputs)
    return x, states or list(filter(None, flatten(initial_state))), flatten(mask)[0]


@lowers("RNN", *RNN_LAYERS)
def recurrent_layer(
    g: Lowering, inputs: Any, initial_state: Any = None, mask: Any = None, constants: None = None, **rest: Any
) -> list[Array]:
    """`rest` has the settings and the weights, which are checked as the cell is made."""
    require("constants", constants, None)
    layer = unwrapped(layer_of(g))
    sweep = _sweep_of(layer)
    output, *states = _apply_recurrent(g, layer, *_operands(inputs, initial_state, mask), sweep, rest)
    return [_in_the_order_of_work(g, output, sweep, sweep.go_backwards), *states]


@lowers("Bidirectional")
def bidirectional(
    g: Lowering, inputs: Any, initial_state: Any = None, mask: Any = None, constants: None = None, *, merge_mode: Any
) -> list[Array]:
    require("constants", constants, None)
    x, given, mask = _operands(inputs, initial_state, mask)
    half, outputs, states = len(given) // 2, [], []
    for is_backward, layer in enumerate(unwrapped(layer_of(g)).children.values()):
        sweep = _sweep_of(layer)
        sweep = sweep._replace(zero_output_for_mask=sweep.return_sequences)
        output, *own = _apply_recurrent(g, layer, x, given[half:] if is_backward else given[:half], mask, sweep, {})
        outputs.append(_in_the_order_of_work(g, output, sweep, sweep.go_backwards != is_backward))
        states += own
    merges = {
        None: lambda a, b: [a, b],
        "concat": lambda a, b: [g.concat([a, b], -1)],
        "sum": lambda a, b: [g.plus(a, b)],
        "mul": lambda a, b: [g.mul(a, b)],
        "ave": lambda a, b: [g.mul(g.plus(a, b), 0.5)],
    }
    return [*choose(merges, "merge_mode", merge_mode)(*outputs), *states]
