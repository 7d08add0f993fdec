"""Builtins that read or write elements at indices given as data."""

from typing import Any, ClassVar

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Operator, Type, dims
from toco_py.ops.base import (
    FLOATS,
    MOVABLE,
    MOVABLE_AND_STRINGS,
    NUMBERS,
    SMALL_INTEGERS,
    Builtin,
    KeepsType,
    Scaling,
    is_per_channel,
    require_rank,
    sizes,
)
from toco_py.ops.layout import Mover
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, STRING, UINT8, UINT32, DType

__all__ = [
    "EmbeddingLookup", "Gather", "GatherNd", "MatrixDiag", "MatrixSetDiag", "OneHot", "ScatterNd", "SegmentSum",
    "SparseToDense", "Unique", "UnsortedSegment", "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd",
    "UnsortedSegmentSum", "Where",
]  # fmt: skip


def _checked(indices: np.ndarray) -> np.ndarray:
    """NumPy would count negative indices from the end, where the kernels fail."""
    indices = indices.astype(INT64)
    if (indices < 0).any():
        raise IndexError
    return indices


def _coordinates(indices: np.ndarray) -> Any:
    return tuple(np.moveaxis(_checked(indices), -1, 0))


class Gather(Mover):
    code, table, dtypes = "GATHER", "GatherOptions", MOVABLE_AND_STRINGS
    versions = {INT16: 4, BOOL: 3, INT8: 2}
    axis: int = 0
    batch_dims: int = 0

    def infer(self, x: Array, indices: Array) -> Type:
        if x.known_shape is None or indices.known_shape is None:
            return x.dtype, None
        axis, batch = dims.normal_axis(self.axis, x.rank), self.batch_dims
        if not 0 <= batch <= min(axis, indices.rank):
            raise NodeError(f"{batch} batch axes do not fit axis {axis} and indices of rank {indices.rank}")
        leading = dims.unify(x.shape[:batch], indices.shape[:batch])
        return x.dtype, (*leading, *x.shape[batch:axis], *indices.shape[batch:], *x.shape[axis + 1 :])

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> Any:
        axis, batch = self.axis % x.ndim, self.batch_dims
        if not batch:
            return x.take(_checked(indices), axis)
        inner = self.but(axis=axis - 1, batch_dims=batch - 1)
        return np.stack([inner.evaluate(row, indices[index, ...]) for index, row in enumerate(x)])

    def version(self, op: Operator) -> int:
        return 6 if op.inputs[1].dtype == INT16 else 5 if self.batch_dims else super().version(op)


class GatherNd(Mover):
    code, dtypes, versions = "GATHER_ND", MOVABLE_AND_STRINGS, {BOOL: 5, INT16: 3, STRING: 2}

    def infer(self, x: Array, indices: Array) -> Type:
        depth = indices.shape[-1] if indices.rank else -1
        if not isinstance(depth, int):
            return x.dtype, None
        if not 0 <= depth <= x.rank:
            raise NodeError(f"indices of shape {dims.show(indices.shape)} do not fit shape {dims.show(x.shape)}")
        return x.dtype, (*indices.shape[:-1], *x.shape[depth:])

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> Any:
        depth = indices.shape[-1]
        return np.broadcast_to(x[(*_coordinates(indices), ...)], indices.shape[:-1] + x.shape[depth:])

    def version(self, op: Operator) -> int:
        return max(super().version(op), 4 if op.inputs[1].dtype == INT16 else 1)


class EmbeddingLookup(Builtin):
    """Rows of a table, widened to float if the table is quantized."""

    code, data_input, int32_inputs = "EMBEDDING_LOOKUP", 1, frozenset({0})

    def infer(self, ids: Array, table: Array) -> Type:
        return FLOAT32, (*require_rank(ids, 1), *table.shape[1:])

    def evaluate(self, ids: np.ndarray, table: np.ndarray) -> Any:
        return table[_checked(ids)]

    def version(self, op: Operator) -> int:
        return 4 if is_per_channel(op.inputs[1]) else 1


class ScatterNd(Builtin):
    """Adds updates into zeros."""

    code, data_input, dtypes, int32_inputs = "SCATTER_ND", 1, MOVABLE - {INT16}, frozenset({0, 2})

    def infer(self, indices: Array, updates: Array, shape: Array) -> Type:
        return updates.dtype, sizes(shape)

    def evaluate(self, indices: np.ndarray, updates: np.ndarray, shape: np.ndarray) -> Any:
        result = np.zeros(shape.tolist(), updates.dtype)
        np.add.at(result, _coordinates(indices), updates)
        return result


class SparseToDense(Builtin):
    code, table, data_input, max_rank = "SPARSE_TO_DENSE", "SparseToDenseOptions", 2, 4
    dtypes, versions = NUMBERS | {INT8, UINT8}, {INT8: 3, UINT8: 3, INT64: 2}

    def infer(self, indices: Array, shape: Array, values: Array, default: Array) -> Type:
        return values.dtype, sizes(shape)

    def evaluate(self, indices: np.ndarray, shape: np.ndarray, values: np.ndarray, default: np.ndarray) -> Any:
        result = np.full(shape.tolist(), default)
        result[_coordinates(indices.reshape(-1, result.ndim))] = values
        return result


