"""Folds scales and shifts by constants into the layer next to them."""

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.schema.dtypes import ABSENT, FLOAT32
from toco_py.transforms.driver import transformation

_SHAREABLE_BYTES = 1024  # weights this small may be copied to take different scales


class Affine(NamedTuple):
    """`x * scale + shift`, where one of the two is None."""

    x: Array
    scale: np.ndarray | None
    shift: np.ndarray | None


def as_affine(op: Operator | None) -> Affine | None:
    """A float operator with one finite constant operand that does not change the other's shape."""
    if op is None or not isinstance(op.kind, ops.Arithmetic) or op.output.dtype != FLOAT32:
        return None
    a, b = op.inputs
    x, constant = (b, a) if a.is_constant else (a, b)
    if x.is_constant or not constant.is_constant or x.shape != op.output.shape:
        return None
    value = weights.compact(constant.data)
    if not np.isfinite(value).all():
        return None
    match op.kind:
        case ops.Add():
            return Affine(x, None, value)
        case ops.Mul():
            return Affine(x, value, None)
        case ops.Sub():
            return Affine(x, None, -value) if x is a else Affine(x, np.array(-1, FLOAT32), value)
    return Affine(x, 1 / value, None) if x is a and np.abs(value).min(initial=1) > 1e-30 else None


def is_per_channel(value: np.ndarray | None) -> bool:
    """Whether a constant varies along the last axis only."""
    return value is None or value.size == 1 or value.size == value.shape[-1]


def float_layer(op: Operator | None) -> ops.Layer | None:
    """The kind of a layer on floats whose bias is constant."""
    if op is None or not isinstance(op.kind, ops.Layer) or op.output.dtype != FLOAT32:
        return None
    return op.kind if op.inputs[-1].is_constant and isinstance(op.output.shape[-1], int) else None


def bias_of(layer: Operator) -> np.ndarray:
    bias = layer.inputs[-1]
    return np.zeros(layer.output.shape[-1], FLOAT32) if bias.dtype == ABSENT else bias.data  # type: ignore[arg-type]


def can_rescale(filters: Array) -> bool:
    """Scaling shared weights would store them twice."""
    is_private = filters.has_one_use or (filters.is_constant and filters.base.nbytes <= _SHAREABLE_BYTES)
    return filters.is_constant and filters.dtype == FLOAT32 and is_private


@transformation(ops.Arithmetic)
def fuse_into_preceding_layer(graph: Graph, op_index: int) -> bool:
    """Needs a layer without activation whose result nothing else reads, and constants that are per channel."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Arithmetic)
    if not any(x.has_one_use and float_layer(x.producer) for x in op.inputs):
        return False
    affine = as_affine(op)
    if not affine or not is_per_channel(affine.scale) or not is_per_channel(affine.shift):
        return False
    layer = affine.x.producer
    if not layer or not (kind := float_layer(layer)) or kind.fused_activation_function:
        return False
    inputs, bias = list(layer.inputs), bias_of(layer)
    if affine.scale is not None:
        if not can_rescale(inputs[1]):
            return False
        trailing = [1] * (inputs[1].rank - 1 - kind.channel_axis)
        inputs[1] = graph.copy_constant(inputs[1], affine.scale.reshape(-1, *trailing))
        bias = bias * affine.scale.reshape(-1)
    inputs[-1] = graph.constant(bias if affine.shift is None else bias + affine.shift.reshape(-1))
    fused = kind.but(fused_activation_function=op.kind.fused_activation_function)
    return graph.replace(op_index, graph.add_operator(fused, inputs, layer.origin).output)
