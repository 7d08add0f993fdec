"""Builtins that cut out, or overwrite, rectangular parts of an array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Operator, Sym, Type, dims
from toco_py.ops.base import (
    FLOATS,
    MOVABLE,
    MOVABLE_AND_STRINGS,
    NUMBERS,
    SMALL_INTEGERS,
    KeepsType,
    exceeds_rank,
    replaced,
)
from toco_py.ops.layout import Mover
from toco_py.schema.dtypes import BOOL, INT8, INT16, INT32, INT64, STRING, UINT8, UINT32

__all__ = ["Cutter", "DynamicUpdateSlice", "Slice", "Span", "Split", "SplitV", "Splitter", "StridedSlice", "Unpack"]


class Cutter(Mover):
    rearranges = True


class Slice(Cutter):
    code, dtypes, max_rank = "SLICE", MOVABLE_AND_STRINGS | {UINT32}, 5
    versions = {UINT32: 6, INT16: 4, STRING: 3, INT8: 2}

    def infer(self, x: Array, begin: Array, size: Array) -> Type:
        starts, lengths = begin.values(), size.values()
        problem = NodeError(f"shape {dims.show(x.shape)} has no slice of {dims.show(lengths)} at {dims.show(starts)}")
        if not len(starts) == len(lengths) == x.rank:
            raise problem
        shape: list[Dim] = []
        for dim, start, length in zip(x.shape, starts, lengths, strict=True):
            if length == -1:
                length = dim - start
            elif isinstance(length, Sym) and not dims.is_size(length):
                length = dims.unknown_size()
            if any(isinstance(value, int) and value < 0 for value in (start, length, dim - start - length)):
                raise problem
            shape.append(length)
        return x.dtype, tuple(shape)

    def evaluate(self, x: np.ndarray, begin: np.ndarray, size: np.ndarray) -> Any:
        bounds = zip(begin.tolist(), size.tolist(), strict=True)
        index: list[Any] = [slice(start, None if length == -1 else start + length) for start, length in bounds]
        return x[(*index, ...)]

    def version(self, op: Operator) -> int:
        return max(super().version(op), 5 if exceeds_rank(op, 4) else 1)


class Span(NamedTuple):
    """A Python slice whose bounds may be symbolic."""

    start: Dim | None = None
    stop: Dim | None = None
    step: Dim = 1

    def length(self, dim: Dim) -> Dim:
        if not any(isinstance(value, Sym) for value in (dim, *self)):
            return len(range(dim)[slice(*self)])  # type: ignore[arg-type]
        if self.step == 1 and self.start in (None, 0) and self.stop in (None, dim):
            return dim
        if self == (None, None, -1):
            return dim
        given = [value for value in self if value is not None]
        return dims.derived_size(f"slice{[value is None for value in self]}", dim, *given)


class StridedSlice(Cutter):
    code, table, dtypes, max_rank = "STRIDED_SLICE", "StridedSliceOptions", MOVABLE_AND_STRINGS | {UINT32}, 5
    int32_inputs, versions = frozenset({1, 2, 3}), {UINT32: 7, STRING: 5, BOOL: 3, INT8: 2}
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    def subscripts(
        self, rank: int, begin: Sequence[Dim], end: Sequence[Dim], strides: Sequence[Dim]
    ) -> list[Span | Dim | None]:
        """The slice as NumPy would index it: a Span or an index for each axis, and None for each new one."""
        items: list[Span | Dim | None] = []
        ellipsis = None
        if not len(begin) == len(end) == len(strides) or 0 in strides:
            raise NodeError(f"{begin}, {end} and {strides} are not the bounds and strides of a slice")
        for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
            bit = 1 << position
            if self.ellipsis_mask & bit:
                ellipsis = len(items)
            elif self.new_axis_mask & bit:
                items.append(None)
            elif self.shrink_axis_mask & bit:
                items.append(start)
            else:
                items.append(
                    Span(None if self.begin_mask & bit else start, None if self.end_mask & bit else stop, step)
                )
        missing = rank - sum(item is not None for item in items)
        if missing < 0:
            raise NodeError(f"{rank - missing} indices are too many for rank {rank}")
        at = len(items) if ellipsis is None else ellipsis
        return [*items[:at], *[Span()] * missing, *items[at:]]

    def infer(self, x: Array, begin: Array, end: Array, strides: Array) -> Type:
        if x.known_shape is None and not self.ellipsis_mask:  # the kernel misreads an ellipsis for no axes
            return x.type
        shape: list[Dim] = []
        remaining = iter(x.shape)
        for item in self.subscripts(x.rank, begin.values(), end.values(), strides.values()):
            dim = 1 if item is None else next(remaining)
            if item is None or isinstance(item, Span):
                shape.append(1 if item is None else item.length(dim))
            elif isinstance(item, int) and isinstance(dim, int) and not -dim <= item < dim:
                raise NodeError(f"index {item} is out of range for shape {dims.show(x.shape)}")
        return x.dtype, tuple(shape)

    def evaluate(self, x: np.ndarray, begin: np.ndarray, end: np.ndarray, strides: np.ndarray) -> Any:
        items = self.subscripts(x.ndim, begin.tolist(), end.tolist(), strides.tolist())
        index: list[Any] = [slice(*item) if isinstance(item, Span) else item for item in items]
        return x[(*index, ...)]

    def rank_limit(self, op: Operator) -> int:
        """New axes count as the operand's."""
        return (
            self.max_rank
            if len(op.inputs[0].known_shape or ()) + self.new_axis_mask.bit_count() <= self.max_rank
            else 0
        )

    def version(self, op: Operator) -> int:
        return max(super().version(op), 6 if self.ellipsis_mask or self.new_axis_mask else 4 * exceeds_rank(op, 4))


