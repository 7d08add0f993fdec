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
from toco_py.transforms.legalize.dtypes import data_positions
from toco_py.transforms.match import is_plain, with_scalar
from toco_py.transforms.partition import Partition
from toco_py.transforms.targets.gpu.building import StaticBuilder, rewrite
from toco_py.transforms.targets.litert.gpu_operands import LARGEST_HALF

_STAND_IN = 2.0**14  # scores are taken to stay below half of this
_LEAST_STAND_IN = 1024.0  # after scaling
_LEAST_GAP = 128.0  # between scores, at which the lower one has no weight in float32
_SWALLOWS_SCORES = 2e8  # a smaller number keeps some digits of a score in float32
_SATURATING = (ops.Softmax, ops.Logistic, ops.Tanh)
_CHOOSING = (ops.Mover, ops.Select, ops.SelectV2, ops.Extremum, ops.Neg, ops.Fill)
_MOST_ARRAYS_SEARCHED = 32


class _Mask(NamedTuple):
    """What an array may hold besides ordinary values."""

    originals: frozenset[float]  # the magnitudes of the huge numbers
    size: float = _STAND_IN  # of the stand-in, after any scaling
    terms: int = 1  # how many stand-ins may have been added up
    has_scores: bool = False  # an ordinary value may have been added to them


Masks = dict[Array, _Mask]


def shrink_masks(graph: Graph) -> None:
    """Needs a sorted graph. A huge number stays if anything but a softmax, a sigmoid or a test for it can tell."""
    constants = {x: _Mask(found) for x in graph.arrays.values() if len(found := huge_magnitudes(x)) == 1}
    if not constants:
        return
    masks, groups, shown = dict(constants), Partition(), list[Array]()
    for op in graph:
        masked = [x for x in op.inputs if x in masks]
        if not masked:
            continue
        groups.join(*masked)
        if mask := _result_mask(op, masks):
            masks.update(dict.fromkeys(op.outputs, mask))
            groups.join(masked[0], *op.outputs)
        elif not _hides_size(op, masks):
            shown += masked
            if isinstance(op.kind, ops.Arithmetic):  # it stays huge, and so must any number that it meets
                masks[op.output] = masks[masked[0]]
                groups.join(masked[0], op.output)
    kept = set(map(groups.root, [*shown, *graph.outputs]))
    for op in graph:
        mask = masks.get(op.inputs[0]) if isinstance(op.kind, ops.Softmax) else None
        if (
            mask
            and mask.has_scores
            and max(mask.originals) >= _SWALLOWS_SCORES
            and groups.root(op.inputs[0]) not in kept
        ):
            graph.anchor = op
            graph.set_inputs(op, [_levelled(Builder(graph), op.inputs[0], mask)])
    graph.anchor = None
    for x in constants:
        if groups.root(x) not in kept:
            values = weights.compact(x.data)
            small = np.where(_are_huge(values), np.sign(values) * np.float32(_STAND_IN), values)
            graph.redirect(x, graph.constant(np.broadcast_to(small, x.base.shape), FLOAT32))


def _are_huge(values: np.ndarray) -> np.ndarray:
    """An infinity is the same in float16."""
    return np.asarray(np.isfinite(values) & (np.abs(values) > LARGEST_HALF))


def huge_magnitudes(x: Array) -> frozenset[float]:
    """Of a constant's elements that float16 cannot hold. Weights are not read."""
    if not x.is_constant or x.dtype != FLOAT32:
        return frozenset()
    if all(isinstance(user.kind, ops.Layer | ops.Gather) for user in x.users):
        return frozenset()
    values = weights.compact(x.data)
    return frozenset(np.abs(values[_are_huge(values)]).tolist())


def _hides_size(op: Operator, masks: Masks) -> bool:
    """Whether the result is the same for the stand-in."""
    if isinstance(op.kind, _SATURATING):
        return True
    found = [masks[x] for x in op.inputs if x in masks]
    if isinstance(op.kind, ops.Cast):
        return op.output.dtype == BOOL
    if not isinstance(op.kind, ops.Comparison):
        return False
    if len(found) == 1:
        return any((value := x.scalar()) is not None and abs(value) < _LEAST_GAP for x in op.inputs)
    return found[0] == found[1] == _Mask(found[0].originals) and len(found[0].originals) == 1


