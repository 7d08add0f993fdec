"""Running totals that CUMSUM cannot give."""

from __future__ import annotations

from collections.abc import Callable

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import known, trailing_ones
from toco_py.transforms.compose.loops import repeat

Combine = Callable[[Builder, Array, Array], Array]


def accumulated(
    g: Builder, x: Array, axis: int, combine: Combine, neutral: float, exclusive: bool, reverse: bool
) -> Array:
    """Running totals by any associative operation. Each round combines elements twice as far apart."""
    along = axis % x.rank

    def earlier(b: Builder, y: Array, gap: Array) -> Array:
        size = b.dim(y, along)
        source = b.plus(b.range(size), gap) if reverse else b.sub(b.range(size), gap)
        exists = b.less(source, size) if reverse else b.less(-1, source)
        moved = b.gather(y, b.where(exists, source, 0), along)
        return b.where(trailing_ones(b, exists, x.rank - along - 1), moved, neutral)

    def step(b: Builder, _: Array, y: Array, gap: Array) -> list[Array]:
        other = earlier(b, y, gap)
        return [combine(b, y, other), b.mul(gap, 2)]

    powers = [1 << power for power in range(31)]
    rounds = known(g.reduce(ops.Sum, g.cast(g.less(powers, g.dim(x, along)), INT32), [0]))
    return repeat(g, rounds, step, [earlier(g, x, g.array(1)) if exclusive else x, g.array(1)])[0]
