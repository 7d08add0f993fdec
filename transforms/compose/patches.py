"""Each window's pixels side by side."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.windows import Window


def window_taps(g: Builder, window: Window, length: Size, size: int, axis: int) -> Array:
    """[windows, size] positions along a padded spatial axis."""
    stride, gap = window.strides[axis], window.dilations[axis]
    count = known(g.add(ops.FloorDiv(), g.plus(length, stride - (size - 1) * gap - 1), stride))
    return g.plus(g.expand(g.mul(g.range(count), stride), 1), list(range(0, size * gap, gap)))


def gathered_windows(g: Builder, x: Array, taps: Sequence[Array]) -> Array:
    """[batch, *windows, pixels of one window, channels]."""
    count = len(taps)
    for axis in reversed(range(count)):
        x = g.gather(x, taps[axis], axis + 1)
    x = g.transpose(x, [0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1])
    sizes = g.sizes(x)
    return g.reshape(x, [*sizes[: count + 1], g.product(sizes[count + 1 : -1]), sizes[-1]])


def windows_of(g: Builder, window: Window, x: Array, sizes: Sequence[int], fill: float | None = None) -> Array:
    x = window.padded(x, fill=fill)
    pads = [window.border_of(g.dim(x, axis + 1), size, axis) for axis, size in enumerate(sizes)]
    x = g.pad(x, [(0, 0), *pads, (0, 0)], fill)
    return gathered_windows(
        g, x, [window_taps(g, window, g.dim(x, axis + 1), size, axis) for axis, size in enumerate(sizes)]
    )
