"""How an operator's rows follow from those of its operands, and how to run it on some of them.

An array's rows lie along its first spatial axis that is longer than 1. With a batch of 1 they are runs of bytes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator, costs
from toco_py.transforms.targets.micro.sharing import arena_bytes

_EXACT_FACTORS = 1, 2, 4, 8, 16  # only a resize by a power of two puts every row at an exact position


def row_axis(x: Array) -> int:
    return 2 if x.rank == 4 and x.shape[1] == 1 else 1


def height(x: Array) -> int:
    return cast(int, x.shape[row_axis(x)]) if x.rank in (3, 4) else 0


def row_bytes(x: Array) -> int:
    return cast(int, x.size) * x.dtype.itemsize // height(x)


def with_height(x: Array, rows: int) -> list[int]:
    shape = list(costs.smallest_shape(x))
    shape[row_axis(x)] = rows
    return shape


class RowMap(NamedTuple):
    """To get the result's rows `a` to `b`, run the operator on rows `reads_from[a]` to `reads_to[b]` of `operands`.

    That gives rows `makes_from[a]` to `makes_to[b]`. Those beyond `a` and `b` saw a false border and are dropped.
    """

    operands: Sequence[Array]  # other operands are read whole
    reads_from: np.ndarray
    reads_to: np.ndarray
    makes_from: np.ndarray
    makes_to: np.ndarray
    is_padded: bool = False  # a SAME convolution becomes a PAD and a VALID one, which makes no row in vain


def row_map(op: Operator, may_pad: bool) -> RowMap | None:
    """None if the operator cannot run on a part of the rows."""
    kind = op.kind
    if not isinstance(kind, ops.Builtin) or len(op.outputs) != 1 or not op.inputs or height(op.output) < 2:
        return None
    x, y = op.inputs[kind.data_input], op.output
    rows = np.arange(height(y) + 1)
    if isinstance(kind, ops.Elementwise | ops.Concatenation):
        operands = _aligned_operands(op)
        return RowMap(operands, rows, rows, rows, rows) if operands else None
    if height(x) < 2 or not arena_bytes(x) or not all(each.is_constant for each in op.inputs if each is not x):
        return None
    if isinstance(kind, ops.Reshaping | ops.AlongLastAxis):
        is_same = height(x) == height(y) and x.shape[0] == y.shape[0]
        return RowMap([x], rows, rows, rows, rows) if is_same else None
    if row_axis(x) != row_axis(y) or x.shape[0] != y.shape[0]:
        return None
    if isinstance(kind, ops.Conv2D | ops.DepthwiseConv2D | ops.Pool):
        return _window_map(op, rows, may_pad and isinstance(kind, ops.Conv2D))
    if isinstance(kind, ops.Pad):
        return _padding_map(x, rows, op.inputs[1].ints()[2 * row_axis(x)])
    if isinstance(kind, ops.Resize | ops.TransposeConv):
        return _upsampling_map(op, x, rows)
    return None


def window(op: Operator) -> Sequence[int]:
    return op.kind.window if isinstance(op.kind, ops.Pool) else costs.smallest_shape(op.inputs[1])[1:3]


def _aligned_operands(op: Operator) -> list[Array]:
    """Those that have the result's rows, provided that all others are broadcast along them."""
    y = op.output
    from_end = row_axis(y) - y.rank
    along = [x for x in dict.fromkeys(op.inputs) if x.rank >= -from_end and x.shape[from_end] != 1]
    is_joined_elsewhere = not isinstance(op.kind, ops.Concatenation) or op.kind.axis % y.rank > row_axis(y)
    fits = all(arena_bytes(x) and x.rank == y.rank and row_axis(x) == row_axis(y) for x in along)
    return along if fits and is_joined_elsewhere else []


def reach(op: Operator, first: Any, stop: Any) -> tuple[Any, Any]:
    """The operand's rows that a window covers for these rows of the result. They may lie in the border."""
    kind, x = op.kind, op.inputs[0]
    assert isinstance(kind, ops.Windowed)
    spatial = row_axis(x) - 1
    stride, extent = kind.strides[spatial], kind.extents(window(op))[spatial]
    above, _ = kind.pads(costs.smallest_shape(x)[1:3], window(op))[spatial]
    return first * stride - above, (stop - 1) * stride - above + extent


def _window_map(op: Operator, rows: np.ndarray, may_pad: bool) -> RowMap:
    kind, x = op.kind, op.inputs[0]
    assert isinstance(kind, ops.Windowed)
    size, stride = height(x), kind.strides[row_axis(x) - 1]
    low, high = np.clip(reach(op, rows, rows), 0, size)
    if kind.padding == ops.Border.VALID:
        return RowMap([x], low, high, rows, rows)
    if may_pad and window(op)[row_axis(x) - 1] > 1:
        return RowMap([x], low, high, rows, rows, is_padded=True)
    # SAME pads a part as it pads the whole if the part starts on a stride and has the same remainder.
    low, high = low - low % stride, high + (size - high) % stride
    return RowMap([x], low, high, low // stride, -(-high // stride))


def _padding_map(x: Array, rows: np.ndarray, above: int) -> RowMap:
    size = height(x)
    low, high = np.clip(rows - above, 0, size - 1), np.clip(rows - above, 1, size)
    return RowMap([x], low, high, np.minimum(rows, low + above), np.maximum(rows, high + above))


def _upsampling_map(op: Operator, x: Array, rows: np.ndarray) -> RowMap | None:
    kind = op.kind
    factor, rest = divmod(height(op.output), height(x))
    if isinstance(kind, ops.TransposeConv):
        extent = window(op)[row_axis(x) - 1]
        is_regular = factor == kind.strides[row_axis(x) - 1] and (kind.padding == ops.Border.SAME or extent == factor)
        margin = -(-extent // max(factor, 1)) - 1
    else:
        assert isinstance(kind, ops.Resize)
        is_regular = not kind.align_corners and factor in _EXACT_FACTORS
        margin = int(isinstance(kind, ops.ResizeBilinear))
    if rest or not is_regular:
        return None
    low, high = np.clip((rows // factor - margin, -(-rows // factor) + margin), 0, height(x))
    return RowMap([x], low, high, low * factor, high * factor)
