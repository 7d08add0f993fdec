"""The fused LSTMs of a .tflite file. Their state lasts from call to call, though the layers that they were had none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, costs
from toco_py.model.quantized import real_values
from toco_py.ops import fused_lstm
from toco_py.ops.fused_lstm import FusedLstm, LstmOperands
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.driver import transformation


@transformation(Opaque)
def clear_lstm_state(graph: Graph, op_index: int) -> bool:
    """Needs a float LSTM of several steps. One of a single step streams, and its state is its purpose."""
    op = graph[op_index]
    if isinstance(op.kind, FusedLstm) or not fused_lstm.is_plain_lstm(op) or op.output.dtype != FLOAT32:
        return False
    old, options = LstmOperands.of(op), op.kind.options()
    if old.x.static_shape is None or old.x.rank != 3 or options["fused_activation_function"] != ops.Activation.TANH:
        return False
    is_time_major, (first, second, _) = bool(options["time_major"]), old.x.static_shape
    steps, batch = (first, second) if is_time_major else (second, first)
    weights = [_in_float(graph, each) for each in (old.input_weights, old.recurrent_weights, old.biases)]
    if steps == 1 or sum(map(len, weights)) < 3 * len(old.biases) or not all(map(_is_own_state, (old.hidden, old.cell))):
        return False
    zeros = np.zeros((batch, costs.element_count(old.biases[0])), FLOAT32)
    hidden, cell = (
        fused_lstm.set_state(graph, graph.constant(fused_lstm.initial_value(x) if x.producer else zeros), op.origin)
        for x in (old.hidden, old.cell)
    )
    new = LstmOperands(old.x, weights[0], weights[1], weights[2], hidden, cell)
    kind = fused_lstm.lstm_kind(graph, new, is_time_major, options["cell_clip"])
    return graph.replace(op_index, graph.add(kind, *new.in_order(graph)))


def keeps_state(op: Operator) -> bool:
    return op.kind.code == fused_lstm.CODE and any(x.is_variable and not x.producer for x in op.inputs)


def _is_own_state(x: Array) -> bool:
    setter = x.producer
    return x.has_one_use and (setter is None or (setter.kind.code == "SQUEEZE" and setter.inputs[0].is_constant))


def _in_float(graph: Graph, weights: Sequence[Array]) -> list[Array]:
    """Leaves out those that are not dense constants."""
    stored = [x.producer.inputs[0] if x.producer and isinstance(x.producer.kind, ops.Dequantize) else x for x in weights]
    dense = [x for x in stored if x.is_constant and "sparsity" not in (x.file_fields or ())]
    return [graph.constant(real_values(x, x.data), FLOAT32) for x in dense]
