"""Builtins that reshape, reorder, join, repeat or pad whole arrays."""

import math
from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Operator, Shape, Sym, Type, dims
from toco_py.ops.base import (
    INT8_INT16_VERSIONS,
    MOVABLE,
    MOVABLE_AND_STRINGS,
    NUMBERS,
    SMALL_INTEGERS,
    Builtin,
    KeepsType,
    Scaling,
    common_dtype,
    exceeds_rank,
    replaced,
    sizes,
)
from toco_py.schema.dtypes import BFLOAT16, BOOL, INT8, INT16, STRING, TO_TFLITE, UINT32, DType

__all__ = [
    "Bitcast", "BroadcastTo", "Concatenation", "ExpandDims", "MirrorPad", "Mover", "Pack", "Pad", "PadV2", "Padding",
    "Reshape", "Reshaping", "Reverse", "ReverseSequence", "Squeeze", "Tile", "Transpose",
]  # fmt: skip


class Mover(Builtin):
    """Copies elements without looking at them."""

    dtypes, max_rank, scaling, is_symbolic = MOVABLE, 8, Scaling.SAME, True


class Reshaping(Mover):
    """Keeps the elements in their order."""

    dtypes, rearranges = frozenset(TO_TFLITE), True


class Reshape(Reshaping):
    code, int32_inputs = "RESHAPE", frozenset({1})

    def infer(self, x: Array, shape: Array) -> Type:
        wanted = shape.as_shape()
        if wanted is None:
            return x.dtype, None
        if (fixed := dims.static(wanted)) and min(fixed) > 0 and x.known_shape and x.size == math.prod(fixed):
            return x.dtype, wanted
        # A run-time size that may be negative is as good as a -1.
        open_axes = [axis for axis, dim in enumerate(wanted) if not dims.is_size(dim)]
        if (
            -1 in wanted
            and len(open_axes) > 1
            and all(wanted[axis] == -1 or isinstance(wanted[axis], Sym) for axis in open_axes)
        ):
            open_axes = [axis for axis in open_axes if wanted[axis] == -1]
        unknown_axes = [axis for axis, dim in enumerate(wanted) if isinstance(dim, Sym)]
        result = [dims.unknown_size() if axis in open_axes else dim for axis, dim in enumerate(wanted)]
        if x.known_shape is None:
            return x.dtype, tuple(result)
        is_wrong = wanted.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in wanted)
        if len(solvable := open_axes or unknown_axes) == 1:
            rest = dims.product(replaced(wanted, solvable[0]))
            if rest != 0:
                solved = x.size // rest
                is_wrong |= isinstance(x.size, int) and isinstance(rest, int) and x.size % rest != 0
                if open_axes or isinstance(solved, int):
                    result[solvable[0]] = solved
        elif isinstance(x.size, int) and not open_axes and not unknown_axes:
            is_wrong |= x.size != dims.product(wanted)
        if is_wrong:
            raise NodeError(f"shape {dims.show(x.shape)} cannot be reshaped to {dims.show(wanted)}")
        return x.dtype, tuple(result)

    def evaluate(self, x: np.ndarray, shape: np.ndarray) -> Any:
        return x.reshape(shape.reshape(-1).tolist())


class Squeeze(Reshaping):
    code, table, versions = "SQUEEZE", "SqueezeOptions", {STRING: 2}
    squeeze_dims: tuple[int, ...] = ()

    def infer(self, x: Array) -> Type:
        if x.known_shape is None or (not self.squeeze_dims and x.static_shape is None):
            return x.dtype, None
        axes = {dims.normal_axis(axis, x.rank) for axis in self.squeeze_dims}
        if any(isinstance(x.shape[axis], int) and x.shape[axis] != 1 for axis in axes):
            raise NodeError(f"axes {sorted(axes)} of shape {dims.show(x.shape)} cannot be squeezed")
        return x.dtype, tuple(dim for axis, dim in enumerate(x.shape) if (axis not in axes if axes else dim != 1))

    def evaluate(self, x: np.ndarray) -> Any:
        return x.squeeze(tuple({axis % x.ndim for axis in self.squeeze_dims}) or None)


