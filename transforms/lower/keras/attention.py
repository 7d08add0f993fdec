"""Attention layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, FLOAT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.matrices import index_grid
from toco_py.transforms.compose.products import matrix_product
from toco_py.transforms.lower.keras.activations import MASKED_LOGIT, masked_softmax, softmax
from toco_py.transforms.lower.keras.core import project
from toco_py.transforms.lower.keras.dialect import apply_layer, axes_of, layer_of, lowers, require, unwrapped
from toco_py.transforms.lower.keras.reshaping import repeat_elements
from toco_py.transforms.resolve.dialect import Entry

_IN_THE_WEIGHTS = (
    "num_heads", "key_dim", "value_dim", "head_dim", "num_query_heads", "num_key_value_heads", "use_bias", "use_gate",
    "output_shape", "query_shape", "key_shape", "value_shape", "flash_attention",
)  # fmt: skip
_PARTS = ("query", "key", "value", "gate", "output")
_PROJECTIONS = tuple(f"{part}_{role}" for part in _PARTS for role in ("kernel", "bias", "kernel_scale"))
_HAS_FUSED_ATTENTION = (3, 7)
_ZEROES_MASKED_WEIGHTS = (3, 16)


def _all_of(g: Builder, masks: Sequence[Array]) -> Array | None:
    return reduce(g.both, [g.cast(mask, BOOL) for mask in masks]) if masks else None


def _causal(g: Builder, queries: Size, keys: Size) -> Array:
    rows, columns = index_grid(g, queries, keys)
    return g.expand(g.at_most(columns, rows), 0)


def _nearby(g: Builder, queries: Size, keys: Size, reach: int) -> Array:
    rows, columns = index_grid(g, queries, keys)
    return g.expand(g.both(g.less(g.sub(rows, reach), columns), g.less(columns, g.plus(rows, reach))), 0)


@lowers("MultiHeadAttention", "GroupedQueryAttention")
def attention_with_heads(g: Builder, *args: Any, **given: Any) -> list[Array]:
    projections = {name: given[name] for name in _PROJECTIONS if name in given}
    results: list[Array] = apply_layer(g, unwrapped(layer_of(g)), [projections, *args], given, _ATTEND)
    return results


def _attend(
    g: Builder,
    projections: dict[str, Array],
    query: Array,
    value: Array,
    key: Array | None = None,
    *,
    query_mask: Array | None = None,
    value_mask: Array | None = None,
    key_mask: Array | None = None,
    attention_mask: Array | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    attention_axes: Any = None,
    sliding_window: int | None = None,
    softmax_robust_masking: bool = False,
    dropout: float = 0,
) -> list[Array]:
    def projected(part: str, x: Array, depth: int = 1) -> Array:
        bias, gains = projections.get(f"{part}_bias"), projections.get(f"{part}_kernel_scale")
        return project(g, x, projections[f"{part}_kernel"], bias, gains, depth)

    masks = [g.expand(mask, axis) for mask, axis in ((query_mask, -1), (value_mask, -2), (key_mask, -2)) if mask]
    if use_causal_mask:
        masks.append(_causal(g, g.dim(query, 1), g.dim(value, 1)))
    if sliding_window is not None:
        masks.append(_nearby(g, g.dim(query, 1), g.dim(value, 1), sliding_window))
    if attention_mask is not None and not isinstance(attention_mask, Array):
        attention_mask = g.constant(attention_mask, FLOAT32)
    if attention_mask and (masks or not layer_of(g).is_keras_2):
        masks.append(attention_mask)
    mask = _all_of(g, masks) or attention_mask

    queries, keys, values = projected("query", query), projected("key", key or value), projected("value", value)
    repeats = projections["query_kernel"].base.shape[1] // projections["key_kernel"].base.shape[1]
    keys, values = (repeat_elements(g, x, repeats, x.rank - 2) for x in (keys, values))
    queries = g.mul(queries, 1 / math.sqrt(projections["query_kernel"].base.shape[-1]))

    axes = list(range(1, query.rank - 1)) if attention_axes is None else axes_of(queries, attention_axes)
    of_queries = "abcdefgh"[: queries.rank]
    of_keys = "".join(label.upper() if axis in axes else label for axis, label in enumerate(of_queries))
    shared = "".join(label for label in of_keys[:-1] if label.islower())
    of_scores = shared + "".join(labels[axis] for labels in (of_queries, of_keys) for axis in axes)
    scores = einsum(g, f"{of_queries},{of_keys}->{of_scores}", queries, keys)
    mask = mask and g.expand(mask, *[-2 * len(axes) - 1] * (scores.rank - mask.rank))
    last_axes = list(range(-len(axes), 0))
    is_fused = layer_of(g).version >= _HAS_FUSED_ATTENTION and not (
        dropout or return_attention_scores or query.rank != 3
    )
    if mask and is_fused:  # a row without a valid key is then uniform, not zero
        weights = softmax(g, g.where(mask, scores, MASKED_LOGIT), last_axes)
    else:
        weights = masked_softmax(g, scores, mask, axis=last_axes, robust_masking=softmax_robust_masking)
    attended = einsum(g, f"{of_scores},{of_keys}->{of_queries}", weights, values)
    if "gate_kernel" in projections:
        attended = g.mul(attended, g.add(ops.Logistic(), projected("gate", query)))
    return [projected("output", attended, depth=2), weights]


_ATTEND = Entry.of(_attend, also_reads=_IN_THE_WEIGHTS + _PROJECTIONS)


def _additive_logits(g: Builder, query: Array, key: Array) -> Array:
    return g.plus(g.expand(query, -2), g.expand(key, -3))


@lowers("Attention", also_reads=["dropout"])
def luong_attention(
    g: Builder,
    inputs: Sequence[Array],
    mask: Sequence[Array | None] = (None, None),
    *,
    use_scale: bool,
    scale: Array | None = None,
    concat_score_weight: Array | None = None,
    score_mode: str = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> list[Array]:
    require("score_mode", score_mode, "dot", "concat")
    query, value, key = inputs[0], inputs[1], inputs[-1]
    scores = _additive_logits(g, query, key) if concat_score_weight else matrix_product(g, query, key, transpose_b=True)
    scores = g.mul(scores, scale) if scale else scores
    if concat_score_weight:
        scores = g.mul(g.reduce(ops.Sum, g.add(ops.Tanh(), scores), [-1]), concat_score_weight)
    return _weighted_values(g, scores, value, mask, causal or use_causal_mask)


@lowers("AdditiveAttention", also_reads=["dropout"])
def bahdanau_attention(
    g: Builder,
    inputs: Sequence[Array],
    mask: Sequence[Array | None] = (None, None),
    *,
    use_scale: bool,
    scale: Array | None = None,
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> list[Array]:
    terms = g.add(ops.Tanh(), _additive_logits(g, inputs[0], inputs[-1]))
    scores = g.reduce(ops.Sum, g.mul(terms, scale) if scale else terms, [-1])
    return _weighted_values(g, scores, inputs[1], mask, causal or use_causal_mask)


def _weighted_values(
    g: Builder, scores: Array, value: Array, masks: Sequence[Array | None], is_causal: bool
) -> list[Array]:
    query_mask, value_mask = masks[:2]
    limits = [g.expand(value_mask, -2)] if value_mask else []
    if is_causal:
        limits.append(_causal(g, g.dim(scores, -2), g.dim(scores, -1)))
    mask = _all_of(g, limits)
    if mask is None or layer_of(g).version >= _ZEROES_MASKED_WEIGHTS:
        weights = masked_softmax(g, scores, mask, axis=-1)
    else:
        weights = softmax(g, g.plus(scores, g.mul(g.sub(1, g.cast(mask, FLOAT32)), MASKED_LOGIT)))
    result = matrix_product(g, weights, value)
    return [g.mul(result, g.expand(g.cast(query_mask, FLOAT32), -1)) if query_mask else result, weights]
