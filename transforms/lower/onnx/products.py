"""Matrix products and determinants."""

from __future__ import annotations

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.elimination import eliminated
from toco_py.transforms.compose.products import matmul, matrix_product
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32
from toco_py.transforms.resolve.lowering import Lowering

lowers("MatMul")(matmul)


@lowers("Gemm")
def gemm(
    g: Lowering,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if a.dtype.kind != "f" and not (alpha.is_integer() and beta.is_integer()):
        raise NodeError("it scales integers by a fraction. Cast them to float32")
    g.assume(a, None, None)
    product = matrix_product(g, a, b, bool(transA), bool(transB))
    product = product if alpha == 1 else g.mul(product, alpha)
    if c is None or beta == 0:
        return product
    return g.plus(product, c if beta == 1 else g.mul(c, beta))


@lowers("GroupedMatMul")
def grouped_matmul(
    g: Lowering, x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    groups = as_int32(g, groups)
    rows = g.add(ops.BatchMatMul(adj_y=bool(transB)), g.expand(x, 1, 1), g.gather(weights, groups))
    return g.plus(g.squeeze(rows, 2), g.gather(bias, groups)) if bias else g.squeeze(rows, 2)


@lowers("Einsum")
def einstein_sum(g: Lowering, *operands: Array, equation: str) -> Array:
    return einsum(g, equation, *operands)


@lowers("Det")
def determinant(g: Lowering, matrices: Array) -> Array:
    return g.reduce(ops.ReduceProd, eliminated(g, matrices)[1], [-1])
