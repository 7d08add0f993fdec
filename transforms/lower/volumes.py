"""Convolutions and pools in three dimensions, and convolutions of rarer forms."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.lower import convolution
from toco_py.transforms.lower.common import merge_leading, static_size
from toco_py.transforms.lower.convolution import Window
from toco_py.transforms.lower.registry import Lowering, lowers


def _convolve_volume(g: Lowering, window: Window, x: Array, filters: Array) -> Array:
    x = window.enter(x, filters.shape[3])
    depth, filter_depth = x.shape[-1], filters.shape[3]
    groups = depth // filter_depth if isinstance(depth, int) and isinstance(filter_depth, int) else 1
    parts = [
        g.add(ops.Conv3D(**window.options()), part, weights, g.zeros([g.dim(weights, 4)], x.dtype))
        for part, weights in zip(g.split(x, groups, 4), g.split(filters, groups, 4), strict=True)
    ]
    return window.leave(g.concat(parts, 4))


@lowers("Conv3D")
def conv_3d(
    g: Lowering, x: Array, filters: Array, *, strides: list[int], padding: str, data_format: str, dilations: list[int]
) -> Array:
    return _convolve_volume(g, Window(g, data_format, strides, padding, dilations), x, filters)


@lowers("Conv3DBackpropInputV2")
def conv_3d_transpose(
    g: Lowering,
    shape: Array,
    filters: Array,
    x: Array,
    *,
    strides: list[int],
    padding: str,
    dilations: list[int],
    data_format: str,
) -> Array:
    window = Window(g, data_format, strides, padding, dilations)
    shape = g.gather(shape, window.channels_last(range(5))) if window.is_channels_first else shape
    bias = g.zeros([g.dim(filters, 3)], x.dtype)
    return window.leave(g.add(ops.Conv3DTranspose(**window.options()), shape, filters, window.enter(x), bias))


@lowers("Conv")
def conv(
    g: Lowering,
    x: Array,
    filters: Array,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
    batch_dims: int,
) -> Array:
    batch, x = g.sizes(x)[:batch_dims], merge_leading(g, x, batch_dims)
    layout = "NC" if data_format == "CHANNELS_FIRST" else "N"
    window = Window(g, layout, strides, padding, dilations, explicit_paddings)
    y = (_convolve_volume if len(strides) == 5 else convolution.convolve)(g, window, x, filters)
    return y if batch_dims == 1 else g.reshape(y, [*batch, *g.sizes(y)[1:]])


@lowers("FusedPadConv2D")
def padded_conv(
    g: Lowering, x: Array, amounts: Array, filters: Array, *, mode: str, strides: list[int], padding: str
) -> Array:
    x = g.add(ops.MirrorPad(mode=int(mode == "SYMMETRIC")), x, amounts)
    return convolution.convolve(g, Window(g, "NHWC", strides, padding), x, filters)


@lowers("FusedResizeAndPadConv2D")
def resized_conv(
    g: Lowering,
    x: Array,
    size: Array,
    *rest: Array,
    resize_align_corners: bool,
    mode: str,
    strides: list[int],
    padding: str,
) -> Array:
    x = g.add(ops.ResizeBilinear(align_corners=resize_align_corners), x, size)
    return padded_conv(g, x, *rest, mode=mode, strides=strides, padding=padding)


@lowers("DepthwiseConv2dNativeBackpropInput")
def depthwise_transpose(
    g: Lowering,
    shape: Array,
    filters: Array,
    x: Array,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: list[int],
) -> Array:
    window = Window(g, data_format, strides, padding, dilations, explicit_paddings)
    height, width, channels, multiplier = g.sizes(filters)
    filters = g.reshape(filters, [height, width, 1, g.product([channels, multiplier])])
    sizes = window.channels_last(g.elements(shape))
    return convolution.transpose_in_groups(g, window, sizes, filters, x, static_size(channels, "the depth"))


@lowers("MaxPool3D", "AvgPool3D")
def pool_3d(
    g: Lowering, x: Array, *, ksize: Sequence[int], strides: list[int], padding: str, data_format: str
) -> Array:
    """Pools each plane, and then across planes. A box's average is separable, at the border too."""
    window = Window(g, data_format, strides, padding)
    kind = ops.MaxPool if g.op == "MaxPool3D" else ops.AveragePool
    (deep, high, wide), (step_d, step_h, step_w) = window.spatial(ksize), window.strides
    x = window.enter(x)
    if x.rank != 5:
        raise NodeError(f"its input has rank {x.rank}, not 5. Check that TensorFlow runs it")
    batch, depth, height, width, channels = g.sizes(x)
    if (high, wide, step_h, step_w) != (1, 1, 1, 1):
        pool = kind(padding=window.border, filter_height=high, filter_width=wide, stride_h=step_h, stride_w=step_w)
        x = g.add(pool, merge_leading(g, x, 2))
        height, width = g.dim(x, 1), g.dim(x, 2)
    if (deep, step_d) != (1, 1):
        pool = kind(padding=window.border, filter_height=deep, filter_width=1, stride_h=step_d)
        x = g.add(pool, g.reshape(x, [batch, depth, g.product([height, width]), channels]))
        depth = g.dim(x, 1)
    return window.leave(g.reshape(x, [batch, depth, height, width, channels]))
