"""Orders operators for the lowest peak of live activations."""

from __future__ import annotations

from bisect import insort
from collections.abc import Sequence
from typing import NamedTuple

from toco_py.model import Graph, Operator
from toco_py.transforms.targets.micro.overheads import scratch_bytes
from toco_py.transforms.targets.micro.sharing import aligned, arena_bytes, reusable

_MOST_PARTIAL_SCHEDULES = 60_000  # over all steps
_MOST_OPERATORS = 20_000  # the sets take memory in proportion to the square of this
_MOST_CHOICES = 12  # of the operators that are ready, the earliest are tried


class _Step(NamedTuple):
    """A linked list, so that schedules share their beginnings."""

    operator: int
    previous: _Step | None


class _Partial(NamedTuple):
    peak: int
    live: int
    ready: list[int]  # in order
    last: _Step | None


class _Operand(NamedTuple):
    size: int
    readers: int
    is_reusable: bool  # the result can take its place


class _Costs(NamedTuple):
    """Sets of operators are bit masks."""

    needs: int  # the operators that must run before this one
    written: int
    kept: int  # of the written bytes, those that something reads
    scratch: int
    operands: list[_Operand]


def schedule(graph: Graph) -> list[Operator]:
    """A dynamic program over the sets of operators that have run. It is exact while those sets fit into its beam."""
    order = list(graph)
    if len(order) > _MOST_OPERATORS:
        return order
    before = _predecessors(order)
    followers: list[list[int]] = [[] for _ in order]
    for index, earlier in enumerate(before):
        for each in earlier:
            followers[each].append(index)
    table = _cost_table(order, before)
    # No schedule does better than its largest operator, so peaks below that need not be told apart.
    floor = max((max(each.written, sum(x.size for x in each.operands)) for each in table), default=0)
    live = sum(aligned(arena_bytes(x)) for x in graph.inputs if x.uses)
    ready = [index for index, earlier in enumerate(before) if not earlier]
    beam = {0: _Partial(floor, live, ready, None)}
    width = max(_MOST_PARTIAL_SCHEDULES // (len(order) * _MOST_CHOICES + 1), 1)
    for _ in order:
        extended = sorted(_extend(beam, table).items(), key=lambda item: (item[1].peak, item[1].live))
        beam = {done: _with_followers(each, done, table, followers) for done, each in extended[:width]}
    (best,) = beam.values()
    chosen, step = [], best.last
    while step:
        chosen.append(order[step.operator])
        step = step.previous
    return chosen[::-1]


def _extend(beam: dict[int, _Partial], table: list[_Costs]) -> dict[int, _Partial]:
    """The best schedule for each set that has one operator more. Each still lists what was ready before that."""
    extended: dict[int, _Partial] = {}
    for done_before, (peak, live, ready, last) in beam.items():
        for index in ready[:_MOST_CHOICES]:
            done, costs = done_before | 1 << index, table[index]
            freed = [x for x in costs.operands if x.readers & done == x.readers]
            written = 0 if any(x.is_reusable for x in freed) else costs.written
            new_peak = max(peak, live + written + costs.scratch)
            if done in extended and new_peak >= extended[done].peak:
                continue
            new_live = live + costs.kept - sum(x.size for x in freed)
            extended[done] = _Partial(new_peak, new_live, ready, _Step(index, last))
    return extended


def _with_followers(partial: _Partial, done: int, table: list[_Costs], followers: list[list[int]]) -> _Partial:
    """Brings the ready operators up to date. There may be thousands, so this waits until the beam is chosen."""
    assert partial.last
    ready = list(partial.ready)
    ready.remove(partial.last.operator)
    for each in followers[partial.last.operator]:
        if table[each].needs & done == table[each].needs:
            insort(ready, each)
    return partial._replace(ready=ready)


def _predecessors(order: list[Operator]) -> list[list[int]]:
    before: list[list[int]] = []
    last_stateful: list[int] = []
    for op in order:
        earlier = [x.producer.index for x in op.inputs if x.producer]
        if op.kind.is_stateful or any(x.is_variable for x in op.inputs):
            earlier, last_stateful = earlier + last_stateful, [op.index]
        before.append(sorted(set(earlier)))
    return before


def _cost_table(order: list[Operator], before: list[list[int]]) -> list[_Costs]:
    caller = len(order)  # it reads the outputs after the last step
    arrays = dict.fromkeys(x for op in order for x in op.inputs if arena_bytes(x))
    readers = {x: sum(1 << (caller if user.index < 0 else user.index) for user in x.users) for x in arrays}
    table = []
    for op, earlier in zip(order, before, strict=True):
        table.append(
            _Costs(
                needs=sum(1 << index for index in earlier),
                written=sum(aligned(arena_bytes(y)) for y in op.outputs),
                kept=sum(aligned(arena_bytes(y)) for y in op.outputs if y.uses),
                scratch=sum(map(aligned, scratch_bytes(op))),
                operands=[
                    _Operand(aligned(arena_bytes(x)), readers[x], x in reusable(op))
                    for x in dict.fromkeys(op.inputs)
                    if x in readers
                ],
            )
        )
    return table


def apply_order(graph: Graph, order: Sequence[Operator]) -> None:
    for step, op in enumerate(order):
        op.order = (step,)
    graph.sort()
