"""The gradients of layers, for training on the device."""

from __future__ import annotations

from functools import partial

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Size
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.gradients import (
    batch_norm_gradients,
    filter_gradient,
    linear_gradient,
    max_pool_gradient,
    slice_gradient,
)
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.compose.special import SELU_ALPHA, SELU_SCALE
from toco_py.transforms.lower.tensorflow.arrays import SLICE_MASKS, strided_slice_of
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.lower.tensorflow.windows import WINDOW_ATTRIBUTES, spatial, window_of
from toco_py.transforms.resolve.lowering import Lowering

_TIE_MARGIN_IN_3D = 1e-5  # of TensorFlow's CPU kernel


@lowers("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", also_reads=WINDOW_ATTRIBUTES)
def of_filter(g: Lowering, x: Array, shape: Array, dy: Array) -> Array:
    return filter_gradient(window_of(g), x, dy, g.elements(shape))


@lowers("DepthwiseConv2dNativeBackpropFilter", also_reads=WINDOW_ATTRIBUTES)
def of_depthwise_filter(g: Lowering, x: Array, shape: Array, dy: Array) -> Array:
    height, width, channels, multiplier = sizes = g.elements(shape)
    return g.reshape(filter_gradient(window_of(g), x, dy, [height, width, 1, g.product([channels, multiplier])]), sizes)


@lowers("MaxPoolGrad", "MaxPool3DGrad", also_reads=WINDOW_ATTRIBUTES)
def of_max_pool(g: Lowering, x: Array, y: Array, dy: Array, *, ksize: list[int], strides: list[int]) -> Array:
    tie_margin = _TIE_MARGIN_IN_3D if g.op == "MaxPool3DGrad" else None
    return max_pool_gradient(window_of(g, strides), x, dy, spatial(g, ksize), tie_margin)


@lowers("MaxPoolGradV2", also_reads=WINDOW_ATTRIBUTES)
def of_max_pool_by_operands(g: Lowering, x: Array, y: Array, dy: Array, ksize: Array, strides: Array) -> Array:
    return of_max_pool(g, x, y, dy, ksize=ksize.ints(), strides=strides.ints())


@lowers("AvgPoolGrad", "AvgPool3DGrad", also_reads=WINDOW_ATTRIBUTES)
def of_average_pool(g: Lowering, shape: Array, dy: Array, *, ksize: list[int]) -> Array:
    window = window_of(g)
    dy, lengths = window.enter(dy), window.channels_last(g.elements(shape))
    for axis, (size, stride) in enumerate(zip(spatial(g, ksize), window.strides, strict=True), 1):
        if (size, stride) != (1, 1):
            pool = ops.AveragePool(padding=window.border, filter_height=size, filter_width=1, stride_h=stride)
            dy = linear_gradient(g, dy, axis, lengths[axis], partial(g.add, pool))
    return window.leave(dy)


@lowers("ResizeBilinearGrad", "ResizeNearestNeighborGrad")
def of_resize(g: Lowering, dy: Array, original: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    """`original` is the image for a bilinear resize, and only its height and width for the other."""
    is_bilinear = g.op == "ResizeBilinearGrad"
    kind = ops.ResizeBilinear if is_bilinear else ops.ResizeNearestNeighbor
    resize = kind(align_corners=align_corners, half_pixel_centers=half_pixel_centers)

    def resized(height: Size, column: Array) -> Array:
        return g.add(resize, column, g.vector([height, 1]))

    for axis, length in enumerate(g.sizes(original)[1:3] if is_bilinear else g.elements(original), 1):
        dy = linear_gradient(g, dy, axis, length, partial(resized, g.dim(dy, axis)))
    return g.cast(dy, original.dtype) if is_bilinear else dy


@lowers("MirrorPadGrad")
def of_mirror_pad(g: Lowering, dy: Array, amounts: Array, *, mode: str) -> Array:
    def padded(before: Size, after: Size, column: Array) -> Array:
        table = g.reshape(g.vector([0, 0, before, after, 0, 0, 0, 0]), [4, 2])
        return g.add(ops.MirrorPad(mode=int(mode == "SYMMETRIC")), column, table)

    listed, dy = g.elements(amounts), g.expand(dy, 0)
    for axis, (before, after) in enumerate(zip(listed[::2], listed[1::2], strict=True), 1):
        if (before, after) != (0, 0):
            length = known(g.sub(g.sub(g.dim(dy, axis), before), after))
            dy = linear_gradient(g, dy, axis, length, partial(padded, before, after))
    return g.squeeze(dy, 0)


@lowers("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def of_batch_norm(
    g: Lowering, dy: Array, x: Array, scale: Array, *saved: Array, epsilon: float, data_format: str, is_training: bool
) -> list[Array]:
    """The forward op saves the mean and the variance that it used."""
    channel_axis = data_format.index("C")
    wide_x, wide_dy = (g.move_axis(g.cast(each, scale.dtype), channel_axis, -1) for each in (x, dy))
    dx, *others = batch_norm_gradients(g, wide_x, wide_dy, scale, saved[0], saved[1], epsilon, is_training)
    return [g.cast(g.move_axis(dx, -1, channel_axis), x.dtype), *others]


@lowers("StridedSliceGrad", also_reads=SLICE_MASKS)
def of_slice(g: Lowering, shape: Array, begin: Array, end: Array, strides: Array, dy: Array) -> Array:
    return slice_gradient(g, strided_slice_of(g), dy, g.elements(shape), begin, end, strides)


@lowers("EluGrad", "SeluGrad")
@in_float32
def of_elu(g: Lowering, dy: Array, y: Array) -> Array:
    scale, alpha = (SELU_SCALE, SELU_ALPHA) if g.op == "SeluGrad" else (1, 1)
    return g.mul(dy, g.where(g.less(y, 0), g.plus(y, scale * alpha), scale))


@lowers("SoftplusGrad")
def of_softplus(g: Lowering, dy: Array, x: Array) -> Array:
    return g.mul(dy, g.add(ops.Logistic(), x))


@lowers("SoftsignGrad")
@in_float32
def of_softsign(g: Lowering, dy: Array, x: Array) -> Array:
    return g.div(dy, g.add(ops.Square(), g.plus(g.add(ops.Abs(), x), 1)))
