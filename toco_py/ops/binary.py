"""Builtins that combine operands element by element, with broadcasting."""

from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from toco_py.model import Array, Operator, Shape, Type, dims
from toco_py.ops.base import (
    FLOATS,
    INT8_INT16_VERSIONS,
    INT8_VERSION,
    MOVABLE,
    NUMBERS,
    SMALL_INTEGERS,
    Activated,
    Builtin,
    Scaling,
    common_dtype,
    exceeds_rank,
)
from toco_py.ops.unary import Elementwise
from toco_py.schema.dtypes import BOOL, COMPLEX64, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, STRING, UINT16, UINT32

__all__ = [
    "Add", "AddN", "Additive", "Arithmetic", "Atan2", "Binary", "BitwiseXor", "Comparison", "Div", "Equal", "Extremum",
    "FloorDiv", "FloorMod", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd", "LogicalOr", "Maximum",
    "Minimum", "Mul", "NotEqual", "Pow", "Prelu", "RightShift", "Select", "SelectV2", "SquaredDifference", "Sub",
    "broadcast_shape",
]  # fmt: skip

_BITS = SMALL_INTEGERS | {UINT16, INT32, UINT32}


def broadcast_shape(*operands: Array) -> Shape | None:
    shapes: list[Any] = [x.known_shape for x in operands]
    return None if None in shapes else reduce(dims.broadcast, shapes)


def _broadcasts_above_rank_4(op: Operator) -> bool:
    return exceeds_rank(op, 4) and op.inputs[0].known_shape != op.inputs[1].known_shape


def _check_divisor(b: np.ndarray) -> None:
    if b.dtype.kind in "iu" and not b.all():
        raise ZeroDivisionError


class Binary(Elementwise):
    function: ClassVar[Callable[..., Any]]
    commutes, max_rank = False, 6

    def infer(self, a: Array, b: Array) -> Type:
        return common_dtype(a, b), broadcast_shape(a, b)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return type(self).function(a, b)

    def rank_limit(self, op: Operator) -> int:
        """Only broadcasting is limited."""
        return max(self.max_rank, 8) if op.inputs[0].known_shape == op.inputs[1].known_shape else self.max_rank


class Arithmetic(Binary, Activated):
    dtypes, scaling, is_symbolic = NUMBERS, Scaling.FREE, True

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return self.activate(super().evaluate(a, b))


class Additive(Arithmetic):
    pot_scale_int16: bool = False


class Add(Additive):
    code, table, function, commutes = "ADD", "AddOptions", np.add, True
    dtypes, versions = NUMBERS | {INT16}, {INT64: 4, INT16: 3, INT8: 2}

    def version(self, op: Operator) -> int:
        return 5 if op.output.dtype == INT16 and not op.output.quantization else super().version(op)


class Sub(Additive):
    code, table, function = "SUB", "SubOptions", np.subtract
    versions = {INT16: 5, INT64: 4, INT8: 2}

    def version(self, op: Operator) -> int:
        return max(super().version(op), 3 if _broadcasts_above_rank_4(op) else 1)


class Mul(Arithmetic):
    code, table, function, commutes = "MUL", "MulOptions", np.multiply, True
    dtypes = NUMBERS | {COMPLEX64, INT16, UINT32}
    versions = {UINT32: 7, INT16: 7, COMPLEX64: 6, INT64: 5, INT8: 2}

    def version(self, op: Operator) -> int:
        a, b, result = (x.quantization for x in (*op.inputs, op.output))
        if a and b and result:
            if op.output.dtype == INT16:
                return 4
            if a.scale[0] * b.scale[0] >= result.scale[0]:
                return 3
        return super().version(op)


