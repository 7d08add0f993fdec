"""Small questions that rules ask about how an array was computed."""

import math
from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator, Shape, dims, weights
from toco_py.schema.dtypes import FLOAT32, INT32

Kinds = type[Kind] | tuple[type[Kind], ...]
_SENSITIVE = (
    ops.Floor, ops.Ceil, ops.Round, ops.Sign, ops.FloorDiv, ops.FloorMod, ops.Comparison, ops.Bucketize, ops.FakeQuant,
    ops.Sin, ops.Cos,
)  # fmt: skip
# Every runtime gives the same digits for these.
_EXACT = (ops.Arithmetic, ops.Extremum, ops.Clamp, ops.Neg, ops.Abs, ops.SelectV2, ops.Mover)
_MOST_ARRAYS_SEARCHED = 16


def is_plain(op: Operator) -> bool:
    """Whether the operator computes what its kind's name says: no fused activation, and no quantized operand."""
    is_clamped = isinstance(op.kind, ops.Activated) and op.kind.fused_activation_function
    return not is_clamped and not op.inputs[0].quantization if op.inputs else True


def made_by(x: Array, kinds: Kinds) -> Operator | None:
    op = x.producer
    return op if op and isinstance(op.kind, kinds) and is_plain(op) else None


def solely_made_by(x: Array, kinds: Kinds) -> Operator | None:
    """The same, if nothing else reads `x`, so that a rewrite removes the operator."""
    op = x.producer
    return op if op and isinstance(op.kind, kinds) and x.has_one_use and is_plain(op) else None


def either_way(op: Operator) -> list[tuple[Array, Array]]:
    """The operands of a binary operator, in both orders if it commutes."""
    a, b = op.inputs
    return [(a, b), (b, a)] if isinstance(op.kind, ops.Binary) and op.kind.commutes else [(a, b)]


def with_scalar(op: Operator) -> tuple[Array, float] | None:
    """The operands of a binary operator, if the second is one repeated finite number that changes no shape."""
    for x, other in either_way(op):
        if other.is_constant and (value := other.scalar()) is not None and math.isfinite(value):
            return (x, value) if x.known_shape == op.output.known_shape and (x.known_shape or not other.rank) else None
    return None


def is_near(value: float, wanted: float, tolerance: float = 2e-6) -> bool:
    return math.isclose(value, wanted, rel_tol=tolerance)


def finite_constant(x: Array) -> np.ndarray | None:
    """A float constant's value, with size 1 where it repeats."""
    if not x.is_constant or x.dtype != FLOAT32:
        return None
    value = weights.compact(x.data)
    return value if np.isfinite(value).all() else None


def varies_along_last_axis_only(value: np.ndarray) -> bool:
    return value.size == 1 or value.size == value.shape[-1]


def constant_sizes(shape: Shape) -> list[int] | None:
    """The operand that reshapes to this shape, if a single -1 can stand for what is unknown."""
    sizes = dims.with_wildcards(shape)
    return sizes if -1 not in sizes or (sizes.count(-1) == 1 and 0 not in sizes) else None


def reshaped(graph: Graph, x: Array, shape: Shape) -> Array | None:
    """`x` in another shape of the same size, if that takes no arithmetic at run time."""
    if x.known_shape == shape:
        return x
    sizes = constant_sizes(shape)
    if sizes is None:
        return None
    result = graph.add(ops.Reshape(), x, graph.constant(sizes, INT32))
    result.known_shape = shape
    return result


def replace_by_reshape(graph: Graph, op_index: int, x: Array) -> bool:
    result = reshaped(graph, x, graph[op_index].output.shape)
    return result is not None and graph.replace(op_index, result)


def reapplied(graph: Graph, op: Operator, inputs: Sequence[Array], kind: Kind | None = None) -> Array:
    """A new operator like `op`, from the same source node."""
    return graph.add_operator(kind or op.kind, inputs, op.origin).output


def shows_last_digits(x: Array) -> bool:
    """Whether a change in the last digit of `x` can grow large: it is soon rounded, compared or taken as an angle."""
    reached = [x]
    for y in reached:
        for user in y.users:
            if isinstance(user.kind, _SENSITIVE) or (isinstance(user.kind, ops.Cast) and user.kind.to.kind != "f"):
                return True
            if isinstance(user.kind, _EXACT) and len(reached) < _MOST_ARRAYS_SEARCHED:
                reached += user.outputs
    return False
