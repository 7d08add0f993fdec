"""Spells out the operators that have no kernel."""

from toco_py import ops
from toco_py.model import Graph
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation

# Least-squares fits on Chebyshev nodes, highest power first.
# log(erfc(z) / t) + z^2, as a polynomial in t = 1 / (1 + z / 2), for z from 0 to 10.
_ERFC_EXPONENT = (
    0.0800564443, -0.562047996, 1.48908688, -1.79754856, 0.8628827,
    -0.240359338, 0.440265723, 0.992849649, -1.26518567,
)  # fmt: skip
# erf(z) / z, as a polynomial in z^2, for z from -1 to 1.
_ERF_SERIES = (
    7.88249711e-05, -0.000801885499, 0.00518931194, -0.0268543288, 0.112835975,
    -0.376126269, 1.12837917,
)  # fmt: skip


@transformation(ops.Erf, ops.Erfc)
def spell_out_error_function(graph: Graph, op_index: int) -> bool:
    """Both keep their relative accuracy where they are tiny."""
    op, g = graph[op_index], Builder(graph)
    (x,) = op.inputs
    size, square = g.add(ops.Abs(), x), g.add(ops.Square(), x)
    t = g.div(2, g.plus(size, 2))
    tail = g.mul(t, g.add(ops.Exp(), g.sub(g.polynomial(t, _ERFC_EXPONENT), square)))
    is_negative = g.less(x, 0)
    if isinstance(op.kind, ops.Erfc):
        return graph.replace(op_index, g.where(is_negative, g.sub(2, tail), tail))
    far = g.where(is_negative, g.sub(tail, 1), g.sub(1, tail))
    return graph.replace(op_index, g.where(g.less(size, 1), g.mul(x, g.polynomial(square, _ERF_SERIES)), far))


@transformation(ops.GrowRows)
def spell_out_growth(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.GrowRows)
    rows, least = op.inputs
    count, *rest = g.sizes(rows)
    sizes = [g.maximum(g.sub(least, count), 0), *rest]
    extra = g.fill(sizes, op.kind.fill, rows.dtype) if op.kind.fill else g.zeros(sizes, rows.dtype)
    return graph.replace(op_index, g.concat([rows, extra], 0))