def _result_mask(op: Operator, masks: Masks) -> _Mask | None:
    """None if the operator does more than move, choose, add or scale."""
    found = [masks[x] for x in op.inputs if x in masks]
    first = found[0]
    if not is_plain(op) or any(each.size != first.size for each in found):
        return None
    joint = first._replace(
        originals=frozenset().union(*(each.originals for each in found)),
        terms=max(each.terms for each in found),
        has_scores=any(each.has_scores for each in found),
    )
    if isinstance(op.kind, _CHOOSING):
        return joint
    if isinstance(op.kind, ops.Additive):
        total = joint._replace(terms=sum(each.terms for each in found), has_scores=joint.has_scores or len(found) == 1)
        return total if (total.terms + 0.5) * total.size <= LARGEST_HALF else None
    if not isinstance(op.kind, ops.Mul | ops.Div) or len(found) > 1:
        return None
    scaled = with_scalar(op)
    if scaled and scaled[0] in masks and scaled[1]:
        size = first.size * abs(scaled[1] if isinstance(op.kind, ops.Mul) else 1 / scaled[1])
        return first._replace(size=size) if _LEAST_STAND_IN <= size <= _STAND_IN else None
    factor, masked = sorted(op.inputs, key=masks.__contains__)
    is_negative = masked.is_constant and masked.data.max() <= 0
    return first if isinstance(op.kind, ops.Mul) and _holds_flags(factor, is_negative) else None


def _holds_flags(x: Array, trusts_inputs: bool) -> bool:
    """Whether it is made of zeros and ones. An input counts if it is used like a mask: `1 - x`, or `x * -1e9`."""
    pending = [(x, trusts_inputs)]
    for y, is_trusted in pending:
        op = y.producer
        if len(pending) > _MOST_ARRAYS_SEARCHED:
            return False
        if y.dtype == BOOL:
            continue
        if y.is_constant:
            if not np.isin(weights.compact(y.data), (-1, 0, 1)).all():
                return False
        elif op is None:
            if not is_trusted:
                return False
        elif isinstance(op.kind, ops.Additive):
            pending += [(each, is_trusted or any(term.is_constant for term in op.inputs)) for each in op.inputs]
        elif isinstance(op.kind, (*_CHOOSING, ops.Mul, ops.Cast)):
            pending += [(op.inputs[position], is_trusted) for position in data_positions(op)]
        else:
            return False
    return True


def _levelled(g: Builder, scores: Array, mask: _Mask) -> Array:
    """Scores that were masked equally often become equal, and each further mask takes all their weight."""
    result = g.maximum(scores, -mask.size / 2)
    for count in range(1, mask.terms):
        result = g.plus(result, g.clip(g.plus(scores, (count + 0.5) * mask.size), -_LEAST_GAP, 0))
    return result


@rewrite(ops.Softmax)
def spell_out_softmax_of_infinities(g: StaticBuilder, op: Operator) -> Array | None:
    """The kernel keeps a running maximum, and gives NaN for a row that starts with minus infinity."""
    (x,) = op.inputs
    if x.dtype != FLOAT32 or not _may_be_infinite(x):
        return None
    powers = g.add(ops.Exp(), g.sub(x, g.reduce(ops.ReduceMax, x, [-1], keep_dims=True)))
    return g.div(powers, g.reduce(ops.Sum, powers, [-1], keep_dims=True))


def _may_be_infinite(scores: Array) -> bool:
    """In float16: by a constant that had to stay huge, by a logarithm, or by an input that is added as a mask."""
    sources = [scores]
    for x in sources:
        op = x.producer
        if x.is_constant:
            if (np.abs(weights.compact(x.data)) >= 2 * _STAND_IN).any():
                return True
        elif op is None:
            if any(isinstance(each.producer.kind, ops.Additive) for each in sources if each.producer):
                return True
        elif isinstance(op.kind, ops.Log):
            return True
        elif isinstance(op.kind, (*_CHOOSING, ops.Arithmetic)) and len(sources) < _MOST_ARRAYS_SEARCHED:
            is_bounded = isinstance(op.kind, ops.Maximum) and with_scalar(op) is not None
            sources += [] if is_bounded else [each for each in op.inputs if each.dtype == FLOAT32]
    return False
