"""Chooses which operators to run in stripes, and where the stripes end, to meet a limit on activations."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Graph, Operator, costs
from toco_py.transforms.micro.kernels import can_cut, scratch_bytes
from toco_py.transforms.micro.plan import Plan, bytes_by_step, plan_memory
from toco_py.transforms.micro.rows import height, row_bytes, row_map
from toco_py.transforms.micro.sharing import aligned, arena_bytes, arena_lifetimes, overwritable
from toco_py.transforms.micro.stripes import Region, StripeWriter, has_aligned_rows

_LONGEST_REGION = 48
_MOST_WIDENINGS = 3  # narrower places that are tried on each side of the steps that do not fit
_MOST_TRIALS = 8
_MULTIPLY_ADD = 1 << 16  # costs count added operators, and this many for a multiply-add, so that those come first
_NEVER = np.iinfo(np.int64).max // 2


class Split(NamedTuple):
    """Steps `start` to `stop` of the schedule run in stripes that end at these marks."""

    start: int
    stop: int
    region: Region
    marks: tuple[int, ...]
    cost: int
    peak: int


class _Estimate:
    """The memory of a region's stripe between any two marks, and what a stripe's end at each mark costs."""

    def __init__(self, region: Region, bystanders: int, lasting: list[Array]) -> None:
        self.region = region
        steps = {op: step for step, op in enumerate(region.maps)}
        # Each count of rows is a term for the stripe's start plus one for its end.
        self._terms = np.zeros((2, len(steps), region.marks + 1), np.int64)
        self.costs = np.full(region.marks + 1, len(steps), np.int64)
        for x in region.inputs:
            last = steps[region.readers[x][-1]]
            if x in lasting or not has_aligned_rows(x):
                bystanders += arena_bytes(x)
            else:
                self._hold(x, slice(last + 1), height(x) - region.needed[x], 0)
                self._hold(x, slice(last + 1, None), 0, height(x) - region.needed[x])
        for op, step in steps.items():
            self._count(op, step, steps)
        self.peaks = (self._terms[0][:, :, None] + self._terms[1][:, None, :]).max(0) + bystanders
        # Pieces that cannot be made in their final place are there twice while they are joined.
        twice = sum(arena_bytes(y) * (1 if has_aligned_rows(y) else 2) for y in region.outputs)
        self.peaks[:, -1] = np.maximum(self.peaks[:, -1], twice + bystanders)

    def _hold(self, x: Array, steps: slice | int, at_start: np.ndarray | int, at_end: np.ndarray | int) -> None:
        self._terms[0, steps] += at_start * row_bytes(x)
        self._terms[1, steps] += at_end * row_bytes(x)

    def _count(self, op: Operator, step: int, steps: dict[Operator, int]) -> None:
        region, y = self.region, op.output
        rows, done = region.maps[op], region.done[y]
        top, bottom = rows.makes_from[done], np.where(done > 0, rows.makes_to[done], 0)
        wasted = np.where((done > 0) & (done < height(y)), bottom - top, 0)
        self.costs += wasted * (costs.multiply_adds(op) // height(y)) * _MULTIPLY_ADD
        self._terms[:, step] += np.array([-top, bottom]) * sum(scratch_bytes(op)) // height(y)

        reusable = op.inputs[:1] if isinstance(op.kind, ops.Reshaping) else overwritable(op)
        if not any(x.producer in steps and x not in region.outputs and region.readers[x][-1] is op for x in reusable):
            self._hold(y, step, -top, bottom)
        for x in rows.operands:
            first, stop = rows.reads_from[done], rows.reads_to[done]
            is_freed = x.producer in steps and region.readers[x][-1] is op
            is_larger = row_bytes(x) * height(x) > row_bytes(y) * height(y)
            if (rows.is_padded and not is_freed) or not has_aligned_rows(x):
                self._hold(x, step, -first, stop + 1)
            elif rows.is_padded and is_larger:  # the peak is then in the PAD
                self._hold(x, step, -first, stop + 1)
                self._hold(y, step, top, -bottom)
        if y in region.outputs:
            self._hold(y, slice(step + 1), done, 0)
            self._hold(y, slice(step + 1, None), 0, done)
        if y in region.readers:
            needed, last = region.needed[y], steps[region.readers[y][-1]]
            self._hold(y, slice(step + 1), done - needed, 0)
            self._hold(y, slice(step + 1, last + 1), -needed, done)
            self._hold(y, slice(last, None), 0, done - needed)

    def cheapest(self, budget: int) -> tuple[tuple[int, ...], int, int] | None:
        """The marks, cost and peak of the cheapest stripes within the budget; of equally cheap ones, the smallest."""
        fits = np.triu(self.peaks <= budget, 1)
        if not fits[0].any() or not fits[:, -1].any():
            return None
        count = len(self.costs)
        cost, peak, previous = np.full(count, _NEVER), np.zeros(count, np.int64), np.zeros(count, np.int64)
        cost[0] = 0
        for mark in range(count - 1):
            if cost[mark] < _NEVER:
                new_cost, new_peak = cost[mark] + self.costs, np.maximum(peak[mark], self.peaks[mark])
                better = fits[mark] & ((new_cost < cost) | ((new_cost == cost) & (new_peak < peak)))
                cost[better], peak[better], previous[better] = new_cost[better], new_peak[better], mark
        if cost[-1] == _NEVER:
            return None
        marks = [count - 1]
        while marks[-1]:
            marks.append(int(previous[marks[-1]]))
        return tuple(marks[::-1]), int(cost[-1]), int(peak[-1])


class _Search:
    def __init__(self, graph: Graph, order: list[Operator]) -> None:
        self.graph, self.order = graph, order
        self.in_use = bytes_by_step(graph, order)
        self.lifetimes = arena_lifetimes(graph, order)
        self.maps = {
            may_pad: [row_map(op, may_pad) if all(map(can_cut, (*op.inputs, *op.outputs))) else None for op in order]
            for may_pad in (True, False)
        }
        changes = [0] * (len(order) + 2)
        for x, (first, last) in self.lifetimes.items():
            changes[first + 1 if x.producer else 0] += aligned(arena_bytes(x))
            changes[last + 1 + (graph.sink in x.users)] -= aligned(arena_bytes(x))
        self.crossing = list(accumulate(changes))  # the bytes that are alive just before each step
        self._estimates: dict[tuple[int, int], list[_Estimate]] = {}
        self._sizes: dict[tuple[Split, ...], int] = {}

    def within(self, limit: int) -> tuple[Split, ...] | None:
        """Packing loses some bytes that the estimates do not foresee, so the budget shrinks until a plan fits."""
        budget = limit
        for _ in range(_MOST_TRIALS):
            splits = self._cheapest(budget)
            if splits is None:
                return None
            if self.size(splits) <= limit:
                return splits
            whole = [size for step, size in enumerate(self.in_use) if not any(a <= step < b for a, b, *_ in splits)]
            budget = min(max([*whole, *(split.peak for split in splits)]) - 1, budget - limit // 100)
        return None

    def smallest(self) -> tuple[Split, ...]:
        """Bisects on the estimates, then plans some budgets from the least that they allow upwards."""
        low, high = 0, max(self.in_use)
        while high - low > max(high // 100, 1):
            middle = (low + high) // 2
            low, high = (middle, high) if self._cheapest(middle) is None else (low, middle)
        found = [self._cheapest(high * percent // 100) or () for percent in (120, 110, 104, 100)]
        return min([(), *found], key=self.size)

    def _cheapest(self, budget: int) -> tuple[Split, ...] | None:
        """The shortest path through the schedule, on which a step that does not fit must lie in a region."""
        best: dict[int, tuple[int, tuple[Split, ...]]] = {0: (0, ())}
        for start in range(len(self.order)):
            if start not in best:
                continue
            cost, splits = best[start]
            paths = [(start + 1, cost, splits)] * (self.in_use[start] <= budget)
            for stop in self._stops(start, budget):
                for estimate in self._estimate(start, stop):
                    if found := estimate.cheapest(budget):
                        split = Split(start, stop, estimate.region, *found)
                        paths.append((stop, cost + split.cost, (*splits, split)))
            for stop, total, chosen in paths:
                if stop not in best or total < best[stop][0]:
                    best[stop] = total, chosen
        return best[len(self.order)][1] if len(self.order) in best else None

    def _stops(self, start: int, budget: int) -> Iterator[int]:
        """A region reaches beyond the steps that do not fit only to end, or to start, at a narrower place."""
        narrowest, widenings, has_heavy_step = budget + 1, 0, False
        for step in range(start, min(start + _LONGEST_REGION, len(self.order))):
            if self.maps[False][step] is None:
                return
            after = self.crossing[step + 1]
            if self.in_use[step] > budget:
                narrowest, widenings, has_heavy_step = budget + 1, 0, True
            if not has_heavy_step and after <= self.crossing[start]:
                return
            if has_heavy_step and after < narrowest and widenings < _MOST_WIDENINGS:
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
                    lasting = [x for x in region.inputs if self.lifetimes[x][1] >= stop or self.graph.sink in x.users]
                    bystanders = self.crossing[start] - sum(aligned(arena_bytes(x)) for x in region.inputs)
                    estimates.append(_Estimate(region, bystanders, lasting))
        return self._estimates[start, stop]

    def size(self, splits: tuple[Split, ...]) -> int:
        """Plans the graph with these splits, and takes them out again."""
        if splits not in self._sizes:
            order, writers = self.write(splits)
            self._sizes[splits] = plan_memory(self.graph, order).size
            for writer in writers:
                for old, new in writer.results.items():
                    self.graph.redirect(new, old)
            for writer in writers:
                for op in writer.order:
                    self.graph.remove(op)
        return self._sizes[splits]

    def write(self, splits: tuple[Split, ...]) -> tuple[list[Operator], list[StripeWriter]]:
        order = list(self.order)
        writers = [StripeWriter(self.graph, split.region, split.marks) for split in splits]
        for split, writer in reversed(list(zip(splits, writers, strict=True))):
            order[split.start : split.stop] = writer.order
            for old, new in writer.results.items():
                self.graph.redirect(old, new)
        return order, writers


def split_to_fit(graph: Graph, order: list[Operator], limit: int) -> tuple[Plan, tuple[Split, ...]]:
    """Adds stripes to the graph. The operators that they replace go with the next sort."""
    search = _Search(graph, order)
    splits = search.within(limit)
    if splits is None:
        splits = search.smallest()
        if search.size(splits) > limit:
            raise ConversionError(
                f"the activations do not fit into {limit:,} bytes. The least that splitting reaches is"
                f" {search.size(splits):,}: pass --activation-limit {search.size(splits)}{_advice(graph)}"
            )
    return plan_memory(graph, search.write(splits)[0]), splits


def _advice(graph: Graph) -> str:
    if not any(x.quantization for op in graph for x in op.outputs):
        return ", or quantize with --quantize int8"
    has_float_input = any(x.dtype.kind == "f" for x in graph.inputs)
    return ", or add --input-type int8" if has_float_input else ", or use a smaller input"
