"""Matrix products."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder


def matrix_product(g: Builder, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    kind = ops.BatchMatMul(adj_x=transpose_a, adj_y=transpose_b)
    product = as_dense_layer(g, kind, a, b) or g.add(kind, a, b)
    if a.shape[-1 - transpose_a] == 0:  # XNNPACK rejects a product over nothing
        return g.zeros(g.sizes(product), a.dtype)
    return product


def matmul(g: Builder, a: Array, b: Array) -> Array:
    """As in NumPy, a vector is a row on the left, and a column on the right."""
    product = matrix_product(g, g.expand(a, 0) if a.rank == 1 else a, g.expand(b, 1) if b.rank == 1 else b)
    added = [axis for axis, x in ((product.rank - 2, a), (product.rank - 1, b)) if x.rank == 1]
    return g.squeeze(product, *added)


def as_dense_layer(g: Builder, kind: ops.BatchMatMul, *operands: Array) -> Array | None:
    x, matrix = operands
    if not matrix.is_constant or matrix.dtype != FLOAT32 or x.dtype != FLOAT32 or not 2 <= matrix.rank <= x.rank:
        return None
    if math.prod(matrix.base.shape[:-2]) != 1 or not matrix.base.size:
        return None
    kind.infer(x, matrix)  # refuses shapes that do not fit, in the user's terms
    weights = matrix.data.reshape(matrix.base.shape[-2:])
    return g.dense(g.move_axis(x, -1, -2) if kind.adj_x else x, g.constant(weights if kind.adj_y else weights.T))
