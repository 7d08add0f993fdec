"""Ops that need each window's pixels side by side: patches, morphology and the place of a maximum."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, INT32, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.lower.common import known, static_size
from toco_py.transforms.lower.convolution import Window
from toco_py.transforms.lower.registry import Lowering, lowers


def _taps(g: Builder, window: Window, length: Size, size: int, axis: int) -> Array:
    """[windows, size] positions along a padded spatial axis."""
    stride, gap = window.strides[axis], window.dilations[axis]
    count = known(g.add(ops.FloorDiv(), g.plus(length, stride - (size - 1) * gap - 1), stride))
    return g.plus(g.expand(g.mul(g.range(count), stride), 1), list(range(0, size * gap, gap)))


def _gathered(g: Builder, x: Array, taps: Sequence[Array]) -> Array:
    """[batch, *windows, pixels of one window, channels]."""
    count = len(taps)
    for axis in reversed(range(count)):
        x = g.gather(x, taps[axis], axis + 1)
    x = g.transpose(x, [0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1])
    sizes = g.sizes(x)
    return g.reshape(x, [*sizes[: count + 1], g.product(sizes[count + 1 : -1]), sizes[-1]])


def _windows(g: Builder, window: Window, x: Array, sizes: Sequence[int], fill: float | None = None) -> Array:
    x = window.enter(x)
    pads = [window.border_of(g.dim(x, axis + 1), size, axis) for axis, size in enumerate(sizes)]
    x = g.pad(x, [(0, 0), *pads, (0, 0)], fill)
    return _gathered(g, x, [_taps(g, window, g.dim(x, axis + 1), size, axis) for axis, size in enumerate(sizes)])


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def patches(
    g: Lowering, x: Array, *, ksizes: list[int], strides: list[int], padding: str, rates: Sequence[int] = ()
) -> Array:
    window = Window(g, "NHWC", strides, padding, rates)
    y = _windows(g, window, x, window.spatial(ksizes))
    *leading, pixels, channels = g.sizes(y)
    return g.reshape(y, [*leading, g.product([pixels, channels])])


@lowers("Dilation2D")
def dilation(g: Lowering, x: Array, heights: Array, *, strides: list[int], rates: list[int], padding: str) -> Array:
    sizes = [static_size(size, "the size of the filter") for size in heights.shape[:2]]
    lowest = ops.extreme(x.dtype, highest=False)
    pixels = _windows(g, Window(g, "NHWC", strides, padding, rates), x, sizes, lowest)
    raised = g.plus(pixels, g.reshape(heights, [sizes[0] * sizes[1], g.dim(heights, 2)]))
    if x.dtype.kind in "iu" and padding == "SAME":  # the border must not wrap around
        is_inside = _windows(g, Window(g, "NHWC", strides, padding, rates), g.fill(g.shape(x), True, BOOL), sizes)
        raised = g.where(is_inside, raised, lowest)
    return g.reduce(ops.ReduceMax, raised, [3])


@lowers("MaxPoolWithArgmax")
def max_pool_with_argmax(
    g: Lowering,
    x: Array,
    *,
    ksize: list[int],
    strides: list[int],
    padding: str,
    Targmax: DType,
    include_batch_in_index: bool,
) -> list[Array]:
    """The border repeats the edge, which changes neither a maximum nor its first place."""
    window = Window(g, "NHWC", strides, padding)
    x, sizes, taps = window.enter(x), window.spatial(ksize), []
    batch, height, width, channels = g.sizes(x)
    for axis, length in enumerate((height, width)):
        before, after = window.border_of(length, sizes[axis], axis)
        padded = _taps(g, window, g.plus(length, g.plus(before, after)), sizes[axis], axis)
        taps.append(g.clip(g.sub(padded, before), 0, g.sub(length, 1)))
    best = g.add(ops.ArgMax(output_type=INT32), _gathered(g, x, taps), 3)
    pixels = _gathered(g, g.reshape(g.range(g.product([height, width])), [1, height, width, 1]), taps)
    *_, rows, columns, count, _ = g.sizes(pixels)
    starts = g.reshape(g.mul(g.range(g.product([rows, columns])), count), [rows, columns, 1])
    places = g.plus(g.mul(g.gather(g.reshape(pixels, [-1]), g.plus(best, starts)), channels), g.range(channels))
    if include_batch_in_index:
        places = g.plus(places, g.expand(g.mul(g.range(batch), g.product([height, width, channels])), 1, 1, 1))
    pool = ops.MaxPool(filter_height=sizes[0], filter_width=sizes[1], **window.options(is_dilated=False))
    return [g.add(pool, x), g.cast(places, Targmax)]
