"""The resizes that have no builtin, one axis at a time, for images with channels last."""

from __future__ import annotations

import math
from collections.abc import Callable

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import is_in_range, known, trailing_ones
from toco_py.transforms.compose.sampling import as_float, float_range

_CUBIC_STEPS = 1024  # TensorFlow reads its cubic weights from a table of this many
# Given the axis, the old size and the new: the first pixel that each new one reads, and the weights from there on.
_Filter = Callable[[int, Array, Size], tuple[Array, Array]]


def resample(g: Builder, x: Array, size: Array, spans: _Filter) -> Array:
    g.assume(x, None, None, None, None)
    x = g.cast(x, FLOAT32)
    for axis, count in enumerate(g.elements(size), 1):
        old = as_float(g, g.dim(x, axis))
        places, weights = spans(axis - 1, old, count)
        pixels = g.gather(x, g.cast(g.clip(places, 0, g.sub(old, 1)), INT32), axis)
        x = g.reduce(ops.Sum, g.mul(pixels, trailing_ones(g, weights, 3 - axis)), [axis + 1])
    return x


def _scale(g: Builder, old: Array, count: Size, align_corners: bool) -> Array:
    ends = g.cast(g.less(1, count), FLOAT32) if align_corners else g.constant(0, FLOAT32)
    return g.div(g.sub(old, ends), g.sub(as_float(g, count), ends))


def summing_to_one(g: Builder, weights: Array) -> Array:
    """Each row, unless its sum is 0."""
    total = g.reduce(ops.Sum, weights, [1], keep_dims=True)
    return g.div(weights, g.where(g.equal(total, 0), 1, total))


def _normalized(g: Builder, weights: Array, places: Array, old: Array) -> Array:
    """Without the pixels outside the image."""
    return summing_to_one(g, g.where(is_in_range(g, places, old), weights, 0))


def cubic_weights(g: Builder, distance: Array, a: float) -> Array:
    near = g.plus(g.mul(g.sub(g.mul(distance, a + 2), a + 3), g.mul(distance, distance)), 1)
    far = g.mul(g.mul(g.sub(distance, 1), g.add(ops.Square(), g.sub(distance, 2))), a)
    return g.where(g.at_most(distance, 1), near, g.where(g.less(distance, 2), far, 0))


def _span(g: Builder, start: Array, width: Array) -> Array:
    """The pixels that an interval may touch."""
    count = known(g.plus(g.cast(g.add(ops.Ceil(), width), INT32), 1))
    return g.plus(g.add(ops.Floor(), start), float_range(g, count))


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
    "keyscubic": (2, lambda g, d, _: cubic_weights(g, d, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


def resize_bicubic(g: Builder, x: Array, size: Array, align_corners: bool, half_pixel_centers: bool) -> Array:
    def spans(_: int, old: Array, count: Size) -> tuple[Array, Array]:
        half = 0.5 * half_pixel_centers
        at = g.expand(g.sub(g.mul(g.plus(float_range(g, count), half), _scale(g, old, count, align_corners)), half), 1)
        low, offsets = g.add(ops.Floor(), at), g.constant([-1, 0, 1, 2], FLOAT32)
        fraction = g.div(g.add(ops.Round(), g.mul(g.sub(at, low), _CUBIC_STEPS)), _CUBIC_STEPS)
        weights = cubic_weights(g, g.add(ops.Abs(), g.sub(offsets, fraction)), -0.5 if half_pixel_centers else -0.75)
        places = g.plus(low, offsets)
        return places, _normalized(g, weights, places, old) if half_pixel_centers else weights

    return resample(g, x, size, spans)


def resize_area(g: Builder, x: Array, size: Array, align_corners: bool) -> Array:
    def spans(_: int, old: Array, count: Size) -> tuple[Array, Array]:
        scale, steps = _scale(g, old, count, align_corners), g.expand(float_range(g, count), 1)
        start, stop = g.mul(steps, scale), g.mul(g.plus(steps, 1), scale)
        places = _span(g, start, scale)
        covered = g.sub(g.minimum(g.plus(places, 1), stop), g.maximum(places, start))
        return places, g.div(g.maximum(covered, 0), scale)

    return resample(g, x, size, spans)


def scale_and_translate(
    g: Builder, x: Array, size: Array, scales: Array, shifts: Array, kernel_type: str, antialias: bool
) -> Array:
    if kernel_type.lower() not in _KERNELS:
        raise NodeError(f"there is no kernel {kernel_type!r}. Check that the source model runs")
    radius, kernel = _KERNELS[kernel_type.lower()]

    def spans(axis: int, old: Array, count: Size) -> tuple[Array, Array]:
        scale = g.div(1, g.take(scales, 0, axis))
        at = g.sub(g.mul(g.plus(g.expand(float_range(g, count), 1), 0.5), scale), g.mul(scale, g.take(shifts, 0, axis)))
        stretch = g.maximum(scale, 1) if antialias else g.constant(1, FLOAT32)
        reach = g.mul(stretch, radius)
        places = _span(g, g.sub(at, reach), g.mul(reach, 2))
        weights = kernel(g, g.add(ops.Abs(), g.mul(g.sub(g.plus(places, 0.5), at), g.div(1, stretch))), radius)
        return places, g.where(g.both(g.at_most(0, at), g.at_most(at, old)), _normalized(g, weights, places, old), 0)

    return resample(g, x, size, spans)
