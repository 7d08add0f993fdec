"""Ops that read an image between its pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, dims
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.arrays import flat, is_in_range, known, merge_leading, static_size, trailing_ones
from toco_py.transforms.compose.blocks import padded_or_cropped
from toco_py.transforms.compose.convolutions import convolve
from toco_py.transforms.compose.patches import window_taps
from toco_py.transforms.compose.resizes import cubic_weights
from toco_py.transforms.compose.sampling import as_float, float_range
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.onnx.convolution import kernel_of
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import check_choice, chosen, sizes_in
from toco_py.transforms.lower.onnx.windows import WINDOW_ATTRIBUTES, window_of
from toco_py.transforms.resolve.lowering import Lowering


class Tap(NamedTuple):
    """Whole coordinates along one axis, as floats, and what the pixels there count for."""

    place: Array
    weight: Array


def linear_taps(g: Builder, at: Array) -> list[Tap]:
    low = g.add(ops.Floor(), at)
    fraction = g.sub(at, low)
    return [Tap(low, g.sub(1, fraction)), Tap(g.plus(low, 1), fraction)]


def _nearest_taps(g: Builder, at: Array) -> list[Tap]:
    return [Tap(g.add(ops.Round(), at), g.constant(1, FLOAT32))]


def _cubic_taps(g: Builder, at: Array) -> list[Tap]:
    places = [g.plus(g.add(ops.Floor(), at), offset) for offset in (-1, 0, 1, 2)]
    return [Tap(place, cubic_weights(g, g.add(ops.Abs(), g.sub(at, place)), -0.75)) for place in places]


def _zero_outside(g: Builder, tap: Tap, size: Size) -> Tap:
    is_inside = is_in_range(g, tap.place, as_float(g, size))
    return tap._replace(weight=g.where(is_inside, tap.weight, 0))


def weighted_pixels(g: Builder, images: Array, numbers: Array, taps: Sequence[Sequence[Tap]]) -> list[Array]:
    """A term for each way to choose one tap an axis. Beyond the edge, the edge's pixels are read.

    The images have their channels last. `numbers` choose among them, and broadcast with the taps.
    """
    lengths, pixels = g.sizes(images)[1:-1], merge_leading(g, images, images.rank - 1)

    def offset(axis: int, tap: Tap) -> Tap:
        place = g.cast(g.clip(tap.place, 0, as_float(g, g.sub(lengths[axis], 1))), INT32)
        return tap._replace(place=g.mul(place, g.product(lengths[axis + 1 :])))

    first = g.mul(numbers, g.product(lengths))
    terms = []
    for corner in itertools.product(*([offset(axis, tap) for tap in each] for axis, each in enumerate(taps))):
        rows = reduce(g.plus, (tap.place for tap in corner), first)
        terms.append(g.mul(g.gather(pixels, rows), g.expand(reduce(g.mul, (tap.weight for tap in corner)), -1)))
    return terms


_TAPS: dict[str, Callable[[Builder, Array], list[Tap]]] = {
    "nearest": _nearest_taps, "linear": linear_taps, "bilinear": linear_taps, "cubic": _cubic_taps,
    "bicubic": _cubic_taps,
}  # fmt: skip


def _reflected(g: Builder, place: Array, size: Size, align_corners: bool) -> Array:
    """About the centres of the first and last pixels, or else about their outer edges."""
    margin = 0.0 if align_corners else 0.5
    span = g.plus(as_float(g, size), 2 * margin - 1)
    phase = g.add(ops.FloorMod(), g.plus(place, margin), g.maximum(g.mul(span, 2), 1))
    return g.sub(g.sub(span, g.add(ops.Abs(), g.sub(phase, span))), margin)


@lowers("GridSample")
def grid_sample(
    g: Lowering, x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    """The grid's coordinates run from -1 to 1, and the last axis's come first."""
    check_choice("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    taps = []
    for axis, size in enumerate(g.sizes(x)[2:]):
        shifted, length = g.plus(g.take(g.cast(grid, FLOAT32), -1, x.rank - 3 - axis), 1), as_float(g, size)
        if align_corners:
            at = g.mul(g.mul(shifted, 0.5), g.sub(length, 1))
        else:
            at = g.mul(g.sub(g.mul(shifted, length), 1), 0.5)
        own = chosen("mode", mode, _TAPS)(g, at)
        if padding_mode == "zeros":
            own = [_zero_outside(g, tap, size) for tap in own]
        elif padding_mode == "reflection":
            own = [tap._replace(place=_reflected(g, tap.place, size, bool(align_corners))) for tap in own]
        taps.append(own)
    numbers = trailing_ones(g, g.range(g.dim(x, 0)), x.rank - 2)
    images = g.move_axis(x if x.dtype.kind == "f" else g.cast(x, FLOAT32), 1, -1)
    return g.cast(g.move_axis(reduce(g.plus, weighted_pixels(g, images, numbers, taps)), -1, 1), x.dtype)


@lowers("AffineGrid")
def affine_grid(g: Lowering, matrices: Array, shape: Array, *, align_corners: int = 0) -> Array:
    lengths = sizes_in(g, shape)[2:]
    rank = len(lengths)
    columns = [g.expand(g.take(matrices, 2, index), *[1] * rank) for index in range(rank + 1)]
    grid = columns.pop()
    for axis, (length, column) in enumerate(zip(lengths, reversed(columns), strict=True)):
        steps, count = g.mul(float_range(g, length), 2), as_float(g, length)
        from_zero = g.div(steps, g.maximum(g.sub(count, 1), 1)) if align_corners else g.div(g.plus(steps, 1), count)
        grid = g.plus(grid, g.mul(trailing_ones(g, g.cast(g.sub(from_zero, 1), grid.dtype), rank - axis), column))
    return grid


def _tap_places(g: Builder, window: Window, lengths: Sequence[Size], kernel: Sequence[int]) -> list[Array]:
    """For each axis: [pixels of one window, *windows] places in the padded image, with size 1 where they repeat."""
    places, rank = [], len(kernel)
    for axis, (length, (before, after)) in enumerate(zip(lengths, window.pads, strict=True)):
        taps = window_taps(g, window, known(g.plus(g.plus(length, before), after)), kernel[axis], axis)
        by_pixel = g.gather(g.transpose(taps, [1, 0]), g.constant(np.indices(kernel)[axis].reshape(-1), INT32))
        places.append(trailing_ones(g, g.expand(by_pixel, *[1] * axis), rank - axis - 1))
    return places


@lowers("DeformConv", also_reads=WINDOW_ATTRIBUTES)
def deformable_convolution(
    g: Lowering,
    x: Array,
    weights: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
) -> Array:
    """Each group of offsets reads its channels as an image of their own. A 1x1 convolution then weighs the samples."""
    kernel, (batch, _, *lengths) = kernel_of(weights), g.sizes(x)
    filter_count, group_depth = (static_size(size, "the shape of the filter") for size in weights.shape[:2])
    dims.unify(x.shape[1:2], (group_depth * group,))
    window, counts, area = window_of(g, lengths, kernel), g.sizes(offsets)[2:], math.prod(kernel)
    image_count, depth = g.product([batch, offset_group]), group_depth * group // offset_group
    images = g.move_axis(g.reshape(x, [image_count, depth, *lengths]), 1, -1)
    offsets = g.reshape(offsets, [image_count, area, len(kernel), *counts])
    taps = []
    for axis, places in enumerate(_tap_places(g, window, lengths, kernel)):
        at = g.plus(g.cast(g.sub(places, window.pads[axis][0]), FLOAT32), g.take(offsets, 2, axis))
        taps.append([_zero_outside(g, tap, lengths[axis]) for tap in linear_taps(g, at)])
    samples = reduce(g.plus, weighted_pixels(g, images, trailing_ones(g, g.range(image_count), 1 + len(kernel)), taps))
    windows = g.product(counts)
    samples = g.reshape(samples, [batch, offset_group, area, windows, depth])
    if mask:
        samples = g.mul(samples, g.reshape(mask, [batch, offset_group, area, windows, 1]))
    rows = g.reshape(g.transpose(samples, [0, 3, 1, 4, 2]), [batch, windows, offset_group * depth * area])
    filters = g.transpose(g.reshape(weights, [filter_count, group_depth * area, 1]), [2, 1, 0])
    y = convolve(Window(g, [1]), rows, filters)
    return g.move_axis(g.reshape(with_bias(g, y, bias), [batch, *counts, filter_count]), -1, 1)


@lowers("Col2Im", also_reads=["dilations", "pads", "strides"])
def columns_to_image(g: Lowering, x: Array, image_shape: Array, block_shape: Array) -> Array:
    """Overlapping blocks add up."""
    lengths, kernel = sizes_in(g, image_shape), block_shape.ints()
    window, area, (batch, width, blocks) = window_of(g, lengths, kernel), math.prod(kernel), g.sizes(x)
    padded = [
        known(g.plus(g.plus(length, pads[0]), pads[1])) for length, pads in zip(lengths, window.pads, strict=True)
    ]
    offsets = [
        g.mul(places, g.product(padded[axis + 1 :]))
        for axis, places in enumerate(_tap_places(g, window, lengths, kernel))
    ]
    channels = known(g.add(ops.FloorDiv(), width, area))
    rows = g.move_axis(g.reshape(x, [batch, channels, g.product([area, blocks])]), 2, 0)
    sums = g.add(ops.UnsortedSegmentSum(), rows, flat(g, reduce(g.plus, offsets)), g.product(padded))
    image = g.reshape(g.move_axis(sums, 0, 2), [batch, channels, *padded])
    cuts = [(known(g.sub(0, before)), known(g.sub(0, after))) for before, after in window.pads]
    return padded_or_cropped(g, image, [(0, 0), (0, 0), *cuts])
