"""Pools over one to three spatial axes, and their opposite, the nearest resize."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array, Dim, dims
from toco_py.schema.dtypes import INT16
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import merge_leading
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.match import made_by


def pool(window: Window, kind: type[ops.Pool], x: Array, sizes: Sequence[int]) -> Array:
    """An average leaves out a SAME border, and counts explicit padding as zeros."""
    if len(sizes) == 1:
        return window.on_one_row(x, lambda flat, row: pool(flat, kind, row, [1, *sizes]))
    x = window.padded(x, fill=ops.extreme(x.dtype, highest=False) if kind is ops.MaxPool else None)
    if len(sizes) == 3:
        return window.leave(_pool_volume(window, kind, x, sizes))
    height, width = sizes
    options = window.options(is_dilated=False)
    return window.leave(window.g.add(kind(filter_height=height, filter_width=width, **options), x))


def _pool_volume(window: Window, kind: type[ops.Pool], x: Array, sizes: Sequence[int]) -> Array:
    """Pools each plane, and then across planes. A box's average is separable, at the border too."""
    g, (deep, high, wide), (step_d, step_h, step_w) = window.g, sizes, window.strides
    batch, depth, height, width, channels = g.sizes(x)
    if (high, wide, step_h, step_w) != (1, 1, 1, 1):
        planar = kind(padding=window.border, filter_height=high, filter_width=wide, stride_h=step_h, stride_w=step_w)
        x = g.add(planar, merge_leading(g, x, 2))
        height, width = g.dim(x, 1), g.dim(x, 2)
    if (deep, step_d) != (1, 1):
        across = kind(padding=window.border, filter_height=deep, filter_width=1, stride_h=step_d)
        x = g.add(across, g.reshape(x, [batch, depth, g.product([height, width]), channels]))
        depth = g.dim(x, 1)
    return g.reshape(x, [batch, depth, height, width, channels])


def pads_like_same(length: Dim | Size, size: Size, stride: int, before: Size, after: Size) -> bool:
    """Whether a window visits the same places along an axis as with a SAME border, which the kernels add themselves."""
    if not (isinstance(size, int) and isinstance(before, int) and isinstance(after, int)):
        return False
    # SAME repeats with the stride, and only falls within one period, so the two ends of that stand for all lengths.
    lengths = [length] if isinstance(length, int) else [1, stride]
    return all(
        before == ops.same_padding(each, size, stride)[0]
        and (before + each + after - size) // stride + 1 == dims.ceil_div(each, stride)
        for each in lengths
    )


def is_rectified(x: Array) -> bool:
    """Whether it is never negative. A max pool can then pad with zeros, which is all that delegates pad with."""
    op = made_by(x, (ops.Relu, ops.Relu6, ops.Maximum, ops.FakeQuant))
    if op and isinstance(op.kind, ops.Maximum):
        return any(bound.scalar() == 0 for bound in op.inputs)
    return op is not None and (not isinstance(op.kind, ops.FakeQuant) or op.kind.min >= 0)


def resize_nearest(g: Builder, x: Array, size: Array, align_corners: bool, half_pixel_centers: bool) -> Array:
    nearest = ops.ResizeNearestNeighbor(align_corners=align_corners, half_pixel_centers=half_pixel_centers)
    if x.dtype.itemsize == 1 and not (align_corners or half_pixel_centers):  # those kernels find pixels in fixed point
        return g.cast(g.add(nearest, g.cast(x, INT16), size), x.dtype)
    return g.add(nearest, x, size)
