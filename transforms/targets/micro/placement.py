"""Packs blocks, each of which needs some bytes during some steps, into a small arena."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_MOST_ROUNDS = 400
_WORK = 600_000  # neighbours looked at, over all rounds


class Extent(NamedTuple):
    """Bytes `start` to `stop` of a block are in use from step `first` through step `last`."""

    first: int
    last: int
    start: int
    stop: int


Block = Sequence[Extent]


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

    Blocks take the lowest free place in turn, largest first. Each round then gives one that sticks out an earlier turn.
    """
    sizes = [max(extent.stop for extent in block) for block in blocks]
    clashes = _clashes(blocks)

    def place(turns: list[int]) -> tuple[tuple[int, int], list[int]]:
        offsets = [-1] * len(blocks)
        for index in turns:
            offset = 0
            for low, high in sorted(
                [(at + a, at + b) for other, a, b in clashes[index] if (at := offsets[other]) >= 0]
            ):
                if low >= offset:
                    break
                offset = max(offset, high)
            offsets[index] = offset
        ends = [offset + size for offset, size in zip(offsets, sizes, strict=True)]
        return (max(ends, default=0), sum(end - goal for end in ends if end > goal)), offsets

    indices = range(len(blocks))
    areas = [sum((last - first + 1) * (stop - start) for first, last, start, stop in block) for block in blocks]
    starts = [
        sorted(indices, key=lambda index: -sizes[index]),
        sorted(indices, key=lambda index: (-sizes[index], -index)),
        sorted(indices, key=lambda index: -areas[index]),
    ]
    best, turns = min((place(turns), turns) for turns in starts)
    current, chance = best, random.Random(0)
    for _ in range(min(_MOST_ROUNDS, _WORK // (1 + sum(map(len, clashes))))):
        if best[0][0] <= goal:
            break
        trial = list(turns)
        late = chance.choice([index for index in indices if current[1][index] + sizes[index] > goal])
        rivals = [other for other, _, _ in clashes[late]]
        moved, rival = (
            late if chance.random() < 0.6 else chance.choice(rivals or [late]),
            chance.choice(rivals or [late]),
        )
        trial.remove(moved)
        trial.insert(chance.randint(0, turns.index(rival)), moved)
        placed = place(trial)
        if placed[0][1] <= current[0][1] or chance.random() < 0.05:
            current, turns = placed, trial
        best = min(best, placed)
    return best[1], best[0][0]


def _clashes(blocks: Sequence[Block]) -> list[list[tuple[int, int, int]]]:
    """For each block: another, and two distances from that one's offset, strictly between which it may not start."""
    owners = [index for index, block in enumerate(blocks) for _ in block]
    extents = [extent for block in blocks for extent in block]
    found: list[list[tuple[int, int, int]]] = [[] for _ in blocks]
    for i, j in coinciding(extents):
        if owners[i] != owners[j]:
            low, high = extents[j].start - extents[i].stop, extents[j].stop - extents[i].start
            found[owners[i]].append((owners[j], low, high))
            found[owners[j]].append((owners[i], -high, -low))
    merged: list[list[tuple[int, int, int]]] = [[] for _ in blocks]
    for ranges, kept in zip(found, merged, strict=True):
        for other, low, high in sorted(ranges):
            if kept and kept[-1][0] == other and low < kept[-1][2]:
                kept[-1] = (other, kept[-1][1], max(high, kept[-1][2]))
            else:
                kept.append((other, low, high))
    return merged
