"""Products and convolutions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from toco_py.importers.stablehlo.regions import TensorType
from toco_py.model import Array, dims
from toco_py.transforms.builder import Size
from toco_py.transforms.compose.arrays import flipped, transposed_back
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.spread_convolutions import convolve_spread
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def pairs_of(g: Lowering, padding: Array | np.ndarray | None, count: int) -> list[tuple[Size, Size]]:
    """The amounts before and after each of `count` axes."""
    if padding is None:
        return [(0, 0)] * count
    amounts = g.elements(padding if isinstance(padding, Array) else g.constant(padding))
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@lowers("dot_general")
def dot_general(
    g: Lowering, a: Array, b: Array, *, dot_dimension_numbers: Mapping[str, Sequence[int]], result: TensorType
) -> Array:
    numbers = dot_dimension_numbers
    left, right = ascii_letters[: a.rank], list(ascii_letters[a.rank : a.rank + b.rank])
    for role in ("batching", "contracting"):
        for left_axis, right_axis in zip(
            numbers[f"lhs_{role}_dimensions"], numbers[f"rhs_{role}_dimensions"], strict=True
        ):
            right[right_axis] = left[left_axis]
    batch = [left[axis] for axis in numbers["lhs_batching_dimensions"]]
    free = [label for label in (*left, *right) if (label in left) != (label in right)]
    equation = f"{left},{''.join(right)}->{''.join(batch + free)}"
    if a.size == 0 or b.size == 0:  # XNNPACK rejects a product over nothing
        sizes = dict(zip((*left, *right), (*g.sizes(a), *g.sizes(b)), strict=True))
        return g.zeros([sizes[label] for label in batch + free], result.dtype)
    return einsum(g, equation, g.cast(a, result.dtype), g.cast(b, result.dtype))


@lowers("convolution", "dynamic_conv")
def convolution(
    g: Lowering,
    x: Array,
    filters: Array,
    computed_padding: Array | None = None,
    *,
    dimension_numbers: Mapping[str, Any],
    result: TensorType,
    window_strides: Sequence[int] = (),
    padding: np.ndarray | None = None,
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    window_reversal: Sequence[bool] = (),
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> Array:
    def channels_last(side: str) -> list[int]:
        spatial = dimension_numbers[f"{side}_spatial_dimensions"]
        return [dimension_numbers[f"{side}_batch_dimension"], *spatial, dimension_numbers[f"{side}_feature_dimension"]]

    x = g.transpose(g.cast(x, result.dtype), channels_last("input"))
    features = [dimension_numbers[f"kernel_{side}_feature_dimension"] for side in ("input", "output")]
    filters = g.transpose(g.cast(filters, result.dtype), [*dimension_numbers["kernel_spatial_dimensions"], *features])
    filters = flipped(g, filters, [axis for axis, is_reversed in enumerate(window_reversal) if is_reversed])
    if batch_group_count > 1:  # each group of the batch becomes a group of channels
        x = g.concat(g.split(x, batch_group_count, 0), -1)
    dims.unify([x.shape[-1]], [filters.shape[-2] * feature_group_count * batch_group_count])
    ones = [1] * (x.rank - 2)
    pads = pairs_of(g, computed_padding or padding, len(ones))
    window = Window(g, window_strides or ones, dilations=rhs_dilation, pads=pads)
    y = convolve_spread(window, x, filters, lhs_dilation or ones)
    return transposed_back(g, y, channels_last("output"))
