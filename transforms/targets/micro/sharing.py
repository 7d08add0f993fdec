"""Which arrays may lie in the same bytes of the arena, and what each step then writes."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Graph, Operator, costs

ALIGNMENT = 16
_LARGEST_GROUP = 256  # joining takes time in proportion to the members

Lifetimes = Mapping[Array, tuple[int, int]]
Group = dict[Array, int]  # arrays that are placed together, with their offsets from each other


class Link(NamedTuple):
    """An operator's result may start `shift` bytes after the start of `operand`."""

    operand: Array
    shift: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def arena_bytes(x: Array) -> int:
    """Constants stay in the file, and the runtime keeps variables apart."""
    return 0 if x.is_constant or x.is_variable else costs.array_bytes(x)


def arena_lifetimes(graph: Graph, order: Sequence[Operator]) -> Lifetimes:
    return {x: span for x, span in costs.lifetimes(graph, order).items() if arena_bytes(x)}


def copied_runs(op: Operator) -> list[Link]:
    """Where operands must lie for the operator to copy each of their bytes onto itself."""
    kind = op.kind
    if isinstance(kind, ops.Reshaping):
        return [Link(op.inputs[0], 0)]
    if isinstance(kind, ops.Slice) and op.inputs[1].is_constant:
        x, shape = op.inputs[0], costs.smallest_shape(op.output)
        whole = costs.smallest_shape(x)
        axis = next((axis for axis, size in enumerate(shape) if size > 1), len(shape))
        if shape[axis + 1 :] == whole[axis + 1 :]:
            start = sum(at * math.prod(whole[axis + 1 :]) for axis, at in enumerate(op.inputs[1].ints()))
            return [Link(x, start * x.dtype.itemsize)]
    if isinstance(kind, ops.Concatenation) and math.prod(costs.smallest_shape(op.output)[: kind.axis]) == 1:
        starts = accumulate(map(costs.array_bytes, op.inputs), initial=0)
        return [Link(x, -start) for x, start in zip(op.inputs, starts, strict=False)]
    return []


def overwritable(op: Operator) -> list[Array]:
    """The operands whose elements are each read just before the result's element at the same place is written."""
    if not isinstance(op.kind, ops.Elementwise):
        return []
    return [x for x in op.inputs if x.type == op.output.type and arena_bytes(x)]


def reusable(op: Operator) -> list[Array]:
    """The operands whose place the result can take, once nothing else needs them."""
    return op.inputs[:1] if isinstance(op.kind, ops.Reshaping) else overwritable(op)


def destroys(y: Array, x: Array, offsets: Mapping[Array, int], lifetimes: Lifetimes) -> bool:
    """Whether computing `y` changes bytes of `x` that are still needed."""
    op, step = y.producer, lifetimes[y][0]
    if x is y or not lifetimes[x][0] <= step <= lifetimes[x][1]:
        return False
    start, stop = max(offsets[x], offsets[y]), min(offsets[x] + arena_bytes(x), offsets[y] + arena_bytes(y))
    if start >= stop:
        return False
    if op is None:  # the caller writes the inputs before the first step
        return x.producer is None
    if offsets[x] == offsets[y] and x in overwritable(op):
        return lifetimes[x][1] > step or any(user.index < 0 for user in x.users)  # or it is an output
    for operand, shift in copied_runs(op):
        if offsets.get(operand) == offsets[y] - shift and offsets[operand] <= start:
            start = max(start, offsets[operand] + arena_bytes(operand))
    return start < stop


def shared_groups(order: Sequence[Operator], lifetimes: Lifetimes, copying: Container[Operator] = ()) -> list[Group]:
    """Joins all arrays that can share memory, except through the `copying` operators."""
    groups = {x: {x: 0} for x in lifetimes}
    for op in order:
        if op in copying:
            continue
        for x, shift in _worthwhile_links(op):
            if x not in groups or op.output not in groups or shift % ALIGNMENT:
                continue
            old, new = groups[x], groups[op.output]
            if old is new or len(old) + len(new) > _LARGEST_GROUP:
                continue
            move = old[x] + shift - new[op.output]
            joined = old | {y: offset + move for y, offset in new.items()}
            pairs = _coinciding_pairs(old, new, lifetimes)
            if not any(destroys(a, b, joined, lifetimes) or destroys(b, a, joined, lifetimes) for a, b in pairs):
                old.update(joined)
                groups.update(dict.fromkeys(new, old))
    return list({id(group): group for group in groups.values()}.values())


def _coinciding_pairs(old: Group, new: Group, lifetimes: Lifetimes) -> Iterator[tuple[Array, Array]]:
    for b in new:
        first, last = lifetimes[b]
        yield from [(a, b) for a in old if lifetimes[a][1] >= first and lifetimes[a][0] <= last]


def _worthwhile_links(op: Operator) -> Iterator[Link]:
    yield from (Link(x, 0) for x in overwritable(op))
    if not is_carried_over(op):
        yield from (link for link in copied_runs(op) if not is_carried_over(link.operand.producer))


def is_carried_over(op: Operator | None) -> bool:
    """Rows that one stripe keeps for the next. Sharing them would chain the stripes into one whole array again."""
    if op is None or not isinstance(op.kind, ops.Slice) or op.inputs[0].has_one_use:
        return False
    return any(
        isinstance(user.kind, ops.Concatenation) and user.inputs[0] is op.output and copied_runs(user)
        for user in op.output.users
    )
