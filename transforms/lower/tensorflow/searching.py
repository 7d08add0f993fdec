"""Ranking, searching and finding distinct values."""

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import INT32, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import count_of, flat, known, positions_of, unravel
from toco_py.transforms.compose.loops import repeat
from toco_py.transforms.compose.scatters import lengths_of
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_LONGEST_LINEAR_SEARCH = 64


@lowers("TopK")
def top_k(g: Lowering, x: Array, *, k: int) -> list[Array]:
    return g.add_all(ops.TopK(), x, k)


@lowers("ApproxTopK")
def approximate_top_k(g: Lowering, x: Array, *, k: int, reduction_dimension: int, is_max_k: bool) -> list[Array]:
    """The exact answer meets every recall target."""
    x = g.move_axis(x, reduction_dimension, -1)
    values, indices = g.add_all(ops.TopK(), x if is_max_k else g.add(ops.Neg(), x), k)
    return [
        g.move_axis(y, -1, reduction_dimension) for y in (values if is_max_k else g.add(ops.Neg(), values), indices)
    ]


@lowers("NthElement")
def nth_element(g: Lowering, x: Array, n: Array, *, reverse: bool) -> Array:
    count = g.plus(n, 1) if reverse else g.sub(g.dim(x, -1), n)
    return g.take(g.add(ops.TopK(), x, count), -1, -1)


@lowers("InTopK", "InTopKV2")
def in_top_k(g: Lowering, scores: Array, targets: Array, most: Array | None = None, *, k: int = 0) -> Array:
    """Ties count for the target. A target out of range, or a row that is not finite, gives false."""
    g.assume(scores, None, None)
    safe = g.clip(targets, 0, g.cast(g.sub(g.dim(scores, 1), 1), targets.dtype))
    own = g.add(ops.Gather(axis=1, batch_dims=1), scores, g.expand(safe, 1))
    ahead = g.reduce(ops.Sum, g.cast(g.less(own, scores), INT32), [1])
    is_finite = g.reduce(ops.ReduceAll, g.less(g.add(ops.Abs(), scores), float("inf")), [1])
    return g.both(g.both(g.equal(safe, targets), is_finite), g.less(ahead, k if most is None else count_of(g, most)))


@lowers("Bucketize")
def bucketize(g: Lowering, x: Array, *, boundaries: list[float]) -> Array:
    return g.add(ops.Bucketize(boundaries=tuple(boundaries)), x) if boundaries else g.zeros(g.shape(x), INT32)


@lowers("LowerBound", "UpperBound")
def search_sorted(g: Lowering, rows: Array, values: Array, *, out_type: DType) -> Array:
    is_before, length = Builder.less if g.op == "LowerBound" else Builder.at_most, g.dim(rows, 1)
    if isinstance(length, int) and length <= _LONGEST_LINEAR_SEARCH:
        return g.reduce(ops.Sum, g.cast(is_before(g, g.expand(rows, 1), g.expand(values, 2)), out_type), [2])
    powers = g.constant([1 << power for power in range(31)], INT32)
    rounds = g.reduce(ops.Sum, g.cast(g.at_most(powers, length), INT32), [0])

    def halve(b: Builder, index: Array, found: Array, rows: Array, values: Array, rounds: Array) -> list[Array]:
        jump = b.gather(b.graph.copy_constant(powers), b.sub(b.sub(rounds, 1), index))
        further = b.minimum(b.plus(found, jump), b.dim(rows, 1))
        last = b.add(ops.Gather(axis=1, batch_dims=1), rows, b.sub(further, 1))
        return [b.where(is_before(b, last, values), further, found)]

    (found,) = repeat(g, known(rounds), halve, [g.zeros(g.shape(values), INT32)], [rows, values, rounds])
    return g.cast(found, out_type)


@lowers("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(g: Lowering, x: Array, axis: Array | None = None, *, out_idx: DType) -> list[Array]:
    g.assume(x, None)
    if x.rank != 1:
        raise NodeError("TFLite finds distinct elements, not distinct rows. Map each row to one integer first")
    values, places = g.add_all(ops.Unique(idx_out_type=out_idx), x)
    if "Counts" not in g.op:
        return [values, places]
    return [values, places, g.cast(lengths_of(g, g.cast(places, INT32), g.dim(values, 0)), out_idx)]


@lowers("ListDiff")
def list_difference(g: Lowering, x: Array, y: Array, *, out_idx: DType) -> list[Array]:
    kept = positions_of(g, g.reduce(ops.ReduceAll, g.add(ops.NotEqual(), g.expand(x, 1), y), [1]))
    return [g.gather(x, kept), g.cast(kept, out_idx)]


@lowers("UnravelIndex")
def unravel_index(g: Lowering, places: Array, shape: Array) -> Array:
    return g.stack(unravel(g, flat(g, places) if places.rank else places, shape))
