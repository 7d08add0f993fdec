"""Computes on sizes in int32, where a source has them in int64. The casts move until they meet their inverses."""

import math

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator
from toco_py.schema.dtypes import INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by

_LONG_AXIS = 2**24  # what a size counts for, in a bound on a value that is computed from it
_MOST_STEPS_UPSTREAM = 8
_SELECTING = (
    ops.Reshaping,
    ops.Transpose,
    ops.Slice,
    ops.StridedSlice,
    ops.Gather,
    ops.Concatenation,
    ops.Pack,
    ops.BroadcastTo,
)
_MODULAR = (*_SELECTING, ops.Additive, ops.Mul)  # the low bits of a result follow from those of the operands
_BOUNDED = (*_MODULAR, ops.Extremum, ops.Div, ops.FloorDiv, ops.FloorMod, ops.SelectV2, ops.Range)


def _values_of(op: Operator) -> list[Array]:
    """The operands that are not conditions, indices or axes."""
    if isinstance(op.kind, ops.SelectV2):
        return op.inputs[1:]
    takes_all = isinstance(op.kind, ops.Concatenation | ops.Pack | ops.Binary | ops.Range)
    return op.inputs if takes_all else [op.inputs[0]]


def _bound_of_element(value: Dim) -> float:
    if isinstance(value, int):
        return abs(value)
    is_one_size = len(value.atoms) == 1 and value.atoms[0] > 0
    return abs(value.coefficient) * _LONG_AXIS + abs(value.offset) if is_one_size else math.inf


def _bound(x: Array, steps: int) -> float:
    """On the magnitude of the elements. It is infinite unless they follow from sizes."""
    if x.is_constant:
        return max(-int(x.data.min(initial=0)), int(x.data.max(initial=0)))
    if x.elements is not None and (bound := max(map(_bound_of_element, x.elements.flat), default=0)) < math.inf:
        return bound
    op = made_by(x, _BOUNDED) if steps else None
    return _bound_of_result(op, _values_of(op), steps - 1) if op else math.inf


def _bound_of_result(op: Operator, values: list[Array], steps: int) -> float:
    bounds = []
    for x in values if isinstance(op.kind, ops.Binary) else dict.fromkeys(values):
        bounds.append(_bound(x, steps))
        if bounds[-1] > LARGEST_INT32:
            return math.inf
    if isinstance(op.kind, ops.Mul):
        return math.prod(bounds)
    return sum(bounds) if isinstance(op.kind, ops.Additive) else max(bounds)


def _before_widening(x: Array) -> Array | None:
    cast = made_by(x, ops.Cast) if x.dtype == INT64 else None
    return cast.inputs[0] if cast and cast.inputs[0].dtype == INT32 else None


def _applied_to(g: Builder, op: Operator, values: list[Array]) -> Array:
    """The operator's result, with these in the place of `_values_of`."""
    conditions = op.inputs[:1] if isinstance(op.kind, ops.SelectV2) else []
    result = g.add(op.kind, *conditions, *values, *op.inputs[len(conditions) + len(values) :])
    if not result.is_constant:
        result.known_shape = op.output.known_shape
    return result


@transformation(*_BOUNDED, ops.Comparison, ops.Cast)
def widen_sizes_last(graph: Graph, op_index: int) -> bool:
    """Needs int64 operands that were int32 sizes, or positions up to those, and a result that fits too."""
    op = graph[op_index]
    if op.inputs[-1 if isinstance(op.kind, ops.SelectV2) else 0].dtype != INT64:
        return False
    g, values = Builder(graph), _values_of(op)
    narrow = [x if x.is_constant else _before_widening(x) for x in values]
    if None in narrow or all(x.is_constant for x in values):
        return False
    operands = list(filter(None, narrow))
    if _bound_of_result(op, operands, _MOST_STEPS_UPSTREAM) > LARGEST_INT32:
        return False
    if isinstance(op.kind, ops.Cast):
        return graph.replace(op_index, g.cast(operands[0], op.kind.to))
    result = _applied_to(g, op, [g.cast(x, INT32) for x in operands])
    return graph.replace(op_index, g.cast(result, op.output.dtype))


def _is_modular_in_int32s(x: Array, steps: int) -> bool:
    """Whether it is a short vector that is added, multiplied and selected from int32s."""
    if x.is_constant or _before_widening(x):
        return True
    op = made_by(x, _MODULAR) if steps and x.elements is not None else None
    if not op:
        return False
    return all(_is_modular_in_int32s(y, steps - 1) for y in dict.fromkeys(_values_of(op)))


@transformation(ops.Cast)
def narrow_sizes_first(graph: Graph, op_index: int) -> bool:
    """Needs a cast to int32 of such a vector. It keeps only the low bits, so no size can be too large for this."""
    op, g = graph[op_index], Builder(graph)
    (x,) = op.inputs
    if (x.dtype, op.output.dtype) != (INT64, INT32) or not (step := made_by(x, _MODULAR)):
        return False
    if not _is_modular_in_int32s(x, _MOST_STEPS_UPSTREAM):
        return False
    operands = [_before_widening(y) or g.cast(y, INT32) for y in _values_of(step)]
    return graph.replace(op_index, _applied_to(g, step, operands))
