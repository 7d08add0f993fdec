"""Shapes, layout, slices and padding. Each `dynamic_` form takes as operands what its twin has as attributes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.importers.stablehlo.regions import TensorType
from toco_py.model import Array
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Size
from toco_py.transforms.compose.arrays import dim_of, flipped, static_size
from toco_py.transforms.compose.blocks import block_at, padded_or_cropped
from toco_py.transforms.compose.broadcasts import broadcast_along
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering


def _result_shape(g: Lowering, result: TensorType, shape: Array | None) -> Array:
    return g.constant(result.shape, INT32) if shape is None else g.cast(shape, INT32)


@lowers("constant")
def constant(g: Lowering, *, value: np.ndarray) -> Array:
    return g.constant(value)


@lowers("get_dimension_size")
def dimension_size(g: Lowering, x: Array, *, dimension: int) -> Array:
    return g.array(g.dim(x, dimension))


@lowers("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast(
    g: Lowering, x: Array, shape: Array | None = None, *, broadcast_dimensions: list[int], result: TensorType
) -> Array:
    return broadcast_along(g, x, broadcast_dimensions, _result_shape(g, result, shape))


@lowers("iota", "dynamic_iota")
def iota(g: Lowering, shape: Array | None = None, *, iota_dimension: int, result: TensorType) -> Array:
    shape = _result_shape(g, result, shape)
    steps = g.cast(g.range(g.elements(shape)[iota_dimension]), result.dtype)
    return broadcast_along(g, steps, [iota_dimension], shape)


@lowers("reshape", "dynamic_reshape")
def reshape(g: Lowering, x: Array, shape: Array | None = None, *, result: TensorType) -> Array:
    sizes = g.elements(_result_shape(g, result, shape))
    return x if x.shape == tuple(map(dim_of, sizes)) else g.reshape(x, sizes)


@lowers("transpose")
def transpose(g: Lowering, x: Array, *, permutation: list[int]) -> Array:
    return g.transpose(x, permutation)


@lowers("reverse")
def reverse(g: Lowering, x: Array, *, dimensions: list[int]) -> Array:
    return flipped(g, x, dimensions)


@lowers("concatenate")
def concatenate(g: Lowering, *parts: Array, dimension: int) -> Array:
    return g.concat(parts, dimension)


@lowers("slice")
def strided_slice(
    g: Lowering, x: Array, *, start_indices: Sequence[Size], limit_indices: Sequence[Size], strides: Sequence[Size]
) -> Array:
    starts = list(start_indices)
    is_to_the_end = [dim_of(limit) == size for limit, size in zip(limit_indices, x.shape, strict=True)]
    steps = [static_size(stride, "the stride") for stride in strides]
    if all(is_to_the_end) and set(starts) <= {0} and set(steps) <= {1}:
        return x
    kind = ops.StridedSlice(
        begin_mask=sum(1 << axis for axis, start in enumerate(starts) if start == 0),
        end_mask=sum(1 << axis for axis, is_open in enumerate(is_to_the_end) if is_open),
    )
    limits = [0 if is_open else limit for is_open, limit in zip(is_to_the_end, limit_indices, strict=True)]
    return g.add(kind, x, g.vector(starts), g.vector(limits), steps)


@lowers("real_dynamic_slice")
def strided_slice_by_operands(g: Lowering, x: Array, starts: Array, limits: Array, strides: Array) -> Array:
    if strides.scalar() == 1 and (block := _moved_inside(g, x, starts, limits)):
        return block
    return strided_slice(
        g, x, start_indices=g.elements(starts), limit_indices=g.elements(limits), strides=g.elements(strides)
    )


def _moved_inside(g: Lowering, x: Array, starts: Array, limits: Array) -> Array | None:
    """With open sizes, JAX spells `dynamic_slice` as a slice from `clamp(0, corner, shape - sizes)` on."""
    end = made_by(limits, ops.Add)
    if not end or end.inputs[0] is not starts:
        return None
    sizes = g.elements(end.inputs[1])
    last_starts = [length - dim_of(size) for length, size in zip(x.shape, sizes, strict=True)]
    upper = made_by(starts, ops.Minimum)
    lower = upper and made_by(upper.inputs[0], ops.Maximum)
    if upper and lower and lower.inputs[1].scalar() == 0 and upper.inputs[1].values() == last_starts:
        starts = lower.inputs[0]  # `block_at` does the same
    join = made_by(starts, ops.Concatenation)
    if join and all(part.shape == (1,) for part in join.inputs):
        return block_at(g, x, [_only_element(g, part) for part in join.inputs], sizes)
    return block_at(g, x, [g.take(starts, 0, axis) for axis in range(x.rank)], sizes)


def _only_element(g: Lowering, vector: Array) -> Array:
    reshape = made_by(vector, ops.Reshaping)
    return g.reshape(reshape.inputs[0] if reshape else vector, [])


@lowers("pad")
def pad(
    g: Lowering,
    x: Array,
    value: Array,
    *,
    edge_padding_low: Sequence[Size],
    edge_padding_high: Sequence[Size],
    interior_padding: Sequence[Size],
) -> Array:
    return padded_or_cropped(g, x, list(zip(edge_padding_low, edge_padding_high, strict=True)), value, interior_padding)


@lowers("dynamic_pad")
def pad_by_operands(g: Lowering, x: Array, value: Array, *amounts: Array) -> Array:
    low, high, interior = map(g.elements, amounts)
    return pad(g, x, value, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)
