"""Greedy non-max suppression."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder, Size


def _set_apart(g: Builder, boxes: Array, overlap: Array) -> Array:
    """The kernel chooses a box again and again unless it suppresses itself. So each box that can suppress nothing,
    for its lack of area or a limit of 1, gives way to one with an area that is clear of all others."""
    first, second = g.split(boxes, 2, 1)
    area = g.reduce(ops.ReduceProd, g.sub(second, first), [1], keep_dims=True)
    below = g.plus(g.mul(g.reduce(ops.ReduceMin, boxes, [0, 1]), _floats(2, 0, 1, 0)), _floats(-2, 0, -1, 1))
    columns = g.mul(g.expand(g.cast(g.range(g.dim(boxes, 0)), FLOAT32), 1), _floats(0, 1, 0, 1))
    is_harmless = g.add(ops.LogicalOr(), g.equal(area, 0), g.at_most(1, overlap))
    return g.where(is_harmless, g.plus(below, columns), boxes)


def _floats(*values: float) -> np.ndarray:
    return np.array(values, FLOAT32)


def suppress(g: Builder, boxes: Array, scores: Array, most: Size, overlap: Array, least: Array) -> list[Array]:
    """`most` indices, of which the first are valid, and how many those are.

    The kernel breaks ties as it likes, so it is given ranks for scores. One more box, which is never chosen, keeps
    every array from being empty.
    """
    boxes, scores = g.pad(boxes, [(0, 1), (0, 0)]), g.pad(scores, [(0, 1)], -math.inf)
    count = g.dim(scores, 0)
    values, order = g.add_all(ops.TopK(), g.where(g.less(least, scores), scores, -math.inf), count)
    ranks = g.where(g.less(least, values), g.cast(g.sub(count, g.range(count)), FLOAT32), 0)
    # The kernel suppresses at an overlap equal to the limit, and TensorFlow only above it.
    limit = g.clip(g.mul(overlap, 1 + 2.0**-23), np.finfo(FLOAT32).tiny, 1)
    operands = _set_apart(g, g.gather(boxes, order), overlap), ranks, most, limit, g.constant(0, FLOAT32)
    chosen, found = g.add_all(ops.NonMaxSuppressionV4(), *operands)
    return [g.gather(order, chosen), found]
