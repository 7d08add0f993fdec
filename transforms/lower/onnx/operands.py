"""How ONNX writes sizes, axes, indices and choices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError, listing
from toco_py.importers.onnx.scope import OnnxOp
from toco_py.model import Array, dims, weights
from toco_py.schema.dtypes import FLOAT32, INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.halves import HALVES
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.precision import widened_attribute

_MOST_STEPS_UPSTREAM = 8
_Choice = TypeVar("_Choice")


def opset_of(g: Lowering) -> int:
    """The version of the default domain that the node is written in."""
    assert isinstance(g.node.kind, OnnxOp)
    return g.node.kind.opset


def is_wanted(g: Lowering, index: int) -> bool:
    """Whether the node has this optional result, and something reads it."""
    return index < len(g.node.outputs) and g.is_used(index)


def chosen(name: str, value: str, choices: Mapping[str, _Choice]) -> _Choice:
    """What an attribute's value stands for."""
    check_choice(name, value, list(choices))
    return choices[value]


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise NodeError(f"its {name} {value!r} has no TFLite form. Export it with one of {listing(choices)}")


def widened(g: Builder, x: Array) -> Array:
    """A 16-bit float as float32. As in onnxruntime, a result is not rounded on its way from one op to the next."""
    if x.dtype not in HALVES:
        return x
    if x.is_constant:
        wide = widened_attribute(np.asarray(weights.compact(x.data)))
        return g.constant(wide if wide.shape == x.shape else np.broadcast_to(wide, x.base.shape))
    rounding = made_by(x, ops.Cast)
    return rounding.inputs[0] if rounding and rounding.inputs[0].dtype == FLOAT32 else g.cast(x, FLOAT32)


def as_int32(g: Builder, x: Array) -> Array:
    """Sizes or indices, which keep what is known of their elements."""
    if x.dtype == INT32:
        return x
    if x.is_constant and x.dtype == INT64:
        return g.constant(np.clip(x.data, -LARGEST_INT32, LARGEST_INT32), INT32)
    if (widening := made_by(x, ops.Cast)) and widening.inputs[0].dtype == INT32 and x.dtype.itemsize == 8:
        return widening.inputs[0]
    narrow = g.cast(x, INT32)
    if x.elements is not None and all(not isinstance(v, int) or abs(v) <= LARGEST_INT32 for v in x.elements.flat):
        narrow.elements = x.elements
    return narrow


def sizes_in(g: Builder, vector: Array) -> list[Size]:
    """The elements of an operand that holds sizes."""
    return g.elements(as_int32(g, vector))


def size_in(g: Builder, x: Array) -> Size:
    """An operand of one integer."""
    return known(g.reshape(as_int32(g, x), []))


def given_axes(attribute: Sequence[int] | None, operand: Array | None) -> list[int] | None:
    """Axes were an attribute in older opsets, and are an input in newer ones."""
    if operand is not None:
        return operand.ints()
    return None if attribute is None else list(attribute)


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    return [dims.normal_axis(axis, rank) for axis in axes]


def from_the_start(g: Builder, indices: Array, size: Size) -> Array:
    """Indices as int32, where a negative one counted from the end. `size` may be one for each coordinate."""
    narrow = as_int32(g, indices)
    if _is_never_negative(indices):
        return narrow
    if narrow.is_constant:
        return g.plus(narrow, g.mul(g.constant(narrow.data < 0, INT32), size))
    return g.where(g.less(narrow, 0), g.plus(narrow, size), narrow)


def _is_never_negative(x: Array, steps: int = _MOST_STEPS_UPSTREAM) -> bool:
    if x.is_constant:
        return bool(weights.compact(x.data).min(initial=0) >= 0)
    if x.elements is not None and all(map(dims.is_size, x.elements.flat)):
        return True
    op = x.producer
    if op is None or not steps or x.dtype.kind != "i" or x.dtype.itemsize < 4:
        return False
    match op.kind:
        case ops.ArgExtremum() | ops.Where():
            return True
        case ops.TopK():
            return x is op.outputs[1]
        case ops.Range():
            return all(_is_never_negative(y, steps - 1) for y in op.inputs[::2])
        case ops.Cast() | ops.Reshaping() | ops.Transpose() | ops.BroadcastTo() | ops.Tile() | ops.Cutter():
            return _is_never_negative(op.inputs[op.kind.data_input], steps - 1)
    return False
