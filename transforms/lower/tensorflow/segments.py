"""Reductions by segment, and counting."""

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32, INT64, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import count_of, flat, trailing_ones
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.compose.scatters import lengths_of, one_past_largest
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_KINDS = {
    "Sum": ops.UnsortedSegmentSum, "Prod": ops.UnsortedSegmentProd, "Max": ops.UnsortedSegmentMax,
    "Min": ops.UnsortedSegmentMin,
}  # fmt: skip
_MOST_LISTED_EDGES = 1 << 16
_BISECTIONS = 300  # enough to get from the largest float32 to the smallest
_FLOAT32_FRACTIONS = 1 << 23
_FIXED_POINT_ONE = 2.0**40  # leaves room in an int64 for a million bins


@lowers(*(f"UnsortedSegment{name}" for name in _KINDS))
def unsorted_segment(g: Lowering, x: Array, ids: Array, count: Array) -> Array:
    x, ids = (x, ids) if ids.rank else (g.expand(x, 0), g.expand(ids, 0))
    return g.add(_KINDS[g.op.removeprefix("UnsortedSegment")](), x, ids, count)


def _reduce_sorted(g: Builder, name: str, x: Array, ids: Array, count: Size | None = None) -> Array:
    """SEGMENT_SUM fails where an id is skipped, so the unsorted kernels serve. An empty segment gives 0, or 1."""
    ids = g.cast(ids, INT32)
    count = one_past_largest(g, ids) if count is None else count
    result = g.add(_KINDS.get(name, ops.UnsortedSegmentSum)(), x, ids, count)
    if name in ("Sum", "Prod"):
        return result
    lengths = trailing_ones(g, lengths_of(g, ids, count), x.rank - 1)
    if name in ("Max", "Min"):
        return g.where(g.less(0, lengths), result, 0)
    divisor = g.cast(g.maximum(lengths, 1), x.dtype)
    return g.div(result, divisor if name == "Mean" else g.add(ops.Sqrt(), divisor))


@lowers(*(f"Segment{name}" for name in (*_KINDS, "Mean")))
@in_float32
def sorted_segment(g: Lowering, x: Array, ids: Array) -> Array:
    return _reduce_sorted(g, g.op.removeprefix("Segment"), x, ids)


@lowers(*(f"SparseSegment{name}{suffix}" for name in ("Sum", "Mean", "SqrtN") for suffix in ("", "WithNumSegments")))
@in_float32
def sparse_segment(g: Lowering, x: Array, indices: Array, ids: Array, count: Array | None = None) -> Array:
    name = g.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    return _reduce_sorted(g, name, g.gather(x, indices), ids, None if count is None else count_of(g, count))


@lowers("Bincount", "DenseBincount")
def bincount(g: Lowering, values: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    count, is_batched = count_of(g, size), g.op == "DenseBincount" and values.rank == 2
    is_counted, bins = g.less(values, size), g.cast(values, INT32)
    shape = [g.dim(values, 0), count] if is_batched else [count]
    if is_batched:
        bins = g.plus(bins, g.expand(g.mul(g.range(shape[0]), count), 1))
    is_weighted = weights.size != 0 and not binary_output
    terms = flat(g, weights) if is_weighted else g.fill([g.product(g.sizes(values))], 1, INT32)
    totals = g.add(ops.UnsortedSegmentSum(), terms, flat(g, g.where(is_counted, bins, -1)), g.product(shape))
    return g.cast(g.reshape(g.minimum(totals, 1) if binary_output else totals, shape), weights.dtype)


@lowers("HistogramFixedWidth")
def histogram(g: Lowering, values: Array, bounds: Array, nbins: Array, *, dtype: DType) -> Array:
    """TensorFlow finds the bins in float64, which decides where a value on an edge goes."""
    count, values = count_of(g, nbins), flat(g, values)
    if values.dtype == FLOAT32 and bounds.is_constant and isinstance(count, int) and 1 < count <= _MOST_LISTED_EDGES:
        low, high = bounds.data.tolist()
        bins = g.add(ops.Bucketize(boundaries=_bin_edges(low, high, count)), values)
    else:
        bins = _bins_in_integers(g, values, bounds, count)
    return g.cast(lengths_of(g, bins, count), dtype)


def _bin_edges(low: float, high: float, count: int) -> tuple[float, ...]:
    """For each bin but the first, the least float32 that belongs to it."""
    width, numbers = high / count - low / count, np.arange(1, count)
    below, above = np.full(count - 1, low), np.full(count - 1, high)
    for _ in range(_BISECTIONS):
        middle = ((below + above) / 2).astype(FLOAT32).astype(float)
        is_reached = (middle - low) / width >= numbers
        below, above = np.where(is_reached, below, middle), np.where(is_reached, middle, above)
    return tuple(above.tolist())


def _bins_in_integers(g: Builder, values: Array, bounds: Array, count: Size) -> Array:
    """`(value - low) * count // (high - low)`, exactly. Floats are scaled by a power of two into whole numbers."""
    values = g.clip(values, g.take(bounds, 0, 0), g.take(bounds, 0, 1))
    if values.dtype.kind != "i":
        values, bounds = g.cast(values, FLOAT32), g.cast(bounds, FLOAT32)
        bits = g.add(ops.Bitcast(to=INT32), g.reduce(ops.ReduceMax, g.add(ops.Abs(), bounds), [0]))
        power_of_two = g.add(ops.Bitcast(to=FLOAT32), g.sub(bits, g.add(ops.FloorMod(), bits, _FLOAT32_FRACTIONS)))
        values, bounds = (g.mul(g.div(x, power_of_two), _FIXED_POINT_ONE) for x in (values, bounds))
    values, bounds = g.cast(values, INT64), g.cast(bounds, INT64)
    low, high = g.take(bounds, 0, 0), g.take(bounds, 0, 1)
    bins = g.add(ops.FloorDiv(), g.mul(g.sub(values, low), g.cast(g.array(count), INT64)), g.sub(high, low))
    return g.minimum(g.cast(bins, INT32), g.sub(count, 1))
