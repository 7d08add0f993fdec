"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32, INT64
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import flat, known, trailing_ones
from toco_py.transforms.compose.patches import windows_of
from toco_py.transforms.compose.pools import is_rectified, pads_like_same, pool
from toco_py.transforms.compose.scatters import scatter_update
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, is_wanted, sizes_in
from toco_py.transforms.lower.onnx.windows import (
    WINDOW_ATTRIBUTES,
    explicit_pads,
    extents_of,
    per_axis,
    spatial_sizes,
    window_of,
)
from toco_py.transforms.resolve.lowering import Lowering

_POOL_ATTRIBUTES = (*WINDOW_ATTRIBUTES, "ceil_mode")
Pads = list[tuple[Size, Size]]


class _Pooling:
    """A node's window over its input, which has its channels last here."""

    def __init__(self, g: Lowering, x: Array) -> None:
        self.g = g
        self.kernel = per_axis(g, "kernel_shape", len(g.attributes["kernel_shape"]), 1)
        g.assume(x, *[None] * (len(self.kernel) + 2))
        self.x = g.move_axis(x, 1, -1)
        self.lengths = spatial_sizes(g, self.x)
        self.window = window = window_of(g, self.lengths, self.kernel)
        self.is_dense = all(gap == 1 for gap in window.dilations) and len(self.kernel) <= 3
        self.declared: Pads = window.pads
        if window.border == ops.Border.SAME:
            self.declared = [window.border_of(self.lengths[axis], size, axis) for axis, size in enumerate(self.kernel)]
        self.reached: Pads = self.declared  # with what `ceil_mode` lets the last window hang over
        if g.attributes.get("ceil_mode") and not str(g.attributes.get("auto_pad")).startswith("SAME"):
            self.reached = [self._with_overhang(axis) for axis in range(len(self.kernel))]

    def _with_overhang(self, axis: int) -> tuple[Size, Size]:
        """A window must still start before the input ends."""
        (before, after), length = self.declared[axis], self.lengths[axis]
        extent, stride = extents_of(self.window, self.kernel)[axis], self.window.strides[axis]
        assert isinstance(before, int) and isinstance(after, int)
        reach = min(after + stride - 1, extent - 1)
        if isinstance(length, int):
            reach -= (before + length + reach - extent) % stride
        return before, max(reach, min(after, extent - 1))

    @property
    def has_same_border(self) -> bool:
        """Whether the padding is what the kernels can add themselves, and then leave out of an average."""
        if not self.is_dense or self.window.border == ops.Border.SAME:
            return self.is_dense
        axes = zip(self.lengths, self.kernel, self.window.strides, self.reached, strict=True)
        is_padded = any(pads != (0, 0) for pads in self.reached)
        return is_padded and all(pads_like_same(length, size, stride, *pads) for length, size, stride, pads in axes)

    def padded(self, x: Array, pads: Pads, fill: float | None = None) -> Array:
        return self.g.pad(x, [(0, 0), *pads, (0, 0)], fill)

    def taps(self, padded: Array) -> Array:
        """[batch, *windows, pixels of one window, channels]."""
        return windows_of(
            self.g, Window(self.g, self.window.strides, dilations=self.window.dilations), padded, self.kernel
        )

    def pooled(self, kind: type[ops.Pool], x: Array, border: ops.Border = ops.Border.VALID) -> Array:
        if self.is_dense:
            return pool(Window(self.g, self.window.strides, border), kind, x, self.kernel)
        return self.g.reduce(ops.ReduceMax if kind is ops.MaxPool else ops.Mean, self.taps(x), [-2])


@lowers("MaxPool", also_reads=_POOL_ATTRIBUTES)
def max_pool(g: Lowering, x: Array, *, storage_order: int = 0) -> list[Array | None]:
    pooling = _Pooling(g, x)
    lowest = ops.extreme(x.dtype, highest=False)
    if pooling.has_same_border:
        y = pooling.pooled(ops.MaxPool, pooling.x, ops.Border.SAME)
    else:
        fill = None if pooling.is_dense and is_rectified(x) else lowest
        y = pooling.pooled(ops.MaxPool, pooling.padded(pooling.x, pooling.reached, fill))
    places = _places_of_maxima(pooling, y, lowest, bool(storage_order)) if is_wanted(g, 1) else None
    return [g.move_axis(y, -1, 1), places]


