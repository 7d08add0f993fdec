"""Matrix products."""

from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, DType
from toco_py.transforms.compose.complex_numbers import conjugate
from toco_py.transforms.compose.products import matrix_product
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("MatMul", "SparseMatMul")
def matmul(g: Lowering, a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    g.assume(b, None, None)
    g.assume(a, None, None if transpose_a else b.shape[transpose_b])
    if g.op == "SparseMatMul":
        a, b = g.cast(a, FLOAT32), g.cast(b, FLOAT32)
    return matrix_product(g, a, b, transpose_a, transpose_b)


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(g: Lowering, a: Array, b: Array, *, adj_x: bool, adj_y: bool, Tout: DType | None = None) -> Array:
    a, b = conjugate(g, a) if adj_x else a, conjugate(g, b) if adj_y else b
    if Tout is not None:
        a, b = g.cast(a, Tout), g.cast(b, Tout)
    return matrix_product(g, a, b, adj_x, adj_y)


@lowers("Einsum", "XlaEinsum")
def einstein_sum(g: Lowering, *inputs: Array, equation: str) -> Array:
    from toco_py.transforms.compose.einsum import einsum

    return einsum(g, equation, *inputs)
