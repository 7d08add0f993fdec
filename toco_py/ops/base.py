"""What every builtin declares: its place in the file format, its kernel's limits and how it is quantized."""

from enum import Enum, IntEnum

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Kind, Operator, Shape, Type, dims
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, STRING, UINT8, DType, dtype_name

__all__ = [
    "ACTIVATION_RANGES", "FLOATS", "INT8_INT16_VERSIONS", "INT8_VERSION", "MOVABLE", "MOVABLE_AND_STRINGS", "NUMBERS",
    "SMALL_INTEGERS", "Activated", "Activation", "Builtin", "KeepsType", "Scaling", "common_dtype", "exceeds_rank",
    "is_hybrid", "is_per_channel", "replaced", "require_rank", "sizes",
]  # fmt: skip

FLOATS = frozenset({FLOAT32})
NUMBERS = FLOATS | {INT32, INT64}
SMALL_INTEGERS = frozenset({INT8, UINT8, INT16})
MOVABLE = NUMBERS | SMALL_INTEGERS | {BOOL}
MOVABLE_AND_STRINGS = MOVABLE | {STRING}

# Versions for the dtype of the data operand, in their commonest patterns.
INT8_VERSION = {INT8: 2}
INT8_INT16_VERSIONS = {INT8: 2, INT16: 3}


class Scaling(Enum):
    """How the integer kernel relates the scales of its inputs and outputs."""

    NONE = "no integer kernel"
    SAME = "data inputs and outputs share one scale"
    FREE = "the output has a scale of its own"
    FIXED = "the output's scale follows from `fixed_range`"


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4


ACTIVATION_RANGES = {
    Activation.NONE: (-np.inf, np.inf),
    Activation.RELU: (0.0, np.inf),
    Activation.RELU_N1_TO_1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}


class Builtin(Kind):
    """A TFLite operator. Its fields are named like those of its option table."""

    table = ""  # its option table, if it has options

    data_input = 0  # the operand whose dtype selects the kernel
    dtypes = FLOATS  # what the kernels take there, unquantized
    max_rank = 6  # of operands and results, on every runtime with and without the delegate
    int32_inputs = frozenset[int]()  # index operands that the kernel takes as int32 only
    versions = dict[DType, int]()  # by the dtype of the data operand
    scaling = Scaling.NONE
    fixed_range = (0.0, 0.0)
    rearranges = False  # the results hold the data operand's elements, each at most once

    def version(self, op: Operator) -> int:
        return self.versions.get(op.inputs[self.data_input].dtype, 1) if self.versions else 1

    def rank_limit(self, op: Operator) -> int:
        return self.max_rank


class Activated(Builtin):
    """A builtin that can clamp its result."""

    fused_activation_function: Activation = Activation.NONE

    def activate(self, result: np.ndarray) -> np.ndarray:
        if not self.fused_activation_function:
            return result
        low, high = ACTIVATION_RANGES[self.fused_activation_function]
        return np.where(result < low, int(low), np.where(result > high, int(min(high, 6)), result))


class KeepsType(Builtin):
    """A builtin whose result has the type of its first operand."""

    def infer(self, x: Array, *others: Array) -> Type:
        return x.type


def require_rank(x: Array, rank: int) -> Shape:
    """The shape of an operand that must have this rank."""
    if x.known_shape is None:
        return dims.unknown_shape(rank)
    if x.rank != rank:
        raise NodeError(f"an operand has shape {dims.show(x.shape)}, but must have rank {rank}")
    return x.shape


def common_dtype(*arrays: Array) -> DType:
    dtype = arrays[0].dtype
    for x in arrays:
        if x.dtype != dtype:
            raise NodeError(f"operands of dtypes {dtype_name(dtype)} and {dtype_name(x.dtype)} do not go together")
    return dtype


def sizes(operand: Array) -> Shape | None:
    """The shape that an operand spells out, where negative sizes are errors."""
    shape = operand.as_shape()
    if shape is not None and any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise NodeError(f"shape {dims.show(shape)} has a negative size")
    return shape


def replaced(shape: Shape, axis: int, *middle: Dim) -> Shape:
    """The shape with other sizes, or none, in the place of one axis."""
    return (*shape[:axis], *middle, *shape[axis + 1 :])


def exceeds_rank(op: Operator, rank: int) -> bool:
    return any(len(x.known_shape or ()) > rank for x in op.inputs)


def is_hybrid(op: Operator, data: int = 0, weights: int = 1) -> bool:
    """Whether integer weights meet float activations."""
    return op.inputs[data].dtype == FLOAT32 and op.inputs[weights].dtype != FLOAT32


def is_per_channel(x: Array) -> bool:
    return x.quantization is not None and x.quantization.scale.size > 1
