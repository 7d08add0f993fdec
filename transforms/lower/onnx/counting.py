"""Distinct values, and counts of n-grams."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, dims
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32, INT64, STRING
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import flat, known
from toco_py.transforms.compose.loops import repeat
from toco_py.transforms.compose.scatters import last_writers, lengths_of
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import check_choice
from toco_py.transforms.lower.onnx.reductions import in_opposite_order
from toco_py.transforms.resolve.lowering import Lowering

_MOST_SKIPS = 64


def _ranks(g: Builder, x: Array) -> Array:
    """For each element of a vector, how many distinct values are smaller."""
    values, places = g.add_all(ops.Unique(), g.cast(x, INT32) if x.dtype == BOOL else x)
    count = g.dim(values, 0)
    order = g.add_all(ops.TopK(), in_opposite_order(g, values), count)[1]
    return g.gather(last_writers(g, order, count), places)


def _ranks_of_rows(g: Builder, rows: Array) -> Array:
    """In lexicographic order. Each column breaks the ties of those before it."""

    def refine(b: Builder, column: Array, ranks: Array, rows: Array) -> list[Array]:
        major, minor = (b.cast(x, INT64) for x in (ranks, _ranks(b, b.gather(rows, column, 1))))
        return [_ranks(b, b.plus(b.mul(major, b.cast(b.array(b.dim(rows, 0)), INT64)), minor))]

    return repeat(g, g.dim(rows, 1), refine, [g.zeros([g.dim(rows, 0)], INT32)], [rows])[0]


@lowers("Unique")
def unique(g: Lowering, x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    """The distinct values or slices, where each first is, which of them each one is, and how often each occurs."""
    x, axis = (flat(g, x), 0) if axis is None else (x, dims.normal_axis(axis, x.rank))
    rows = g.move_axis(x, axis, 0)
    size, *others = g.sizes(rows)
    ranks = _ranks_of_rows(g, g.reshape(rows, [size, g.product(others)])) if others else _ranks(g, rows)
    distinct, in_order_of_appearance = g.add_all(ops.Unique(), ranks)
    ids, count = ranks if sorted else in_order_of_appearance, g.dim(distinct, 0)
    firsts = g.add(ops.UnsortedSegmentMin(), g.range(size), ids, count)
    return [g.gather(x, firsts, axis), *(g.cast(y, INT64) for y in (firsts, ids, lengths_of(g, ids, count)))]


def _occurrences(g: Builder, words: Array, grams: np.ndarray, gap: int) -> Array:
    """Of each n-gram in each row, where its words are `gap` apart."""
    length = grams.shape[1]
    starts = g.range(known(g.maximum(g.sub(g.dim(words, 1), (length - 1) * gap), 0)))
    windows = g.gather(words, g.plus(g.expand(starts, 1), list(range(0, length * gap, gap))), 1)
    matches = g.reduce(ops.ReduceAll, g.equal(g.expand(windows, 2), grams), [3])
    return g.reduce(ops.Sum, g.cast(matches, INT32), [1])


@lowers("TfIdfVectorizer")
def count_grams(
    g: Lowering,
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Array:
    """`ngram_counts` says where in the pool the n-grams of each length start."""
    check_choice("mode", mode, ["TF", "IDF", "TFIDF"])
    if x.dtype == STRING or max_skip_count > _MOST_SKIPS:
        raise NodeError(f"TFLite counts n-grams of integers, with {_MOST_SKIPS} skips at most. Count outside the model")
    words = g.cast(g.expand(x, 0) if x.rank == 1 else x, INT64)
    parts = []
    for length, pool in enumerate(np.split(np.array(pool_int64s, INT64), ngram_counts[1:]), 1):
        grams = pool.reshape(-1, length)
        parts.append(g.zeros([g.dim(words, 0), len(grams)], INT32))
        if len(grams) and min_gram_length <= length <= max_gram_length:
            for gap in range(1, 2 if length == 1 else max_skip_count + 2):
                parts[-1] = g.plus(parts[-1], _occurrences(g, words, grams, gap))
    by_gram = g.transpose(g.concat(parts, 1), [1, 0])
    counts = g.add(ops.UnsortedSegmentSum(), by_gram, list(ngram_indexes), max(ngram_indexes) + 1)
    counts = g.cast(g.transpose(counts, [1, 0]), FLOAT32)
    counts = g.minimum(counts, 1) if mode == "IDF" else counts
    counts = g.mul(counts, np.array(weights, FLOAT32)) if weights and mode != "TF" else counts
    return g.squeeze(counts, 0) if x.rank == 1 else counts
