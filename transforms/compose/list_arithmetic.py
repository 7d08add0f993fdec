"""Arithmetic on tensor lists, for the gradients of loops. An element that was never written counts as zeros."""

from __future__ import annotations

from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.lists import TensorList


def zeros_like_list(g: Builder, x: Array) -> Array:
    items = TensorList.of(x)
    return items._replace(rows=items.rows and g.zeros(g.shape(items.rows), items.dtype)).as_array(g)


def add_lists(g: Builder, x: Array, y: Array) -> Array:
    """The lists are equally long, and elements that both have written have one shape."""
    a, b = TensorList.of(x), TensorList.of(y)
    if a.rows is None or b.rows is None:
        return y if a.rows is None else x
    a, b = (items.truncated(g, items.used) if items.used else items for items in (a, b))
    if a.shapes or b.shapes:
        a, b = a.ragged(g), b.ragged(g)
    assert a.rows and b.rows
    if not (a.shapes and b.shapes):
        return a._replace(rows=g.plus(a.rows, b.rows)).as_array(g)
    rows = g.plus(_padded_to_hold(g, a.rows, b.rows), _padded_to_hold(g, b.rows, a.rows))
    return a._replace(rows=rows, shapes=g.maximum(a.shapes, b.shapes)).as_array(g)


def _padded_to_hold(g: Builder, rows: Array, other: Array) -> Array:
    lacks = [known(g.maximum(g.sub(g.dim(other, axis), g.dim(rows, axis)), 0)) for axis in range(1, rows.rank)]
    return g.pad(rows, [(0, 0), *((0, amount) for amount in lacks)])
