"""Builtins that work along axes: reductions, scans, normalisations and rankings."""

from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Operator, Type, dims
from toco_py.ops.base import (
    FLOATS,
    INT8_INT16_VERSIONS,
    INT8_VERSION,
    NUMBERS,
    SMALL_INTEGERS,
    Builtin,
    KeepsType,
    Scaling,
    replaced,
)
from toco_py.ops.unary import Cast
from toco_py.schema.dtypes import BFLOAT16, BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType

__all__ = [
    "AlongLastAxis", "ArgExtremum", "ArgMax", "ArgMin", "Cumsum", "L2Normalization", "LocalResponseNormalization",
    "LogSoftmax", "Mean", "ReduceAll", "ReduceAny", "ReduceMax", "ReduceMin", "ReduceProd", "Reduction", "Softmax",
    "Sum", "TopK", "extreme", "reduced_axes",
]  # fmt: skip


def reduced_axes(axes: Array, rank: int) -> list[int]:
    """Constant axes, each once, not negative and in order."""
    return sorted({dims.normal_axis(axis, rank) for axis in axes.ints()})


def extreme(dtype: DType, highest: bool) -> Any:
    """The highest or lowest value of a dtype, which is infinite for floats."""
    if dtype.kind == "f":
        return np.inf if highest else -np.inf
    if dtype == BFLOAT16:
        return Cast(to=dtype).evaluate(np.array(extreme(FLOAT32, highest), FLOAT32))
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


class Reduction(Builtin):
    table, dtypes, int32_inputs = "ReducerOptions", NUMBERS, frozenset({1})
    versions, scaling = INT8_INT16_VERSIONS, Scaling.FREE
    keep_dims: bool = False

    def infer(self, x: Array, axes: Array) -> Type:
        if x.known_shape is None:
            return x.type
        if axes.is_constant:
            reduced = reduced_axes(axes, x.rank)
            shape = [1 if axis in reduced else dim for axis, dim in enumerate(x.shape)]
            return x.dtype, tuple(dim for axis, dim in enumerate(shape) if self.keep_dims or axis not in reduced)
        if self.keep_dims:
            return x.dtype, dims.unknown_shape(x.rank)
        count = None if axes.known_shape is None else axes.size  # two axes may turn out to be the same one
        return x.dtype, x.shape if count == 0 else dims.unknown_shape(x.rank - 1) if count == 1 else None

    def evaluate(self, x: np.ndarray, axes: np.ndarray) -> Any:
        return self.reduce(x, axis=tuple({int(axis) % x.ndim for axis in axes.flat}), keepdims=self.keep_dims)

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        raise NotImplementedError


class Sum(Reduction):
    code, versions = "SUM", INT8_VERSION

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        return x.sum(**along)


