"""Convolutions over one to three spatial axes. Filters have their spatial axes first, as in TensorFlow and Keras."""

from __future__ import annotations

from functools import reduce

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import known, spread_out, static_size
from toco_py.transforms.compose.windows import Window


def _no_bias(g: Builder, filters: Array, axis: int) -> Array:
    return g.zeros([g.dim(filters, axis)], filters.dtype)


def convolve(window: Window, x: Array, filters: Array) -> Array:
    """Filters are [*window, in / groups, out]."""
    g = window.g
    if len(window.strides) == 1:
        return window.on_one_row(x, lambda flat, row: convolve(flat, row, g.expand(filters, 0)))
    if len(window.strides) == 3:
        return _convolve_volume(window, x, filters)
    g.assume(filters, None, None, None, None)
    x, filters = window.padded(x, filters.shape[2]), g.transpose(filters, (3, 0, 1, 2))
    return window.leave(g.add(ops.Conv2D(**window.options()), x, filters, _no_bias(g, filters, 0)))


def _convolve_volume(window: Window, x: Array, filters: Array) -> Array:
    g, x = window.g, window.padded(x, filters.shape[3])
    depth, filter_depth = x.shape[-1], filters.shape[3]
    is_grouped = isinstance(depth, int) and isinstance(filter_depth, int) and depth != filter_depth
    if is_grouped or max(window.dilations) > 1:
        return window.leave(_convolve_planes(window, x, filters))
    return window.leave(g.add(ops.Conv3D(**window.options()), x, filters, _no_bias(g, filters, 4)))


def _convolve_planes(window: Window, x: Array, filters: Array) -> Array:
    """A 2-D convolution for each plane of the filters. CONV_3D has no groups, and TensorFlow 2.21's overruns its
    memory if it is dilated."""
    g, count = window.g, static_size(filters.shape[0], "the size of the filter")
    (stride, *strides), (gap, *gaps) = window.strides, window.dilations
    x = g.pad(x, [(0, 0), window.border_of(g.dim(x, 1), count, 0), (0, 0), (0, 0), (0, 0)])
    depth = known(g.add(ops.FloorDiv(), g.plus(g.dim(x, 1), stride - (count - 1) * gap - 1), stride))
    terms = []
    for tap in range(count):
        planes = g.slice(x, 1, tap * gap, -(count - 1 - tap) * gap or None, stride)
        planes = g.reshape(planes, [g.product([g.dim(x, 0), depth]), *g.sizes(x)[2:]])
        terms.append(convolve(Window(g, strides, window.border, gaps), planes, g.take(filters, 0, tap)))
    total = reduce(g.plus, terms)
    return g.reshape(total, [g.dim(x, 0), depth, *g.sizes(total)[1:]])


def convolve_depthwise(window: Window, x: Array, filters: Array) -> Array:
    """Filters are [*window, in, multiplier], for one or two spatial axes."""
    g = window.g
    if len(window.strides) == 1:
        return window.on_one_row(x, lambda flat, row: convolve_depthwise(flat, row, g.expand(filters, 0)))
    height, width, channels, multiplier = g.sizes(filters)
    if not isinstance(multiplier, int):
        raise NodeError("the depth multiplier is only known at run time. Give the filter a static shape")
    kind = ops.DepthwiseConv2D(depth_multiplier=multiplier, **window.options())
    x = window.padded(x, filters.shape[2])
    filters = g.reshape(filters, [1, height, width, g.product([channels, multiplier])])
    return window.leave(g.add(kind, x, filters, _no_bias(g, filters, 3)))


def transpose_image(window: Window, x: Array, filters: Array, shape: Array) -> Array:
    """The gradient of a 2-D convolution with respect to its input. Filters are [height, width, out / groups, in].

    `shape` is the result's, or only its height and width.
    """
    g = window.g
    wanted = g.elements(shape)
    depth, group_depth = window.channels_last(wanted)[3] if len(wanted) == 4 else None, filters.shape[2]
    if isinstance(depth, int) and isinstance(group_depth, int) and depth != group_depth:
        return transpose_in_groups(window, window.channels_last(wanted), filters, x, depth // group_depth)
    pads = [(0, 0), *window.pads, (0, 0)]
    x, filters = window.enter(x), g.transpose(filters, (2, 0, 1, 3))
    for axis, gap in enumerate(window.dilations, 1):
        filters = spread_out(g, filters, axis, gap)
    sizes = [g.dim(x, 0), *wanted, g.dim(filters, 0)] if len(wanted) == 2 else window.channels_last(wanted)
    amounts = [static_size(before, "the padding") + static_size(after, "the padding") for before, after in pads]
    padded = [g.plus(size, amount) if amount else size for size, amount in zip(sizes, amounts, strict=True)]
    target = shape if padded == wanted else g.vector(padded)
    y = g.add(ops.TransposeConv(**window.options(is_dilated=False)), target, filters, x, _no_bias(g, filters, 0))
    for axis, (before, after) in enumerate(pads):
        if amounts[axis]:
            y = g.slice(y, axis, before, -static_size(after, "the padding") or None)
    return window.leave(y)


def transpose_in_groups(window: Window, sizes: list[Size], filters: Array, x: Array, groups: int) -> Array:
    """TRANSPOSE_CONV has no groups. This is CONV_2D with flipped filters, on an input with zeros between its pixels."""
    g, x, pads = window.g, window.enter(x), []
    height, width, depth, total = (static_size(dim, "the shape of the filter") for dim in filters.shape)
    for axis, size in enumerate((height, width)):
        x, filters = spread_out(g, x, axis + 1, window.strides[axis]), g.add(ops.Reverse(), filters, [axis])
        reach, length = (size - 1) * window.dilations[axis], sizes[axis + 1]
        cut = g.plus(window.border_of(length, size, axis)[0], window.pads[axis][0])
        pads.append((reach, known(g.maximum(g.sub(g.plus(length, cut), g.dim(x, axis + 1)), 0)), known(cut)))
    filters = g.transpose(g.reshape(filters, [height, width, depth, groups, total // groups]), (3, 2, 0, 1, 4))
    filters = g.reshape(filters, [groups * depth, height, width, total // groups])
    x = g.pad(x, [(0, 0), *((before, after) for before, after, _ in pads), (0, 0)])
    kind = ops.Conv2D(dilation_h_factor=window.dilations[0], dilation_w_factor=window.dilations[1])
    y = g.add(kind, x, filters, _no_bias(g, filters, 0))
    starts = g.vector([0, *(cut for _, _, cut in pads), 0])
    return window.leave(g.add(ops.Slice(), y, starts, g.vector([-1, *sizes[1:3], -1])))


def transpose_volume(window: Window, x: Array, filters: Array, shape: Array) -> Array:
    """The same in three dimensions, without groups or explicit padding. `shape` is the result's."""
    g = window.g
    shape = g.gather(shape, window.channels_last(range(5))) if window.is_channels_first else shape
    bias = _no_bias(g, filters, 3)
    return window.leave(g.add(ops.Conv3DTranspose(**window.options()), shape, filters, window.enter(x), bias))
