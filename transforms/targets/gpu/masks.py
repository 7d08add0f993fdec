"""Replaces the huge numbers with which attention masks its scores by one that float16 holds.

In float32 a huge number swallows the score that it is added to, so a row that is wholly masked gets equal weights.
The stand-in does not, and so the scores are levelled again in front of the softmax.
"""

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.schema.dtypes import BOOL, FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import is_plain, with_scalar
from toco_py.transforms.partition import Partition
from toco_py.transforms.targets.gpu.half_precision import LARGEST_HALF

_STAND_IN = 2.0**14  # scores are taken to stay below half of this
_LEAST_GAP = 128.0  # between scores, at which the lower one has no weight in float32
_LEAST_STAND_IN = 1024.0  # after scaling
_SATURATING = (ops.Softmax, ops.Logistic, ops.Tanh, ops.Comparison)
_PASSING = (ops.Mover, ops.Select, ops.SelectV2, ops.Extremum, ops.Neg, ops.Fill)


class _Mask(NamedTuple):
    """What an array may hold besides ordinary values."""

    size: float = _STAND_IN  # of the stand-in, after any scaling
    terms: int = 1  # how many stand-ins may have been added up
    has_scores: bool = False  # an ordinary value may have been added to them
    is_product: bool = False  # of a huge number and a computed one, which is a mask only if it is then added


def shrink_masks(graph: Graph) -> bool:
    """Needs a sorted graph. A huge number stays if anything but a softmax, sigmoid or comparison can tell."""
    huge = [x for x in graph.arrays.values() if is_huge(x)]
    if not huge:
        return False
    masks = dict.fromkeys(huge, _Mask())
    groups, needed, softmaxes = Partition(), list(filter(masks.__contains__, graph.outputs)), []
    for op in graph:
        masked = [x for x in op.inputs if x in masks]
        if not masked:
            continue
        groups.join(*masked)
        is_hidden = isinstance(op.kind, _SATURATING) or (isinstance(op.kind, ops.Cast) and op.output.dtype == BOOL)
        if is_hidden and not any(masks[x].is_product for x in masked) and not _compares_sums(op, masks):
            softmaxes += [op] if isinstance(op.kind, ops.Softmax) else []
        elif mask := _result_mask(op, masks):
            masks.update(dict.fromkeys(op.outputs, mask))
            groups.join(masked[0], *op.outputs)
        else:
            needed += masked
    needed += filter(masks.__contains__, graph.outputs)
    kept = set(map(groups.root, needed))
    for op in softmaxes:
        if groups.root(op.inputs[0]) not in kept and masks[op.inputs[0]].has_scores:
            graph.anchor = op
            graph.set_inputs(op, [_levelled(Builder(graph), op.inputs[0], masks[op.inputs[0]])])
    replaced = [x for x in huge if groups.root(x) not in kept]
    for x in replaced:
        values = weights.compact(x.data)
        small = np.where(_are_huge(values), np.sign(values) * np.float32(_STAND_IN), values)
        graph.redirect(x, graph.constant(np.broadcast_to(small, x.base.shape), FLOAT32))
    graph.anchor = None
    return bool(replaced)


def _are_huge(values: np.ndarray) -> np.ndarray:
    """An infinity is the same in float16."""
    return np.asarray(np.isfinite(values) & (np.abs(values) > LARGEST_HALF))


def is_huge(x: Array) -> bool:
    if (
        not x.is_constant
        or x.dtype != FLOAT32
        or all(isinstance(user.kind, ops.Layer | ops.Gather) for user in x.users)
    ):
        return False
    return bool(_are_huge(weights.compact(x.data)).any())


def _compares_sums(op: Operator, masks: dict[Array, _Mask]) -> bool:
    """A masked score equals the huge number, but not the stand-in."""
    return isinstance(op.kind, ops.Comparison) and any(masks[x].has_scores for x in op.inputs if x in masks)


def _result_mask(op: Operator, masks: dict[Array, _Mask]) -> _Mask | None:
    """None if the operator does more than move, choose, add or scale."""
    found = [masks[x] for x in op.inputs if x in masks]
    first = found[0]
    if not is_plain(op) or any(each.size != first.size for each in found):
        return None
    if isinstance(op.kind, _PASSING):
        return _Mask(
            first.size,
            max(each.terms for each in found),
            any(each.has_scores for each in found),
            any(each.is_product for each in found),
        )
    if isinstance(op.kind, ops.Additive):
        count = sum(each.terms for each in found)
        has_scores = len(found) == 1 or any(each.has_scores for each in found)
        return _Mask(first.size, count, has_scores) if (count + 0.5) * first.size <= LARGEST_HALF else None
    if isinstance(op.kind, ops.Mul | ops.Div) and len(found) == 1:
        scaled = with_scalar(op)
        if scaled and scaled[0] in masks and scaled[1]:
            size = first.size * abs(scaled[1] if isinstance(op.kind, ops.Mul) else 1 / scaled[1])
            return first._replace(size=size) if _LEAST_STAND_IN <= size <= _STAND_IN else None
        if isinstance(op.kind, ops.Mul) and not first.has_scores:
            return first._replace(is_product=True)
    return None


def _levelled(g: Builder, scores: Array, mask: _Mask) -> Array:
    """Scores that were masked equally often become equal, and each further mask takes all their weight."""
    result = g.maximum(scores, -mask.size / 2)
    for count in range(1, mask.terms):
        result = g.plus(result, g.clip(g.plus(scores, (count + 0.5) * mask.size), -_LEAST_GAP, 0))
    return result
