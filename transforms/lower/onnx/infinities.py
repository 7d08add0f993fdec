"""Sums that keep the minus infinity of a mask. Without the delegate, ADD gives the lowest float32 for it."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Array, weights
from toco_py.model.graph import Outputs
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.resolve.lowering import Lowering

_MOST_ARRAYS_SEARCHED = 16
_COPYING_BUILTINS = (ops.SelectV2, ops.PadV2, ops.Fill, ops.BroadcastTo, ops.Reshaping, ops.Concatenation, ops.Cast)
_PASSING_OPS = frozenset({
    "Add", "Cast", "CastLike", "Concat", "Expand", "Identity", "ReduceMax", "ReduceMin", "Reshape", "Slice", "Squeeze",
    "Transpose", "Unsqueeze", "Where",
})  # fmt: skip


def _is_mask(*operands: Array) -> bool:
    """Whether the model itself puts minus infinity into one of them."""
    reached = list(operands)
    for x in reached:
        if x.is_constant and x.dtype.kind == "f" and weights.compact(x.data).min(initial=0) == -math.inf:
            return True
        if x.producer and isinstance(x.producer.kind, _COPYING_BUILTINS) and len(reached) < _MOST_ARRAYS_SEARCHED:
            reached += x.producer.inputs
    return False


def _shows_infinities(result: Array) -> bool:
    """Whether it is soon compared, or leaves the graph. A softmax cannot tell them from the lowest float32."""
    reached = [result]
    for x in reached:
        for user in x.users:
            if isinstance(user.kind, Outputs) or user.kind.name in ("Equal", "IsInf"):
                return True
            if user.kind.name in _PASSING_OPS and len(reached) < _MOST_ARRAYS_SEARCHED:
                reached += user.outputs
    return False


def exact_sum(g: Lowering, a: Array, b: Array) -> Array:
    total = g.plus(a, b)
    if total.dtype != FLOAT32 or total.is_constant or not g.keeps_infinities:
        return total
    if not _is_mask(a, b) or not _shows_infinities(g.node.output):
        return total
    return g.where(g.both(g.equal(g.minimum(a, b), -math.inf), g.less(total, 0)), -math.inf, total)
