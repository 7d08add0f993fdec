"""Layers that only move elements."""

from __future__ import annotations

import math
from typing import Any

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.lower.keras.convolutions import as_given, channels_last, in_each_rank
from toco_py.transforms.lower.keras.dialect import is_channels_first, lowers, per_axis


@lowers("Flatten")
def flatten(g: Builder, x: Array, *, data_format: str | None = None) -> Array:
    batch, *sizes = g.sizes(x)
    return g.reshape(channels_last(g, x, data_format) if sizes else x, [batch, g.product(sizes)])


@lowers("Reshape")
def reshape(g: Builder, x: Array, *, target_shape: list[int]) -> Array:
    batch, *sizes = g.sizes(x)
    total, given = g.product(sizes), math.prod(size for size in target_shape if size != -1)
    if given and isinstance(total, int):
        target_shape = [total // given if size == -1 else size for size in target_shape]
    return g.reshape(x, [batch, *target_shape])


@lowers("Permute")
def permute(g: Builder, x: Array, *, dims: list[int]) -> Array:
    return g.transpose(x, [0, *dims])


@lowers("RepeatVector")
def repeat_vector(g: Builder, x: Array, *, n: int) -> Array:
    return g.add(ops.Tile(), g.expand(x, 1), [1, n, 1])


def _margins(x: Array, amounts: Any, data_format: str | None) -> list[tuple[int, int]]:
    """Before and after each axis."""
    pairs = [per_axis(amounts, 2)] if x.rank == 3 else [per_axis(each, 2) for each in per_axis(amounts, x.rank - 2)]
    spatial = [(before, after) for before, after in pairs]
    return [(0, 0), (0, 0), *spatial] if is_channels_first(data_format) else [(0, 0), *spatial, (0, 0)]


@lowers(*in_each_rank("ZeroPadding{}D"))
def zero_padding(g: Builder, x: Array, *, padding: Any, data_format: str | None = None) -> Array:
    return g.pad(x, _margins(x, padding, data_format))


@lowers(*in_each_rank("Cropping{}D"))
def crop(g: Builder, x: Array, *, cropping: Any, data_format: str | None = None) -> Array:
    starts, stops = zip(*_margins(x, cropping, data_format), strict=True)
    kind = ops.StridedSlice(end_mask=sum(1 << axis for axis, stop in enumerate(stops) if not stop))
    return g.add(kind, x, starts, [-stop for stop in stops], [1] * x.rank)


def repeat_elements(g: Builder, x: Array, count: int, axis: int) -> Array:
    if count == 1:
        return x
    sizes = g.sizes(x)
    rows = g.reshape(x, [g.product(sizes[: axis + 1]), 1, g.product(sizes[axis + 1 :])])
    sizes[axis] = g.product([sizes[axis], count])
    return g.reshape(g.add(ops.Tile(), rows, [1, count, 1]), sizes)


@lowers("UpSampling1D", "UpSampling3D")
def repeat_steps(g: Builder, x: Array, *, size: Any, data_format: str | None = None) -> Array:
    for axis, count in enumerate(per_axis(size, x.rank - 2), 2 if is_channels_first(data_format) else 1):
        x = repeat_elements(g, x, count, axis)
    return x


@lowers("UpSampling2D")
def enlarge(g: Builder, x: Array, *, size: Any, data_format: str, interpolation: str = "nearest") -> Array:
    from toco_py.transforms.lower.keras.images import resize

    x = channels_last(g, x, data_format)
    lengths = [g.product([g.dim(x, axis), factor]) for axis, factor in enumerate(per_axis(size, 2), 1)]
    return as_given(g, resize(g, x, g.vector(lengths), interpolation), data_format)
