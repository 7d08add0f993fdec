"""The first release of TensorFlow Lite that runs each version of each operator.

From 2.7 to 2.21 these are the first wheels that load it. TensorFlow's own table names earlier ones for some.
"""

from collections.abc import Iterable
from typing import NamedTuple

# The releases of versions 1, 2, 3..., then the operators that have this history.
_HISTORIES = """
1.5: EMBEDDING_LOOKUP_SPARSE HASHTABLE_LOOKUP L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LSH_PROJECTION RELU_N1_TO_1
1.5: RESHAPE SKIP_GRAM
1.5 1.10: FAKE_QUANT
1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.13 2.15 2.17 2.18 2.21: FULLY_CONNECTED
1.5 1.12 1.14 2.2 2.3 2.3 2.13: DEPTHWISE_CONV_2D
1.5 1.14: L2_NORMALIZATION SPACE_TO_DEPTH
1.5 1.14 1.14 2.3: SPLIT
1.5 1.14 1.14 2.3 2.4 2.9 2.12 2.15: CONV_2D
1.5 1.14 1.15 2.3 2.6 2.11 2.13 2.23: MUL
1.5 1.14 2.2 2.3: SVDF
1.5 1.14 2.3: AVERAGE_POOL_2D MAX_POOL_2D RNN SOFTMAX
1.5 1.14 2.3 2.14 2.21: CONCATENATION
1.5 1.14 2.4 2.6 2.13 2.23: ADD
1.5 1.14 2.4 2.6 2.20: PAD
1.5 1.14 2.5: RELU6
1.5 2.1 2.5: RELU
1.5 2.7 2.8 2.9 2.13 2.15 2.19 2.21: CAST
1.6 1.14 1.15 2.3 2.4 2.12 2.20 2.22: TRANSPOSE
1.6 1.14 1.15 2.4 2.5 2.13 2.15: GATHER
1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14: STRIDED_SLICE
1.6 1.14 2.3 2.4 2.4: SUB
1.6 1.14 2.3 2.13: BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
1.6 1.14 2.4: MEAN
1.6 2.3: DIV
1.6 2.5: SQUEEZE
1.7 1.10 1.14 2.3: LSTM
1.7 1.14 2.2 2.5: RESIZE_BILINEAR
1.7 1.14 2.13: TOPK_V2
1.7 2.13: EXP
1.8: PRELU
1.9: FLOOR NEG SIN
1.9 1.14 1.15: SPARSE_TO_DENSE
1.9 1.14 2.4 2.6 2.20: PADV2
1.9 1.14 2.9: ARG_MAX ARG_MIN
1.9 2.2 2.3 2.13 2.15: TRANSPOSE_CONV
1.10: EXPAND_DIMS POW SHAPE
1.10 1.15: SUM
1.10 2.5 2.15: RSQRT
1.10 2.21: SQRT
1.10.1 2.2 2.8: TILE
1.11: LOGICAL_AND LOGICAL_NOT LOGICAL_OR ONE_HOT REDUCE_ANY
1.11 1.14 2.2 2.3 2.22: UNPACK
1.11 1.14 2.3 2.14: PACK
1.11 1.14 2.5: REDUCE_MAX REDUCE_MIN
1.11 2.6: REDUCE_PROD
1.12: SQUARE ZEROS_LIKE
1.13 1.14 1.14 2.18 2.21: EMBEDDING_LOOKUP
1.13 2.3 2.5 2.12: FILL
1.13 2.4 2.5 2.6 2.12: ABS
1.13 2.13: FLOOR_MOD
1.13 2.14: RANGE
1.13.1 1.14 1.15 2.2 2.7 2.18 2.21 2.22: DEQUANTIZE
1.13.1 1.14 2.3 2.4: RESIZE_NEAREST_NEIGHBOR
1.13.1 1.14 2.3 2.12: UNIDIRECTIONAL_SEQUENCE_LSTM
1.13.1 2.3: LEAKY_RELU SPLIT_V
1.13.1 2.3 2.13: MIRROR_PAD
1.13.1 2.5: SQUARED_DIFFERENCE
1.14: ADD_N CEIL COS ELU MATRIX_DIAG MATRIX_SET_DIAG RANK REVERSE_SEQUENCE ROUND UNIQUE
1.14 1.14: GREATER LESS_EQUAL LOG_SOFTMAX
1.14 1.14 1.14: BIDIRECTIONAL_SEQUENCE_LSTM
1.14 1.14 1.14 2.4 2.5 2.14 2.21: SLICE
1.14 1.14 2.3: BIDIRECTIONAL_SEQUENCE_RNN LOGISTIC TANH UNIDIRECTIONAL_SEQUENCE_RNN
1.14 1.14 2.3 2.3: MAXIMUM MINIMUM
1.14 1.14 2.3 2.13 2.21: EQUAL
1.14 1.14 2.3 2.21: NOT_EQUAL
1.14 1.14 2.12 2.14: SELECT
1.14 1.14 2.13: FLOOR_DIV GREATER_EQUAL LESS
1.14 1.15 2.7 2.21 2.22 2.22: QUANTIZE
1.14 2.2 2.5: REVERSE_V2
1.14 2.3 2.5 2.13 2.16: GATHER_ND
1.14 2.8: WHERE
1.14 2.15: LOG
1.15: HARD_SWISH IF WHILE
2.1: NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND
2.1 2.5: DEPTH_TO_SPACE
2.2: DENSIFY SEGMENT_SUM
2.2 2.14: SELECT_V2
2.3 2.3 2.4 2.5: BATCH_MATMUL
2.4: CUMSUM
2.5: CALL_ONCE COMPLEX_ABS CONV_3D HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE IMAG REAL RFFT2D
2.5 2.5 2.5: BROADCAST_TO
2.6: ASSIGN_VARIABLE BROADCAST_ARGS CONV_3D_TRANSPOSE READ_VARIABLE REDUCE_ALL VAR_HANDLE
2.8: BUCKETIZE MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM
2.9 2.9: GELU
2.9 2.18 2.19 2.20 2.21 2.22: DYNAMIC_UPDATE_SLICE
2.10: ATAN2 RELU_0_TO_1 UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM
2.11: UNSORTED_SEGMENT_MIN
2.11 2.12: SIGN
2.13: BITCAST BITWISE_XOR RIGHT_SHIFT
2.15: DILATE REDUCE_WINDOW STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SCATTER
2.16: STABLEHLO_ADD STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY STABLEHLO_PAD
2.16: STABLEHLO_REDUCE_WINDOW
2.17: STABLEHLO_CBRT
2.18: STABLEHLO_AND STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
2.19: STABLEHLO_CASE
"""
_RELEASES = {
    code: releases.split()
    for releases, _, codes in (line.partition(":") for line in _HISTORIES.splitlines())
    for code in codes.split()
}
_OLDEST = "1.5"


