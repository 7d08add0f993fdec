"""Convolutions, pools and resizes, in either data format."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.compose.arrays import known, merge_leading, static_size
from toco_py.transforms.compose.convolutions import (
    convolve,
    convolve_depthwise,
    transpose_image,
    transpose_in_groups,
    transpose_volume,
)
from toco_py.transforms.compose.pools import pool, resize_nearest
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.lower.tensorflow.windows import WINDOW_ATTRIBUTES, spatial, window_of
from toco_py.transforms.resolve.lowering import Lowering


@lowers("Conv2D", "Conv3D", also_reads=WINDOW_ATTRIBUTES)
def convolution(g: Lowering, x: Array, filters: Array) -> Array:
    return convolve(window_of(g), x, filters)


@lowers("Conv", also_reads=WINDOW_ATTRIBUTES)
def batched_convolution(g: Lowering, x: Array, filters: Array, *, batch_dims: int) -> Array:
    batch, x = g.sizes(x)[:batch_dims], merge_leading(g, x, batch_dims)
    y = convolve(window_of(g), x, filters)
    return y if batch_dims == 1 else g.reshape(y, [*batch, *g.sizes(y)[1:]])


@lowers("DepthwiseConv2dNative", also_reads=WINDOW_ATTRIBUTES)
def depthwise_convolution(g: Lowering, x: Array, filters: Array) -> Array:
    return convolve_depthwise(window_of(g), x, filters)


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2", also_reads=WINDOW_ATTRIBUTES)
def transposed_convolution(g: Lowering, shape: Array, filters: Array, x: Array) -> Array:
    transpose = transpose_image if g.op == "Conv2DBackpropInput" else transpose_volume
    return transpose(window_of(g), x, filters, shape)


@lowers("DepthwiseConv2dNativeBackpropInput", also_reads=WINDOW_ATTRIBUTES)
def transposed_depthwise_convolution(g: Lowering, shape: Array, filters: Array, x: Array) -> Array:
    window = window_of(g)
    height, width, channels, multiplier = g.sizes(filters)
    filters = g.reshape(filters, [height, width, 1, g.product([channels, multiplier])])
    sizes = window.channels_last(g.elements(shape))
    return transpose_in_groups(window, sizes, filters, x, static_size(channels, "the depth"))


@lowers("FusedPadConv2D", also_reads=WINDOW_ATTRIBUTES)
def padded_convolution(g: Lowering, x: Array, amounts: Array, filters: Array, *, mode: str) -> Array:
    return convolve(window_of(g), g.add(ops.MirrorPad(mode=int(mode == "SYMMETRIC")), x, amounts), filters)


@lowers("FusedResizeAndPadConv2D", also_reads=WINDOW_ATTRIBUTES)
def resized_convolution(
    g: Lowering, x: Array, size: Array, *rest: Array, resize_align_corners: bool, mode: str
) -> Array:
    return padded_convolution(
        g, g.add(ops.ResizeBilinear(align_corners=resize_align_corners), x, size), *rest, mode=mode
    )


@lowers("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", also_reads=WINDOW_ATTRIBUTES)
def pooling(g: Lowering, x: Array, *, ksize: list[int], strides: list[int], data_format: str) -> Array:
    is_max = g.op.startswith("Max")
    if is_max and data_format == "NHWC" and ksize == strides == [1, 1, 1, ksize[3]] and ksize[3] > 1:
        *leading, channels = g.sizes(x)
        return g.reduce(ops.ReduceMax, g.reshape(x, [*leading, known(g.div(channels, ksize[3])), ksize[3]]), [4])
    return pool(window_of(g, strides), ops.MaxPool if is_max else ops.AveragePool, x, spatial(g, ksize))


@lowers("MaxPoolV2", also_reads=WINDOW_ATTRIBUTES)
def pooling_by_operands(g: Lowering, x: Array, ksize: Array, strides: Array, *, data_format: str) -> Array:
    return pooling(g, x, ksize=ksize.ints(), strides=strides.ints(), data_format=data_format)


@lowers("ResizeBilinear", "ResizeNearestNeighbor")
def resize(g: Lowering, x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    g.assume(x, None, None, None, None)
    g.assume(size, 2)
    if g.op == "ResizeNearestNeighbor":
        return resize_nearest(g, x, size, align_corners, half_pixel_centers)
    kind = ops.ResizeBilinear(align_corners=align_corners, half_pixel_centers=half_pixel_centers)
    return g.add(kind, g.cast(x, FLOAT32), size)


@lowers("SpaceToDepth", "DepthToSpace", also_reads=WINDOW_ATTRIBUTES)
def move_blocks(g: Lowering, x: Array, *, block_size: int) -> Array:
    window = window_of(g, [1] * 4)
    kind = ops.SpaceToDepth if g.op == "SpaceToDepth" else ops.DepthToSpace
    return window.leave(g.add(kind(block_size=block_size), window.enter(x)))
