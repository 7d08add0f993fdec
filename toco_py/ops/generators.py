"""Builtins that describe shapes, or make arrays from shapes and scalars."""

import math
from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Type, dims
from toco_py.ops.base import MOVABLE_AND_STRINGS, NUMBERS, Builtin, Scaling, require_rank, sizes
from toco_py.schema.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, STRING, TO_TFLITE, UINT8, DType

__all__ = [
    "BroadcastArgs", "Fill", "Measuring", "Multinomial", "Random", "RandomStandardNormal", "RandomUniform", "Range",
    "Rank", "ShapeOf",
]  # fmt: skip


class Measuring(Builtin):
    """Looks at its operand's shape only."""

    dtypes, max_rank, scaling = frozenset(TO_TFLITE), 32, Scaling.FREE


class ShapeOf(Measuring):
    code, table = "SHAPE", "ShapeOptions"
    out_type: DType = INT32

    def infer(self, x: Array) -> Type:
        return self.out_type, (dims.unknown_size() if x.known_shape is None else x.rank,)

    def evaluate(self, x: np.ndarray) -> Any:
        return np.array(x.shape, self.out_type)

    def infer_elements(self, *inputs: Array) -> Any:
        return np.array(inputs[0].shape, object)


class Rank(Measuring):
    code = "RANK"

    def infer(self, x: Array) -> Type:
        return INT32, ()

    def evaluate(self, x: np.ndarray) -> Any:
        return x.ndim

    def infer_elements(self, *inputs: Array) -> Any:
        return NotImplemented if inputs[0].known_shape is None else inputs[0].rank


class BroadcastArgs(Builtin):
    code, dtypes = "BROADCAST_ARGS", frozenset({INT32, INT64})

    def infer(self, a: Array, b: Array) -> Type:
        lengths = dims.static((*require_rank(a, 1), *require_rank(b, 1)))
        return a.dtype, (dims.unknown_size() if lengths is None else max(lengths),)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return np.array(dims.broadcast(tuple(a.tolist()), tuple(b.tolist())), a.dtype)

    def infer_elements(self, *inputs: Array) -> Any:
        return np.array(dims.broadcast(*(tuple(x.values()) for x in inputs)), object)


class Fill(Builtin):
    code, data_input, dtypes = "FILL", 1, MOVABLE_AND_STRINGS - {UINT8} | {FLOAT16}
    max_rank = 8
    versions, scaling, is_symbolic = {FLOAT16: 4, INT8: 3, INT16: 3, BOOL: 2, STRING: 2}, Scaling.SAME, True

    def infer(self, shape: Array, value: Array) -> Type:
        return value.dtype, sizes(shape)

    def evaluate(self, shape: np.ndarray, value: np.ndarray) -> Any:
        return np.broadcast_to(value.reshape(()), shape.reshape(-1).tolist())


class Range(Builtin):
    code, dtypes, versions = "RANGE", NUMBERS, {INT64: 2}

    def infer(self, start: Array, limit: Array, delta: Array) -> Type:
        length: Dim = dims.unknown_size()
        if start.is_constant and limit.is_constant and delta.is_constant:
            length = self._length(start.data, limit.data, delta.data)
        elif start.dtype.kind == "i" and delta.scalar() == 1:
            span = limit.values()[0] - start.values()[0]  # a negative span is an error at run time
            length = span if dims.is_size(span) or not isinstance(span, int) else length
        return start.dtype, (length,)

    def evaluate(self, start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> Any:
        return start + np.arange(self._length(start, limit, delta)).astype(start.dtype) * delta

    @staticmethod
    def _length(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> int:
        first, last, step = start.item(), limit.item(), delta.item()
        if not step or not 0 <= (last - first) / step < math.inf:
            raise NodeError(f"there is no range from {first} to {last} in steps of {step}")
        return (
            len(range(first, last, step)) if start.dtype.kind in "iu" else math.ceil(((limit - start) / delta).item())
        )


class Random(Builtin):
    table, dtypes = "RandomOptions", frozenset({INT32})
    int32_inputs = frozenset({0})
    seed: int = 0
    seed2: int = 0

    @property
    def is_stateful(self) -> bool:
        return True

    def infer(self, shape: Array) -> Type:
        return FLOAT32, sizes(shape)


class RandomUniform(Random):
    code = "RANDOM_UNIFORM"


class RandomStandardNormal(Random):
    code = "RANDOM_STANDARD_NORMAL"


class Multinomial(Random):
    code, dtypes, int32_inputs = "MULTINOMIAL", frozenset({FLOAT32}), frozenset({1})
    output_dtype: DType = INT64

    def infer(self, *inputs: Array) -> Type:
        logits, count = inputs
        return self.output_dtype, (require_rank(logits, 2)[0], *count.values())
