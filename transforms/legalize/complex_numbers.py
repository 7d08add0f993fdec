"""Complex arithmetic on real and imaginary parts. Only MUL has a complex kernel."""

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import COMPLEX64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.complex_numbers import Parts, angle_of, complex_of, complex_product, conjugate, parts_of
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.check import missing_dtype
from toco_py.transforms.legalize.dtypes import applied_to

_LINEAR = (ops.Add, ops.Sub, ops.Neg, ops.AddN, ops.Sum, ops.Mean, ops.Cumsum, ops.ScatterNd, ops.UnsortedSegmentSum)


@transformation(ops.Builtin)
def compute_on_parts(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    if missing_dtype(op) is None or op.inputs[op.kind.data_input].dtype != COMPLEX64:  # type: ignore[attr-defined]
        return False
    if not isinstance(op.kind, (*_LINEAR, ops.Equal, ops.NotEqual)):
        result = _composition(g, op)
        return result is not None and graph.replace(op_index, complex_of(g, *result))
    (real,), (imag,) = (applied_to(g, op, lambda z, side=side: parts_of(g, z)[side]) for side in (0, 1))  # type: ignore[misc]
    if isinstance(op.kind, ops.Comparison):
        both = ops.LogicalAnd() if isinstance(op.kind, ops.Equal) else ops.LogicalOr()
        return graph.replace(op_index, g.add(both, real, imag))
    return graph.replace(op_index, complex_of(g, real, imag))


def _composition(g: Builder, op: Operator) -> Parts | None:
    match op:
        case Operator(ops.Square(), [z]):
            return parts_of(g, g.mul(z, z))
        case Operator(ops.SquaredDifference(), [a, b]):
            difference = g.sub(a, b)
            return parts_of(g, g.mul(difference, conjugate(g, difference)))
        case Operator(ops.Pow(), [z, power]) if power.is_constant and (power.data == 2).all() and not power.rank:
            return parts_of(g, g.mul(z, z))
        case Operator(ops.Div(), [a, b]):
            size = g.add(ops.ComplexAbs(), b)  # dividing by it twice cannot overflow, as its square can
            c, d = (g.div(part, size) for part in parts_of(g, b))
            real, imag = complex_product(g, parts_of(g, a), (c, g.add(ops.Neg(), d)), g.mul)
            return g.div(real, size), g.div(imag, size)
        case Operator(ops.BatchMatMul() as kind, [a, b]):
            return complex_product(g, parts_of(g, a), parts_of(g, b), lambda p, q: g.add(kind, p, q))
        case Operator(ops.Exp(), [z]):
            real, imag = parts_of(g, z)
            return _polar(g, g.add(ops.Exp(), real), imag)
        case Operator(ops.Log(), [z]):
            return g.add(ops.Log(), g.add(ops.ComplexAbs(), z)), angle_of(g, z)
        case Operator(ops.Sqrt(), [z]):
            return _polar(g, g.add(ops.Sqrt(), g.add(ops.ComplexAbs(), z)), g.mul(angle_of(g, z), 0.5))
        case Operator(ops.Sign(), [z]):
            size, (real, imag) = g.add(ops.ComplexAbs(), z), parts_of(g, z)
            size = g.where(g.equal(size, 0), 1, size)
            return g.div(real, size), g.div(imag, size)
    return None


def _polar(g: Builder, size: Array, angle: Array) -> Parts:
    return g.mul(size, g.add(ops.Cos(), angle)), g.mul(size, g.add(ops.Sin(), angle))
