"""What convolutions and pools share: a window that slides over the spatial axes."""

import itertools
from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Dim, Shape, dims
from toco_py.ops.base import Activated
from toco_py.schema.dtypes import LARGEST_INT32

__all__ = ["Border", "Windowed", "same_padding"]


class Border(IntEnum):
    SAME = 0
    VALID = 1


def same_padding(size: int, extent: int, stride: int) -> tuple[int, int]:
    """What SAME adds before and after an axis, for a window of this extent."""
    total = max((-(-size // stride) - 1) * stride + extent - size, 0)
    return total // 2, total - total // 2


class Windowed(Activated):
    padding: Border = Border.VALID
    stride_h: int = 1
    stride_w: int = 1

    @property
    def strides(self) -> tuple[int, ...]:
        return self.stride_h, self.stride_w

    @property
    def dilations(self) -> tuple[int, ...]:
        return (1,) * len(self.strides)

    def extents(self, window: Sequence[Dim]) -> Shape:
        """How far the dilated window reaches along each axis."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(window, self.dilations, strict=True))

    def output_sizes(self, sizes: Sequence[Dim], window: Sequence[Dim]) -> Shape:
        steps = self.strides + self.dilations
        if min(steps) < 1 or max(steps) > LARGEST_INT32:
            raise NodeError(f"strides {self.strides} and dilations {self.dilations} must be positive, and fit 32 bits")
        if 0 in window:
            raise NodeError(f"a window of {dims.show(window)} is empty, which no kernel takes. Use a larger one")
        result = []
        for size, extent, stride in zip(sizes, self.extents(window), self.strides, strict=True):
            result.append(dims.ceil_div(size if self.padding == Border.SAME else size - extent + 1, stride))
            if isinstance(result[-1], int) and result[-1] < 0:
                raise NodeError(f"a window of {dims.show(window)} does not fit into an image of {dims.show(sizes)}")
        return tuple(result)

    def pads(self, sizes: Sequence[int], window: Sequence[int]) -> list[tuple[int, int]]:
        """What the border adds before and after each spatial axis."""
        extents = dims.with_wildcards(self.extents(window))
        return [
            same_padding(size, extent, stride) if self.padding == Border.SAME else (0, 0)
            for size, extent, stride in zip(sizes, extents, self.strides, strict=True)
        ]

    def tap_slices(
        self, counts: Sequence[int], window: Sequence[int]
    ) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each position in the window, with the part of the padded image that it meets."""
        for tap in itertools.product(*map(range, window)):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield tap, (slice(None), *(slice(at * gap, at * gap + count * step, step) for at, gap, step, count in axes))

    def taps(
        self, x: np.ndarray, window: Sequence[int], fill: float = 0
    ) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """Each position in the window, with the pixels that it meets."""
        sizes = x.shape[1:-1]
        padded = np.pad(x, [(0, 0), *self.pads(sizes, window), (0, 0)], constant_values=fill)
        for tap, part in self.tap_slices(dims.with_wildcards(self.output_sizes(sizes, window)), window):
            yield tap, padded[part]
