"""The forms of attention that onnxruntime's optimizers and model builders write."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.activations import soft_capped
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.arrays import static_size, trailing_ones
from toco_py.transforms.compose.products import matmul
from toco_py.transforms.lower.onnx.attention import (
    from_heads_first,
    grouped_product,
    rotated,
    to_heads_first,
    usual_scale,
)
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, is_wanted
from toco_py.transforms.lower.onnx.quantized import Grid, dequantized
from toco_py.transforms.lower.onnx.quantized_dynamically import dynamic_product
from toco_py.transforms.resolve.lowering import Lowering

_USUAL_FILTER = -10000.0  # what is added to the score of a padded key
_HIDDEN = -1e30  # the same for a key in the future


class _Heads(NamedTuple):
    """Each is [batch, heads, time, depth]."""

    query: Array
    key: Array
    value: Array


def _attend(g: Builder, heads: _Heads, scale: float, biases: Sequence[Array | None], softcap: float = 0) -> Array:
    """[batch, time, heads * depth]. A scale of 0 stands for the usual one."""
    query, key, value = heads
    scale = scale or usual_scale(query)
    scores = grouped_product(g, g.mul(query, scale), key, adj_y=True)
    if softcap:
        scores = soft_capped(g, scores, softcap)
    if terms := list(filter(None, biases)):
        scores = g.plus(scores, reduce(g.plus, terms))
    return from_heads_first(g, grouped_product(g, g.add(ops.Softmax(), scores), value))


def _unless(g: Builder, is_visible: Array, penalty: float) -> Array:
    return g.where(is_visible, g.constant(0, FLOAT32), penalty)


def _padding_bias(g: Builder, mask: Array, heads: _Heads, penalty: float) -> Array:
    """The mask has a flag for each key, or for each pair of a query and a key, or else a length for each row."""
    if mask.rank in (2, 3):
        return _unless(g, g.less(0, g.expand(mask, *[1] * (4 - mask.rank))), penalty)
    rows, count = heads.query.shape[0], mask.shape[0]
    if mask.rank != 1 or (isinstance(rows, int) and isinstance(count, int) and count != rows):
        raise NodeError("TFLite has no form for this kind of mask. Optimize the model with --use_raw_attention_mask")
    return _unless(g, g.less(g.range(g.dim(heads.key, 2)), trailing_ones(g, mask, 3)), penalty)


def _causal_bias(g: Builder, heads: _Heads, past_length: Size) -> Array:
    own = g.plus(g.expand(g.range(g.dim(heads.query, 2)), 1), past_length)
    return _unless(g, g.at_most(g.range(g.dim(heads.key, 2)), own), _HIDDEN)


def _attend_with_past(
    g: Lowering, heads: _Heads, past: Sequence[Array], mask: Array | None, bias: Array | None
) -> tuple[Array, _Heads]:
    """The result, and the heads with their past. It reads the attributes that its three ops share."""
    if g.attributes.get("past_present_share_buffer") or g.attributes.get("do_rotary"):
        raise NodeError(
            "TFLite has no form for its shared cache or its rotation. Export the model without optimizing it"
        )
    if past:
        heads = _Heads(heads.query, g.concat([past[0], heads.key], 2), g.concat([past[1], heads.value], 2))
    biases = [bias, mask and _padding_bias(g, mask, heads, g.attributes.get("mask_filter_value", _USUAL_FILTER))]
    if g.attributes.get("unidirectional"):
        biases.append(_causal_bias(g, heads, g.dim(past[0], 2) if past else 0))
    return _attend(g, heads, g.attributes.get("scale", 0), biases), heads


_SHARED_ATTRIBUTES = (
    "scale", "mask_filter_value", "unidirectional", "do_rotary", "rotary_embedding_dim", "past_present_share_buffer",
)  # fmt: skip


def _self_attention(
    g: Lowering, parts: Sequence[Array], count: int, mask: Array | None, past: Array | None, bias: Array | None
) -> list[Array | None]:
    heads = _Heads(*(to_heads_first(g, part, count) for part in parts))
    y, heads = _attend_with_past(g, heads, [g.take(past, 0, half) for half in (0, 1)] if past else [], mask, bias)
    return [y, g.stack([heads.key, heads.value]) if is_wanted(g, 1) else None]


def _thirds(g: Builder, x: Array, widths: Sequence[int] = ()) -> list[Array]:
    """Along the last axis."""
    widths = widths or [static_size(x.shape[-1], "the width of the weights") // 3] * 3
    return [g.slice(x, -1, sum(widths[:part]), sum(widths[: part + 1])) for part in range(3)]


@lowers("com.microsoft.Attention", also_reads=_SHARED_ATTRIBUTES)
def projecting_attention(
    g: Lowering,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
) -> list[Array | None]:
    parts = [matmul(g, x, matrix) for matrix in _thirds(g, weights, qkv_hidden_sizes)]
    if bias:
        parts = list(map(g.plus, parts, _thirds(g, bias, qkv_hidden_sizes)))
    return _self_attention(g, parts, num_heads, mask, past, score_bias)


@lowers("com.microsoft.QAttention", also_reads=_SHARED_ATTRIBUTES)
def quantized_attention(
    g: Lowering,
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array | None,
    scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    zero_point: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
) -> list[Array | None]:
    """`quantized_dynamically` may have given it the reals."""
    reals = dequantized(g, x, Grid(x_scale, x_zero), []) if x_scale else x
    projected = dynamic_product(g, reals, weights, scale, zero_point, bias)
    return _self_attention(g, _thirds(g, projected), num_heads, mask, past, None)


@lowers("com.microsoft.MultiHeadAttention", also_reads=_SHARED_ATTRIBUTES)
def multi_head_attention(
    g: Lowering,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *,
    num_heads: int,
) -> list[Array]:
    """Keys and values of rank 4 already have their heads, and take no bias."""
    if not key or not value or query.rank != 3:
        raise NodeError("TFLite has no form for its packed inputs. Optimize the model for the CPU")
    parts = [query, key, value]
    if bias:
        width = static_size(query.shape[2], "the width of the queries")
        shifts = _thirds(g, bias, [width, width, static_size(bias.shape[0], "the length of the bias") - 2 * width])
        parts = [with_bias(g, x, shift if x.rank == 3 else None) for x, shift in zip(parts, shifts, strict=True)]
    heads = _Heads(*(to_heads_first(g, x, num_heads) if x.rank == 3 else x for x in parts))
    y, heads = _attend_with_past(g, heads, [past_key, past_value] if past_key and past_value else [], mask, score_bias)
    return [y, heads.key, heads.value]


def _rotated_heads(g: Builder, x: Array, positions: Array, tables: Sequence[Array], is_interleaved: int) -> Array:
    """`x` is [batch, heads, time, depth], and `positions` are [batch, time]."""
    cosines, sines = (g.expand(g.gather(table, positions), 1) for table in tables)
    return rotated(g, x, cosines, sines, bool(is_interleaved))


@lowers("com.microsoft.RotaryEmbedding", also_reads=["scale"])  # onnxruntime ignores it too
def rotary_embedding(
    g: Lowering,
    x: Array,
    positions: Array,
    cosines: Array,
    sines: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    """A single position is that of the first token."""
    tables = [g.slice(table, 1, None, rotary_embedding_dim // 2 or None) for table in (cosines, sines)]
    heads = x
    if x.rank == 3:
        width, pairs = (static_size(y.shape[-1], "the size of a head") for y in (x, cosines))
        heads = to_heads_first(g, x, num_heads or width // (2 * pairs))
    positions = as_int32(g, positions)
    if positions.rank < 2:
        positions = g.expand(g.plus(g.range(g.dim(heads, 2)), positions), 0)
    y = _rotated_heads(g, heads, positions, tables, interleaved)
    return from_heads_first(g, y) if x.rank == 3 else y


def _cached(g: Builder, past: Array | None, new: Array, starts: Array, places: Array) -> Array:
    """Each row has its past up to its start, then the new entries, and then zeros."""
    if past is None:
        return new
    joined = g.pad(g.concat([past, new], 2), [(0, 0), (0, 0), (0, 1), (0, 0)])
    offsets = g.minimum(g.sub(places, starts), g.dim(new, 2))
    sources = g.where(g.less(offsets, 0), places, g.plus(offsets, g.dim(past, 2)))
    return g.add(ops.Gather(axis=2, batch_dims=1), joined, sources)


@lowers("com.microsoft.GroupQueryAttention")
def grouped_query_attention(
    g: Lowering,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_places: Array,
    total_length: Array,
    cosines: Array | None = None,
    sines: Array | None = None,
    positions: Array | None = None,
    score_bias: Array | None = None,
    *others: Array | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[Array]:
    """The cache may be longer than what it holds. `last_places` says where each row's last token goes."""
    if others or smooth_softmax > 0:
        raise NodeError("TFLite has no form for its sinks, norms or quantized cache. Export the model without them")
    if not key or not value:
        depth = static_size(query.shape[2], "the width of the queries") // (num_heads + 2 * kv_num_heads)
        query, key, value = _thirds(g, query, [num_heads * depth, kv_num_heads * depth, kv_num_heads * depth])
    length, ends = g.dim(query, 1), g.reshape(g.plus(last_places, 1), [-1, 1])
    query = to_heads_first(g, query, num_heads)
    key, value = (to_heads_first(g, x, kv_num_heads) for x in (key, value))
    starts = g.maximum(g.sub(ends, length), 0)  # a first prompt is padded at its end
    own = g.plus(g.range(length), starts)
    if do_rotary and cosines and sines:
        places = as_int32(g, positions) if positions else own
        query, key = (_rotated_heads(g, x, places, (cosines, sines), rotary_interleaved) for x in (query, key))
    total = g.reshape(g.cast(total_length, INT32), [])
    slots = g.range(g.maximum(total, g.dim(past_key, 2)) if past_key else length)
    heads = _Heads(query, _cached(g, past_key, key, starts, slots), _cached(g, past_value, value, starts, slots))
    newest = g.expand(g.minimum(own, g.sub(ends, 1)), 1, 3)
    is_visible = g.at_most(slots, newest)
    if local_window_size > 0:
        is_visible = g.both(is_visible, g.less(g.sub(newest, local_window_size), slots))
    y = _attend(g, heads, scale, [_unless(g, is_visible, _HIDDEN), score_bias], softcap)
    return [y, heads.key, heads.value]
