"""Integer forms of the operators whose own kernels are lacking."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.schema.dtypes import INT16
from toco_py.transforms.quantize.grids import Grid


def _add(graph: Graph, kind: ops.Builtin, grid: Grid, *operands: Array) -> Array:
    result = graph.add(kind, *operands)
    result.quantization, result.elements = grid.quantization, None
    return result


def _stored(graph: Graph, value: int, grid: Grid) -> Array:
    constant = graph.constant(value, grid.dtype)
    constant.quantization = grid.quantization
    return constant


def widened(graph: Graph, x: Array, own: Grid, grid: Grid) -> Array:
    """TensorFlow's interpreter has no QUANTIZE from 8 bits to 16. A cast keeps the steps; a sum rescales them."""
    steps = Grid(INT16, own.scale, 0)
    cast = _add(graph, ops.Cast(to=INT16), steps, x)
    return _add(graph, ops.Add(pot_scale_int16=False), grid, cast, _stored(graph, -own.zero_point, steps))


def whole_numbers(graph: Graph, kind: ops.Floor | ops.Ceil | ops.Round, x: Array, grid: Grid) -> tuple[Array, Grid]:
    """A sum rounds its result to the grid, which can be that of the whole numbers. Just under a half makes it floor."""
    limits = np.iinfo(grid.dtype)
    if grid.scale < 1:
        middle = round(sum(grid.bounds) / 2)
        zero_point = int(np.clip((limits.min + limits.max + 1) // 2 - middle, limits.min, limits.max))
        grid = Grid(grid.dtype, 1.0, 0 if grid.dtype == INT16 else zero_point)
    half = (limits.max - limits.min + 1) // 2  # in steps
    offsets = Grid(grid.dtype, 0.5 / half, limits.min + half)
    direction = {ops.Floor: -1, ops.Round: 0, ops.Ceil: 1}[type(kind)]
    offset = _stored(graph, offsets.zero_point + direction * (half - 1), offsets)
    return _add(graph, ops.Add(pot_scale_int16=False), grid, x, offset), grid
