"""Builtins that map each element of one operand."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from toco_py.model import Array, Operator, Type, dims
from toco_py.ops.base import FLOATS, INT8_INT16_VERSIONS, MOVABLE, NUMBERS, Builtin, Scaling, is_per_channel
from toco_py.schema.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    UINT8,
    UINT16,
    UINT32,
    DType,
)

__all__ = [
    "FUSABLE_CLAMPS", "Abs", "Bucketize", "Cast", "Ceil", "Clamp", "ComplexAbs", "ComplexPart", "Converting", "Cos",
    "Dequantize", "Elementwise", "Elu", "Exp", "FakeQuant", "Floor", "Gelu", "HardSwish", "Imag", "LeakyRelu", "Log",
    "LogicalNot", "Logistic", "Neg", "Quantize", "Real", "Relu", "Relu0To1", "Relu6", "ReluN1To1", "RescalingUnary",
    "Round", "Rsqrt", "Sign", "Sin", "Sqrt", "Square", "Tanh", "Unary", "ZerosLike", "nudged_range",
]  # fmt: skip


def each_element(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    """For a function that NumPy lacks. This is three times as fast as `np.vectorize`."""
    elements = np.ascontiguousarray(x, np.float64).reshape(-1).data
    return np.fromiter(map(function, elements), np.float64, len(elements)).reshape(np.shape(x))


class Elementwise(Builtin):
    """Each result element depends on the operands' elements at the same place, after broadcasting."""

    max_rank = 8


class Unary(Elementwise):
    function: ClassVar[Callable[..., Any]]

    def infer(self, x: Array) -> Type:
        return x.type

    def evaluate(self, x: np.ndarray) -> Any:
        return type(self).function(x)


class RescalingUnary(Unary):
    scaling, versions = Scaling.FREE, {INT8: 2, INT16: 2}


class Abs(RescalingUnary):
    code, function, dtypes = "ABS", np.abs, FLOATS | {INT32, INT16}
    versions = {INT32: 5, INT16: 3, INT8: 2, UINT8: 2}

    def version(self, op: Operator) -> int:
        return 4 if op.output.dtype == INT16 and not op.output.quantization else super().version(op)


class Neg(Unary):
    code, function, dtypes = "NEG", np.negative, NUMBERS


class Sign(Unary):
    code, function, dtypes, versions = "SIGN", np.sign, FLOATS | {FLOAT64, INT32}, {INT32: 2}


class Ceil(Unary):
    code, function = "CEIL", np.ceil


class Floor(Unary):
    code, function = "FLOOR", np.floor


class Round(Unary):
    code, function = "ROUND", np.rint


class Exp(RescalingUnary):
    code, function = "EXP", np.exp


class Log(RescalingUnary):
    code, function = "LOG", np.log


class Sqrt(RescalingUnary):
    code, function = "SQRT", np.sqrt


class Rsqrt(RescalingUnary):
    code, function, versions = "RSQRT", lambda x: 1 / np.sqrt(x), INT8_INT16_VERSIONS


class Square(Unary):
    code, function = "SQUARE", np.square


class Sin(Unary):
    code, function = "SIN", np.sin


class Cos(Unary):
    code, function = "COS", np.cos


class LogicalNot(Unary):
    code, function, dtypes = "LOGICAL_NOT", np.logical_not, frozenset({BOOL})


class Tanh(Unary):
    code, function, versions = "TANH", np.tanh, INT8_INT16_VERSIONS
    scaling, fixed_range = Scaling.FIXED, (-1.0, 1.0)


class Logistic(Unary):
    code, function, versions = "LOGISTIC", lambda x: 1 / (1 + np.exp(-x)), INT8_INT16_VERSIONS
    scaling, fixed_range = Scaling.FIXED, (0.0, 1.0)


class Clamp(Unary):
    scaling, bounds = Scaling.FREE, (0.0, math.inf)

    def evaluate(self, x: np.ndarray) -> Any:
        low, high = self.bounds
        return np.maximum(x, int(low)) if high == math.inf else np.clip(x, int(low), int(high))


class Relu(Clamp):
    code, versions = "RELU", {INT16: 3, INT8: 2, UINT8: 2}


class Relu6(Clamp):
    code, bounds, versions = "RELU6", (0.0, 6.0), INT8_INT16_VERSIONS


class ReluN1To1(Clamp):
    code, bounds = "RELU_N1_TO_1", (-1.0, 1.0)


class Relu0To1(Clamp):
    code, bounds = "RELU_0_TO_1", (0.0, 1.0)


FUSABLE_CLAMPS = {kind.bounds: kind for kind in (Relu, Relu6, ReluN1To1)}


class Elu(Unary):
    code, function, scaling = "ELU", lambda x: np.where(x < 0, np.expm1(x), x), Scaling.FREE


class HardSwish(Unary):
    code, function, scaling = "HARD_SWISH", lambda x: x * np.clip(x + 3, 0, 6) / 6, Scaling.FREE


