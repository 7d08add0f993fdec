"""For sources that spell every broadcast out. Kernels broadcast by themselves, so the repeating is put off."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, weights
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import made_by


def seed_of(g: Builder, x: Array) -> Array:
    """The smallest array at hand that broadcasts to `x`."""
    if not x.is_constant:
        repeat = made_by(x, ops.BroadcastTo)
        return repeat.inputs[0] if repeat else x
    seed = weights.compact(x.data) if x.base.size else x.data
    leading_ones = next((axis for axis, size in enumerate(seed.shape) if size != 1), seed.ndim)
    seed = seed.reshape(seed.shape[leading_ones:])
    return x if seed.shape == x.shape else g.constant(seed)


def repeated(g: Builder, seed: Array, shape: Array) -> Array:
    """`seed` in a shape that it broadcasts to. An open size of the seed is the shape's, and never a 1 that grows."""
    if seed.is_constant and shape.is_constant:  # most are, so they skip the making and folding of operators
        return g.constant(np.broadcast_to(seed.data, shape.ints()))
    wanted = shape.values()
    missing = len(wanted) - seed.rank
    if all(size != 1 or goal == 1 for size, goal in zip([1] * missing + list(seed.shape), wanted, strict=True)):
        return g.expand(seed, *[0] * missing)
    return g.broadcast_to(seed, shape)


def broadcast_along(g: Builder, x: Array, axes: Sequence[int], shape: Array) -> Array:
    """Axis `i` of `x` becomes axis `axes[i]` of the shape."""
    seed = seed_of(g, x)
    places = list(axes[x.rank - seed.rank :])
    seed = g.transpose(seed, sorted(range(seed.rank), key=places.__getitem__))
    rank = len(shape.values())
    first = min(places, default=rank)
    return repeated(g, g.expand(seed, *(axis - first for axis in range(first, rank) if axis not in places)), shape)


def on_seeds(g: Builder, function: Callable[..., Array], *operands: Array) -> Array:
    """Applies an elementwise function before the repeating. The operands are scalars, or all of one shape."""
    seeds = [seed_of(g, x) for x in operands]
    result = function(*seeds)
    rank = max(x.rank for x in operands)
    if any(seed is x and x.rank == rank for seed, x in zip(seeds, operands, strict=True)):
        return result
    whole = next(x for x in operands if x.rank == rank)
    repeat = made_by(whole, ops.BroadcastTo)
    return repeated(g, result, repeat.inputs[1] if repeat else g.shape(whole))