class ExpandDims(Reshaping):
    code = "EXPAND_DIMS"

    def infer(self, x: Array, axis: Array) -> Type:
        if x.known_shape is None:
            return x.type
        if not axis.is_constant:
            return x.dtype, dims.unknown_shape(x.rank + 1)
        at = dims.normal_axis(axis.ints()[0], x.rank + 1)
        return x.dtype, (*x.shape[:at], 1, *x.shape[at:])

    def evaluate(self, x: np.ndarray, axis: np.ndarray) -> Any:
        return np.expand_dims(x, axis.item())


class Transpose(Mover):
    code, int32_inputs, rearranges, max_rank = "TRANSPOSE", frozenset({1}), True, 6
    versions = {INT16: 5, BOOL: 3, INT8: 2}

    def infer(self, x: Array, perm: Array) -> Type:
        if not perm.is_constant:
            return x.dtype, None if x.known_shape is None else dims.unknown_shape(x.rank)
        if x.known_shape is None:
            return x.dtype, dims.unknown_shape(perm.data.size)
        axes = [dims.normal_axis(axis, x.rank) for axis in perm.ints()]
        if sorted(axes) != list(range(x.rank)):
            raise NodeError(f"{axes} is no permutation of the axes of shape {dims.show(x.shape)}")
        return x.dtype, tuple(x.shape[axis] for axis in axes)

    def evaluate(self, x: np.ndarray, perm: np.ndarray) -> Any:
        return x.transpose(perm.tolist())

    def version(self, op: Operator) -> int:
        return max(super().version(op), 6 if exceeds_rank(op, 5) else 4 if exceeds_rank(op, 4) else 1)


class Reverse(Mover, KeepsType):
    code, int32_inputs, rearranges, versions = "REVERSE_V2", frozenset({1}), True, {INT8: 3, BOOL: 2}

    def evaluate(self, x: np.ndarray, axes: np.ndarray) -> Any:
        return np.flip(x, axes.reshape(-1).tolist())


class ReverseSequence(KeepsType):
    code, table, dtypes = "REVERSE_SEQUENCE", "ReverseSequenceOptions", NUMBERS | SMALL_INTEGERS - {INT8}
    max_rank = 8
    seq_dim: int
    batch_dim: int = 0

    def evaluate(self, x: np.ndarray, lengths: np.ndarray) -> Any:
        result = x.copy()
        rows = np.moveaxis(result, (self.batch_dim, self.seq_dim), (0, 1))
        for row, length in zip(rows, lengths, strict=True):
            row[:length] = row[:length][::-1].copy()
        return result


