"""Convolutions, pools and resizes, in either data format."""

from collections.abc import Sequence
from typing import Any

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT16
from toco_py.transforms.builder import Size
from toco_py.transforms.lower.common import known, static_size
from toco_py.transforms.lower.registry import Lowering, lowers


class Window:
    """A node's sliding window, and the way between its data format and channels last."""

    def __init__(
        self,
        g: Lowering,
        data_format: str,
        strides: Sequence[int],
        padding: str,
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
    ) -> None:
        if "VECT" in data_format:
            raise NodeError(f"the data format {data_format} is for GPUs only. Export the model with NHWC")
        self.g = g
        self.rank = len(strides)
        self.is_channels_first = data_format.startswith("NC")
        self.strides = self.spatial(strides)
        self.dilations = self.spatial(dilations or [1] * self.rank)
        self.border = ops.Border.SAME if padding == "SAME" else ops.Border.VALID
        pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2], strict=True))
        self.pads = self.channels_last(pairs) if padding == "EXPLICIT" else [(0, 0)] * self.rank

    def channels_last(self, per_axis: Sequence[Any]) -> list[Any]:
        return [per_axis[0], *per_axis[2:], per_axis[1]] if self.is_channels_first else list(per_axis)

    def spatial(self, per_axis: Sequence[int]) -> list[int]:
        batch, *middle, channels = self.channels_last(per_axis)
        if (batch, channels) != (1, 1):
            raise NodeError(
                f"TFLite's windows do not cross batches or channels, as {list(per_axis)} does. Use a reduction"
            )
        return middle

    def enter(self, x: Array, channels: Any = None, fill: float | None = None) -> Array:
        """The input with channels last, and with its explicit padding."""
        sizes = [None] * (self.rank - 2)
        self.g.assume(x, None, *([channels, *sizes] if self.is_channels_first else [*sizes, channels]))
        return self.g.pad(self.g.move_axis(x, 1, -1) if self.is_channels_first else x, self.pads, fill)

    def border_of(self, length: Size, size: int, axis: int) -> tuple[Size, Size]:
        """What SAME adds before and after a spatial axis, for a window of this size."""
        if self.border != ops.Border.SAME:
            return 0, 0
        return self.g.same_padding(known(length), (size - 1) * self.dilations[axis] + 1, self.strides[axis])

    def leave(self, y: Array) -> Array:
        return self.g.move_axis(y, -1, 1) if self.is_channels_first else y

    def options(self, is_dilated: bool = True) -> dict[str, Any]:
        axes = "dhw"[-len(self.strides) :]
        options = {f"stride_{axis}": stride for axis, stride in zip(axes, self.strides, strict=True)}
        if is_dilated:
            options |= {f"dilation_{axis}_factor": gap for axis, gap in zip(axes, self.dilations, strict=True)}
        return {"padding": self.border, **options}


def _no_bias(g: Lowering, filters: Array, axis: int) -> Array:
    return g.zeros([g.dim(filters, axis)], filters.dtype)


@lowers("Conv2D")
def conv_2d(
    g: Lowering,
    x: Array,
    filters: Array,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: list[int],
) -> Array:
    return convolve(g, Window(g, data_format, strides, padding, dilations, explicit_paddings), x, filters)


def convolve(g: Lowering, window: Window, x: Array, filters: Array) -> Array:
    g.assume(filters, None, None, None, None)
    x, filters = window.enter(x, filters.shape[2]), g.transpose(filters, (3, 0, 1, 2))
    return window.leave(g.add(ops.Conv2D(**window.options()), x, filters, _no_bias(g, filters, 0)))


@lowers("DepthwiseConv2dNative")
def depthwise_conv_2d(
    g: Lowering,
    x: Array,
    filters: Array,
    *,
    strides: list[int],
    padding: str,
    data_format: str,
    dilations: list[int],
    explicit_paddings: list[int],
) -> Array:
    window = Window(g, data_format, strides, padding, dilations, explicit_paddings)
    height, width, channels, multiplier = g.sizes(filters)
    if not isinstance(multiplier, int):
        raise NodeError("the depth multiplier is only known at run time. Give the filter a static shape")
    kind = ops.DepthwiseConv2D(depth_multiplier=multiplier, **window.options())
    x, filters = (
        window.enter(x, filters.shape[2]),
        g.reshape(filters, [1, height, width, g.product([channels, multiplier])]),
    )
    return window.leave(g.add(kind, x, filters, _no_bias(g, filters, 3)))


