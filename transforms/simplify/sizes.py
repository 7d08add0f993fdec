"""Computes on sizes in int32, where a source has them in int64. The casts sink until they meet their inverses."""

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator
from toco_py.schema.dtypes import INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by

_LARGEST_NUMBER = 2**24  # of the terms and factors that sizes meet
_MOST_STEPS_UPSTREAM = 6
_JOINS = (ops.Concatenation, ops.Pack, ops.Binary)
# A result is no larger than the sum of the operands.
_KEEP_VALUES_SMALL = (ops.Mover, ops.Additive, ops.Extremum, ops.Div, ops.FloorDiv, ops.FloorMod, ops.SelectV2)


def _is_small(value: Dim) -> bool:
    """A number, or sizes times and plus numbers."""
    if isinstance(value, int):
        return abs(value) <= _LARGEST_NUMBER
    return value.atoms[0] > 0 and max(abs(value.coefficient), abs(value.offset)) <= _LARGEST_NUMBER


def _values_of(op: Operator) -> list[Array]:
    """The operands that are not conditions, indices or axes."""
    assert isinstance(op.kind, ops.Builtin)
    if isinstance(op.kind, ops.SelectV2):
        return op.inputs[1:]
    return op.inputs if isinstance(op.kind, (*_JOINS, ops.Range)) else [op.inputs[op.kind.data_input]]


def _follows_from_sizes(x: Array, steps: int = _MOST_STEPS_UPSTREAM) -> bool:
    if x.is_constant:
        return not x.base.size or max(-int(x.data.min()), int(x.data.max())) <= _LARGEST_NUMBER
    if x.elements is not None and all(map(_is_small, x.elements.flat)):
        return True
    op = made_by(x, (ops.Range, *_KEEP_VALUES_SMALL)) if steps else None
    return op is not None and all(_follows_from_sizes(y, steps - 1) for y in _values_of(op))


def _before_widening(x: Array) -> Array | None:
    cast = made_by(x, ops.Cast) if x.dtype == INT64 else None
    return cast.inputs[0] if cast and cast.inputs[0].dtype == INT32 else None


@transformation(*_KEEP_VALUES_SMALL, ops.Mul, ops.Comparison, ops.Cast)
def compute_sizes_in_32_bits(graph: Graph, op_index: int) -> bool:
    """Needs int64 operands that were int32 sizes, or positions up to those, and a result that surely fits too."""
    op = graph[op_index]
    if op.inputs[-1 if isinstance(op.kind, ops.SelectV2) else 0].dtype != INT64 or len(op.outputs) != 1:
        return False
    if isinstance(op.kind, ops.PadV2 | ops.DynamicUpdateSlice):
        return False
    g, values = Builder(graph), _values_of(op)
    computed = {x: _before_widening(x) for x in values if not x.is_constant}
    if not computed or not all(x and _follows_from_sizes(x) for x in computed.values()):
        return False
    if not all(_follows_from_sizes(x) for x in values if x.is_constant):
        return False
    if isinstance(op.kind, ops.Mul) and not (op.output.elements is not None and _follows_from_sizes(op.output)):
        return False
    narrow = {x: computed.get(x) or g.constant(x.data, INT32) for x in values}
    if isinstance(op.kind, ops.Cast):
        return graph.replace(op_index, g.cast(narrow[values[0]], op.kind.to))
    result = g.add(op.kind, *(narrow.get(x, x) for x in op.inputs))
    if not result.is_constant:
        result.known_shape = op.output.known_shape
    return graph.replace(op_index, g.cast(result, op.output.dtype))
