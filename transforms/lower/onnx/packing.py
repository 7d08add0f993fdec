"""Codes of a few bits, packed into words."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array, dims
from toco_py.schema.dtypes import INT64, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import size_in
from toco_py.transforms.resolve.lowering import Lowering


def _powers(radix: int, count: int) -> np.ndarray:
    return np.array([radix**place for place in range(count)], INT64)


def _to_digits(g: Builder, numbers: Array, radix: int, count: int) -> Array:
    """`count` digits in the place of each number along the last axis, the lowest first."""
    *leading, length = g.sizes(numbers)
    digits = g.add(ops.FloorMod(), g.add(ops.FloorDiv(), g.expand(numbers, -1), _powers(radix, count)), radix)
    return g.reshape(digits, [*leading, g.product([length, count])])


def _from_digits(g: Builder, digits: Array, radix: int, count: int) -> Array:
    """The reverse. Zeros complete the last number."""
    *leading, length = g.sizes(digits)
    numbers = known(g.add(ops.FloorDiv(), g.plus(length, count - 1), count))
    whole = g.pad(digits, [*[(0, 0)] * len(leading), (0, known(g.sub(g.mul(numbers, count), length)))])
    return g.reduce(ops.Sum, g.mul(g.reshape(whole, [*leading, numbers, count]), _powers(radix, count)), [-1])


def _grouping(bits: int, radix: int, group_size: int) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits of a group."""
    if 1 <= bits <= 8 and not radix and not group_size:
        return 1 << bits, 1, bits
    if bits or not 2 <= radix <= 256 or not 1 <= group_size < 63 or radix**group_size >= 2**63:
        raise NodeError("its bits, radix and group_size do not go together. Check that the source model runs")
    return radix, group_size, (radix**group_size - 1).bit_length()


@lowers("Pack")
def pack(
    g: Lowering, x: Array, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 0, output_type: int = 2
) -> Array:
    axis, dtype = dims.normal_axis(axis, x.rank), decode_dtype(output_type)
    radix, group_size, width = _grouping(bits, radix, group_size)
    groups = _from_digits(g, g.cast(g.move_axis(x, axis, -1), INT64), radix, group_size)
    words = _from_digits(g, _to_digits(g, groups, 2, width), 2, 8 * dtype.itemsize)
    return g.move_axis(g.cast(words, dtype), -1, axis)


@lowers("Unpack")
def unpack(
    g: Lowering, x: Array, count: Array, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 0
) -> Array:
    axis = dims.normal_axis(axis, x.rank)
    radix, group_size, width = _grouping(bits, radix, group_size)
    all_bits = _to_digits(g, g.cast(g.move_axis(x, axis, -1), INT64), 2, 8 * x.dtype.itemsize)
    codes = _to_digits(g, _from_digits(g, all_bits, 2, width), radix, group_size)
    return g.move_axis(g.cast(g.slice(codes, -1, None, size_in(g, count)), UINT8), -1, axis)
