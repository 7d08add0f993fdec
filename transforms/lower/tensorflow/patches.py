"""Ops that need each window's pixels side by side: patches, morphology and the place of a maximum."""

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, INT32, DType
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.patches import gathered_windows, window_taps, windows_of
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.lower.tensorflow.windows import WINDOW_ATTRIBUTES, spatial, window_of
from toco_py.transforms.resolve.lowering import Lowering


@lowers("ExtractImagePatches", "ExtractVolumePatches", also_reads=WINDOW_ATTRIBUTES)
def patches(g: Lowering, x: Array, *, ksizes: list[int]) -> Array:
    window = window_of(g)
    y = windows_of(g, window, x, spatial(g, ksizes))
    *leading, pixels, channels = g.sizes(y)
    return g.reshape(y, [*leading, g.product([pixels, channels])])


@lowers("Dilation2D", also_reads=WINDOW_ATTRIBUTES)
def dilation(g: Lowering, x: Array, heights: Array, *, padding: str) -> Array:
    sizes = [static_size(size, "the size of the filter") for size in heights.shape[:2]]
    lowest = ops.extreme(x.dtype, highest=False)
    pixels = windows_of(g, window_of(g), x, sizes, lowest)
    raised = g.plus(pixels, g.reshape(heights, [sizes[0] * sizes[1], g.dim(heights, 2)]))
    if x.dtype.kind in "iu" and padding == "SAME":  # the border must not wrap around
        is_inside = windows_of(g, window_of(g), g.fill(g.shape(x), True, BOOL), sizes)
        raised = g.where(is_inside, raised, lowest)
    return g.reduce(ops.ReduceMax, raised, [3])


@lowers("MaxPoolWithArgmax", also_reads=WINDOW_ATTRIBUTES)
def max_pool_with_argmax(
    g: Lowering,
    x: Array,
    *,
    ksize: list[int],
    Targmax: DType,
    include_batch_in_index: bool,
) -> list[Array]:
    """The border repeats the edge, which changes neither a maximum nor its first place."""
    window = window_of(g)
    x, sizes, taps = window.enter(x), spatial(g, ksize), []
    batch, height, width, channels = g.sizes(x)
    for axis, length in enumerate((height, width)):
        before, after = window.border_of(length, sizes[axis], axis)
        padded = window_taps(g, window, g.plus(length, g.plus(before, after)), sizes[axis], axis)
        taps.append(g.clip(g.sub(padded, before), 0, g.sub(length, 1)))
    best = g.add(ops.ArgMax(output_type=INT32), gathered_windows(g, x, taps), 3)
    pixels = gathered_windows(g, g.reshape(g.range(g.product([height, width])), [1, height, width, 1]), taps)
    *_, rows, columns, count, _ = g.sizes(pixels)
    starts = g.reshape(g.mul(g.range(g.product([rows, columns])), count), [rows, columns, 1])
    places = g.plus(g.mul(g.gather(g.reshape(pixels, [-1]), g.plus(best, starts)), channels), g.range(channels))
    if include_batch_in_index:
        places = g.plus(places, g.expand(g.mul(g.range(batch), g.product([height, width, channels])), 1, 1, 1))
    pool = ops.MaxPool(filter_height=sizes[0], filter_width=sizes[1], **window.options(is_dilated=False))
    return [g.add(pool, x), g.cast(places, Targmax)]
