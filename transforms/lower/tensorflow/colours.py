"""Colour spaces and adjustments."""

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def _hue(g: Builder, rgb: Array) -> tuple[Array, Array, Array]:
    """The hue in turns, the range of the channels, and the largest of them."""
    red, green, blue = g.split(rgb, 3, -1)
    value = g.reduce(ops.ReduceMax, rgb, [-1], keep_dims=True)
    spread = g.sub(value, g.reduce(ops.ReduceMin, rgb, [-1], keep_dims=True))
    sixth = g.where(g.less(0, spread), g.mul(spread, 6), 1)
    by_red, by_green, by_blue = (
        g.plus(g.div(g.sub(a, b), sixth), third / 3)
        for third, (a, b) in enumerate([(green, blue), (blue, red), (red, green)])
    )
    hue = g.where(g.equal(red, value), by_red, g.where(g.equal(green, value), by_green, by_blue))
    return g.where(g.less(hue, 0), g.plus(hue, 1), hue), spread, value


def _rgb(g: Builder, hue: Array, spread: Array, value: Array) -> Array:
    distance = g.add(ops.Abs(), g.sub(g.mul(hue, 6), g.constant([3, 2, 4], hue.dtype)))
    lack = g.plus(g.mul(distance, g.constant([-1, 1, 1], hue.dtype)), g.constant([2, -1, -1], hue.dtype))
    return g.sub(value, g.mul(spread, g.clip(lack, 0, 1)))


def _saturation(g: Builder, spread: Array, value: Array) -> Array:
    return g.where(g.less(0, value), g.div(spread, value), 0)


@lowers("RGBToHSV")
@in_float32
def rgb_to_hsv(g: Lowering, rgb: Array) -> Array:
    hue, spread, value = _hue(g, rgb)
    return g.concat([hue, _saturation(g, spread, value), value], -1)


@lowers("HSVToRGB")
@in_float32
def hsv_to_rgb(g: Lowering, hsv: Array) -> Array:
    hue, saturation, value = g.split(hsv, 3, -1)
    return _rgb(g, hue, g.mul(saturation, value), value)


@lowers("AdjustHue")
@in_float32
def adjust_hue(g: Lowering, rgb: Array, delta: Array) -> Array:
    hue, spread, value = _hue(g, rgb)
    hue = g.plus(hue, delta)
    return _rgb(g, g.sub(hue, g.add(ops.Floor(), hue)), spread, value)


@lowers("AdjustSaturation")
@in_float32
def adjust_saturation(g: Lowering, rgb: Array, scale: Array) -> Array:
    hue, spread, value = _hue(g, rgb)
    return _rgb(g, hue, g.mul(g.clip(g.mul(_saturation(g, spread, value), scale), 0, 1), value), value)


@lowers("AdjustContrastv2")
@in_float32
def adjust_contrast(g: Lowering, x: Array, factor: Array) -> Array:
    mean = g.reduce(ops.Mean, g.cast(x, FLOAT32), [-3, -2], keep_dims=True)
    return g.plus(g.mul(g.sub(x, mean), factor), mean)
