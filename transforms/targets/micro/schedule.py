"""Orders operators for the lowest peak of live activations."""

from collections.abc import Sequence
from typing import NamedTuple

from toco_py.model import Graph, Operator
from toco_py.transforms.targets.micro.overheads import scratch_bytes
from toco_py.transforms.targets.micro.sharing import aligned, arena_bytes, reusable

_WORK = 60_000  # partial schedules kept, over all steps
_MOST_OPERATORS = 20_000  # the sets take memory in proportion to the square of this
_MOST_CHOICES = 12  # of the operators that are ready, the earliest are tried


class _Partial(NamedTuple):
    peak: int
    live: int
    ready: tuple[int, ...]
    steps: tuple[object, ...]  # the last operator's index, and the steps before it


class _Costs(NamedTuple):
    """Sets of operators are bit masks."""

    needs: int  # the operators that must run before this one
    written: int
    kept: int  # of the written bytes, those that something reads
    scratch: int
    operands: list[tuple[int, int, bool]]  # bytes, readers, and whether the result can take its place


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
    # No schedule does better than its greediest operator, so peaks below that need not be told apart.
    floor = max((max(each.written, sum(size for size, _, _ in each.operands)) for each in table), default=0)
    live = sum(aligned(arena_bytes(x)) for x in graph.inputs if x.uses)
    beam = {0: _Partial(floor, live, tuple(index for index, earlier in enumerate(before) if not earlier), ())}
    width = max(_WORK // (len(order) * _MOST_CHOICES + 1), 1)
    for _ in order:
        extended: dict[int, _Partial] = {}
        for done, (peak, live, ready, steps) in beam.items():
            for position, index in enumerate(ready[:_MOST_CHOICES]):
                now, costs = done | 1 << index, table[index]
                dying = [
                    (size, is_reusable) for size, readers, is_reusable in costs.operands if readers & now == readers
                ]
                written = 0 if any(is_reusable for _, is_reusable in dying) else costs.written
                high = max(peak, live + written + costs.scratch)
                if now not in extended or high < extended[now].peak:
                    freed = [each for each in followers[index] if table[each].needs & now == table[each].needs]
                    waiting = tuple(sorted((*ready[:position], *ready[position + 1 :], *freed)))
                    left = live + costs.kept - sum(size for size, _ in dying)
                    extended[now] = _Partial(high, left, waiting, (index, steps))
        beam = dict(sorted(extended.items(), key=lambda item: item[1][:2])[:width])
    (best,) = beam.values()
    chosen, rest = [], best.steps
    while rest:
        chosen.append(order[rest[0]])  # type: ignore[call-overload]
        rest = rest[1]  # type: ignore[assignment]
    return chosen[::-1]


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
    never = len(order)  # stands for the caller, who reads the outputs after the last step
    arrays = dict.fromkeys(x for op in order for x in op.inputs if arena_bytes(x))
    readers = {x: sum(1 << (never if user.index < 0 else user.index) for user in x.users) for x in arrays}
    table = []
    for op, earlier in zip(order, before, strict=True):
        table.append(
            _Costs(
                needs=sum(1 << index for index in earlier),
                written=sum(aligned(arena_bytes(y)) for y in op.outputs),
                kept=sum(aligned(arena_bytes(y)) for y in op.outputs if y.uses),
                scratch=sum(map(aligned, scratch_bytes(op))),
                operands=[
                    (aligned(arena_bytes(x)), readers[x], x in reusable(op))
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