def _places_of_maxima(pooling: _Pooling, maxima: Array, lowest: float, is_column_major: bool) -> Array:
    """Flat positions in the input with its channels first. Of equal pixels, the window's first counts."""
    g, lengths = pooling.g, pooling.lengths
    area = g.product(lengths)
    numbers = g.reshape(g.range(area), lengths[::-1] if is_column_major else lengths)
    numbers = g.transpose(numbers, reversed(range(numbers.rank))) if is_column_major else numbers
    places = pooling.taps(pooling.padded(g.expand(numbers, 0, -1), pooling.reached, -1))
    pixels = pooling.taps(pooling.padded(pooling.x, pooling.reached, lowest))
    is_best = g.both(g.equal(pixels, g.expand(maxima, -2)), g.at_most(0, places))
    first = g.add(ops.ArgMax(output_type=INT32), g.cast(is_best, INT32), is_best.rank - 2)
    is_first = g.equal(g.expand(first, -2), g.expand(g.range(math.prod(pooling.kernel)), 1))
    within_plane = g.move_axis(g.reduce(ops.Sum, g.where(is_first, places, 0), [-2]), -1, 1)
    planes = g.sizes(within_plane)[:2]
    starts = trailing_ones(g, g.reshape(g.mul(g.range(g.product(planes)), area), planes), len(lengths))
    return g.cast(g.plus(within_plane, starts), INT64)


@lowers("AveragePool", also_reads=_POOL_ATTRIBUTES)
def average_pool(g: Lowering, x: Array, *, count_include_pad: int = 0) -> Array:
    """What hangs over by `ceil_mode` never counts."""
    pooling = _Pooling(g, x)
    counted: Pads = pooling.declared if count_include_pad else [(0, 0)] * len(pooling.kernel)
    if pooling.has_same_border and all(pair == (0, 0) for pair in counted):
        return g.move_axis(pooling.pooled(ops.AveragePool, pooling.x, ops.Border.SAME), -1, 1)
    y = pooling.pooled(ops.AveragePool, pooling.padded(pooling.x, pooling.reached))
    if counted != pooling.reached:
        for axis in range(len(counted)):
            y = g.mul(y, trailing_ones(g, _correction(pooling, axis, counted[axis], y), len(counted) - axis))
    return g.move_axis(y, -1, 1)


def _correction(pooling: _Pooling, axis: int, counted: tuple[Size, Size], y: Array) -> Array:
    """For each window along an axis: its size, over the number of its pixels that count."""
    g, window, size = pooling.g, pooling.window, pooling.kernel[axis]
    starts = g.sub(g.mul(g.range(g.dim(y, axis + 1)), window.strides[axis]), pooling.reached[axis][0])
    places = g.plus(g.expand(starts, 1), g.mul(g.range(size), window.dilations[axis]))
    counts = g.both(g.at_most(g.sub(0, counted[0]), places), g.less(places, g.plus(pooling.lengths[axis], counted[1])))
    return g.div(size, g.maximum(g.reduce(ops.Sum, g.cast(counts, y.dtype), [1]), 1))


def _powers(g: Builder, x: Array, p: int) -> Array:
    if p < 1:
        raise ValueError(f"p is {p}")
    return g.power(g.add(ops.Abs(), x) if p % 2 else x, p)


def _root(g: Builder, x: Array, p: int) -> Array:
    return g.add(ops.Sqrt(), x) if p == 2 else g.add(ops.Pow(), x, 1 / p)


@lowers("LpPool", also_reads=_POOL_ATTRIBUTES)
def norm_pool(g: Lowering, x: Array, *, p: int = 2) -> Array:
    pooling = _Pooling(g, x)
    mean = pooling.pooled(ops.AveragePool, pooling.padded(_powers(g, pooling.x, p), pooling.reached))
    return g.move_axis(_root(g, g.mul(mean, math.prod(pooling.kernel)), p), -1, 1)


def _over_space(g: Builder, kind: type[ops.Reduction], x: Array) -> Array:
    return g.move_axis(g.reduce(kind, g.move_axis(x, 1, -1), range(1, x.rank - 1), keep_dims=True), -1, 1)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Lowering, x: Array) -> Array:
    return _over_space(g, ops.ReduceMax if g.op == "GlobalMaxPool" else ops.Mean, x)


@lowers("GlobalLpPool")
def global_norm_pool(g: Lowering, x: Array, *, p: int = 2) -> Array:
    return _root(g, _over_space(g, ops.Sum, _powers(g, x, p)), p)


@lowers("MaxUnpool", also_reads=["pads", "strides"])
def unpool(g: Lowering, x: Array, places: Array, shape: Array | None = None, *, kernel_shape: Sequence[int]) -> Array:
    rank, sizes = len(kernel_shape), g.sizes(x)
    axes = zip(sizes[2:], kernel_shape, per_axis(g, "strides", rank, 1), explicit_pads(g, rank), strict=True)
    sizes[2:] = [known(g.plus(g.mul(length, step), size - step - sum(pads))) for length, size, step, pads in axes]
    sizes = sizes_in(g, shape) if shape else sizes
    rows = g.expand(flat(g, as_int32(g, places)), 1)
    return g.reshape(scatter_update(g, g.zeros([g.product(sizes)], x.dtype), rows, flat(g, x)), sizes)
