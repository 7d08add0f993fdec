"""Which operators can compute on integers, and which of their tensors must then share a scale."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.ops.fused_lstm import ClearState
from toco_py.schema.dtypes import ABSENT, FLOAT32, INT8, INT16, UINT8, DType

Use = tuple[Operator, int]  # an operand by its position. A graph's outputs are the operands of its sink.

# DIV has a kernel, but it fails at run time on some divisors, and gets negative ones wrong.
_NEVER = "DIV REDUCE_PROD "
MISSING_KERNELS = {
    INT8: _NEVER.split(),
    INT16: (
        _NEVER + "ARG_MAX ARG_MIN DEPTH_TO_SPACE ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX"
        " RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_DEPTH SQUARED_DIFFERENCE TILE"
        " EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL PRELU"  # these give wrong answers
    ).split(),
    UINT8: (_NEVER + "ABS ELU EXP FILL LOG RSQRT SQRT SQUARED_DIFFERENCE DYNAMIC_UPDATE_SLICE").split(),
}
# Variables and what loops carry are more accurate in float, so they become integers only on demand.
CARRIERS = ops.If | ops.While | ops.ReadVariable | ops.AssignVariable
# So do these, which jump where their operand is rounded.
WHOLE_NUMBERS = ops.Floor | ops.Ceil | ops.Round


class Tie(NamedTuple):
    """Tensors of one scale. Those that are read can be requantized to it."""

    made: list[Hashable]
    read: list[Use]


def reals(arrays: Iterable[Array]) -> list[Array]:
    return [x for x in arrays if x.dtype == FLOAT32]


def activations(op: Operator) -> list[Array]:
    return [x for x in (*op.inputs, *op.outputs) if x.dtype == FLOAT32 and not x.is_constant]


def computes_in_float(op: Operator) -> bool:
    is_boundary = isinstance(op.kind, ops.Quantize | ops.Dequantize | ClearState)
    return not is_boundary and any(x.dtype.kind in "fc" for x in (*op.inputs, *op.outputs))


def has_stored_weights(op: Operator) -> bool:
    """Whether it is a float layer whose weights and bias are constants."""
    if not isinstance(op.kind, ops.Layer) or op.output.dtype != FLOAT32:
        return False
    filters, bias = op.inputs[1], op.inputs[-1]
    return filters.is_constant and filters.dtype == FLOAT32 and filters.base.size > 0 and bias.is_constant


def has_integer_kernel(op: Operator, dtype: DType, is_strict: bool) -> bool:
    kind = op.kind
    if not isinstance(kind, ops.Builtin) or kind.code in MISSING_KERNELS[dtype] or not computes_in_float(op):
        return False
    if not activations(op) and not isinstance(kind, CARRIERS):  # nothing would give it a scale
        return False
    if any(x.dtype.kind in "fc" and x.dtype != FLOAT32 for x in (*op.inputs, *op.outputs)):
        return False
    if isinstance(kind, ops.FakeQuant):
        return True
    if isinstance(kind, CARRIERS | WHOLE_NUMBERS):
        return is_strict
    if isinstance(kind, ops.Cast):  # small integers are their own quantized form
        return is_strict and op.inputs[0].dtype.kind in "biu" and not op.inputs[0].quantization
    if isinstance(kind, ops.Layer):
        if not has_stored_weights(op) or (dtype == UINT8 and is_grouped(op)):
            return False
    elif dtype == UINT8 and isinstance(kind, ops.BatchMatMul):
        return False
    return kind.scaling is not ops.Scaling.NONE


def is_grouped(op: Operator) -> bool:
    return isinstance(op.kind, ops.Conv2D) and (op.inputs[0].known_shape or (0,))[-1] != op.inputs[1].shape[-1]


def has_bias(op: Operator) -> bool:
    return op.inputs[-1].dtype != ABSENT


def ties(op: Operator) -> Iterator[Tie]:
    match op.kind:
        case ops.While(cond=cond, body=body):
            for position, result in enumerate(op.outputs):
                if result.dtype == FLOAT32:
                    made: list[Hashable] = [result, cond.inputs[position], body.inputs[position]]
                    yield Tie(made, [(op, position), (body.sink, position)])
        case ops.If(then_branch=then, else_branch=other):
            for position, x in enumerate(then.inputs):
                if x.dtype == FLOAT32:
                    yield Tie([x, other.inputs[position]], [(op, position + 1)])
            for position, result in enumerate(op.outputs):
                if result.dtype == FLOAT32:
                    yield Tie([result], [(then.sink, position), (other.sink, position)])
        case ops.ReadVariable() | ops.AssignVariable():
            handle = op.inputs[0].producer
            variable = handle.kind.key() if handle else "a variable that is passed in"
            yield Tie([variable, *op.outputs], [] if op.outputs else [(op, 1)])
        case ops.Builtin(scaling=ops.Scaling.SAME):
            read = [(op, position) for position, x in enumerate(op.inputs) if x.dtype == FLOAT32]
            yield Tie(list(reals(op.outputs)), read)
