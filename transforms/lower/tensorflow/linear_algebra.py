"""Inverses, determinants, solvers and Cholesky factors, one column at a time."""

import math

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.elimination import eliminated, line_of
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.compose.loops import repeat
from toco_py.transforms.compose.matrices import band
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def _identity(g: Builder, like: Array) -> Array:
    return g.add(ops.MatrixDiag(), g.fill([g.dim(like, -1)], 1, like.dtype))


def _solve(g: Lowering, matrix: Array, right: Array, adjoint: bool = False) -> Array:
    matrix = g.move_axis(matrix, -1, -2) if adjoint else matrix
    if matrix.is_constant and matrix.dtype.kind == "f" and np.linalg.slogdet(matrix.data).sign.all():
        return g.add(ops.BatchMatMul(), g.constant(np.linalg.inv(matrix.data.astype(float)), matrix.dtype), right)
    if matrix.shape[:-2] != right.shape[:-2]:
        batch = g.add(ops.BroadcastArgs(), *(g.vector(g.sizes(x)[:-2]) for x in (matrix, right)))
        matrix, right = (g.broadcast_to(x, g.concat([batch, g.vector(g.sizes(x)[-2:])], 0)) for x in (matrix, right))
    return g.slice(eliminated(g, g.concat([matrix, right], -1))[0], -1, g.dim(matrix, -1), None)


@lowers("MatrixInverse")
@in_float32
def inverse(g: Lowering, matrix: Array, *, adjoint: bool) -> Array:
    return _solve(g, matrix, _identity(g, matrix), adjoint)


@lowers("MatrixSolve", "MatrixTriangularSolve")
@in_float32
def solve(g: Lowering, matrix: Array, right: Array, *, adjoint: bool, lower: bool | None = None) -> Array:
    if lower is not None:
        matrix = band(g, matrix, -1, 0) if lower else band(g, matrix, 0, -1)
    return _solve(g, matrix, right, adjoint)


@lowers("MatrixSolveLs")
def least_squares(g: Lowering, matrix: Array, right: Array, ridge: Array, *, fast: bool) -> Array:
    """By the normal equations, as TensorFlow's fast method is."""
    if not fast:
        raise NodeError("only its fast method has a TFLite form. Export it with fast=True")
    rows, columns = (static_size(size, "the size of the matrix") for size in matrix.shape[-2:])
    is_tall, transposed_times = rows >= columns, ops.BatchMatMul(adj_x=True)
    gram = g.add(ops.BatchMatMul(adj_x=is_tall, adj_y=not is_tall), matrix, matrix)
    gram = g.plus(gram, g.mul(_identity(g, gram), g.cast(ridge, matrix.dtype)))
    if is_tall:
        return _solve(g, gram, g.add(transposed_times, matrix, right))
    return g.add(transposed_times, matrix, _solve(g, gram, right))


@lowers("MatrixDeterminant", "LogMatrixDeterminant")
@in_float32
def determinant(g: Lowering, matrix: Array) -> list[Array]:
    pivots = eliminated(g, matrix)[1]
    if g.op == "MatrixDeterminant":
        return [g.reduce(ops.ReduceProd, pivots, [-1])]
    sign = g.reduce(ops.ReduceProd, g.add(ops.Sign(), pivots), [-1])
    logarithm = g.reduce(ops.Sum, g.add(ops.Log(), g.add(ops.Abs(), pivots)), [-1])
    return [sign, g.where(g.equal(sign, 0), -math.inf, logarithm)]


@lowers("Cholesky")
@in_float32
def cholesky(g: Lowering, matrix: Array) -> Array:
    def step(b: Builder, index: Array, rest: Array) -> list[Array]:
        """Finished columns hold the factor, and the others what is left to factor."""
        places = b.range(b.dim(rest, -1))
        column = line_of(b, rest, index, -1)
        column = b.div(column, b.add(ops.Sqrt(), line_of(b, column, index, -2)))
        column = b.where(b.expand(b.at_most(index, places), 1), column, 0)
        return [b.where(b.equal(places, index), column, b.sub(rest, b.mul(column, b.move_axis(column, -1, -2))))]

    return repeat(g, g.dim(matrix, -1), step, [matrix])[0]
