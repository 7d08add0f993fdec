"""Guesses, from a model's own constants, where the values of its inputs lie."""

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator


class Range(NamedTuple):
    """The ends broadcast to an input's shape."""

    low: np.ndarray | float
    high: np.ndarray | float


def by_normalization(x: Array) -> Range | None:
    """What the constant scales and shifts at the start of the model bring to between -1 and 1."""
    steps, _ = _leading_steps(x)
    return _undone(steps, np.zeros(()), np.ones(())) if steps else None


def by_first_layer(x: Array) -> Range | None:
    """Where a first dense layer gives sums of about 1 in size. A normalization may have been folded into it."""
    steps, end = _leading_steps(x)
    for op in end.users:
        if isinstance(op.kind, ops.FullyConnected) and _is_float_constant(op.inputs[1]):
            weights, bias = op.inputs[1].data.astype(float), op.inputs[-1]
            if not weights.size or not np.isfinite(weights).all():
                return None
            norms = np.sqrt(np.square(weights).mean(0) * weights.shape[1])
            spread = 1 / np.where(norms > 0, norms, 1)
            offsets = bias.data if len(op.inputs) > 2 and _is_float_constant(bias) else np.zeros(len(weights))
            center = np.linalg.lstsq(weights * spread, -offsets, rcond=None)[0] * spread
            return _undone(steps, center, spread)
    return None


def _is_float_constant(x: Array) -> bool:
    return x.is_constant and x.dtype.kind == "f"


def _leading_steps(x: Array) -> tuple[list[Operator], Array]:
    """The scales and shifts that an input goes through, and the array that they end in."""
    steps = []
    while len(readers := [op for op in x.users if not isinstance(op.kind, ops.Measuring)]) == 1:
        (op,) = readers
        if _is_affine(op, x):
            steps.append(op)
        elif not isinstance(op.kind, ops.Cast | ops.Reshape | ops.ExpandDims) or op.inputs[0] is not x:
            break
        x = op.output
    return steps, x


def _is_affine(op: Operator, x: Array) -> bool:
    if not isinstance(op.kind, ops.Add | ops.Sub | ops.Mul | ops.Div):
        return False
    divides_by_input = isinstance(op.kind, ops.Div) and op.inputs[1] is x
    return any(map(_is_float_constant, op.inputs)) and not divides_by_input


def _undone(steps: list[Operator], center: np.ndarray, spread: np.ndarray) -> Range | None:
    """The values of the input that `steps` bring to `center`, give or take `spread`."""
    with np.errstate(all="ignore"):
        for op in reversed(steps):
            a, b = op.inputs
            constant = (a if a.is_constant else b).data.astype(float)
            try:
                center, spread, constant = np.broadcast_arrays(center, spread, constant)
            except ValueError:  # a reshape lies between the steps
                return None
            match op.kind:
                case ops.Add():
                    center = center - constant
                case ops.Sub():
                    center = constant - center if a.is_constant else center + constant
                case ops.Mul():
                    center, spread = center / constant, spread / np.abs(constant)
                case ops.Div():
                    center, spread = center * constant, spread * np.abs(constant)
        is_finite = np.abs(center) + spread < np.finfo(np.float32).max
        return Range(np.where(is_finite, center - spread, -1), np.where(is_finite, center + spread, 1))