class Splitter(Cutter):
    dtypes = NUMBERS | SMALL_INTEGERS
    num_splits: int

    def _of_unknown_sizes(self, x: Array) -> list[Type]:
        return [
            (x.dtype, None if x.known_shape is None else dims.unknown_shape(x.rank)) for _ in range(self.num_splits)
        ]


class Split(Splitter):
    code, table, data_input, int32_inputs = "SPLIT", "SplitOptions", 1, frozenset({0})
    versions, max_rank = {INT16: 4, INT32: 3, INT8: 2}, 6

    def infer(self, axis: Array, x: Array) -> list[Type]:
        if x.known_shape is None or not axis.is_constant:
            return self._of_unknown_sizes(x)
        at = dims.normal_axis(axis.ints()[0], x.rank)
        if isinstance(x.shape[at], int) and x.shape[at] % self.num_splits:
            raise NodeError(f"axis {at} of shape {dims.show(x.shape)} does not split into {self.num_splits}")
        return [(x.dtype, replaced(x.shape, at, x.shape[at] // self.num_splits))] * self.num_splits

    def evaluate(self, axis: np.ndarray, x: np.ndarray) -> Any:
        return np.split(x, self.num_splits, axis.item())


class SplitV(Splitter):
    code, table, int32_inputs, versions = "SPLIT_V", "SplitVOptions", frozenset({2}), {INT8: 2}

    def infer(self, x: Array, lengths: Array, axis: Array) -> list[Type]:
        if x.known_shape is None or not axis.is_constant:
            return self._of_unknown_sizes(x)
        at = dims.normal_axis(axis.ints()[0], x.rank)
        parts = [dim if isinstance(dim, int) or dims.is_size(dim) else dims.unknown_size() for dim in lengths.values()]
        rest = x.shape[at] - sum(part for part in parts if part != -1)
        if isinstance(rest, int) and (rest < 0 or (rest > 0 and -1 not in parts)):
            raise NodeError(f"axis {at} of shape {dims.show(x.shape)} does not split into {dims.show(parts)}")
        return [(x.dtype, replaced(x.shape, at, rest if part == -1 else part)) for part in parts]

    def evaluate(self, x: np.ndarray, lengths: np.ndarray, axis: np.ndarray) -> Any:
        parts = np.where(lengths == -1, x.shape[axis.item()] - lengths.sum() - 1, lengths)
        return np.split(x, parts.cumsum()[:-1].tolist(), axis.item())


class Unpack(Cutter):
    code, table, dtypes = "UNPACK", "UnpackOptions", FLOATS | SMALL_INTEGERS | {INT32, BOOL}
    versions = {INT16: 4, BOOL: 3, INT8: 2, UINT8: 2}
    num: int
    axis: int = 0

    def infer(self, x: Array) -> list[Type]:
        if x.known_shape is None:
            return [x.type] * self.num
        axis = dims.normal_axis(self.axis, x.rank)
        dims.unify(x.shape, replaced(x.shape, axis, self.num))
        return [(x.dtype, replaced(x.shape, axis))] * self.num

    def evaluate(self, x: np.ndarray) -> Any:
        rows = np.moveaxis(x, self.axis, 0)
        return [rows[index, ...] for index in range(self.num)]


class DynamicUpdateSlice(Mover, KeepsType):
    """The start is moved as far as it takes for the update to fit."""

    code, dtypes = "DYNAMIC_UPDATE_SLICE", MOVABLE - {UINT8, INT16}

    def evaluate(self, x: np.ndarray, update: np.ndarray, start: np.ndarray) -> Any:
        result = x.copy()
        corner = np.clip(start.astype(INT64), 0, np.subtract(x.shape, update.shape))
        result[tuple(slice(at, at + size) for at, size in zip(corner, update.shape, strict=True))] = update
        return result

    def version(self, op: Operator) -> int:
        return 4 if op.output.dtype == INT16 else 2 if op.inputs[2].dtype == INT64 else 1
