"""Chooses which operators to run in stripes, and where the stripes end, to meet a limit on activations."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from toco_py.model import Array, Model, Operator, costs
from toco_py.transforms.targets.micro.arena import arena_size
from toco_py.transforms.targets.micro.kernels import can_cut
from toco_py.transforms.targets.micro.overheads import bookkeeping_bytes, scratch_bytes
from toco_py.transforms.targets.micro.plan import bytes_by_step, plan_memory
from toco_py.transforms.targets.micro.rows import height, row_bytes, row_map
from toco_py.transforms.targets.micro.sharing import aligned, arena_bytes, arena_lifetimes, reusable
from toco_py.transforms.targets.micro.stripes import Region, StripeWriter, has_aligned_rows

_LONGEST_REGION = 48
_MOST_WIDENINGS = 3  # narrower places that are tried on each side of the steps that do not fit
_MOST_TRIALS, FEW_TRIALS = 24, 6
_BISECTIONS = 3
_LARGEST_CUT = 8  # a region's budget falls by at most the limit over this, from one trial to the next
_MULTIPLY_ADD = 1 << 22  # costs count bytes of bookkeeping, and this many for a multiply-add, so that those come first
_CUTTING_BYTES = 450  # of bookkeeping, for the slices, pad and concatenation around a window in one stripe
_UNREACHABLE = np.iinfo(np.int64).max // 2


class Split(NamedTuple):
    """Steps `start` to `stop` of the schedule run in stripes that end at these marks."""

    start: int
    stop: int
    region: Region
    marks: tuple[int, ...]
    cost: int
    peak: int

    def __str__(self) -> str:
        count = self.stop - self.start
        return f"{count} operator{'s' if count > 1 else ''} into {len(self.marks) - 1} stripes"


class Outcome(NamedTuple):
    """The bytes that the graph needs with some splits."""

    activations: int
    arena: int
    tops: list[int]  # how high each split's arrays reach


class _Estimate:
    """The memory of a region's stripe between any two marks, and what a stripe's end at each mark costs.

    `other_bytes` are those of arrays that are alive throughout, and that the region does not touch.
    """

    def __init__(self, region: Region, other_bytes: int, needed_later: list[Array]) -> None:
        self.region = region
        self.cheapest = cache(self._cheapest)
        steps = {op: step for step, op in enumerate(region.maps)}
        # Each count of rows is a term for the stripe's start plus one for its end.
        self._terms = np.zeros((2, len(steps), region.marks + 1), np.int64)
        windows = sum(bool((rows.reads_from != rows.reads_to).any()) for rows in region.maps.values())
        self.costs = np.full(region.marks + 1, bookkeeping_bytes(steps) + _CUTTING_BYTES * windows, np.int64)
        self.costs[-1] = _CUTTING_BYTES  # one stripe takes the place of the operators themselves
        for x in region.inputs:
            last = steps[region.readers[x][-1]]
            if x in needed_later or not has_aligned_rows(x):
                other_bytes += arena_bytes(x)
            else:
                self._hold(x, slice(last + 1), height(x) - region.needed[x], 0)
                self._hold(x, slice(last + 1, None), 0, height(x) - region.needed[x])
        for op, step in steps.items():
            self._count(op, step, steps)
        self.peaks = (self._terms[0][:, :, None] + self._terms[1][:, None, :]).max(0) + other_bytes
        # Pieces that cannot be made in their final place are there twice while they are joined.
        twice = sum(arena_bytes(y) * (1 if has_aligned_rows(y) else 2) for y in region.outputs)
        self.peaks[:, -1] = np.maximum(self.peaks[:, -1], twice + other_bytes)

    def _hold(self, x: Array, steps: slice | int, at_start: np.ndarray | int, at_end: np.ndarray | int) -> None:
        """During these steps, `at_start[a] + at_end[b]` rows of `x` are alive in a stripe from mark a to mark b."""
        self._terms[0, steps] += at_start * row_bytes(x)
        self._terms[1, steps] += at_end * row_bytes(x)

    def _count(self, op: Operator, step: int, steps: dict[Operator, int]) -> None:
        region, y = self.region, op.output
        rows, done = region.maps[op], region.done[y]
        top, bottom = rows.makes_from[done], np.where(done > 0, rows.makes_to[done], 0)
        wasted = np.where((done > 0) & (done < height(y)), bottom - top, 0)
        self.costs += wasted * (costs.multiply_adds(op) // height(y)) * _MULTIPLY_ADD
        self._terms[:, step] += np.array([-top, bottom]) * sum(scratch_bytes(op)) // height(y)

        freed = [x for x in rows.operands if x.producer in steps and region.readers[x][-1] is op]
        works_in_place = any(x in freed and x not in region.outputs for x in reusable(op))
        if not works_in_place:
            self._hold(y, step, -top, bottom)
        for x in rows.operands:
            first, stop = rows.reads_from[done], rows.reads_to[done]
            is_larger = row_bytes(x) * height(x) > row_bytes(y) * height(y)
            if (rows.is_padded and x not in freed) or not has_aligned_rows(x):
                self._hold(x, step, -first, stop + 1)
            elif rows.is_padded and is_larger:  # the peak is then in the PAD
                self._hold(x, step, -first, stop + 1)
                self._hold(y, step, top, -bottom)
        self._count_kept_rows(y, step, steps)

    def _count_kept_rows(self, y: Array, step: int, steps: dict[Operator, int]) -> None:
        """The rows of a result that wait to be joined, or for a later operator or stripe to read them."""
        region, done = self.region, self.region.done[y]
        if y in region.outputs:
            self._hold(y, slice(step + 1), done, 0)
            self._hold(y, slice(step + 1, None), 0, done)
        if y in region.readers:
            needed, last = region.needed[y], steps[region.readers[y][-1]]
            self._hold(y, slice(step + 1), done - needed, 0)
            self._hold(y, slice(step + 1, last + 1), -needed, done)
            self._hold(y, slice(last, None), 0, done - needed)

    def _cheapest(self, budget: int) -> tuple[tuple[int, ...], int, int] | None:
        """The marks, cost and peak of the cheapest stripes within the budget; of equally cheap ones, the smallest."""
        fits = np.triu(self.peaks <= budget, 1)
        if not fits[0].any() or not fits[:, -1].any():
            return None
        count = len(self.costs)
        cost, peak, previous = np.full(count, _UNREACHABLE), np.zeros(count, np.int64), np.zeros(count, np.int64)
        cost[0] = 0
        for mark in range(count - 1):
            if cost[mark] < _UNREACHABLE:
                new_cost, new_peak = cost[mark] + self.costs, np.maximum(peak[mark], self.peaks[mark])
                better = fits[mark] & ((new_cost < cost) | ((new_cost == cost) & (new_peak < peak)))
                cost[better], peak[better], previous[better] = new_cost[better], new_peak[better], mark
        if cost[-1] == _UNREACHABLE:
            return None
        marks = [count - 1]
        while marks[-1]:
            marks.append(int(previous[marks[-1]]))
        return tuple(marks[::-1]), int(cost[-1]), int(peak[-1])


class SplitSearch:
    def __init__(self, model: Model, order: list[Operator]) -> None:
        self.model, self.order = model, order
        self.graph = graph = model.graphs[0]
        self.in_use = bytes_by_step(graph, order)
        self.lifetimes = arena_lifetimes(graph, order)
        self.maps = {
            may_pad: [row_map(op, may_pad) if all(map(can_cut, (*op.inputs, *op.outputs))) else None for op in order]
            for may_pad in (True, False)
        }
        changes = [0] * (len(order) + 2)
        for x, (first, last) in self.lifetimes.items():
            changes[first + 1 if x.producer else 0] += aligned(arena_bytes(x))
            changes[last + 2 if graph.sink in x.users else last + 1] -= aligned(arena_bytes(x))
        self.live_before = list(accumulate(changes))  # bytes, for each step
        self._estimates: dict[tuple[int, int], list[_Estimate]] = {}
        self.tried: dict[tuple[Split, ...], Outcome] = {}

    def within(self, limit: int, trials: int = _MOST_TRIALS) -> Outcome | None:
        """Packing loses bytes that the estimates do not foresee, so a region that sticks out gets a smaller budget."""
        budgets: dict[Region, int] = {}
        for _ in range(trials):
            splits = self._cheapest(limit, budgets)
            if splits is None:
                return None
            size, _, tops = outcome = self.outcome(splits)
            if size <= limit or not splits:
                return outcome if size <= limit else None
            too_high = [split for split, top in zip(splits, tops, strict=True) if top > limit] or splits
            budgets.update((split.region, split.peak - min(size - limit, limit // _LARGEST_CUT)) for split in too_high)
        return None

    def minimize(self) -> None:
        """Bisects on the estimates for a bound, then on real plans. What it tries does not depend on the limit."""
        low, high = 0, max(self.in_use)
        while high - low > max(high // 100, 1):
            middle = (low + high) // 2
            low, high = (middle, high) if self._cheapest(middle, {}) is None else (low, middle)
        low, high = high, min(self.outcome(splits).activations for splits in ((), self._cheapest(high, {}) or ()))
        if high <= low:
            return
        for _ in range(_BISECTIONS):
            middle = (low + high) // 2
            low, high = (low, middle) if self.within(middle, FEW_TRIALS) else (middle, high)

    def _cheapest(self, limit: int, budgets: dict[Region, int]) -> tuple[Split, ...] | None:
        """The shortest path through the schedule, on which a step that does not fit must lie in a region."""
        best: dict[int, tuple[int, tuple[Split, ...]]] = {0: (0, ())}
        for start in range(len(self.order)):
            if start not in best:
                continue
            cost, splits = best[start]
            paths = [(start + 1, cost, splits)] if self.in_use[start] <= limit else []
            for stop in self._stops(start, limit):
                for estimate in self._estimate(start, stop):
                    if found := estimate.cheapest(budgets.get(estimate.region, limit)):
                        split = Split(start, stop, estimate.region, *found)
                        paths.append((stop, cost + split.cost, (*splits, split)))
            for stop, total, chosen in paths:
                if stop not in best or total < best[stop][0]:
                    best[stop] = total, chosen
        return best[len(self.order)][1] if len(self.order) in best else None

    def _stops(self, start: int, budget: int) -> Iterator[int]:
        """A region reaches beyond the steps that do not fit only to end, or to start, at a narrower place."""
        narrowest, widenings, exceeds_budget = budget + 1, 0, False
        for step in range(start, min(start + _LONGEST_REGION, len(self.order))):
            if self.maps[False][step] is None:
                return
            after = self.live_before[step + 1]
            if self.in_use[step] > budget:
                narrowest, widenings, exceeds_budget = budget + 1, 0, True
            if not exceeds_budget and after <= self.live_before[start]:
                return
            if exceeds_budget and after < narrowest and widenings < _MOST_WIDENINGS:
                narrowest, widenings = after, widenings + 1
                yield step + 1

    def _estimate(self, start: int, stop: int) -> list[_Estimate]:
        """With the convolutions padded, which wastes no arithmetic, and without, which can need less memory."""
        if (start, stop) not in self._estimates:
            estimates = self._estimates[start, stop] = []
            for may_pad, maps in self.maps.items():
                chosen = {op: rows for op, rows in zip(self.order[start:stop], maps[start:stop], strict=True) if rows}
                if may_pad and not any(rows.is_padded for rows in chosen.values()):
                    continue
                if (region := Region(chosen)).is_closed():
                    needed_later = [
                        x for x in region.inputs if self.lifetimes[x][1] >= stop or self.graph.sink in x.users
                    ]
                    other_bytes = self.live_before[start] - sum(aligned(arena_bytes(x)) for x in region.inputs)
                    estimates.append(_Estimate(region, other_bytes, needed_later))
        return self._estimates[start, stop]

    def outcome(self, splits: tuple[Split, ...]) -> Outcome:
        """Plans the graph with these splits, and takes them out again."""
        if splits not in self.tried:
            order, writers = self.write(splits)
            _, offsets, size = plan_memory(self.graph, order)
            touched = ([x for op in each.order for x in (*op.inputs, op.output) if x in offsets] for each in writers)
            tops = [max(offsets[x] + arena_bytes(x) for x in arrays) for arrays in touched]
            self.tried[splits] = Outcome(size, arena_size(self.model, size, order).total, tops)
            for writer in writers:
                for old, new in writer.results.items():
                    self.graph.redirect(new, old)
            for writer in writers:
                for op in writer.order:
                    self.graph.remove(op)
        return self.tried[splits]

    def write(self, splits: tuple[Split, ...]) -> tuple[list[Operator], list[StripeWriter]]:
        order = list(self.order)
        writers = [StripeWriter(self.graph, split.region, split.marks) for split in splits]
        for split, writer in reversed(list(zip(splits, writers, strict=True))):
            order[split.start : split.stop] = writer.order
            for old, new in writer.results.items():
                self.graph.redirect(old, new)
        return order, writers