@lowers("Conv2DBackpropInput")
def conv_2d_transpose(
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
    wanted = g.elements(shape)
    depth, group_depth = window.channels_last(wanted)[3] if len(wanted) == 4 else None, filters.shape[2]
    if isinstance(depth, int) and isinstance(group_depth, int) and depth != group_depth:
        return transpose_in_groups(g, window, window.channels_last(wanted), filters, x, depth // group_depth)
    pads, window.pads = window.pads, [(0, 0)] * 4
    x, filters = window.enter(x), g.transpose(filters, (2, 0, 1, 3))
    for axis, gap in enumerate(window.dilations, 1):
        filters = spread_out(g, filters, axis, gap)
    sizes = [g.dim(x, 0), *wanted, g.dim(filters, 0)] if len(wanted) == 2 else window.channels_last(wanted)
    padded = [g.plus(size, sum(pair)) if any(pair) else size for size, pair in zip(sizes, pads, strict=True)]
    target = shape if padded == wanted else g.vector(padded)
    y = g.add(ops.TransposeConv(**window.options(is_dilated=False)), target, filters, x, _no_bias(g, filters, 0))
    for axis, (before, after) in enumerate(pads):
        if before or after:
            y = g.slice(y, axis, before, -after or None)
    return window.leave(y)


def transpose_in_groups(g: Lowering, window: Window, sizes: list[Size], filters: Array, x: Array, groups: int) -> Array:
    """TRANSPOSE_CONV has no groups. This is CONV_2D with flipped filters, on an input with zeros between its pixels."""
    explicit, window.pads = window.pads, [(0, 0)] * 4
    x, pads = window.enter(x), []
    height, width, depth, total = (static_size(dim, "the shape of the filter") for dim in filters.shape)
    for axis, size in enumerate((height, width)):
        x, filters = spread_out(g, x, axis + 1, window.strides[axis]), g.add(ops.Reverse(), filters, [axis])
        reach, length = (size - 1) * window.dilations[axis], sizes[axis + 1]
        cut = g.plus(window.border_of(length, size, axis)[0], explicit[axis + 1][0])
        pads.append((reach, known(g.maximum(g.sub(g.plus(length, cut), g.dim(x, axis + 1)), 0)), known(cut)))
    filters = g.transpose(g.reshape(filters, [height, width, depth, groups, total // groups]), (3, 2, 0, 1, 4))
    filters = g.reshape(filters, [groups * depth, height, width, total // groups])
    x = g.pad(x, [(0, 0), *((before, after) for before, after, _ in pads), (0, 0)])
    kind = ops.Conv2D(dilation_h_factor=window.dilations[0], dilation_w_factor=window.dilations[1])
    y = g.add(kind, x, filters, _no_bias(g, filters, 0))
    starts = g.vector([0, *(cut for _, _, cut in pads), 0])
    return window.leave(g.add(ops.Slice(), y, starts, g.vector([-1, *sizes[1:3], -1])))


def spread_out(g: Lowering, x: Array, axis: int, step: int) -> Array:
    """Puts `step - 1` zeros between neighbours along an axis."""
    if step == 1 or x.shape[axis] == 1:
        return x
    sizes = g.sizes(x)
    sizes[axis] = g.product([sizes[axis], step])
    padded = g.pad(g.expand(x, axis + 1), [(0, (step - 1) * (at == axis + 1)) for at in range(x.rank + 1)])
    return g.slice(g.reshape(padded, sizes), axis, None, 1 - step)


@lowers("MaxPool", "AvgPool")
def pool(
    g: Lowering,
    x: Array,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Array:
    if data_format == "NHWC" and ksize == strides == [1, 1, 1, ksize[3]] and ksize[3] > 1 and g.op != "AvgPool":
        *leading, channels = g.sizes(x)
        return g.reduce(ops.ReduceMax, g.reshape(x, [*leading, known(g.div(channels, ksize[3])), ksize[3]]), [4])
    window = Window(g, data_format, strides, padding, (), explicit_paddings)
    height, width = window.spatial(ksize)
    kind = ops.AveragePool if g.op == "AvgPool" else ops.MaxPool
    x = window.enter(x, fill=ops.extreme(x.dtype, highest=False))
    return window.leave(g.add(kind(filter_height=height, filter_width=width, **window.options(is_dilated=False)), x))


@lowers("MaxPoolV2")
def max_pool_v2(g: Lowering, x: Array, ksize: Array, strides: Array, *, padding: str, data_format: str) -> Array:
    return pool(g, x, ksize=ksize.ints(), strides=strides.ints(), padding=padding, data_format=data_format)


@lowers("ResizeBilinear", "ResizeNearestNeighbor")
def resize(g: Lowering, x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    g.assume(x, None, None, None, None)
    g.assume(size, 2)
    options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    if g.op == "ResizeBilinear":
        return g.add(ops.ResizeBilinear(**options), g.cast(x, FLOAT32), size)
    nearest = ops.ResizeNearestNeighbor(**options)
    if x.dtype.itemsize == 1 and not (align_corners or half_pixel_centers):  # those kernels find pixels in fixed point
        return g.cast(g.add(nearest, g.cast(x, INT16), size), x.dtype)
    return g.add(nearest, x, size)


@lowers("SpaceToDepth", "DepthToSpace")
def move_blocks(g: Lowering, x: Array, *, block_size: int, data_format: str) -> Array:
    window = Window(g, data_format, [1] * 4, "VALID")
    kind = ops.SpaceToDepth if g.op == "SpaceToDepth" else ops.DepthToSpace
    return window.leave(g.add(kind(block_size=block_size), window.enter(x)))
