"""Layers and operators that resize, crop or stretch images."""

from __future__ import annotations

from typing import Any

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose import resizes
from toco_py.transforms.compose.arrays import known, static_size
from toco_py.transforms.compose.pools import resize_nearest
from toco_py.transforms.lower.keras.convolutions import as_given, channels_last
from toco_py.transforms.lower.keras.dialect import choose, layer_of, lowers, refusal, refuse_training, require
from toco_py.transforms.lower.keras.operands import as_array

_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"} | {
    name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
}
_RANDOM_CROP_STOPS_RESIZING = (3, 6)
_RANDOM_CROP_VANISHES = (3, 8)
_FOR_BOXES = ["bounding_box_format"]


@lowers("tf.image.resize")
def resize(
    g: Builder,
    x: Array,
    size: Any,
    method: str = "bilinear",
    antialias: bool = False,
    preserve_aspect_ratio: bool = False,
) -> Array:
    """As `tf.image.resize` does."""
    require("preserve_aspect_ratio", preserve_aspect_ratio, False)
    if x.rank == 3:
        return g.squeeze(resize(g, g.expand(x, 0), size, method, antialias), 0)
    size = as_array(g, size)
    if method == "nearest":
        return resize_nearest(g, x, size, align_corners=False, half_pixel_centers=True)
    x = g.cast(x, FLOAT32)
    if method == "area":
        return resizes.resize_area(g, x, size, align_corners=False)
    if method == "bilinear" and not antialias:
        return g.add(ops.ResizeBilinear(half_pixel_centers=True), x, size)
    if method == "bicubic" and not antialias:
        return resizes.resize_bicubic(g, x, size, align_corners=False, half_pixel_centers=True)
    scales = g.div(g.cast(size, FLOAT32), g.cast(g.vector(g.sizes(x)[1:3]), FLOAT32))
    kernel = choose(_KERNELS, "interpolation", method)
    return resizes.scale_and_translate(g, x, size, scales, g.zeros([2], FLOAT32), kernel, antialias)


def _half(g: Builder, size: Array) -> Size:
    return known(g.add(ops.FloorDiv(), size, 2))


def _centre(g: Builder, x: Array, height: Size, width: Size) -> Array:
    for axis, size in ((x.rank - 3, height), (x.rank - 2, width)):
        start = _half(g, g.sub(g.dim(x, axis), size))
        x = g.slice(x, axis, start, known(g.plus(start, size)))
    return x


def _in_proportion(g: Builder, x: Array, height: int, width: int) -> tuple[Array, Array]:
    """The height that would go with the image's width, and the width that would go with its height."""
    old_height, old_width = g.sizes(x)[-3:-1]
    fitting_height = g.add(ops.FloorDiv(), g.mul(old_width, height), width)
    return fitting_height, g.add(ops.FloorDiv(), g.mul(old_height, width), height)


@lowers("Resizing", also_reads=_FOR_BOXES)
def resizing(
    g: Builder,
    x: Array,
    *,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Array:
    require("fill_mode", fill_mode, "constant")
    dtype, x = x.dtype, channels_last(g, x, data_format)
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        pairs = list(zip(_in_proportion(g, x, height, width), g.sizes(x)[-3:-1], strict=True))
        if crop_to_aspect_ratio:
            x = _centre(g, x, *(known(g.clip(wanted, 1, old)) for wanted, old in pairs))
        else:
            margins = [_half(g, g.maximum(g.sub(wanted, old), 0)) for wanted, old in pairs]
            x = g.pad(x, [*[(0, 0)] * (x.rank - 3), *((each, each) for each in margins), (0, 0)], fill_value or None)
    y = g.cast(resize(g, x, [height, width], interpolation, antialias), FLOAT32)
    if dtype.kind in "iu" and not layer_of(g).is_keras_2:
        require("input dtype", dtype.name, "float32")  # releases differ in whether they round back
    return as_given(g, y, data_format)


@lowers("ops.Resize")
def resize_operator(g: Builder, x: Array, *, size: list[int], **settings: Any) -> Array:
    return resizing(g, x, height=size[0], width=size[1], **settings)


@lowers("CenterCrop", also_reads=_FOR_BOXES)
def center_crop(g: Builder, x: Array, *, height: int, width: int, data_format: str | None = None) -> Array:
    """An image that is too small is enlarged."""
    x = channels_last(g, g.cast(x, FLOAT32), data_format)
    old_height, old_width = (static_size(size, "the size of its image") for size in x.shape[-3:-1])
    if old_height >= height and old_width >= width:
        return as_given(g, _centre(g, x, height, width), data_format)
    return as_given(g, resizing(g, x, height=height, width=width, crop_to_aspect_ratio=True), data_format)


@lowers("RandomCrop", also_reads=_FOR_BOXES)
def random_crop(
    g: Builder, x: Array, training: bool = False, *, height: int, width: int, data_format: str | None = None
) -> Array:
    refuse_training(training)
    x = g.cast(x, FLOAT32)
    if layer_of(g).version >= _RANDOM_CROP_VANISHES:
        return x
    if layer_of(g).version >= _RANDOM_CROP_STOPS_RESIZING:
        raise refusal("what it does at inference in Keras 3.6 and 3.7 is not known")
    return resizing(g, x, height=height, width=width, crop_to_aspect_ratio=True, data_format=data_format)


@lowers("AutoContrast", also_reads=["data_format", *_FOR_BOXES])
def auto_contrast(g: Builder, x: Array, *, value_range: list[float]) -> Array:
    """Stretches each channel to the whole range, unless it is flat."""
    x, (least, most) = g.cast(x, FLOAT32), value_range
    low, high = (g.reduce(kind, x, [1, 2], keep_dims=True) for kind in (ops.ReduceMin, ops.ReduceMax))
    stretched = g.plus(g.mul(g.sub(x, low), g.div(most - least, g.sub(high, low))), least)
    return g.where(g.equal(low, high), x, stretched)


@lowers("ops.DepthToSpace", "ops.SpaceToDepth", "tf.nn.depth_to_space", "tf.nn.space_to_depth")
def move_blocks(g: Builder, x: Array, block_size: int, data_format: str = "NHWC") -> Array:
    require("data_format", data_format, "NHWC", "channels_last")
    to_space = layer_of(g).class_name.lower().endswith("space")
    return g.add((ops.DepthToSpace if to_space else ops.SpaceToDepth)(block_size=block_size), x)
