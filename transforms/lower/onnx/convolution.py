"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.arrays import known, spread_out, static_size
from toco_py.transforms.compose.blocks import padded_or_cropped
from toco_py.transforms.compose.convolutions import convolve, convolve_depthwise, transpose_image, transpose_volume
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.onnx.activations import swish
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import chosen
from toco_py.transforms.lower.onnx.windows import (
    WINDOW_ATTRIBUTES,
    auto_pad_of,
    explicit_pads,
    extents_of,
    per_axis,
    spatial_sizes,
    window_of,
)
from toco_py.transforms.resolve.lowering import Lowering


def kernel_of(weights: Array) -> list[int]:
    if not 3 <= weights.rank <= 5:
        raise NodeError(f"TFLite convolves over one to three axes, not {weights.rank - 2}. Merge some axes")
    return [static_size(size, "the size of the filter") for size in weights.shape[2:]]


def _spatial_first(g: Builder, weights: Array) -> Array:
    """[a, b, *window] as [*window, b, a]."""
    return g.transpose(weights, [*range(2, weights.rank), 1, 0])


def _channels_last(g: Builder, x: Array, rank: int, channels: Size, group: int) -> Array:
    g.assume(x, *[None] * rank)
    if group != 1 and not isinstance(x.shape[1], int):  # groups are told from the shapes
        x = g.reshape(x, [g.dim(x, 0), static_size(channels, "the shape of the filter"), *g.sizes(x)[2:]])
    if isinstance(channels, int) and isinstance(x.shape[1], int) and x.shape[1] != channels:
        raise NodeError(
            f"its input has {x.shape[1]} channels, and its filters take {channels}. Check the input's shape"
        )
    return g.move_axis(x, 1, -1)


def _convolved(window: Window, x: Array, weights: Array, group: int) -> Array:
    g, filters = window.g, _spatial_first(window.g, weights)
    if group == 1 or weights.shape[1] != 1 or weights.rank == 5:
        return convolve(window, x, filters)
    multiplier = static_size(weights.shape[0], "the number of filters") // group
    return convolve_depthwise(window, x, g.reshape(filters, [*kernel_of(weights), group, multiplier]))


@lowers("Conv", also_reads=WINDOW_ATTRIBUTES)
def convolution(g: Lowering, x: Array, weights: Array, bias: Array | None = None, *, group: int = 1) -> Array:
    g.assume(weights, *[None] * len(x.known_shape or ()))
    x = _channels_last(g, x, weights.rank, g.product([g.dim(weights, 1), group]), group)
    y = _convolved(window_of(g, spatial_sizes(g, x), kernel_of(weights)), x, weights, group)
    return g.move_axis(with_bias(g, y, bias), -1, 1)


@lowers("CausalConvWithState")
def causal_convolution(
    g: Lowering,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Array]:
    (size,), channels = kernel_of(weights), static_size(weights.shape[0], "the number of filters")
    joined = g.concat([past, x], 2) if past else g.pad(x, [(0, 0), (0, 0), ((size - 1) * dilation, 0)])
    y = _convolved(
        Window(g, [1], dilations=[dilation]), _channels_last(g, joined, 3, channels, channels), weights, channels
    )
    y = with_bias(g, y, bias)
    if chosen("activation", activation, {"none": False, "silu": True, "swish": True}):
        y = swish(g, y)
    return [g.move_axis(y, -1, 1), g.slice(joined, 2, g.dim(x, 2), None)]


@lowers("ConvTranspose", also_reads=[*WINDOW_ATTRIBUTES, "output_padding"])
def transposed_convolution(
    g: Lowering,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    output_shape: Sequence[int] = (),
) -> Array:
    """It spreads the input over all that the filters reach, and then takes the padding off."""
    kernel = kernel_of(weights)
    rank = len(kernel)
    x = _channels_last(g, x, rank + 2, g.dim(weights, 0), group)
    window = Window(g, per_axis(g, "strides", rank, 1), dilations=per_axis(g, "dilations", rank, 1))
    lengths, extents = spatial_sizes(g, x), extents_of(window, kernel)
    # How much longer than the input times the stride each axis is, before the padding comes off.
    excesses = [extent - stride for extent, stride in zip(extents, window.strides, strict=True)]
    strided = [g.product(pair) for pair in zip(lengths, window.strides, strict=True)]
    cuts = _cuts(g, strided, excesses, list(output_shape[-rank:]))
    if group == 1 and all(cut == (n // 2, n - n // 2) and n >= 0 for cut, n in zip(cuts, excesses, strict=True)):
        window.border, cuts, sizes = ops.Border.SAME, [(0, 0)] * rank, strided
    else:
        sizes = [known(g.plus(size, excess)) for size, excess in zip(strided, excesses, strict=True)]
    y = _spread(window, x, weights, sizes, group)
    amounts = [(0, 0), *((known(g.sub(0, before)), known(g.sub(0, after))) for before, after in cuts), (0, 0)]
    if bias and all(isinstance(cut, int) and cut >= 0 for pair in cuts for cut in pair):  # so that the bias fuses
        y, bias = g.plus(y, bias), None
    y = padded_or_cropped(g, y, amounts)
    return g.move_axis(with_bias(g, y, bias), -1, 1)


def _cuts(g: Lowering, strided: list[Size], excesses: list[int], wanted: list[int]) -> list[tuple[Size, Size]]:
    """What comes off before and after each axis. A negative amount adds zeros."""
    rank, auto_pad = len(strided), auto_pad_of(g)
    extras = per_axis(g, "output_padding", rank, 0)
    if not wanted and not auto_pad.startswith("SAME"):
        pads = explicit_pads(g, rank) if auto_pad == "NOTSET" else [(0, 0)] * rank
        return [(before, after - extra) for (before, after), extra in zip(pads, extras, strict=True)]
    cuts: list[tuple[Size, Size]] = []
    for axis, (size, excess, extra) in enumerate(zip(strided, excesses, extras, strict=True)):
        surplus = known(g.sub(g.plus(size, excess), wanted[axis])) if wanted else excess
        total = g.maximum(g.plus(surplus, extra), 0)
        half = g.add(ops.FloorDiv(), total, 2)
        before = half if auto_pad == "SAME_UPPER" else g.sub(total, half)
        cuts.append((known(before), known(g.sub(surplus, before))))
    return cuts


def _spread(window: Window, x: Array, weights: Array, sizes: list[Size], group: int) -> Array:
    """`sizes` are the result's spatial ones."""
    g = window.g
    if len(sizes) == 1:
        return window.on_one_row(x, lambda flat, row: _spread(flat, row, g.expand(weights, 2), [1, *sizes], group))
    filters, batch, channels = _spatial_first(g, weights), g.dim(x, 0), g.dim(weights, 1)
    if len(sizes) == 2:
        return transpose_image(window, x, filters, g.vector([batch, *sizes, g.product([channels, group])]))
    for axis, gap in enumerate(window.dilations):
        filters = spread_out(g, filters, axis, gap)
    dense, shape = Window(g, window.strides, window.border), g.vector([batch, *sizes, channels])
    pairs = zip(g.split(x, group, 4), g.split(filters, group, 4), strict=True)
    return g.concat([transpose_volume(dense, part, own, shape) for part, own in pairs], 4)
