"""Convolutions and pools, over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.arrays import known, static_size, trailing_ones
from toco_py.transforms.compose.convolutions import convolve, convolve_depthwise, transpose_image, transpose_volume
from toco_py.transforms.compose.patches import windows_of
from toco_py.transforms.compose.pools import pool
from toco_py.transforms.compose.reductions import reduce_along
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.keras.activations import activate
from toco_py.transforms.lower.keras.dialect import choose, is_channels_first, lowers, per_axis, refusal, require
from toco_py.transforms.resolve.lowering import Lowering

_BORDERS = {"valid": ops.Border.VALID, "same": ops.Border.SAME, "causal": ops.Border.VALID}
_IN_THE_KERNEL = ("filters", "kernel_size", "groups", "depth_multiplier", "use_bias", "lora_rank", "lora_alpha", "rank")


def in_each_rank(pattern: str, ranks: str = "123") -> list[str]:
    return [pattern.format(rank) for rank in ranks]


def window_of(g: Builder, sizes: Sequence[Any], strides: Any, padding: str, dilation_rate: Any = 1) -> Window:
    """For an input with channels last."""
    dilations = per_axis(dilation_rate, len(sizes))
    reaches = [(size - 1) * gap for size, gap in zip(sizes, dilations, strict=True)]
    pads = [(reach, 0) for reach in reaches] if padding == "causal" else []
    return Window(g, per_axis(strides, len(sizes)), choose(_BORDERS, "padding", padding), dilations, pads)


def channels_last(g: Builder, x: Array, data_format: str | None) -> Array:
    return g.move_axis(x, 1, -1) if is_channels_first(data_format) else x


def as_given(g: Builder, y: Array, data_format: str | None) -> Array:
    """With its channels where the layer's input had them."""
    return g.move_axis(y, -1, 1) if is_channels_first(data_format) else y


def _finished(g: Builder, y: Array, bias: Array | None, data_format: str, activation: Any) -> Array:
    return activate(g, as_given(g, with_bias(g, y, bias), data_format), activation)


@lowers(*in_each_rank("Conv{}D"), also_reads=_IN_THE_KERNEL)
def convolution(
    g: Builder,
    x: Array,
    *,
    kernel: Array,
    bias: Array | None = None,
    strides: Any,
    padding: str,
    dilation_rate: Any = 1,
    data_format: str = "channels_last",
    activation: Any,
) -> Array:
    window = window_of(g, kernel.shape[:-2], strides, padding, dilation_rate)
    return _finished(g, convolve(window, channels_last(g, x, data_format), kernel), bias, data_format, activation)


@lowers(*in_each_rank("SeparableConv{}D", "12"), *in_each_rank("DepthwiseConv{}D", "12"), also_reads=_IN_THE_KERNEL)
def separable_convolution(
    g: Builder,
    x: Array,
    *,
    kernel: Array,
    pointwise_kernel: Array | None = None,
    bias: Array | None = None,
    strides: Any,
    padding: str,
    dilation_rate: Any = 1,
    data_format: str = "channels_last",
    activation: Any,
) -> Array:
    """A depthwise convolution has no second kernel."""
    window = window_of(g, kernel.shape[:-2], strides, padding, dilation_rate)
    y = convolve_depthwise(window, channels_last(g, x, data_format), kernel)
    if pointwise_kernel:
        y = convolve(Window(g, [1] * len(window.strides)), y, pointwise_kernel)
    return _finished(g, y, bias, data_format, activation)


@lowers(*in_each_rank("Conv{}DTranspose"), also_reads=_IN_THE_KERNEL)
def transposed_convolution(
    g: Builder,
    x: Array,
    *,
    kernel: Array,
    bias: Array | None = None,
    strides: Any,
    padding: str,
    output_padding: Any = None,
    dilation_rate: Any = 1,
    data_format: str,
    activation: Any,
) -> Array:
    require("padding", padding, "valid", "same")
    x, window = channels_last(g, x, data_format), window_of(g, kernel.shape[:-2], strides, padding, dilation_rate)
    extras = per_axis(output_padding, kernel.rank - 2)
    lengths = [_spread_length(window, axis, g.dim(x, axis + 1), kernel, extra) for axis, extra in enumerate(extras)]
    batch, depth = g.dim(x, 0), g.dim(kernel, -2)
    if len(lengths) == 1:
        shape = g.vector([batch, 1, *lengths, depth])
        y = window.on_one_row(x, lambda flat, row: transpose_image(flat, row, g.expand(kernel, 0), shape))
    else:
        transpose = transpose_image if len(lengths) == 2 else transpose_volume
        y = transpose(window, x, kernel, g.vector([batch, *lengths, depth]))
    return _finished(g, y, bias, data_format, activation)


def _spread_length(window: Window, axis: int, length: Size, kernel: Array, extra: int | None) -> Size:
    stride, extent = window.strides[axis], (kernel.base.shape[axis] - 1) * window.dilations[axis] + 1
    if window.border == ops.Border.SAME:
        beyond = 0 if extra is None else extent % 2 + extra - stride
    else:
        beyond = max(extent - stride, 0) if extra is None else extent + extra - stride
    spread = window.g.product([length, stride])
    return known(window.g.plus(spread, beyond)) if beyond else spread


