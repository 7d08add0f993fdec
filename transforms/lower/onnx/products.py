"""Matrix products and determinants."""

from __future__ import annotations

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.elimination import eliminated
from toco_py.transforms.compose.products import matrix_product
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32
from toco_py.transforms.resolve.lowering import Lowering


@lowers("MatMul")
def matmul(g: Builder, a: Array, b: Array) -> Array:
    """A vector is a row on the left, and a column on the right."""
    product = matrix_product(g, g.expand(a, 0) if a.rank == 1 else a, g.expand(b, 1) if b.rank == 1 else b)
    added = [axis for axis, x in ((product.rank - 2, a), (product.rank - 1, b)) if x.rank == 1]
    return g.squeeze(product, *added)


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
    """More than two operands are contracted from the left."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = ("..." if "..." in left else "") + "".join(once)
    subscripts = left.split(",")
    x, labels = operands[0], subscripts[0]
    for position in range(1, len(operands) - 1):
        pair, later = f"{labels},{subscripts[position]}", "".join([*subscripts[position + 1 :], result])
        kept = "".join(label for label in dict.fromkeys(pair) if label.isalpha() and label in later)
        labels = ("..." if "..." in pair else "") + kept
        x = einsum(g, f"{pair}->{labels}", x, operands[position])
    if len(operands) == 1:
        return einsum(g, f"{left}->{result}", x)
    return einsum(g, f"{labels},{','.join(subscripts[len(operands) - 1 :])}->{result}", x, operands[-1])


@lowers("Det")
def determinant(g: Lowering, matrices: Array) -> Array:
    return g.reduce(ops.ReduceProd, eliminated(g, matrices)[1], [-1])
