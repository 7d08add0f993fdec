"""Attention and rotary position embeddings."""

from __future__ import annotations

import math
from functools import reduce

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.activations import soft_capped
from toco_py.transforms.compose.arrays import known, static_size, trailing_ones
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, is_wanted
from toco_py.transforms.resolve.lowering import Lowering

_MASKED = -1e30  # as good as minus infinity beside any score, but a row of it alone gives no NaN
_LOWEST_BIAS = -1e29  # a finite one still counts for more than that


def split_heads(g: Builder, x: Array, heads: int) -> Array:
    """[batch, time, heads * depth] as [batch, time, heads, depth]."""
    batch, time, width = g.sizes(x)
    return g.reshape(x, [batch, time, heads, known(g.add(ops.FloorDiv(), width, heads))])


def join_heads(g: Builder, x: Array) -> Array:
    batch, time, heads, depth = g.sizes(x)
    return g.reshape(x, [batch, time, g.product([heads, depth])])


def to_heads_first(g: Builder, x: Array, heads: int) -> Array:
    """[batch, time, heads * depth] as [batch, heads, time, depth]."""
    return g.move_axis(split_heads(g, x, heads), 2, 1)


def from_heads_first(g: Builder, x: Array) -> Array:
    return join_heads(g, g.move_axis(x, 1, 2))


def usual_scale(heads: Array) -> float:
    return 1 / math.sqrt(static_size(heads.shape[-1], "the size of a head"))


def grouped_product(g: Builder, a: Array, b: Array, adj_y: bool = False) -> Array:
    """Of [batch, heads, rows, columns]. Neighbouring heads of `a` share one of `b`, which is not copied for them."""
    (batch, heads, rows, depth), groups = g.sizes(a), g.dim(b, 1)
    if a.shape[1] == b.shape[1] or groups == 1:
        return g.add(ops.BatchMatMul(adj_y=adj_y), a, b)
    share = known(g.add(ops.FloorDiv(), heads, groups))
    product = g.add(ops.BatchMatMul(adj_y=adj_y), g.reshape(a, [batch, groups, g.product([share, rows]), depth]), b)
    return g.reshape(product, [batch, heads, rows, g.dim(product, 3)])


def _visible(g: Builder, queries: Size, keys: Size, offset: Size, left: int, right: int) -> list[Array]:
    """Tests of whether a key is in a query's window. A negative reach has no bound."""
    own, places = g.plus(g.expand(g.range(queries), 1), offset), g.range(keys)
    tests = [g.at_most(g.sub(own, left), places)] if left >= 0 else []
    return [*tests, g.at_most(places, g.plus(own, right))] if right >= 0 else tests


def _padded_mask(g: Builder, mask: Array, keys: Array) -> Array:
    """A mask may be shorter than the keys, and then hides the rest."""
    if not mask.rank or mask.shape[-1] == keys.shape[2]:
        return mask
    missing = known(g.sub(g.dim(keys, 2), g.dim(mask, -1)))
    return g.pad(mask, [*[(0, 0)] * (mask.rank - 1), (0, missing)], None if mask.dtype == BOOL else -math.inf)


@lowers("Attention", also_reads=["softmax_precision"])  # the softmax is in float32
def attention(
    g: Lowering,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    key_counts: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> list[Array | None]:
    is_packed = query.rank == 3
    if is_packed:
        query = to_heads_first(g, query, q_num_heads)
        key, value = (to_heads_first(g, x, kv_num_heads) for x in (key, value))
    offset: Size = 0  # of the first query among the keys
    tests = []
    if past_key and past_value:
        offset, key, value = g.dim(past_key, 2), g.concat([past_key, key], 2), g.concat([past_value, value], 2)
    elif past_key or past_value:
        raise NodeError("it has only one of past_key and past_value. Check that the source model runs")
    if key_counts:
        counts = trailing_ones(g, as_int32(g, key_counts), 3)
        offset = offset if past_key else g.sub(counts, g.dim(query, 2))
        tests.append(g.less(g.range(g.dim(key, 2)), counts))
    tests += _visible(
        g, g.dim(query, 2), g.dim(key, 2), offset, left_window_size, 0 if is_causal else right_window_size
    )

    scale = usual_scale(query) if scale is None else scale
    scores = grouped_product(g, g.mul(query, scale), key, adj_y=True)
    capped = soft_capped(g, scores, softcap) if softcap > 0 else scores
    given = bias = g.constant(0, scores.dtype)
    if mask and mask.dtype == BOOL:
        tests.append(_padded_mask(g, mask, key))
    elif mask:
        given = g.cast(_padded_mask(g, mask, key), scores.dtype)
        bias = g.maximum(given, _LOWEST_BIAS)
        tests.append(g.less(-math.inf, given))
    is_visible = reduce(g.both, tests) if tests else g.constant(True, BOOL)
    bias = g.where(is_visible, bias, _MASKED)
    weights = g.add(ops.Softmax(), g.plus(capped, bias))
    y = grouped_product(g, weights, value)
    if mask or key_counts or left_window_size >= 0:  # a query that sees no key gives zeros
        sees_any = g.reduce(ops.ReduceAny, is_visible, range(is_visible.rank)[-1:], keep_dims=True)
        y, weights = (g.mul(x, g.cast(sees_any, x.dtype)) for x in (y, weights))

    shown = None
    if is_wanted(g, 3):
        biased = g.where(is_visible, g.plus(capped, given), -math.inf)
        shown = dict(enumerate([scores, capped, biased, weights]))[qk_matmul_output_mode]
    return [from_heads_first(g, y) if is_packed else y, key, value, shown]


def rotated(g: Builder, x: Array, cosines: Array, sines: Array, is_interleaved: bool) -> Array:
    """Turns pairs of the first channels by angles that broadcast to them, and leaves the other channels."""
    pairs = static_size(cosines.shape[-1], "the number of angles")
    if is_interleaved:
        first, second = (g.slice(x, -1, start, 2 * pairs, 2) for start in (0, 1))
    else:
        first, second = (g.slice(x, -1, start, start + pairs) for start in (0, pairs))
    parts = [g.sub(g.mul(first, cosines), g.mul(second, sines)), g.plus(g.mul(first, sines), g.mul(second, cosines))]
    if is_interleaved:
        parts = [g.reshape(g.stack(parts, -1), [*g.sizes(x)[:-1], 2 * pairs])]
    return g.concat(parts if x.shape[-1] == 2 * pairs else [*parts, g.slice(x, -1, 2 * pairs, None)], -1)


@lowers("RotaryEmbedding")
def rotary_embedding(
    g: Lowering,
    x: Array,
    cosines: Array,
    sines: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(g, x, num_heads) if x.rank == 3 else x
    pairs = (rotary_embedding_dim or static_size(heads.shape[-1], "the size of a head")) // 2
    tables = [g.gather(table, g.cast(positions, INT32)) if positions else table for table in (cosines, sines)]
    cosines, sines = (g.expand(g.slice(table, -1, None, pairs), 2 if x.rank == 3 else 1) for table in tables)
    y = rotated(g, heads, cosines, sines, bool(interleaved))
    return join_heads(g, y) if x.rank == 3 else y
