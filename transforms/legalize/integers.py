"""Exact compositions for the integer kernels that TFLite lacks."""

from functools import reduce

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import FLOAT32, FLOAT64, INT16, INT32, INT64, UINT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.check import missing_dtype
from toco_py.transforms.match import made_by


@transformation(ops.Builtin)
def compose_integer_kernel(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    dtype = missing_dtype(op)
    if dtype is None or dtype.kind not in "iu":
        return False
    if isinstance(op.kind, ops.Unpack):
        parts = g.split(op.inputs[0], op.kind.num, op.kind.axis)
        return graph.replace(op_index, *(g.squeeze(part, op.kind.axis) for part in parts))
    result = _composition(g, op)
    return result is not None and graph.replace(op_index, result)


@transformation(ops.Cast)
def divide_without_float64(graph: Graph, op_index: int) -> bool:
    """TensorFlow's `/` on int32 gives float64. Needs that quotient cast to float32, or rounded to an integer.

    Float64 never rounds such a quotient across a whole number, so integer division gives the same.
    """
    op, g = graph[op_index], Builder(graph)
    rounding = made_by(op.inputs[0], (ops.Floor, ops.Ceil))
    division = made_by((rounding or op).inputs[0], ops.Div)
    if not division or division.output.dtype != FLOAT64:
        return False
    a, b = (_as_int32(g, x) for x in division.inputs)
    if not a or not b:
        return False
    if op.output.dtype == FLOAT32 and not rounding:
        return graph.replace(op_index, g.div(g.cast(a, FLOAT32), g.cast(b, FLOAT32)))
    if op.output.dtype.kind != "i" and not (b.is_constant and b.data.all()):  # a float would show a zero divisor
        return False
    if not rounding:
        return op.output.dtype.kind == "i" and graph.replace(op_index, g.cast(g.div(a, b), op.output.dtype))
    quotient = g.add(ops.FloorDiv(), a, b)
    if isinstance(rounding.kind, ops.Ceil):
        quotient = g.plus(quotient, g.cast(g.add(ops.NotEqual(), g.mul(quotient, b), a), INT32))
    return graph.replace(op_index, g.cast(quotient, op.output.dtype))


def _as_int32(g: Builder, x: Array) -> Array | None:
    if x.is_constant:
        is_whole = (np.abs(x.data) < 2**31).all() and (x.data == np.rint(x.data)).all()
        return g.constant(x.data, INT32) if is_whole else None
    cast = made_by(x, ops.Cast)
    return g.cast(cast.inputs[0], INT32) if cast and np.can_cast(cast.inputs[0].dtype, INT32) else None


def _composition(g: Builder, op: Operator) -> Array | None:
    match op:
        case Operator(ops.Clamp(bounds=(low, high)), [x]):
            positive = x if x.dtype.kind == "u" else g.maximum(x, int(low))
            return positive if high == np.inf else g.minimum(positive, int(high))
        case Operator(ops.Square(), [x]):
            return g.mul(x, x)
        case Operator(ops.Abs(), [x]):
            return x if x.dtype.kind == "u" else g.maximum(x, g.add(ops.Neg(), x))
        case Operator(ops.Sign(), [x]):
            return g.minimum(x if x.dtype.kind == "u" else g.maximum(x, -1), 1)
        case Operator(ops.SquaredDifference(), [a, b]):
            return g.add(ops.Square(), g.sub(a, b))
        case Operator(ops.AddN(), terms):
            return reduce(g.plus, terms)
        case Operator(ops.Div() | ops.FloorDiv(), [a, b]) if a.dtype in (INT64, UINT32):
            is_floored = isinstance(op.kind, ops.FloorDiv)
            return g.cast(_quotient(g, g.cast(a, INT64), g.cast(b, INT64), is_floored), a.dtype)
        case Operator(ops.Pow(), [x, power]) if (exponent := power.scalar()) and x.known_shape == op.output.known_shape:
            return g.power(x, int(exponent)) if exponent > 0 else None
        case Operator(ops.BitwiseXor() as kind, [a, b]) if a.dtype.itemsize == 8:
            halves = (g.add(ops.Bitcast(to=INT32), x) for x in (a, b))
            return g.add(ops.Bitcast(to=a.dtype), g.add(kind, *halves))
        case Operator(ops.ResizeNearestNeighbor() as kind, [x, size]):  # it only copies, so pieces will do
            *image, channels = g.sizes(x)
            pieces = x.dtype.itemsize // INT16.itemsize
            y = g.add(kind, g.reshape(g.add(ops.Bitcast(to=INT16), x), [*image, g.product([channels, pieces])]), size)
            return g.add(ops.Bitcast(to=x.dtype), g.reshape(y, [*g.sizes(y)[:3], channels, pieces]))
        case Operator(ops.ArgExtremum() as kind, [x, axis]):
            extremum = ops.ReduceMax if isinstance(kind, ops.ArgMax) else ops.ReduceMin
            is_best = g.equal(x, g.add(extremum(keep_dims=True), x, axis))
            return g.add(ops.ArgMax(output_type=kind.output_type), is_best, axis)
        case Operator(ops.BatchMatMul() as kind, [a, b]):
            rows = g.expand(g.move_axis(a, -1, -2) if kind.adj_x else a, -2)
            columns = g.expand(b if kind.adj_y else g.move_axis(b, -1, -2), -3)
            return g.reduce(ops.Sum, g.mul(rows, columns), [-1])
        case Operator(ops.UnsortedSegmentSum(), [x, ids, count]):
            rows = g.expand(g.maximum(g.plus(ids, 1), 0), -1)  # row 0 takes what is dropped
            sums = g.add(ops.ScatterNd(), rows, x, g.vector([g.plus(_scalar(g, count), 1), *g.sizes(x)[ids.rank :]]))
            return g.slice(sums, 0, 1, None)
        case Operator(ops.UnsortedSegmentMax() | ops.UnsortedSegmentMin() as kind, [x, ids, count]):
            is_max = isinstance(kind, ops.UnsortedSegmentMax)
            segments = g.expand(g.range(_scalar(g, count)), *[-1] * x.rank)
            is_member = g.equal(g.expand(ids, *[-1] * (x.rank - ids.rank)), segments)
            spread = g.where(is_member, x, ops.extreme(x.dtype, highest=not is_max))
            return g.reduce(ops.ReduceMax if is_max else ops.ReduceMin, spread, range(1, ids.rank + 1))
    return None


def _scalar(g: Builder, count: Array) -> Array:
    return g.cast(g.reshape(count, []), INT32)


def _quotient(g: Builder, a: Array, b: Array, is_floored: bool) -> Array:
    """Takes off the remainder, then divides what is left in float32 three times, gaining 22 bits each time."""
    remainder, divisor = g.add(ops.FloorMod(), a, b), g.cast(b, FLOAT32)
    if not is_floored:
        is_past_zero = g.less(g.mul(g.cast(a, FLOAT32), g.cast(remainder, FLOAT32)), 0)
        remainder = g.where(is_past_zero, g.sub(remainder, b), remainder)

    def estimate(dividend: Array) -> Array:
        return g.cast(g.add(ops.Round(), g.div(dividend, divisor)), INT64)

    multiple, quotient = g.sub(a, remainder), estimate(g.sub(g.cast(a, FLOAT32), g.cast(remainder, FLOAT32)))
    for _ in range(2):
        quotient = g.plus(quotient, estimate(g.cast(g.sub(multiple, g.mul(quotient, b)), FLOAT32)))
    return quotient
