"""Reduces a window that slides over any axes: as a pool or a running total where it is one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Dim, dims
from toco_py.schema.dtypes import FLOAT32, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import dim_of, known
from toco_py.transforms.compose.blocks import padded_or_cropped
from toco_py.transforms.compose.broadcasts import repeated, seed_of
from toco_py.transforms.compose.pools import is_rectified, pads_like_same, pool
from toco_py.transforms.compose.scans import accumulated
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.match import made_by

REDUCTIONS: dict[type[ops.Binary], type[ops.Reduction]] = {
    ops.Add: ops.Sum,
    ops.Mul: ops.ReduceProd,
    ops.Maximum: ops.ReduceMax,
    ops.Minimum: ops.ReduceMin,
    ops.LogicalAnd: ops.ReduceAll,
    ops.LogicalOr: ops.ReduceAny,
}
_MOST_POOLED_AXES = 3


class Slide(NamedTuple):
    """How a window moves along one axis. The default leaves the axis as it is."""

    size: Size = 1
    stride: int = 1
    before: Size = 0
    after: Size = 0
    dilation: int = 1

    def pads_like_same(self, length: Dim) -> bool:
        return pads_like_same(length, self.size, self.stride, self.before, self.after)

    def always_meets_data(self) -> bool:
        spares = [dim_of(self.size) - dim_of(amount) for amount in (self.before, self.after)]
        return all(isinstance(spare, int) and spare > 0 for spare in spares)


_STILL = Slide()


def neutral_element(combine: type[ops.Binary], dtype: DType) -> Any:
    if issubclass(combine, ops.Extremum):
        return ops.extreme(dtype, highest=combine is ops.Minimum)
    return int(combine in (ops.Mul, ops.LogicalAnd))


def reduce_windows(g: Builder, x: Array, combine: type[ops.Binary], slides: Sequence[Slide]) -> Array:
    """The padding takes no part in a window's result."""
    moving = [axis for axis, slide in enumerate(slides) if slide != _STILL]
    if len(moving) == 1 and (total := _running_total(g, x, combine, moving[0], slides[moving[0]])):
        return total
    if moving and x.dtype == FLOAT32 and all(map(_suits_a_pool, slides)):
        if combine is ops.Minimum:
            return g.add(ops.Neg(), reduce_windows(g, g.add(ops.Neg(), x), ops.Maximum, slides))
        if combine in (ops.Add, ops.Maximum) and (pooled := _as_pool(g, x, combine, slides)):
            return pooled
    for axis in moving:
        x = _reduce_taps(g, x, combine, axis, slides[axis])
    return x


def _running_total(g: Builder, x: Array, combine: type[ops.Binary], axis: int, slide: Slide) -> Array | None:
    length, pads = x.shape[axis], (dim_of(slide.before), dim_of(slide.after))
    if (dim_of(slide.size), slide.stride, slide.dilation) != (length, 1, 1) or set(pads) != {0, length - 1}:
        return None
    is_reversed = pads[0] == 0
    if combine is ops.Add:
        return g.add(ops.Cumsum(reverse=is_reversed), x, axis)
    neutral = neutral_element(combine, x.dtype)
    return accumulated(g, x, axis, lambda inner, a, b: inner.add(combine(), a, b), neutral, False, is_reversed)


def _reduce_taps(g: Builder, x: Array, combine: type[ops.Binary], axis: int, slide: Slide) -> Array:
    amounts = [(slide.before, slide.after) if each == axis else (0, 0) for each in range(x.rank)]
    x = padded_or_cropped(g, x, amounts, g.constant(neutral_element(combine, x.dtype), x.dtype))
    reach = g.mul(g.sub(slide.size, 1), slide.dilation)
    starts = g.add(ops.Range(), 0, known(g.maximum(g.sub(g.dim(x, axis), reach), 0)), slide.stride)
    taps = g.plus(g.expand(starts, 1), g.mul(g.range(slide.size), slide.dilation))
    return g.reduce(REDUCTIONS[combine], g.gather(x, taps, axis), [axis + 1])


def _suits_a_pool(slide: Slide) -> bool:
    return isinstance(slide.size, int) and slide.dilation == 1


def _as_pool(g: Builder, x: Array, combine: type[ops.Binary], slides: Sequence[Slide]) -> Array | None:
    if x.rank > _MOST_POOLED_AXES + 2:
        return None
    if x.rank < 3 or slides[0] != _STILL or _STILL not in (slides[1], slides[-1]):  # it lacks a batch or channels
        pooled = _as_pool(g, g.expand(x, 0), combine, [_STILL, *slides])
        return pooled and g.squeeze(pooled, 0)
    pads = [(slide.before, slide.after) for slide in slides]
    is_same = any(pair != (0, 0) for pair in pads) and all(map(Slide.pads_like_same, slides, x.shape))
    is_channels_first = slides[-1] != _STILL
    spatial = slice(2, None) if is_channels_first else slice(1, -1)
    sizes = dims.with_wildcards([dim_of(slide.size) for slide in slides[spatial]])
    strides, lengths = [slide.stride for slide in slides[spatial]], dims.static(x.shape[spatial])
    same = Window(g, strides, ops.Border.SAME, is_channels_first=is_channels_first)
    valid = Window(g, strides, is_channels_first=is_channels_first)
    if combine is ops.Maximum:
        if is_same:
            return pool(same, ops.MaxPool, x, sizes)
        is_zero_harmless = is_rectified(x) and all(map(Slide.always_meets_data, slides))
        lowest = 0 if is_zero_harmless else -np.inf
        return pool(valid, ops.MaxPool, padded_or_cropped(g, x, pads, g.constant(lowest, FLOAT32)), sizes)
    if not is_same or lengths is None:
        return g.mul(pool(valid, ops.AveragePool, padded_or_cropped(g, x, pads), sizes), g.product(sizes))
    counts = reduce(np.multiply.outer, map(_elements_in_windows, lengths, sizes, strides))
    counts = counts if is_channels_first else counts[..., None]
    averages = pool(same, ops.AveragePool, x, sizes)
    if (value := seed_of(g, x).scalar()) is not None:  # an average that leaves out the border divides by this
        return repeated(g, g.constant(counts * value, FLOAT32), g.shape(averages))
    return g.mul(averages, counts)


def _elements_in_windows(length: int, size: int, stride: int) -> np.ndarray:
    """How many of each window's elements lie inside a SAME border."""
    starts = np.arange(0, length, stride) - ops.same_padding(length, size, stride)[0]
    return np.asarray(np.minimum(starts + size, length) - np.maximum(starts, 0), FLOAT32)


def divided_window_sums(g: Builder, sums: Array, divisor: Array) -> Array | None:
    """An average pool as itself, if `sums` came from one and `divisor` is constant."""
    product = made_by(sums, ops.Mul)
    if not product or not divisor.is_constant or not product.inputs[1].is_constant:
        return None
    averages, counts = product.inputs
    source = averages
    while mover := made_by(source, (ops.Reshaping, ops.Transpose)):
        source = mover.inputs[0]
    if not made_by(source, ops.AveragePool):
        return None
    ratio = g.div(counts, divisor)
    return averages if ratio.scalar() == 1 else g.mul(averages, ratio)