@lowers("LocallyConnected1D", "LocallyConnected2D", also_reads=["filters", "use_bias"])
def locally_connected(
    g: Builder,
    x: Array,
    *,
    kernel: Array,
    bias: Array | None = None,
    kernel_size: list[int],
    strides: Any,
    padding: str,
    data_format: str = "channels_last",
    implementation: int = 1,
    activation: Any,
) -> Array:
    """The kernel has a matrix for each place of the window."""
    require("implementation", implementation, 1)
    windows = windows_of(g, window_of(g, kernel_size, strides, padding), channels_last(g, x, data_format), kernel_size)
    batch, *places = g.sizes(windows)[:-2]
    windows = g.move_axis(windows, -1, -2) if is_channels_first(data_format) else windows
    rows = g.transpose(g.reshape(windows, [batch, *g.sizes(kernel)[:2]]), (1, 0, 2))
    y = g.transpose(g.add(ops.BatchMatMul(), rows, kernel), (1, 0, 2))
    y = as_given(g, g.reshape(y, [batch, *places, g.dim(kernel, 2)]), data_format)
    return activate(g, y if bias is None else g.plus(y, g.reshape(bias, g.sizes(y)[1:])), activation)


@lowers(*in_each_rank("MaxPooling{}D"), "ops.MaxPool")
def max_pooling(g: Builder, x: Array, *, pool_size: Any, strides: Any, padding: str, data_format: Any = None) -> Array:
    return _pooling(g, ops.MaxPool, x, pool_size, strides, padding, data_format)


@lowers(*in_each_rank("AveragePooling{}D"), "ops.AveragePool")
def average_pooling(
    g: Builder, x: Array, *, pool_size: Any, strides: Any, padding: str, data_format: Any = None
) -> Array:
    return _pooling(g, ops.AveragePool, x, pool_size, strides, padding, data_format)


def _pooling(g: Builder, kind: type[ops.Pool], x: Array, size: Any, strides: Any, padding: str, layout: Any) -> Array:
    sizes = per_axis(size, x.rank - 2)
    window = window_of(g, sizes, strides or sizes, padding)
    return as_given(g, pool(window, kind, channels_last(g, x, layout), sizes), layout)


@lowers(*in_each_rank("GlobalMaxPooling{}D"))
def global_max_pooling(g: Builder, x: Array, *, data_format: Any = None, keepdims: bool = False) -> Array:
    return reduce_along(g, ops.ReduceMax, x, g.vector(_spatial_axes(x, data_format)), keepdims)


@lowers(*in_each_rank("GlobalAveragePooling{}D"))
def global_average_pooling(
    g: Builder, x: Array, mask: Array | None = None, *, data_format: Any = None, keepdims: bool = False
) -> Array:
    axes = _spatial_axes(x, data_format)
    if mask is None:
        return reduce_along(g, ops.Mean, x, g.vector(axes), keepdims)
    counted = g.expand(g.cast(mask, FLOAT32), 1 if is_channels_first(data_format) else 2)
    return g.div(g.reduce(ops.Sum, g.mul(x, counted), axes, keepdims), g.reduce(ops.Sum, counted, axes, keepdims))


def _spatial_axes(x: Array, data_format: str | None) -> range:
    return range(2, x.rank) if is_channels_first(data_format) else range(1, x.rank - 1)


@lowers(*in_each_rank("AdaptiveAveragePooling{}D"), *in_each_rank("AdaptiveMaxPooling{}D"))
def adaptive_pooling(g: Lowering, x: Array, *, output_size: Any, data_format: str) -> Array:
    axes, is_max = _spatial_axes(x, data_format), "Max" in g.op
    counts = per_axis(output_size, len(axes))
    lengths = [static_size(x.shape[axis], "the size of its input") for axis in axes]
    if not all(0 < count <= length for count, length in zip(counts, lengths, strict=True)):
        raise refusal("its result is larger than its input")
    if not any(length % count for length, count in zip(lengths, counts, strict=True)):
        sizes = [length // count for length, count in zip(lengths, counts, strict=True)]
        return _pooling(g, ops.MaxPool if is_max else ops.AveragePool, x, sizes, sizes, "valid", data_format)
    for axis, length, count in zip(axes, lengths, counts, strict=True):
        bins = np.arange(count)[:, None]
        starts, stops = bins * length // count, -(-(bins + 1) * length // count)
        places = starts + np.arange((stops - starts).max())
        windows = g.gather(x, np.minimum(places, stops - 1).astype(INT32), axis)
        if not is_max:
            shares = g.constant((places < stops) / (stops - starts), FLOAT32)
            windows = g.mul(windows, trailing_ones(g, shares, x.rank - axis - 1))
        x = g.reduce(ops.ReduceMax if is_max else ops.Sum, windows, [axis + 1])
    return x
