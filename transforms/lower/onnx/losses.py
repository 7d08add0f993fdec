"""Losses."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.indexing import gather_elements
from toco_py.transforms.lower.onnx.operands import check_choice, from_the_start
from toco_py.transforms.resolve.lowering import Lowering


@lowers("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    g: Lowering,
    scores: Array,
    labels: Array,
    class_weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    check_choice("reduction", reduction, ["none", "sum", "mean"])
    counts = g.equal(labels, labels) if ignore_index is None else g.add(ops.NotEqual(), labels, ignore_index)
    labels = from_the_start(g, g.where(counts, labels, 0), g.dim(scores, 1))
    weights = g.where(counts, g.gather(class_weights, labels), 0) if class_weights else g.cast(counts, scores.dtype)
    own_scores = g.squeeze(gather_elements(g, scores, g.expand(labels, 1), axis=1), 1)
    losses = g.mul(g.where(counts, g.add(ops.Neg(), own_scores), 0), weights)
    if reduction == "none":
        return losses
    total, total_weight = (g.reduce(ops.Sum, x, range(x.rank)) for x in (losses, weights))
    return total if reduction == "sum" else g.div(total, total_weight)


@lowers("SoftmaxCrossEntropyLoss")
def cross_entropy(
    g: Lowering,
    logits: Array,
    labels: Array,
    class_weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Array]:
    scores = g.move_axis(g.add(ops.LogSoftmax(), g.move_axis(logits, 1, -1)), -1, 1)
    loss = negative_log_likelihood(g, scores, labels, class_weights, ignore_index=ignore_index, reduction=reduction)
    return [loss, scores]