class Mean(Reduction):
    code = "MEAN"

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        count = int(np.prod([x.shape[axis] for axis in along["axis"]]))
        if x.dtype.kind in "fc":
            return x.sum(dtype=np.result_type(x, np.float64), **along) / count
        total = x.sum(**along)
        return np.sign(total) * (np.abs(total) // max(count, 1))


class ReduceProd(Reduction):
    code, versions, is_symbolic = "REDUCE_PROD", {INT8: 2, INT16: 2}, True

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        return x.prod(**along)


class ReduceMax(Reduction):
    code, scaling = "REDUCE_MAX", Scaling.SAME

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        return x.max(initial=extreme(x.dtype, highest=False), **along)


class ReduceMin(Reduction):
    code, scaling = "REDUCE_MIN", Scaling.SAME

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        return x.min(initial=extreme(x.dtype, highest=True), **along)


class ReduceAny(Reduction):
    code, dtypes, scaling = "REDUCE_ANY", frozenset({BOOL}), Scaling.NONE

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        return x.any(**along)


class ReduceAll(Reduction):
    code, dtypes, scaling = "REDUCE_ALL", frozenset({BOOL}), Scaling.NONE

    def reduce(self, x: np.ndarray, **along: Any) -> Any:
        return x.all(**along)


class ArgExtremum(Builtin):
    dtypes, versions, scaling = FLOATS | {INT32, INT8, UINT8, BOOL}, {BOOL: 3, INT8: 2}, Scaling.FREE
    max_rank = 8
    output_type: DType = INT64

    def infer(self, x: Array, axis: Array) -> Type:
        if x.known_shape is None:
            return self.output_type, None
        if not axis.is_constant:
            return self.output_type, dims.unknown_shape(x.rank - 1)
        return self.output_type, replaced(x.shape, dims.normal_axis(axis.ints()[0], x.rank))


class ArgMax(ArgExtremum):
    code, table = "ARG_MAX", "ArgMaxOptions"

    def evaluate(self, x: np.ndarray, axis: np.ndarray) -> Any:
        return x.argmax(axis.item())


class ArgMin(ArgExtremum):
    code, table = "ARG_MIN", "ArgMinOptions"

    def evaluate(self, x: np.ndarray, axis: np.ndarray) -> Any:
        return x.argmin(axis.item())


class Cumsum(KeepsType):
    code, table, dtypes, int32_inputs = "CUMSUM", "CumsumOptions", NUMBERS, frozenset({1})
    max_rank = 8
    exclusive: bool = False
    reverse: bool = False

    def evaluate(self, x: np.ndarray, axis: np.ndarray) -> Any:
        step = -1 if self.reverse else 1
        rows = np.moveaxis(x, axis.item(), 0)[::step]
        if self.exclusive:
            rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
        return np.moveaxis(rows.cumsum(0)[::step], 0, axis.item())


class TopK(Builtin):
    """The k largest along the last axis, in order; the first of equal ones comes first."""

    code, dtypes, scaling = "TOPK_V2", NUMBERS | SMALL_INTEGERS, Scaling.SAME
    versions, max_rank = INT8_INT16_VERSIONS, 8
    index_type: DType = INT32

    def infer(self, x: Array, k: Array) -> list[Type]:
        if x.known_shape is None:
            return [x.type, (self.index_type, None)]
        (count,) = k.values() if k.is_constant or k.dtype != INT16 else [dims.unknown_size()]
        if not x.rank or (isinstance(count, int) and isinstance(x.shape[-1], int) and not 0 <= count <= x.shape[-1]):
            raise NodeError(f"shape {dims.show(x.shape)} has no {count} largest elements on its last axis")
        shape = (*x.shape[:-1], count)
        return [(x.dtype, shape), (self.index_type, shape)]

    def evaluate(self, x: np.ndarray, k: np.ndarray) -> Any:
        order = (x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable"))[..., ::-1][..., : k.item()]
        return [np.take_along_axis(x, order, -1), order]

    def version(self, op: Operator) -> int:
        return 3 if INT16 in (op.inputs[1].dtype, self.index_type) else super().version(op)


class AlongLastAxis(KeepsType):
    scaling = Scaling.FIXED


class Softmax(AlongLastAxis):
    code, table, versions, fixed_range = "SOFTMAX", "SoftmaxOptions", INT8_INT16_VERSIONS, (0.0, 1.0)
    beta: float = 1.0

    def evaluate(self, x: np.ndarray) -> Any:
        powers = np.exp((x - x.max(-1, keepdims=True, initial=-np.inf)) * self.beta)
        return powers / powers.sum(-1, keepdims=True)


class LogSoftmax(AlongLastAxis):
    code, versions, fixed_range = "LOG_SOFTMAX", INT8_VERSION, (-16.0, 0.0)

    def evaluate(self, x: np.ndarray) -> Any:
        shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class L2Normalization(AlongLastAxis):
    code, table, max_rank, versions, fixed_range = "L2_NORMALIZATION", "L2NormOptions", 4, INT8_VERSION, (-1.0, 1.0)
    least_norm = 1e-6

    def evaluate(self, x: np.ndarray) -> Any:
        return x / np.maximum(np.sqrt(np.square(x).sum(-1, keepdims=True)), self.least_norm)


class LocalResponseNormalization(KeepsType):
    code, table = "LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions"
    radius: int
    bias: float
    alpha: float
    beta: float

    def evaluate(self, x: np.ndarray) -> Any:
        channels = np.arange(x.shape[-1])
        near = (np.abs(channels[:, None] - channels) <= self.radius).astype(x.dtype)
        return x / (self.bias + self.alpha * (np.square(x) @ near)) ** self.beta
