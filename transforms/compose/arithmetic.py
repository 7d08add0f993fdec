"""Arithmetic that takes more than one builtin."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.halves import HALVES


def reciprocal_root(g: Builder, x: Array) -> Array:
    """XNNPACK's RSQRT gives NaN for 0, so POW serves unless an epsilon keeps 0 away."""
    match x.producer:
        case Operator(ops.Add() | ops.Maximum(), terms) if any((term.scalar() or 0) > 0 for term in terms):
            return g.add(ops.Rsqrt(), x)
    return g.add(ops.Pow(), x, -0.5) if g.keeps_infinities else g.add(ops.Rsqrt(), x)


def floor_div(g: Builder, a: Array, b: Array) -> Array:
    """The float kernel fails on a zero divisor, and divides in double, so that its `1 // 0.1` is 9."""
    return g.add(ops.Floor(), g.div(a, b)) if a.dtype.kind == "f" or a.dtype in HALVES else g.add(ops.FloorDiv(), a, b)


def truncate_div(g: Builder, a: Array, b: Array) -> Array:
    quotient = g.div(a, b)
    if a.dtype.kind in "iu":
        return quotient
    return g.where(g.less(quotient, 0), g.add(ops.Ceil(), quotient), g.add(ops.Floor(), quotient))


def truncate_mod(g: Builder, a: Array, b: Array) -> Array:
    if a.dtype.kind in "iu":
        return g.sub(a, g.mul(g.div(a, b), b))
    return g.mul(g.add(ops.Sign(), a), g.add(ops.FloorMod(), g.add(ops.Abs(), a), g.add(ops.Abs(), b)))


def round_away(g: Builder, x: Array) -> Array:
    """Halves go away from zero. Adding a whole half would itself round, just below one and for large odd numbers."""
    almost_half = np.nextafter(np.array(0.5, x.dtype), np.array(0, x.dtype))
    return g.mul(g.add(ops.Sign(), x), g.add(ops.Floor(), g.plus(g.add(ops.Abs(), x), almost_half)))


def with_bias(g: Builder, x: Array, bias: Array | None) -> Array:
    return x if bias is None else g.plus(x, bias)
