"""The fused LSTM builtin, in the form that answers the same on every call.

Its kernel keeps the hidden and the cell state in variable tensors. An operator in front of it clears each of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toco_py.model import Array, Graph, Operator, Quantization, Shape, dims
from toco_py.ops.base import Activation, Scaling
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import ABSENT, FLOAT32, DType

CODE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# Positions among the operands. The gates' order is input, forget, cell, output.
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES = slice(1, 5), slice(5, 9), slice(12, 16)
HIDDEN, CELL = 18, 19
_OPERAND_COUNT = 24
_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # peepholes, projection and layer normalization
_INTERMEDIATE_COUNT = 5


class FusedLstm(Opaque):
    """A plain LSTM with four gates, whose states come from `ClearState`."""

    scaling = Scaling.FREE


class ClearState(Opaque):
    """Copies zeros into a variable tensor. It is a SQUEEZE, as LiteRT computes a constant RESHAPE only once."""


class LstmOperands(NamedTuple):
    x: Array
    input_weights: Sequence[Array]
    recurrent_weights: Sequence[Array]
    biases: Sequence[Array]
    hidden: Array  # [batch, units], as is the cell
    cell: Array

    @classmethod
    def of(cls, op: Operator) -> LstmOperands:
        xs = op.inputs
        return cls(xs[0], xs[INPUT_WEIGHTS], xs[RECURRENT_WEIGHTS], xs[BIASES], xs[HIDDEN], xs[CELL])

    def in_order(self, graph: Graph) -> list[Array]:
        xs = [self.x, *[graph.absent()] * (_OPERAND_COUNT - 1)]
        xs[INPUT_WEIGHTS], xs[RECURRENT_WEIGHTS], xs[BIASES] = self.input_weights, self.recurrent_weights, self.biases
        xs[HIDDEN], xs[CELL] = self.hidden, self.cell
        return xs


def is_plain_lstm(op: Operator) -> bool:
    if op.kind.code != CODE or len(op.inputs) <= CELL:
        return False
    return all((x.dtype == ABSENT) == (position in _EXTRAS) for position, x in enumerate(op.inputs))


def lstm_kind(graph: Graph, operands: LstmOperands, time_major: bool, cell_clip: float) -> FusedLstm:
    """The result has the dtype of the hidden state, and must get its scale."""
    hidden, intermediates = operands.hidden, tuple[Array, ...]()
    if hidden.quantization:  # kernels read only the last one's scale, and Micro spends RAM on each distinct tensor
        carrier = graph.new_array(hidden.dtype, (0,))
        carrier.quantization = hidden.quantization
        intermediates = (carrier,) * _INTERMEDIATE_COUNT
    return FusedLstm(
        code=CODE,
        table="UnidirectionalSequenceLSTMOptions",
        settings={"fused_activation_function": Activation.TANH, "cell_clip": cell_clip, "time_major": time_major},
        result_types=((hidden.dtype, (*operands.x.shape[:2], hidden.shape[1])),),
        intermediates=intermediates,
        reads_state=True,
    )


def cleared_state(
    graph: Graph, shape: Shape, origin: str, dtype: DType = FLOAT32, quantization: Quantization | None = None
) -> Array:
    """A variable tensor that holds zeros at the start of every call. CMSIS-NN would ignore any other first state."""
    stored_zero = quantization.zero_point.item() if quantization else 0
    zeros = graph.constant(np.full((1, *(dims.static(shape) or ())), stored_zero, dtype))
    kind = ClearState(
        code="SQUEEZE",
        table="SqueezeOptions",
        settings={"squeeze_dims": (0,)},
        result_types=((dtype, shape),),
        reads_state=True,
    )
    state = graph.add_operator(kind, [zeros], origin).output
    state.is_variable = True
    state.quantization = zeros.quantization = quantization
    return state


def keeps_state(op: Operator) -> bool:
    """Whether it is an LSTM whose state nothing clears, so that one call goes on where the last one ended."""
    return op.kind.code == CODE and any(x.is_variable and not x.producer for x in op.inputs)