class OneHot(Builtin):
    code, table, data_input, dtypes = "ONE_HOT", "OneHotOptions", 2, MOVABLE - {INT16}
    int32_inputs, max_rank = frozenset({1}), 8
    axis: int = -1

    def infer(self, indices: Array, depth: Array, on: Array, off: Array) -> Type:
        if indices.known_shape is None:
            return on.dtype, None
        axis = dims.normal_axis(self.axis, indices.rank + 1)
        return on.dtype, (*indices.shape[:axis], *(sizes(depth) or ()), *indices.shape[axis:])

    def evaluate(self, indices: np.ndarray, depth: np.ndarray, on: np.ndarray, off: np.ndarray) -> Any:
        return np.moveaxis(np.where(indices[..., None] == np.arange(depth.item()), on, off), -1, self.axis)


class Where(Builtin):
    """The coordinates of the elements that are not zero."""

    code, dtypes, max_rank = "WHERE", NUMBERS | {BOOL, INT8, UINT8, UINT32}, 8

    def infer(self, x: Array) -> Type:
        return INT64, (dims.unknown_size(), dims.unknown_size() if x.known_shape is None else x.rank)

    def evaluate(self, x: np.ndarray) -> Any:
        return np.argwhere(x)

    def version(self, op: Operator) -> int:
        return 1 if op.inputs[0].dtype == BOOL else 2


class Unique(Builtin):
    code, table, dtypes = "UNIQUE", "UniqueOptions", NUMBERS | SMALL_INTEGERS
    idx_out_type: DType = INT32

    def infer(self, x: Array) -> list[Type]:
        return [(x.dtype, (dims.unknown_size(),)), (self.idx_out_type, require_rank(x, 1))]

    def evaluate(self, x: np.ndarray) -> Any:
        positions: dict[Any, int] = {}
        indices = [positions.setdefault(value, len(positions)) for value in x.tolist()]
        return [np.array(list(positions), x.dtype), np.array(indices, INT64)]


class SegmentSum(Builtin):
    code, dtypes, int32_inputs = "SEGMENT_SUM", FLOATS | {INT32}, frozenset({1})

    def infer(self, x: Array, ids: Array) -> Type:
        return x.dtype, (max(ids.ints(), default=-1) + 1 if ids.is_constant else dims.unknown_size(), *x.shape[1:])

    def evaluate(self, x: np.ndarray, ids: np.ndarray) -> Any:
        return UnsortedSegmentSum().evaluate(x, ids, np.array(ids.max(initial=-1) + 1))


class UnsortedSegment(Builtin):
    """Rows with a negative id are dropped."""

    dtypes, int32_inputs = FLOATS | {INT32}, frozenset({1, 2})
    combine: ClassVar[np.ufunc]

    def infer(self, x: Array, ids: Array, count: Array) -> Type:
        return x.dtype, (*(sizes(count) or ()), *x.shape[ids.rank :])

    def evaluate(self, x: np.ndarray, ids: np.ndarray, count: np.ndarray) -> Any:
        limits = np.finfo(x.dtype) if x.dtype.kind in "fc" else np.iinfo(x.dtype)
        starts = {"add": 0, "multiply": 1, "maximum": limits.min, "minimum": limits.max}
        result = np.full((count.item(), *x.shape[ids.ndim :]), starts[self.combine.__name__], x.dtype)
        self.combine.at(result, ids[ids >= 0], x[ids >= 0])
        return result


class UnsortedSegmentSum(UnsortedSegment):
    code, combine = "UNSORTED_SEGMENT_SUM", np.add


class UnsortedSegmentProd(UnsortedSegment):
    code, combine = "UNSORTED_SEGMENT_PROD", np.multiply


class UnsortedSegmentMax(UnsortedSegment):
    code, combine = "UNSORTED_SEGMENT_MAX", np.maximum


class UnsortedSegmentMin(UnsortedSegment):
    code, combine = "UNSORTED_SEGMENT_MIN", np.minimum


class MatrixDiag(Builtin):
    code, dtypes, scaling = "MATRIX_DIAG", NUMBERS | SMALL_INTEGERS, Scaling.NONE

    def infer(self, diagonal: Array) -> Type:
        return diagonal.dtype, (*diagonal.shape, *diagonal.shape[-1:])

    def evaluate(self, diagonal: np.ndarray) -> Any:
        return MatrixSetDiag().evaluate(np.zeros(diagonal.shape + diagonal.shape[-1:], diagonal.dtype), diagonal)


class MatrixSetDiag(KeepsType):
    code, dtypes = "MATRIX_SET_DIAG", NUMBERS | SMALL_INTEGERS

    def evaluate(self, x: np.ndarray, diagonal: np.ndarray) -> Any:
        result, steps = x.copy(), np.arange(diagonal.shape[-1])
        result[..., steps, steps] = diagonal
        return result
