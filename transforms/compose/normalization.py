"""Normalisation, by given statistics or by an array's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder

_MOST_SCALED_MEAN = 64  # a larger one would cancel against the scaled input, and take digits with it


def normalize(
    g: Builder, x: Array, mean: Array, variance: Array, scale: Array | None, shift: Array, *, epsilon: float
) -> Array:
    """One multiply and one add, which a layer before or after can absorb if the statistics are constant."""
    factor = g.add(ops.Rsqrt(), g.plus(variance, epsilon))
    factor = factor if scale is None else g.mul(factor, scale)
    scaled_mean = g.mul(mean, factor)
    if mean.is_constant and not (scaled_mean.is_constant and (np.abs(scaled_mean.data) > _MOST_SCALED_MEAN).any()):
        return g.plus(g.mul(x, factor), g.sub(shift, scaled_mean))
    return g.plus(g.mul(g.sub(x, mean), factor), shift)


class Standardized(NamedTuple):
    values: Array  # with mean 0 and variance 1
    mean: Array
    inverse_deviation: Array


def standardized(g: Builder, x: Array, axes: Sequence[int], epsilon: float) -> Standardized:
    mean = g.reduce(ops.Mean, x, axes, keep_dims=True)
    centered = g.sub(x, mean)
    factor = inverse_root_mean_square(g, centered, axes, epsilon)
    return Standardized(g.mul(centered, factor), mean, factor)


def inverse_root_mean_square(g: Builder, x: Array, axes: Sequence[int], epsilon: float) -> Array:
    mean_square = g.reduce(ops.Mean, g.add(ops.Square(), x), axes, keep_dims=True)
    return g.add(ops.Rsqrt(), g.plus(mean_square, epsilon))
