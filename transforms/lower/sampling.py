"""Ops that read an image between its pixels: crops, warps, and the resizes that have no builtin."""

import math
from collections.abc import Callable

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.lower.common import known, merge_leading, round_away, trailing_ones
from toco_py.transforms.lower.registry import Lowering, lowers

_CUBIC_STEPS = 1024  # TensorFlow reads its cubic weights from a table of this many


def _real(g: Builder, size: Size) -> Array:
    return g.cast(g.array(size), FLOAT32)


def _steps(g: Builder, count: Size) -> Array:
    return g.cast(g.range(count), FLOAT32)


class _Images:
    """Reads pixels at float coordinates that broadcast to [images, rows, columns]."""

    def __init__(self, g: Builder, images: Array, numbers: Array) -> None:
        self.g, self.pixels = g, merge_leading(g, g.cast(images, FLOAT32), 3)
        _, height, self.width, _ = g.sizes(images)
        self.ends = _real(g, g.sub(height, 1)), _real(g, g.sub(self.width, 1))
        self.first_rows = trailing_ones(g, g.mul(numbers, height), 2)

    def nearest_inside(self, y: Array, x: Array) -> Array:
        g = self.g
        row, column = (g.cast(g.clip(at, 0, end), INT32) for at, end in zip((y, x), self.ends, strict=True))
        return g.gather(self.pixels, g.plus(g.mul(g.plus(self.first_rows, row), self.width), column))

    def masked(self, values: Array, y: Array, x: Array, outside: Array | float) -> Array:
        g = self.g
        tests = [g.both(g.at_most(0, at), g.at_most(at, end)) for at, end in zip((y, x), self.ends, strict=True)]
        return g.where(g.expand(g.both(*tests), 3), values, outside)

    def bilinear(self, y: Array, x: Array, read: Callable[[Array, Array], Array]) -> Array:
        g = self.g

        def between(at: Array, value: Callable[[Array], Array]) -> Array:
            low = g.add(ops.Floor(), at)
            first = value(low)
            return g.plus(first, g.mul(g.sub(value(g.plus(low, 1)), first), g.expand(g.sub(at, low), 3)))

        return between(y, lambda row: between(x, lambda column: read(row, column)))


@lowers("CropAndResize")
def crop_and_resize(
    g: Lowering, x: Array, boxes: Array, numbers: Array, size: Array, *, method: str, extrapolation_value: float
) -> Array:
    """The arithmetic is in TensorFlow's order, as its rounding decides whether a box's last row is in the image."""
    g.assume(x, None, None, None, None)
    g.assume(boxes, None, 4)
    g.assume(numbers, None)
    images, places = _Images(g, x, numbers), []
    for axis, (count, end) in enumerate(zip(g.elements(size), images.ends, strict=True)):
        first, last = (g.gather(boxes, [column], 1) for column in (axis, axis + 2))
        step = g.div(g.mul(g.sub(last, first), end), _real(g, g.maximum(g.sub(count, 1), 1)))
        is_single = g.equal(count, 1)
        middle = g.mul(g.mul(g.plus(first, last), 0.5), end)
        start = g.mul(first, end) if is_single.scalar() == 0 else g.where(is_single, middle, g.mul(first, end))
        offsets = g.gather(g.mul(step, _steps(g, count)), g.range(count), 1)  # no fused multiply-add crosses a gather
        places.append(g.expand(g.plus(start, offsets), 2 - axis))
    rows, columns = places
    if method == "nearest":
        values = images.nearest_inside(round_away(g, rows), round_away(g, columns))
    else:
        values = images.bilinear(rows, columns, images.nearest_inside)
    return images.masked(values, rows, columns, extrapolation_value)


