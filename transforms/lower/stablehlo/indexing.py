"""Gathers, scatters and slices at places that are given as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.ops.source import Function
from toco_py.transforms.builder import Size
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.blocks import BlockLayout, as_coordinate, block_at, gather_blocks, scatter_blocks
from toco_py.transforms.lower.stablehlo.bodies import combiner
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("gather", "dynamic_gather")
def gather(
    g: Lowering,
    x: Array,
    indices: Array,
    computed_sizes: Array | None = None,
    *,
    dimension_numbers: Mapping[str, Any],
    slice_sizes: Sequence[Size] = (),
) -> Array:
    layout = BlockLayout(
        block_axes=dimension_numbers["offset_dims"],
        dropped_axes=dimension_numbers["collapsed_slice_dims"],
        indexed_axes=dimension_numbers["start_index_map"],
        coordinate_axis=dimension_numbers["index_vector_dim"],
        batch_axes=dimension_numbers["operand_batching_dims"],
        index_batch_axes=dimension_numbers["start_indices_batching_dims"],
    )
    return gather_blocks(g, x, indices, layout, g.elements(computed_sizes) if computed_sizes else slice_sizes)


@lowers("scatter")
def scatter(
    g: Lowering, *operands: Array, scatter_dimension_numbers: Mapping[str, Any], regions: list[Function]
) -> Array:
    if len(operands) != 3:
        raise NodeError("TFLite scatters into one array at a time. Update each on its own")
    x, indices, updates = operands
    layout = BlockLayout(
        block_axes=scatter_dimension_numbers["update_window_dims"],
        dropped_axes=scatter_dimension_numbers["inserted_window_dims"],
        indexed_axes=scatter_dimension_numbers["scattered_dims_to_operand_dims"],
        coordinate_axis=scatter_dimension_numbers["index_vector_dim"],
        batch_axes=scatter_dimension_numbers["input_batching_dims"],
        index_batch_axes=scatter_dimension_numbers["scatter_indices_batching_dims"],
    )
    return scatter_blocks(g, x, indices, updates, layout, combiner(g, regions[0], x.dtype))


@lowers("dynamic_slice")
def dynamic_slice(g: Lowering, x: Array, *starts: Array, slice_sizes: Sequence[Size]) -> Array:
    return block_at(g, x, starts, slice_sizes)


@lowers("dynamic_update_slice")
def dynamic_update_slice(g: Lowering, x: Array, update: Array, *starts: Array) -> Array:
    if not starts:
        return update
    return g.add(ops.DynamicUpdateSlice(), x, update, g.vector([known(as_coordinate(g, start)) for start in starts]))
