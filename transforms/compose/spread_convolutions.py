"""A convolution of an input that has gaps between its pixels and any padding. It may be a transposed one."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, dims
from toco_py.transforms.compose.arrays import flipped, known
from toco_py.transforms.compose.blocks import padded_or_cropped
from toco_py.transforms.compose.convolutions import convolve, transpose_image
from toco_py.transforms.compose.windows import Window


def convolve_spread(window: Window, x: Array, filters: Array, spreads: Sequence[int]) -> Array:
    """Neighbouring pixels are moved `spreads` apart, and then padded or cropped. Channels are last."""
    g = window.g
    if len(spreads) > 3:
        raise NodeError(f"TFLite convolves over three axes at most, not {len(spreads)}. Sum several convolutions")
    if not spreads:
        row = convolve(Window(g, [1]), g.expand(x, 1), g.expand(filters, 0))
        return g.squeeze(row, 1)
    if len(spreads) == 1:
        return window.on_one_row(x, lambda flat, row: convolve_spread(flat, row, g.expand(filters, 0), [1, *spreads]))
    if max(spreads) > 1 and (transposed := _as_transposed(window, x, filters, spreads)):
        return transposed
    x = padded_or_cropped(g, x, [(0, 0), *window.pads, (0, 0)], gaps=[0, *(spread - 1 for spread in spreads), 0])
    return convolve(Window(g, window.strides, dilations=window.dilations), x, filters)


def _as_transposed(window: Window, x: Array, filters: Array, spreads: Sequence[int]) -> Array | None:
    """TRANSPOSE_CONV skips the gaps. It has no stride of its own and no groups, and pads less than a filter."""
    g, extents = window.g, dims.static(filters.shape[:2])
    if window.strides != [1, 1] or window.dilations != [1, 1] or filters.shape[2] != x.shape[3] or extents is None:
        return None
    sizes, crops, is_same = [], [], True
    for axis, (extent, spread, (before, after)) in enumerate(zip(extents, spreads, window.pads, strict=True), 1):
        if not (isinstance(before, int) and isinstance(after, int) and before < extent and after < extent + spread - 1):
            return None
        surplus = before + after - extent + 2 - spread  # beyond `spread` times the input's size
        sizes.append(known(g.plus(g.product([g.dim(x, axis), spread]), surplus)))
        crops.append((extent - 1 - before, max(extent - 1 - after, 0)))
        is_same &= surplus == 0 and crops[-1][0] == ops.same_padding(spread, extent, spread)[0]
    transposing = Window(g, spreads, ops.Border.SAME) if is_same else Window(g, spreads, pads=crops)
    filters = g.transpose(flipped(g, filters, [0, 1]), (0, 1, 3, 2))
    return transpose_image(transposing, x, filters, g.vector([g.dim(x, 0), *sizes, g.dim(filters, 2)]))