class LeakyRelu(Unary):
    code, table, versions, scaling = "LEAKY_RELU", "LeakyReluOptions", {INT16: 2}, Scaling.FREE
    alpha: float

    def evaluate(self, x: np.ndarray) -> Any:
        return np.where(x > 0, x, x * self.alpha)


class Gelu(Unary):
    code, table, versions, scaling = "GELU", "GeluOptions", {INT8: 2, UINT8: 2}, Scaling.FREE
    approximate: bool = False

    def evaluate(self, x: np.ndarray) -> Any:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * each_element(math.erfc, x * -math.sqrt(0.5))


class ZerosLike(Unary):
    code, function, dtypes = "ZEROS_LIKE", np.zeros_like, NUMBERS


class ComplexPart(Unary):
    dtypes = frozenset({COMPLEX64, COMPLEX128})

    def infer(self, x: Array) -> Type:
        return (FLOAT32 if x.dtype == COMPLEX64 else FLOAT64), x.known_shape


class Real(ComplexPart):
    code, function = "REAL", np.real


class Imag(ComplexPart):
    code, function = "IMAG", np.imag


class ComplexAbs(ComplexPart):
    code, function = "COMPLEX_ABS", np.abs


class Converting(Unary):
    """Gives its operand another dtype."""

    to: DType

    def infer(self, x: Array) -> Type:
        return self.to, x.known_shape


class Cast(Converting):
    code, dtypes = "CAST", MOVABLE | {FLOAT16, FLOAT64, BFLOAT16, UINT16, UINT32, COMPLEX64}
    versions = {BFLOAT16: 7, FLOAT64: 5, FLOAT16: 5, UINT16: 4, INT8: 3, UINT32: 2}

    def evaluate(self, x: np.ndarray) -> Any:
        if x.dtype == BFLOAT16:
            x = (x.view(UINT16).astype(UINT32) << np.uint32(16)).view(FLOAT32)
        if self.to == BFLOAT16:
            bits = x.astype(FLOAT32).view(UINT32)
            rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to the nearest, ties to even
            return np.where(np.isnan(x), 0x7FC0, rounded).astype(UINT16).view(BFLOAT16)
        return (x.real if self.to.kind != "c" else x).astype(self.to)

    def infer_elements(self, *inputs: Array) -> Any:
        elements = inputs[0].elements  # only sizes are sure to survive a narrowing
        if elements is None or self.to.itemsize < 4 or not all(map(dims.is_size, elements.flat)):
            return NotImplemented
        return elements

    def version(self, op: Operator) -> int:
        return max(super().version(op), self.versions.get(self.to, 1))


class Quantize(Converting):
    code, scaling = "QUANTIZE", Scaling.FREE

    def evaluate(self, x: np.ndarray) -> Any:
        return NotImplemented

    def version(self, op: Operator) -> int:
        return 3 if is_per_channel(op.output) else 2 if self.to == INT16 else 1


class Dequantize(Converting):
    """Widens quantized or float16 values. It is never folded, as it keeps weights small in the file."""

    code, dtypes = "DEQUANTIZE", frozenset({FLOAT16})
    versions = {INT16: 3, FLOAT16: 3, INT8: 2}
    to: DType = FLOAT32

    def evaluate(self, x: np.ndarray) -> Any:
        return NotImplemented

    def version(self, op: Operator) -> int:
        return 5 if is_per_channel(op.inputs[0]) else super().version(op)


class Bucketize(Unary):
    code, table, dtypes = "BUCKETIZE", "BucketizeOptions", NUMBERS | {FLOAT64}
    boundaries: tuple[float, ...]

    def infer(self, x: Array) -> Type:
        return INT32, x.known_shape

    def evaluate(self, x: np.ndarray) -> Any:
        return np.searchsorted(np.array(self.boundaries, FLOAT32), x, side="right")


class FakeQuant(Unary):
    code, table = "FAKE_QUANT", "FakeQuantOptions"
    min: float
    max: float
    num_bits: int = 8
    narrow_range: bool = False

    def evaluate(self, x: np.ndarray) -> Any:
        low, high, scale = nudged_range(self.min, self.max, self.num_bits, self.narrow_range)
        return np.floor((np.clip(x, low, high) - low) * (1 / scale) + 0.5) * scale + low

    def version(self, op: Operator) -> int:
        return 2 if self.narrow_range else 1


def nudged_range(low: Any, high: Any, num_bits: int, narrow_range: bool) -> tuple[Any, Any, Any]:
    """The bounds of a trained range, moved so that zero is one of its steps, and the size of a step."""
    low, high = np.asarray(low, FLOAT32), np.asarray(high, FLOAT32)
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    scale = (high - low) / (last - first)
    zero_point = np.floor(np.clip(first - low / scale, first, last) + np.float32(0.5))
    return (first - zero_point) * scale, (last - zero_point) * scale, scale
