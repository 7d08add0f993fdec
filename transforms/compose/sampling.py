"""Reads an image between its pixels."""

from __future__ import annotations

from collections.abc import Callable

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import merge_leading, trailing_ones


def as_float(g: Builder, size: Size) -> Array:
    return g.cast(g.array(size), FLOAT32)


def float_range(g: Builder, count: Size) -> Array:
    return g.cast(g.range(count), FLOAT32)


class Images:
    """Reads pixels at float coordinates that broadcast to [images, rows, columns]."""

    def __init__(self, g: Builder, images: Array, numbers: Array) -> None:
        self.g, self.pixels = g, merge_leading(g, g.cast(images, FLOAT32), 3)
        _, height, self.width, _ = g.sizes(images)
        self.ends = as_float(g, g.sub(height, 1)), as_float(g, g.sub(self.width, 1))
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