def _common_shape(shapes: list[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes:
        if shape != result:
            result = dims.unify(result, shape)
    return result


class Concatenation(Mover):
    code, table, dtypes = "CONCATENATION", "ConcatenationOptions", MOVABLE | {UINT32}
    versions, max_rank = {UINT32: 4, **INT8_INT16_VERSIONS}, 6
    axis: int

    def infer(self, *parts: Array) -> Type:
        if any(x.known_shape is None for x in parts):
            return common_dtype(*parts), None
        axis = dims.normal_axis(self.axis, parts[0].rank)
        try:
            shape = _common_shape([(*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in parts])
            length = sum(x.shape[axis] for x in parts)
        except (NodeError, IndexError):
            shapes = ", ".join(list(dict.fromkeys(dims.show(x.shape) for x in parts))[:4])
            raise NodeError(f"shapes {shapes} cannot be joined on axis {axis}") from None
        return common_dtype(*parts), replaced(shape, axis, length)

    def evaluate(self, *parts: np.ndarray) -> Any:
        return np.concatenate(parts, self.axis)


class Pack(Mover):
    code, table, dtypes = "PACK", "PackOptions", NUMBERS | SMALL_INTEGERS | {UINT32}
    versions = {UINT32: 4, **INT8_INT16_VERSIONS}
    values_count: int
    axis: int = 0

    def infer(self, *parts: Array) -> Type:
        if any(x.known_shape is None for x in parts):
            return common_dtype(*parts), None
        shape = _common_shape([x.shape for x in parts])
        axis = dims.normal_axis(self.axis, len(shape) + 1)
        return common_dtype(*parts), (*shape[:axis], len(parts), *shape[axis:])

    def evaluate(self, *parts: np.ndarray) -> Any:
        return np.stack(parts, self.axis)


class Tile(Mover):
    code, dtypes, versions = "TILE", MOVABLE_AND_STRINGS - {INT16}, {INT8: 3, STRING: 2}

    def infer(self, x: Array, multiples: Array) -> Type:
        counts = sizes(multiples) or dims.unknown_shape(x.rank)
        if len(counts) != x.rank:
            raise NodeError(f"shape {dims.show(x.shape)} cannot be tiled by {dims.show(counts)}")
        return x.dtype, tuple(dim * count for dim, count in zip(x.shape, counts, strict=True))

    def evaluate(self, x: np.ndarray, multiples: np.ndarray) -> Any:
        return np.tile(x, multiples.tolist())


class BroadcastTo(Mover):
    code, dtypes = "BROADCAST_TO", frozenset(TO_TFLITE) - {STRING, BFLOAT16}

    def infer(self, x: Array, shape: Array) -> Type:
        wanted = sizes(shape)
        if wanted is not None and x.known_shape is not None:
            dims.unify(dims.broadcast(wanted, x.shape), wanted)
        return x.dtype, wanted

    def evaluate(self, x: np.ndarray, shape: np.ndarray) -> Any:
        return np.broadcast_to(x, shape.tolist())

    def version(self, op: Operator) -> int:
        return 3 if op.output.dtype in (INT8, INT16) else 2


class Padding(Mover):
    max_rank, is_symbolic, versions = 5, False, {BOOL: 5, **INT8_INT16_VERSIONS}

    def infer(self, x: Array, amounts: Array, *value: Array) -> Type:
        pairs: list[Dim] = amounts.values()
        if len(pairs) != 2 * x.rank or any(isinstance(amount, int) and amount < 0 for amount in pairs):
            raise NodeError(f"shape {dims.show(x.shape)} cannot be padded by {dims.show(pairs)}")
        return x.dtype, tuple(dim + pairs[2 * axis] + pairs[2 * axis + 1] for axis, dim in enumerate(x.shape))


class Pad(Padding):
    code, int32_inputs = "PAD", frozenset({1})  # before 2.14, int64 amounts are misread

    def evaluate(self, x: np.ndarray, amounts: np.ndarray, value: np.ndarray | None = None) -> Any:
        fill = value.item() if value is not None else b"" if x.dtype == STRING else 0
        return np.pad(x, amounts, constant_values=np.array(fill, x.dtype)) if x.ndim else x

    def version(self, op: Operator) -> int:
        return max(super().version(op), 4 if exceeds_rank(op, 4) else 1)


class PadV2(Pad):
    code = "PADV2"


class MirrorPad(Padding):
    code, table, dtypes, max_rank = "MIRROR_PAD", "MirrorPadOptions", NUMBERS | SMALL_INTEGERS, 8
    mode: int  # 0 reflects about the edge element, 1 repeats it

    def evaluate(self, x: np.ndarray, amounts: np.ndarray) -> Any:
        return np.pad(x, amounts, "symmetric" if self.mode else "reflect") if x.ndim else x


class Bitcast(Builtin):
    code, dtypes, max_rank = "BITCAST", frozenset(TO_TFLITE) - {STRING, BOOL}, 9
    to: DType

    def infer(self, x: Array) -> Type:
        size, new_size = x.dtype.itemsize, self.to.itemsize
        if size < new_size:
            dims.unify(x.shape[-1:], (new_size // size,))
            return self.to, x.shape[:-1]
        return self.to, x.known_shape if size == new_size else (*x.shape, size // new_size)

    def evaluate(self, x: np.ndarray) -> Any:
        shape = x.shape[:-1] if x.itemsize < self.to.itemsize else x.shape
        extra = (x.itemsize // self.to.itemsize,) if x.itemsize > self.to.itemsize else ()
        return x.flatten().view(self.to).reshape(shape + extra)