def _folded(g: Builder, at: Array, end: Array, fill_mode: str) -> Array:
    """A coordinate, brought into the image."""
    if fill_mode == "CONSTANT":
        return at
    size = g.plus(end, 1)
    if fill_mode == "REFLECT":
        period = g.mul(size, 2)
        turn = g.add(ops.FloorMod(), at, period)
        mirrored = g.where(g.less(turn, size), turn, g.sub(g.sub(period, 1), turn))
        below = g.where(g.at_most(turn, size), g.where(g.equal(turn, 0), -1, turn), mirrored)
        at = g.where(g.less(at, 0), below, mirrored)
    elif fill_mode == "WRAP":
        is_below = g.less(at, 0)
        turns = g.add(ops.Floor(), g.div(g.add(ops.Abs(), at), g.maximum(end, 1)))
        wrapped = g.where(is_below, g.plus(at, g.mul(size, g.plus(turns, 1))), g.sub(at, g.mul(size, turns)))
        at = g.where(g.add(ops.LogicalOr(), is_below, g.less(end, at)), wrapped, at)
    return g.clip(at, 0, end)


@lowers("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def warp(
    g: Lowering,
    x: Array,
    transforms: Array,
    size: Array,
    fill: Array | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Array:
    g.assume(x, None, None, None, None)
    images, (height, width) = _Images(g, x, g.range(g.dim(x, 0))), g.elements(size)
    entries, row, column = g.split(g.expand(transforms, 2), 8, 1), g.expand(_steps(g, height), 1), _steps(g, width)
    across, down, divisor = (
        g.plus(g.plus(g.mul(entries[at], column), g.mul(entries[at + 1], row)), entries[at + 2] if at < 6 else 1)
        for at in (0, 3, 6)
    )
    rows, columns = (
        _folded(g, g.div(at, divisor), end, fill_mode) for at, end in zip((down, across), images.ends, strict=True)
    )
    outside = fill or g.constant(0, FLOAT32)

    def read(y: Array, x: Array) -> Array:
        return images.masked(images.nearest_inside(y, x), y, x, outside)

    is_nearest = interpolation == "NEAREST"
    values = read(round_away(g, rows), round_away(g, columns)) if is_nearest else images.bilinear(rows, columns, read)
    return g.cast(g.where(g.expand(g.equal(divisor, 0), 3), outside, values), x.dtype)


# Given the axis, the old size and the new: the first pixel that each new one reads, and the weights from there on.
_Filter = Callable[[int, Array, Size], tuple[Array, Array]]


def _resample(g: Builder, x: Array, size: Array, spans: _Filter) -> Array:
    g.assume(x, None, None, None, None)
    x = g.cast(x, FLOAT32)
    for axis, count in enumerate(g.elements(size), 1):
        old = _real(g, g.dim(x, axis))
        places, weights = spans(axis - 1, old, count)
        pixels = g.gather(x, g.cast(g.clip(places, 0, g.sub(old, 1)), INT32), axis)
        x = g.reduce(ops.Sum, g.mul(pixels, trailing_ones(g, weights, 3 - axis)), [axis + 1])
    return x


def _scale(g: Builder, old: Array, count: Size, align_corners: bool) -> Array:
    ends = g.cast(g.less(1, count), FLOAT32) if align_corners else g.constant(0, FLOAT32)
    return g.div(g.sub(old, ends), g.sub(_real(g, count), ends))


def _normalized(g: Builder, weights: Array, places: Array, old: Array) -> Array:
    """Without the pixels outside the image, and adding up to 1."""
    weights = g.where(g.both(g.at_most(0, places), g.less(places, old)), weights, 0)
    total = g.reduce(ops.Sum, weights, [1], keep_dims=True)
    return g.div(weights, g.where(g.equal(total, 0), 1, total))


def _cubic(g: Builder, distance: Array, a: float) -> Array:
    near = g.plus(g.mul(g.sub(g.mul(distance, a + 2), a + 3), g.mul(distance, distance)), 1)
    far = g.mul(g.mul(g.sub(distance, 1), g.add(ops.Square(), g.sub(distance, 2))), a)
    return g.where(g.at_most(distance, 1), near, g.where(g.less(distance, 2), far, 0))


@lowers("ResizeBicubic")
def resize_bicubic(g: Lowering, x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    def spans(_: int, old: Array, count: Size) -> tuple[Array, Array]:
        half = 0.5 * half_pixel_centers
        at = g.expand(g.sub(g.mul(g.plus(_steps(g, count), half), _scale(g, old, count, align_corners)), half), 1)
        low, offsets = g.add(ops.Floor(), at), g.constant([-1, 0, 1, 2], FLOAT32)
        fraction = g.div(g.add(ops.Round(), g.mul(g.sub(at, low), _CUBIC_STEPS)), _CUBIC_STEPS)
        weights = _cubic(g, g.add(ops.Abs(), g.sub(offsets, fraction)), -0.5 if half_pixel_centers else -0.75)
        places = g.plus(low, offsets)
        return places, _normalized(g, weights, places, old) if half_pixel_centers else weights

    return _resample(g, x, size, spans)


def _span(g: Builder, start: Array, width: Array) -> Array:
    """The pixels that an interval may touch."""
    count = known(g.plus(g.cast(g.add(ops.Ceil(), width), INT32), 1))
    return g.plus(g.add(ops.Floor(), start), _steps(g, count))


@lowers("ResizeArea")
def resize_area(g: Lowering, x: Array, size: Array, *, align_corners: bool) -> Array:
    def spans(_: int, old: Array, count: Size) -> tuple[Array, Array]:
        scale, steps = _scale(g, old, count, align_corners), g.expand(_steps(g, count), 1)
        start, stop = g.mul(steps, scale), g.mul(g.plus(steps, 1), scale)
        places = _span(g, start, scale)
        covered = g.sub(g.minimum(g.plus(places, 1), stop), g.maximum(places, start))
        return places, g.div(g.maximum(covered, 0), scale)

    return _resample(g, x, size, spans)


def _lanczos(g: Builder, distance: Array, radius: float) -> Array:
    angle = g.mul(g.maximum(distance, 1e-4), math.pi)
    waves = g.mul(g.add(ops.Sin(), angle), g.add(ops.Sin(), g.div(angle, radius)))
    return g.where(g.at_most(distance, radius), g.div(g.mul(waves, radius), g.mul(angle, angle)), 0)


def _mitchell(g: Builder, d: Array, radius: float) -> Array:
    near = g.plus(g.mul(g.sub(g.mul(d, 7 / 6), 2), g.mul(d, d)), 8 / 9)
    far = g.plus(g.mul(g.sub(g.mul(g.plus(g.mul(d, -7 / 18), 2), d), 10 / 3), d), 16 / 9)
    return g.where(g.less(d, 1), near, g.where(g.less(d, radius), far, 0))


# Each kernel's radius, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Builder, Array, float], Array]]] = {
    **{f"lanczos{radius}": (radius, _lanczos) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda g, d, radius: g.where(g.less(d, radius), g.add(ops.Exp(), g.mul(g.mul(d, d), -2)), 0)),
    "box": (1, lambda g, d, _: g.mul(g.plus(g.add(ops.Sign(), g.sub(0.5, d)), 1), 0.5)),
    "triangle": (1, lambda g, d, _: g.maximum(g.sub(1, d), 0)),
    "keyscubic": (2, lambda g, d, _: _cubic(g, d, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


@lowers("ScaleAndTranslate")
def scale_and_translate(
    g: Lowering, x: Array, size: Array, scales: Array, shifts: Array, *, kernel_type: str, antialias: bool
) -> Array:
    if kernel_type.lower() not in _KERNELS:
        raise NodeError(f"there is no kernel {kernel_type!r}. Check that TensorFlow runs it")
    radius, kernel = _KERNELS[kernel_type.lower()]

    def spans(axis: int, old: Array, count: Size) -> tuple[Array, Array]:
        scale = g.div(1, g.take(scales, 0, axis))
        at = g.sub(g.mul(g.plus(g.expand(_steps(g, count), 1), 0.5), scale), g.mul(scale, g.take(shifts, 0, axis)))
        stretch = g.maximum(scale, 1) if antialias else g.constant(1, FLOAT32)
        reach = g.mul(stretch, radius)
        places = _span(g, g.sub(at, reach), g.mul(reach, 2))
        weights = kernel(g, g.add(ops.Abs(), g.mul(g.sub(g.plus(places, 0.5), at), g.div(1, stretch))), radius)
        return places, g.where(g.both(g.at_most(0, at), g.at_most(at, old)), _normalized(g, weights, places, old), 0)

    return _resample(g, x, size, spans)
