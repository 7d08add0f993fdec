"""Ops that read an image between its pixels: crops, warps, and the resizes that have no builtin."""

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arithmetic import round_away
from toco_py.transforms.compose.resizes import resize_area, resize_bicubic, scale_and_translate
from toco_py.transforms.compose.sampling import Images, as_float, float_range
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("CropAndResize")
def crop_and_resize(
    g: Lowering, x: Array, boxes: Array, numbers: Array, size: Array, *, method: str, extrapolation_value: float
) -> Array:
    """The arithmetic is in TensorFlow's order, as its rounding decides whether a box's last row is in the image."""
    g.assume(x, None, None, None, None)
    g.assume(boxes, None, 4)
    g.assume(numbers, None)
    images, places = Images(g, x, numbers), []
    for axis, (count, end) in enumerate(zip(g.elements(size), images.ends, strict=True)):
        first, last = (g.gather(boxes, [column], 1) for column in (axis, axis + 2))
        step = g.div(g.mul(g.sub(last, first), end), as_float(g, g.maximum(g.sub(count, 1), 1)))
        is_single = g.equal(count, 1)
        middle = g.mul(g.mul(g.plus(first, last), 0.5), end)
        start = g.mul(first, end) if is_single.scalar() == 0 else g.where(is_single, middle, g.mul(first, end))
        offsets = g.gather(
            g.mul(step, float_range(g, count)), g.range(count), 1
        )  # no fused multiply-add crosses a gather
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
    images, (height, width) = Images(g, x, g.range(g.dim(x, 0))), g.elements(size)
    entries, row, column = (
        g.split(g.expand(transforms, 2), 8, 1),
        g.expand(float_range(g, height), 1),
        float_range(g, width),
    )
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


@lowers("ResizeBicubic")
def bicubic(g: Lowering, x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Array:
    return resize_bicubic(g, x, size, align_corners, half_pixel_centers)


@lowers("ResizeArea")
def area(g: Lowering, x: Array, size: Array, *, align_corners: bool) -> Array:
    return resize_area(g, x, size, align_corners)


@lowers("ScaleAndTranslate")
def filtered(
    g: Lowering, x: Array, size: Array, scales: Array, shifts: Array, *, kernel_type: str, antialias: bool
) -> Array:
    return scale_and_translate(g, x, size, scales, shifts, kernel_type, antialias)
