"""Bands of matrices."""

from __future__ import annotations

from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size


def index_grid(g: Builder, rows: Size, columns: Size) -> tuple[Array, Array]:
    return g.expand(g.range(rows), 1), g.range(columns)


def band(g: Builder, x: Array, below: Size, above: Size) -> Array:
    """Zero outside so many diagonals below and above the main one. A negative number keeps all."""
    rows, columns = g.sizes(x)[-2:]
    row, column = index_grid(g, rows, columns)
    tests = [
        g.at_most(g.sub(far, g.where(g.less(width, 0), whole, width)), near)
        for far, near, width, whole in ((row, column, below, rows), (column, row, above, columns))
        if not (isinstance(width, int) and width < 0)
    ]
    if not tests:
        return x
    return g.where(tests[0] if len(tests) == 1 else g.both(*tests), x, g.zeros([], x.dtype))