class Release(NamedTuple):
    major: int
    minor: int
    patch: int = 0

    @staticmethod
    def parse(text: str) -> "Release":
        return Release(*map(int, text.split(".")))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}".removesuffix(".0")


# LiteRT numbers its releases afresh. From each of these on, it behaves as that release of TensorFlow Lite.
LITERT_RELEASES = {
    Release(1, 0): Release(2, 17),
    Release(1, 2): Release(2, 19),
    Release(1, 4): Release(2, 20),
    Release(2, 1): Release(2, 21),
}


def least_release(operators: Iterable[tuple[str, int]], at_least: Iterable[str] = ()) -> Release:
    """The oldest release that has all these pairs of an operator code and a version.

    It is none older than the releases `at_least`.
    Custom operators do not count. A version beyond the table counts as the newest one in it.
    """
    releases = [_RELEASES[code][:version][-1] for code, version in operators if code in _RELEASES and version > 0]
    return max(map(Release.parse, [_OLDEST, *at_least, *releases]))


def least_runtime_version(operators: Iterable[tuple[str, int]], at_least: Iterable[str] = ()) -> str:
    """The same as a file's metadata spells it, such as "2.3.0"."""
    return ".".join(map(str, least_release(operators, at_least)))


def with_litert(release: Release) -> str:
    """The release's name for a message, with the first LiteRT that is as new."""
    litert = [number for number, equivalent in LITERT_RELEASES.items() if equivalent >= release]
    return f"TensorFlow Lite {release} or LiteRT {litert[0]}" if litert else f"TensorFlow Lite {release}"