class Div(Arithmetic):
    """Integers are truncated towards zero."""

    code, table, dtypes, max_rank, is_symbolic = "DIV", "DivOptions", FLOATS | {INT32}, 5, False

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        _check_divisor(b)
        return self.activate((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)

    def version(self, op: Operator) -> int:
        return 2 if _broadcasts_above_rank_4(op) else 1


class FloorDiv(Binary):
    code, dtypes, max_rank, is_symbolic = "FLOOR_DIV", FLOATS | {INT32, INT16, INT8}, 4, True
    versions = {INT8: 3, INT16: 3, FLOAT32: 2}

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        _check_divisor(b)
        return np.floor(a / b) if a.dtype.kind == "f" else a // b


class FloorMod(Binary):
    code, dtypes, max_rank, is_symbolic = "FLOOR_MOD", NUMBERS | {INT16, INT8}, 4, True
    versions = {INT8: 2, INT16: 2}

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        _check_divisor(b)
        return a % b


class Pow(Binary):
    code, function, dtypes, max_rank = "POW", np.power, FLOATS | {INT32}, 4


class SquaredDifference(Binary):
    code, function, commutes = "SQUARED_DIFFERENCE", lambda a, b: np.square(a - b), True
    dtypes, max_rank, versions, scaling = FLOATS | {INT32}, 4, INT8_VERSION, Scaling.FREE


class Extremum(Binary):
    dtypes, max_rank, scaling, commutes = NUMBERS | SMALL_INTEGERS, 5, Scaling.SAME, True
    versions = {INT16: 4, INT8: 2}

    def version(self, op: Operator) -> int:
        return max(super().version(op), 3 if _broadcasts_above_rank_4(op) else 1)


class Maximum(Extremum):
    code, function = "MAXIMUM", np.maximum


class Minimum(Extremum):
    code, function = "MINIMUM", np.minimum


class Atan2(Binary):
    """The kernel does not broadcast."""

    code, function, dtypes = "ATAN2", np.arctan2, FLOATS | {FLOAT64}


class Prelu(Binary):
    """The kernel broadcasts only the slopes."""

    code, function, max_rank, scaling = "PRELU", lambda x, slope: np.where(x >= 0, x, x * slope), 4, Scaling.FREE


class BitwiseXor(Binary):
    code, function, dtypes, max_rank, commutes = "BITWISE_XOR", np.bitwise_xor, _BITS, 4, True


class RightShift(Binary):
    code, dtypes, max_rank = "RIGHT_SHIFT", _BITS, 4

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return a >> np.clip(b, 0, a.itemsize * 8 - 1)


class LogicalAnd(Binary):
    code, function, dtypes, max_rank, commutes = "LOGICAL_AND", np.logical_and, frozenset({BOOL}), 4, True


class LogicalOr(Binary):
    code, function, dtypes, max_rank, commutes = "LOGICAL_OR", np.logical_or, frozenset({BOOL}), 4, True


class Comparison(Binary):
    dtypes, max_rank, versions, scaling = NUMBERS | {INT16}, 4, INT8_VERSION, Scaling.FREE

    def infer(self, a: Array, b: Array) -> Type:
        return BOOL, super().infer(a, b)[1]


class Equal(Comparison):
    code, function, commutes = "EQUAL", np.equal, True
    dtypes, versions = NUMBERS | {BOOL, STRING, INT16}, {INT16: 5, STRING: 3, INT8: 2}


class NotEqual(Comparison):
    code, function, commutes = "NOT_EQUAL", np.not_equal, True
    dtypes, versions = NUMBERS | {BOOL, STRING}, {INT16: 4, STRING: 3, INT8: 2}


class Less(Comparison):
    code, function, versions = "LESS", np.less, INT8_INT16_VERSIONS


class LessEqual(Comparison):
    code, function = "LESS_EQUAL", np.less_equal


class Greater(Comparison):
    code, function = "GREATER", np.greater


class GreaterEqual(Comparison):
    code, function, versions = "GREATER_EQUAL", np.greater_equal, INT8_INT16_VERSIONS


class SelectV2(Elementwise):
    code, data_input, dtypes, max_rank = "SELECT_V2", 1, MOVABLE | {UINT32}, 5
    versions, scaling = {UINT32: 2}, Scaling.SAME

    def infer(self, condition: Array, a: Array, b: Array) -> Type:
        return common_dtype(a, b), broadcast_shape(a, b, condition)

    def evaluate(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
        return np.where(condition, a, b)


class Select(Builtin):
    """The condition is a scalar, one flag for each row, or of the operands' shape."""

    code, data_input, dtypes, max_rank = "SELECT", 1, MOVABLE | {UINT32}, 8
    versions, scaling = {UINT32: 4, INT8: 2}, Scaling.SAME

    def infer(self, condition: Array, a: Array, b: Array) -> Type:
        return common_dtype(a, b), None if broadcast_shape(a, b) is None else dims.unify(a.shape, b.shape)

    def evaluate(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
        return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)

    def version(self, op: Operator) -> int:
        return max(super().version(op), 3 if exceeds_rank(op, 4) else 1)


class AddN(Builtin):
    code, dtypes = "ADD_N", FLOATS | {INT32}

    def infer(self, *terms: Array) -> Type:
        return common_dtype(*terms), reduce(dims.unify, [x.shape for x in terms])

    def evaluate(self, *terms: np.ndarray) -> Any:
        return reduce(np.add, terms)
