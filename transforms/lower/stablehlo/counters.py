"""JAX keeps every index within its array. A counted loop's own index is, and loops are optimised only without that."""

from __future__ import annotations

from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator, dims
from toco_py.transforms.control_flow.hoisting import counter_steps
from toco_py.transforms.control_flow.variables import loop_of
from toco_py.transforms.match import made_by


class _Bounds(NamedTuple):
    lowest: Dim
    highest: Dim


def drop_index_guards(loop: Operator) -> None:
    """Needs a loop that counts up from a constant while it is below a size."""
    cond, body = loop_of(loop)
    test = made_by(cond.outputs[0], ops.Less)
    if not test or test.inputs[0] not in cond.inputs or (limit := _size_in(test.inputs[1])) is None:
        return
    position = cond.inputs.index(test.inputs[0])
    counter, first = body.inputs[position], loop.inputs[position]
    if counter_steps(body).get(counter) != 1 or not first.is_constant:
        return
    bounds = {counter: _Bounds(first.ints()[0], limit - 1)}
    for op in body:
        if not bounds.keys().isdisjoint(op.inputs):
            _follow(body, op, bounds)
    body.sort()


def _size_in(x: Array) -> Dim | None:
    """The value of an integer scalar, if it is a number or follows from shapes."""
    if x.dtype.kind != "i" or x.known_shape != () or not (x.is_constant or x.elements is not None):
        return None
    (value,) = x.values()
    return value if dims.follows_from_sizes(value) else None


def _follow(body: Graph, op: Operator, bounds: dict[Array, _Bounds]) -> None:
    """Bounds the operator's result, or removes it if it changes nothing."""

    def bounds_of(x: Array) -> _Bounds | None:
        size = _size_in(x)
        return bounds.get(x) or (None if size is None else _Bounds(size, size))

    if isinstance(op.kind, ops.SelectV2):  # it counts a negative index from the end
        index, test = op.inputs[2], made_by(op.inputs[0], ops.Less)
        is_guard = test and test.inputs[0] is index and test.inputs[1].scalar() == 0 and index.type == op.output.type
        if is_guard and index in bounds and _is_never_negative(bounds[index].lowest):
            body.replace(op.index, index)
        return
    if not isinstance(op.kind, ops.Additive | ops.Extremum):
        return
    a, b = map(bounds_of, op.inputs)
    if not a or not b:
        return
    if isinstance(op.kind, ops.Add):
        bounds[op.output] = _Bounds(a.lowest + b.lowest, a.highest + b.highest)
    elif isinstance(op.kind, ops.Sub):
        bounds[op.output] = _Bounds(a.lowest - b.highest, a.highest - b.lowest)
    elif _is_never_negative(a.lowest - b.highest if isinstance(op.kind, ops.Maximum) else b.lowest - a.highest):
        body.replace(op.index, op.inputs[0])


def _is_never_negative(difference: Dim) -> bool:
    return isinstance(difference, int) and difference >= 0
