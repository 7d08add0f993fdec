"""Forms of operators that older runtimes accept by their version, and then compute wrongly or fail on.

Each was seen in the released wheels from TensorFlow Lite 2.7 on, with or without XNNPACK. Releases have TensorFlow's
numbers: LiteRT 1.0 behaves as 2.17, 1.2 as 2.19, 1.4 and 2.0 as 2.20, and 2.1 as 2.21.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from toco_py.model import Array, Operator
from toco_py.ops.base import Builtin, exceeds_rank, is_per_channel
from toco_py.ops.custom import Custom
from toco_py.schema.dtypes import ABSENT, BOOL, FLOAT16, INT4, INT8, INT16, INT64, DType
from toco_py.schema.runtime_versions import Release, least_release


class Defect(NamedTuple):
    codes: str  # of the operators, between spaces
    form: str
    applies: Callable[[Operator], bool]
    fixed_in: str  # the first release from which all compute it correctly
    version: int = 1  # to declare at least, so that the releases before refuse the file; 1 if they would take any


def _has_operand(dtype: DType) -> Callable[[Operator], bool]:
    return lambda op: any(x.dtype == dtype for x in op.inputs)


def _broadcasts_above(rank: int) -> Callable[[Operator], bool]:
    return lambda op: exceeds_rank(op, rank) and len({x.known_shape for x in op.inputs}) > 1


def has_blockwise_weights(op: Operator) -> bool:
    return any(x.quantization and x.quantization.block_size for x in op.inputs)


def _is_integer_per_channel(op: Operator) -> bool:
    return any(map(is_per_channel, op.inputs)) and op.inputs[0].dtype in (INT8, INT16)


def keeps_axes_of_16_bits(op: Operator) -> bool:
    """Of a dense layer. With a bias and a scale for each channel, the kernel took its result for a matrix."""
    has_bias = any(x.dtype != ABSENT for x in op.inputs[2:])
    return has_bias and op.inputs[0].dtype == INT16 and _is_integer_per_channel(op) and _rank(op) != 2


def _rank(op: Operator) -> int:
    return max((len(y.known_shape or ()) for y in op.outputs), default=0)


def _is_widened_half(x: Array) -> bool:
    return x.producer is not None and x.producer.kind.code == "DEQUANTIZE" and _has_operand(FLOAT16)(x.producer)


def _mixes_precisions(op: Operator) -> bool:
    return len({_is_widened_half(x) for x in op.inputs[1:] if x.dtype != ABSENT}) > 1


def _has_nested_ids(op: Operator) -> bool:
    return any(len(ids.known_shape or ()) > 1 for ids in op.inputs[1:2])


def _is_spectrogram(op: Operator) -> bool:
    return isinstance(op.kind, Custom) and op.kind.custom_code == "AudioSpectrogram"


_SEGMENT_REDUCTIONS = "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM"
_TAKEN_BY_XNNPACK = (
    "ABS ADD CEIL CONCATENATION DIV ELU FLOOR GELU HARD_SWISH LEAKY_RELU LOGISTIC MAXIMUM MINIMUM MUL NEG RELU RELU6"
    " RELU_N1_TO_1 RESHAPE ROUND RSQRT SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"
)

DEFECTS = [
    # Wrong numbers, without an error
    Defect("FULLY_CONNECTED", "weights in blocks", has_blockwise_weights, "2.20", version=14),
    Defect("FULLY_CONNECTED", "integers, with a scale for each channel", _is_integer_per_channel, "2.10", version=10),
    Defect("FULLY_CONNECTED", "16 bits, on more than a matrix", keeps_axes_of_16_bits, "2.19", version=14),
    Defect("CONV_2D DEPTHWISE_CONV_2D", "only one of filter and bias in float16", _mixes_precisions, "2.20"),
    Defect("PAD PADV2", "int64 amounts", lambda op: any(x.dtype == INT64 for x in op.inputs[1:2]), "2.14"),
    Defect(_SEGMENT_REDUCTIONS, "ids of several axes", _has_nested_ids, "2.11"),
    Defect("CUSTOM", "AudioSpectrogram", _is_spectrogram, "2.16"),
    # An error or an abort, once the model has loaded
    Defect("GATHER", "int4", _has_operand(INT4), "2.15", version=7),
    Defect("GATHER", "float16", _has_operand(FLOAT16), "2.21"),
    Defect("DEQUANTIZE", "int4", _has_operand(INT4), "2.17", version=6),
    Defect("GELU SUM", "int16", _has_operand(INT16), "2.20"),
    Defect("GREATER LESS_EQUAL", "int16", _has_operand(INT16), "2.21"),
    Defect("SPLIT", "int64", _has_operand(INT64), "2.16"),
    Defect("SCATTER_ND", "bool", _has_operand(BOOL), "2.10"),
    Defect("BATCH_MATMUL", "rank 5", lambda op: exceeds_rank(op, 4), "2.10"),
    Defect("CONV_3D_TRANSPOSE", "a bias", lambda op: any(x.dtype != ABSENT for x in op.inputs[3:]), "2.9"),
    Defect("SELECT_V2", "broadcasting above rank 4", _broadcasts_above(4), "2.10"),
    Defect("ADD", "broadcasting above rank 4", _broadcasts_above(4), "2.13"),
    Defect("MUL", "broadcasting above rank 4", _broadcasts_above(4), "2.15"),
    Defect("SUB", "broadcasting above rank 5", _broadcasts_above(5), "2.15"),
    Defect(_TAKEN_BY_XNNPACK, "rank above 6", lambda op: exceeds_rank(op, 6) or _rank(op) > 6, "2.20"),
    # The GPU accelerator takes only version 1, and ranks several rows or equal scores wrongly
    Defect("TOPK_V2", "on the GPU", lambda op: True, "1.14", version=2),
]


@cache
def _defects_by_code(code: str) -> list[Defect]:
    return [defect for defect in DEFECTS if code in defect.codes.split()]


def defects_of(op: Operator) -> list[Defect]:
    return [defect for defect in _defects_by_code(op.kind.code) if defect.applies(op)]


def declared_version(op: Operator) -> int:
    """The version that the file gives the operator."""
    assert isinstance(op.kind, Builtin)
    return max([op.kind.version(op), *(defect.version for defect in defects_of(op))])


def release_needed(op: Operator) -> Release:
    """The first release from which all load the operator and compute it correctly."""
    return least_release([(op.kind.code, declared_version(op))], [defect.fixed_in for defect in defects_of(op)])
