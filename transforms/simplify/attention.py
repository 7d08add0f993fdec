"""Simplifies attention as PyTorch spells it out."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import either_way, finite_constant, made_by, reshaped, solely_made_by, with_scalar

_MOST_STEPS = 6
_MOST_FACTOR = 1e6


def _is_finite(x: Array, steps: int = _MOST_STEPS) -> bool:
    """A matrix product is taken to be."""
    if x.is_constant:
        return finite_constant(x) is not None
    if not steps or not (op := x.producer):
        return False
    match op.kind:
        case ops.BatchMatMul() | ops.Tanh():
            return True
        case ops.SelectV2():
            operands = op.inputs[1:]
        case ops.Reshaping() | ops.Transpose() | ops.BroadcastTo() | ops.Slice() | ops.StridedSlice():
            operands = op.inputs[:1]
        case ops.Add() | ops.Mul() if (found := with_scalar(op)) and abs(found[1]) < _MOST_FACTOR:
            operands = op.inputs
        case _:
            return False
    return all(_is_finite(y, steps - 1) for y in operands)


@transformation(ops.SelectV2)
def guard_the_mask_instead_of_the_weights(graph: Graph, op_index: int) -> bool:
    """`where(isnan(p), 0, p)` is for the queries that see no key, and delegates take neither operator.

    Needs `p` to be the softmax of a product, perhaps plus a mask. Only the mask can hide a whole row.
    """
    op, g = graph[op_index], Builder(graph)
    is_nan, zero, weights = op.inputs
    test, softmax = made_by(is_nan, ops.NotEqual), made_by(weights, ops.Softmax)
    if not test or not softmax or test.inputs != [weights] * 2:
        return False
    if zero.scalar() != 0 or weights.shape != op.output.shape:
        return False
    (logits,) = softmax.inputs
    if _is_finite(logits):
        return graph.replace(op_index, weights)
    total = made_by(logits, ops.Add)
    for scores, mask in either_way(total) if total else ():
        if not _is_finite(scores) or scores.is_constant:
            continue
        if _is_finite(mask):
            return graph.replace(op_index, weights)
        if mask.rank and mask.shape != logits.shape:
            sees_any = g.less(-math.inf, g.reduce(ops.ReduceMax, mask, [-1], keep_dims=True))
            finite_weights = g.add(softmax.kind, g.plus(scores, g.where(sees_any, mask, 0)))
            return graph.replace(op_index, g.mul(finite_weights, g.cast(sees_any, FLOAT32)))
    return False


def _scaled(x: Array) -> tuple[Array, float] | None:
    op = solely_made_by(x, ops.Mul)
    found = with_scalar(op) if op and x.dtype == FLOAT32 else None
    return found if found and 1 / _MOST_FACTOR < abs(found[1]) < _MOST_FACTOR else None


@transformation(ops.BatchMatMul)
def scale_one_operand(graph: Graph, op_index: int) -> bool:
    """Needs a moderate factor on each. The left one takes both: a query is no longer than its keys."""
    op, g = graph[op_index], Builder(graph)
    left, right = map(_scaled, op.inputs)
    if not left or not right:
        return False
    return graph.replace(op_index, g.add(op.kind, g.mul(left[0], np.float32(left[1] * right[1])), right[0]))


def _shared_heads(x: Array) -> Array | None:
    """The [batch, groups, rows, columns] of which `x` has each group several times in a row."""
    merge = made_by(x, ops.Reshaping)
    repeat = merge and made_by(merge.inputs[0], (ops.BroadcastTo, ops.Tile))
    expand = repeat and made_by(repeat.inputs[0], ops.Reshaping)
    if not repeat or not expand or x.rank != 4 or expand.inputs[0].rank != 4 or repeat.output.rank != 5:
        return None
    batch, groups, rows, columns = expand.inputs[0].shape
    share = repeat.output.shape[2]
    if not isinstance(groups, int) or not isinstance(share, int) or 0 in (groups, share):
        return None
    if expand.output.shape != (batch, groups, 1, rows, columns):
        return None
    is_repeated = repeat.output.shape == (batch, groups, share, rows, columns)
    return expand.inputs[0] if is_repeated and x.shape == (batch, groups * share, rows, columns) else None


@transformation(ops.BatchMatMul)
def share_repeated_heads(graph: Graph, op_index: int) -> bool:
    """Needs keys or values whose heads are copied for a group of queries. The group becomes more rows instead."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.BatchMatMul)
    a, b = op.inputs
    shared = _shared_heads(b)
    if shared is None or op.kind.adj_x or a.rank != 4 or a.shape[:2] != b.shape[:2]:
        return False
    (batch, heads, rows, depth), groups = a.shape, shared.shape[1]
    grouped_shape = batch, groups, heads // groups * rows, depth
    grouped = reshaped(graph, a, grouped_shape)
    if grouped is None:
        grouped = g.reshape(a, [g.dim(shared, 0), g.dim(shared, 1), -1, g.dim(shared, -2 + op.kind.adj_y)])
        grouped.known_shape = grouped_shape
    product = g.add(op.kind, grouped, shared)
    result = reshaped(graph, product, op.output.shape)
    if result is None:
        result = g.reshape(product, [g.dim(shared, 0), g.dim(a, 1), -1, g.dim(shared, -1 - op.kind.adj_y)])
        result.known_shape = op.output.shape
    return graph.replace(op_index, result)
