"""Gauss-Jordan elimination, one column at a time."""

from __future__ import annotations

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.loops import repeat


def line_of(g: Builder, matrices: Array, index: Array, axis: int) -> Array:
    """One row or column, which keeps its axis."""
    return g.gather(matrices, g.expand(index, 0), axis)


def _eliminate(g: Builder, index: Array, system: Array, pivots: Array) -> list[Array]:
    """One step of Gauss-Jordan elimination with partial pivoting. A pivot is negated for each exchange of rows."""
    rows = g.range(g.dim(system, -2))
    is_current, column = g.equal(rows, index), g.gather(system, index, -1)
    sizes = g.where(g.less(rows, index), -1, g.add(ops.Abs(), column))
    best = g.expand(g.add(ops.ArgMax(output_type=INT32), sizes, sizes.rank - 1), -1)
    order = g.where(is_current, best, g.where(g.equal(rows, best), index, rows))
    system = g.add(ops.Gather(axis=system.rank - 2, batch_dims=system.rank - 2), system, order)
    row = line_of(g, system, index, -2)
    pivot = line_of(g, row, index, -1)
    row = g.div(row, g.where(g.equal(pivot, 0), 1, pivot))  # a singular matrix still has a determinant
    system = g.where(g.expand(is_current, 1), row, g.sub(system, g.mul(line_of(g, system, index, -1), row)))
    pivot = g.squeeze(pivot, -1)
    return [system, g.where(is_current, g.where(g.equal(best, index), pivot, g.add(ops.Neg(), pivot)), pivots)]


def eliminated(g: Builder, system: Array) -> list[Array]:
    """The reduced system, and pivots whose product is the determinant."""
    if system.dtype.kind == "c":
        raise NodeError("TFLite cannot factor complex matrices. Write each as a real one of twice the size")
    return repeat(g, g.dim(system, -2), _eliminate, [system, g.zeros(g.sizes(system)[:-1], system.dtype)])
