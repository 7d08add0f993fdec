"""Layers that merge several tensors, and what they make of those tensors' masks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Kind
from toco_py.schema.dtypes import BOOL, FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.lower.keras.dialect import layer_of, lowers, per_axis
from toco_py.transforms.lower.keras.normalization import l2_normalize, normalize_by_norm
from toco_py.transforms.lower.keras.operands import promoted

Masks = Sequence[Array | None]


def _aligned(g: Builder, inputs: Sequence[Array]) -> list[Array]:
    """An operand of a lower rank gains axes right after its batch."""
    operands = promoted(g, *inputs)
    rank = max(x.rank for x in operands)
    return [g.expand(x, *[1] * (rank - x.rank)) for x in operands]


@lowers("Add")
def add(g: Builder, inputs: Sequence[Array]) -> Array:
    return reduce(g.plus, _aligned(g, inputs))


@lowers("Subtract")
def subtract(g: Builder, inputs: Sequence[Array]) -> Array:
    return g.sub(*_aligned(g, inputs))


@lowers("Average")
def average(g: Builder, inputs: Sequence[Array]) -> Array:
    return g.div(g.cast(add(g, inputs), FLOAT32), len(inputs))


@lowers("Multiply")
def multiply(g: Builder, inputs: Sequence[Array], mask: Masks = ()) -> Array:
    """A masked step counts as 1, and gives 0 if it is masked in all."""
    factors = _aligned(g, inputs)
    for index, valid in enumerate(mask):
        if valid:
            factors[index] = g.where(g.expand(valid, -1), factors[index], 1)
    product = reduce(g.mul, factors)
    return g.where(g.expand(merge_masks(g, mask), -1), product, 0) if mask and all(mask) else product


@lowers("Maximum")
def maximum(g: Builder, inputs: Sequence[Array], mask: Masks = ()) -> Array:
    return _extremum(g, ops.Maximum(), inputs, mask)


@lowers("Minimum")
def minimum(g: Builder, inputs: Sequence[Array], mask: Masks = ()) -> Array:
    return _extremum(g, ops.Minimum(), inputs, mask)


def _extremum(g: Builder, kind: Kind, inputs: Sequence[Array], masks: Masks) -> Array:
    """A masked step is left out."""
    flags = [mask and g.expand(mask, -1) for mask in masks or [None] * len(inputs)]
    (result, is_valid), *rest = zip(_aligned(g, inputs), flags, strict=True)
    for x, counts in rest:
        x = g.where(counts, x, result) if counts else x
        result = g.add(kind, g.where(is_valid, result, x) if is_valid else result, x)
        is_valid = is_valid and counts and g.add(ops.LogicalOr(), is_valid, counts)
    return result


@lowers("Concatenate", "ops.Concatenate", "tf.concat")
def concatenate(g: Builder, inputs: Sequence[Any], axis: int = 0) -> Array:
    return g.concat(promoted(g, *inputs), axis)


@lowers("Dot")
def dot(g: Builder, inputs: Sequence[Array], *, axes: Any, normalize: bool) -> Array:
    """For each item of the batch, contracts one axis of each operand."""
    operands, subscripts = [], []
    for x, axis, letters in zip(promoted(g, *inputs), per_axis(axes, 2), ("cdefgh", "ijklmn"), strict=True):
        if normalize:
            x = l2_normalize(g, x, axis) if layer_of(g).is_keras_2 else normalize_by_norm(g, x, axis=axis)
        labels = ["b", *letters[: x.rank - 1]]
        labels[axis] = "z"
        operands.append(x)
        subscripts.append("".join(labels))
    result = "b" + (subscripts[0][1:] + subscripts[1][1:]).replace("z", "")
    y = einsum(g, f"{','.join(subscripts)}->{result}", *operands)
    return g.expand(y, 1) if y.rank == 1 else y


def _keeps_any(g: Builder) -> bool:
    """In Keras 2 a step must be valid in every operand."""
    return not layer_of(g).is_keras_2


@lowers("MergeMasks")
def merge_masks(g: Builder, masks: Masks) -> Array:
    kind = ops.LogicalOr() if _keeps_any(g) else ops.LogicalAnd()
    return reduce(lambda a, b: g.add(kind, a, b), filter(None, masks))


@lowers("ConcatenateMasks")
def concatenate_masks(g: Builder, inputs: Sequence[Array], masks: Masks, *, axis: int) -> Array:
    """A mask lacks the last axis of its tensor. Every step of a tensor without a mask is valid."""
    rank, steps = inputs[0].rank, []
    for x, mask in zip(inputs, masks, strict=True):
        if mask is None:
            mask = g.fill(g.sizes(x)[:-1], np.True_, BOOL)
        elif mask.rank == rank:
            mask = g.reduce(ops.ReduceAny if _keeps_any(g) else ops.ReduceAll, mask, [-1])
        steps.append(mask)
    return merge_masks(g, steps) if axis % rank == rank - 1 else g.concat(steps, axis % rank)
