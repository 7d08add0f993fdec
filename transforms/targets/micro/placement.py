"""Packs blocks, each of which needs some bytes during some steps, into a small arena."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_MOST_ROUNDS = 400
_MOST_COMPARISONS = 600_000  # of two blocks, over all rounds
_CHANCE_OF_OWN_MOVE = 0.6  # otherwise a neighbour of the block that ends too high moves
_CHANCE_OF_WORSE_STEP = 0.05  # to leave a local minimum


class Extent(NamedTuple):
    """Bytes `start` to `stop` of a block are in use from step `first` through step `last`."""

    first: int
    last: int
    start: int
    stop: int


Block = Sequence[Extent]


class _Conflict(NamedTuple):
    """A block may not start strictly between these two distances from the offset of block `other`."""

    other: int
    low: int
    high: int


class _Packing(NamedTuple):
    size: int
    excess: int  # the bytes by which blocks end above the goal, summed
    offsets: list[int]


def coinciding(spans: Sequence[tuple[int, ...]]) -> Iterator[tuple[int, int]]:
    """The pairs of positions whose spans, which start with a first and a last step, share a step."""
    active: list[int] = []
    for index in sorted(range(len(spans)), key=spans.__getitem__):
        active = [other for other in active if spans[other][1] >= spans[index][0]]
        yield from ((other, index) for other in active)
        active.append(index)


def bytes_in_use(blocks: Iterable[Block], steps: int) -> list[int]:
    """For each step. No packing is smaller than the largest of these."""
    totals = [0] * steps
    for block in blocks:
        reached: dict[int, int] = {}
        for first, last, start, stop in sorted(block, key=lambda extent: extent.start):
            for step in range(first, last + 1):
                lowest = max(start, reached.get(step, 0))
                if stop > lowest:
                    totals[step] += stop - lowest
                    reached[step] = stop
    return totals


def pack(blocks: Sequence[Block], goal: int) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size. It stops searching at `goal` bytes.

    First fit, with the largest block first. A local search then moves blocks that end too high forward in that order.
    """
    sizes = [max(extent.stop for extent in block) for block in blocks]
    conflicts = _conflicts(blocks)
    indices = range(len(blocks))

    def packing(offsets: list[int]) -> _Packing:
        ends = [offset + size for offset, size in zip(offsets, sizes, strict=True)]
        return _Packing(max(ends, default=0), sum(end - goal for end in ends if end > goal), offsets)

    areas = [sum((last - first + 1) * (stop - start) for first, last, start, stop in block) for block in blocks]
    first_orders = [
        sorted(indices, key=lambda index: -sizes[index]),
        sorted(indices, key=lambda index: (-sizes[index], -index)),
        sorted(indices, key=lambda index: -areas[index]),
    ]
    best, order = min((packing(_first_fit(order, conflicts)), order) for order in first_orders)
    current, rng = best, random.Random(0)
    for _ in range(min(_MOST_ROUNDS, _MOST_COMPARISONS // (1 + sum(map(len, conflicts))))):
        if best.size <= goal:
            break
        too_high = rng.choice([index for index in indices if current.offsets[index] + sizes[index] > goal])
        neighbours = [conflict.other for conflict in conflicts[too_high]] or [too_high]
        moved = too_high if rng.random() < _CHANCE_OF_OWN_MOVE else rng.choice(neighbours)
        overtaken = rng.choice(neighbours)
        new_order = [index for index in order if index != moved]
        new_order.insert(rng.randint(0, order.index(overtaken)), moved)
        placed = packing(_refit(new_order, conflicts, current.offsets, moved))
        if placed.excess <= current.excess or rng.random() < _CHANCE_OF_WORSE_STEP:
            current, order = placed, new_order
        best = min(best, placed)
    return best.offsets, best.size


def greedy_size(extents: Sequence[Extent]) -> int:
    """The size that TFLite Micro's own planner reaches: the largest first, and of equal ones the last."""
    order = sorted(range(len(extents)), key=lambda index: (-extents[index].stop, -index))
    offsets = _first_fit(order, _conflicts([[extent] for extent in extents]))
    return max((offset + extent.stop for offset, extent in zip(offsets, extents, strict=True)), default=0)


def _first_fit(order: Sequence[int], conflicts: Sequence[Sequence[_Conflict]]) -> list[int]:
    """Gives each block in turn the lowest offset that is free."""
    offsets = [-1] * len(order)
    for index in order:
        offsets[index] = _lowest_free(conflicts[index], offsets)
    return offsets


def _refit(order: Sequence[int], conflicts: Sequence[Sequence[_Conflict]], before: list[int], moved: int) -> list[int]:
    """The same, from the offsets before one block moved in the order. A block stays unless a neighbour has moved."""
    offsets = [-1] * len(order)
    disturbed = {moved}.union(conflict.other for conflict in conflicts[moved])
    for index in order:
        offsets[index] = _lowest_free(conflicts[index], offsets) if index in disturbed else before[index]
        if offsets[index] != before[index]:
            disturbed.update(conflict.other for conflict in conflicts[index])
    return offsets


def _lowest_free(conflicts: Sequence[_Conflict], offsets: list[int]) -> int:
    """Blocks that have no place yet are at -1."""
    taken = [(at + low, at + high) for other, low, high in conflicts if (at := offsets[other]) >= 0]
    offset = 0
    for low, high in sorted(taken):
        if low >= offset:
            break
        offset = max(offset, high)
    return offset


def _conflicts(blocks: Sequence[Block]) -> list[list[_Conflict]]:
    owners = [index for index, block in enumerate(blocks) for _ in block]
    extents = [extent for block in blocks for extent in block]
    found: list[list[_Conflict]] = [[] for _ in blocks]
    for i, j in coinciding(extents):
        if owners[i] != owners[j]:
            low, high = extents[j].start - extents[i].stop, extents[j].stop - extents[i].start
            found[owners[i]].append(_Conflict(owners[j], low, high))
            found[owners[j]].append(_Conflict(owners[i], -high, -low))
    return list(map(_merged, found))


def _merged(conflicts: list[_Conflict]) -> list[_Conflict]:
    """Overlapping conflicts with one block become one."""
    merged: list[_Conflict] = []
    for each in sorted(conflicts):
        if merged and merged[-1].other == each.other and each.low < merged[-1].high:
            merged[-1] = _Conflict(each.other, merged[-1].low, max(each.high, merged[-1].high))
        else:
            merged.append(each)
    return merged
