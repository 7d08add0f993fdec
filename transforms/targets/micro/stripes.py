"""Runs a sequence of operators stripe by stripe, from the top of the image to its bottom.

Each stripe takes some more rows of the inputs and computes all that follows from them. The few rows that a window
will need again are kept for the next stripe, not computed twice.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator, costs
from toco_py.schema.dtypes import INT32
from toco_py.transforms.targets.micro.kernels import MOST_JOINED
from toco_py.transforms.targets.micro.rows import RowMap, height, reach, row_axis, row_bytes, window, with_height
from toco_py.transforms.targets.micro.sharing import ALIGNMENT

_MOST_STRIPES = 32


class Region:
    """Consecutive operators, with how far each array has got at each of the marks where a stripe may end."""

    def __init__(self, maps: Mapping[Operator, RowMap]) -> None:
        self.maps = maps
        self.readers: dict[Array, list[Operator]] = {}
        for op, rows in maps.items():
            for x in rows.operands:
                self.readers.setdefault(x, []).append(op)
        self.inputs = [x for x in self.readers if x.producer not in maps]
        self.outputs = [op.output for op in maps if any(user not in maps for user in op.output.users)]
        self.marks = min(max(map(height, self.inputs)), _MOST_STRIPES)
        self.done: dict[Array, Any] = {x: np.arange(self.marks + 1) * height(x) // self.marks for x in self.inputs}
        self.needed: dict[Array, np.ndarray] = {}  # the first row that is still to be read
        for op, rows in maps.items():
            available = np.minimum.reduce([self.done[x] for x in rows.operands])
            done = self.done[op.output] = np.searchsorted(rows.reads_to[1:], available, side="right")
            for x in rows.operands:
                unread = np.where(done < height(op.output), rows.reads_from[done], height(x))
                self.needed[x] = np.minimum(self.needed.get(x, self.done[x]), unread)

    def is_closed(self) -> bool:
        """Whether no operator needs the whole of what another one computes."""
        return all(
            x in rows.operands or x.producer not in self.maps for op, rows in self.maps.items() for x in op.inputs
        )


def has_aligned_rows(x: Array) -> bool:
    """Whether the plan can leave any run of its rows where it is."""
    return x.shape[0] == 1 and row_bytes(x) % ALIGNMENT == 0


class StripeWriter:
    """Adds a region's stripes to the graph. `order` has the new operators, and `results` what replaces the outputs."""

    def __init__(self, graph: Graph, region: Region, marks: Sequence[int]) -> None:
        self.graph, self.region = graph, region
        self.order: list[Operator] = []
        self._constants: dict[tuple[tuple[int, ...], bytes], Array] = {}
        self._slices: dict[tuple[Array, int, int], Array] = {}
        self._held = {x: (0, x) for x in region.inputs}  # the rows at hand, and the number of the first
        self._pieces: dict[Array, list[Array]] = {y: [] for y in region.outputs}
        # Slices that are cut first cost nothing, and let an input's memory go stripe by stripe.
        for x in filter(has_aligned_rows, region.inputs):
            for op in region.readers[x]:
                rows, self._origin = region.maps[op], op.origin
                for first, stop in pairwise(region.done[op.output][list(marks)]):
                    if first < stop:
                        self._read(x, rows.reads_from[first], rows.reads_to[stop])
        for start, end in pairwise(marks):
            for op in region.maps:
                self._advance(op, start, end)
        self.results = {y: self._join(pieces, y) for y, pieces in self._pieces.items()}

    def _advance(self, op: Operator, start: int, end: int) -> None:
        region, y, self._origin = self.region, op.output, op.origin
        rows, first, stop = region.maps[op], int(region.done[y][start]), int(region.done[y][end])
        parts = {x: self._read(x, rows.reads_from[first], rows.reads_to[stop]) for x in rows.operands if first < stop}
        for x in rows.operands:
            if x.producer in region.maps and op is region.readers[x][-1] and x in self._held:
                self._keep(x, region.needed[x][end], region.done[x][end])
        if first == stop:
            return
        made = self._run(op, parts, first, stop)
        new = self._slice(made, first - rows.makes_from[first], stop - rows.makes_from[first], y)
        if y in self._pieces:
            self._pieces[y].append(new)
        if y in self._held:
            top, kept = self._held[y]
            self._held[y] = top, self._join([kept, new], y)
        elif y in region.readers:
            self._held[y] = first, new

    def _keep(self, x: Array, first: int, stop: int) -> None:
        if first < stop:
            self._held[x] = first, self._read(x, first, stop)
        else:
            del self._held[x]

    def _read(self, x: Array, first: int, stop: int) -> Array:
        top, held = self._held[x]
        return self._slice(held, first - top, stop - top, x)

    def _run(self, op: Operator, parts: dict[Array, Array], first: int, stop: int) -> Array:
        kind, rows, y = op.kind, self.region.maps[op], op.output
        inputs = [parts.get(x, x) for x in op.inputs]
        shape, axis = with_height(y, rows.makes_to[stop] - rows.makes_from[first]), row_axis(y)
        if isinstance(kind, ops.Reshaping):
            kind, inputs = ops.Reshape(), [inputs[0], self._constant(shape)]
        elif isinstance(kind, ops.TransposeConv):
            inputs[0] = self._constant(shape)
        elif isinstance(kind, ops.Resize):
            inputs[1] = self._constant(shape[1:3])
        elif isinstance(kind, ops.Pad):
            amounts = op.inputs[1].data.copy()
            above = rows.reads_from[first] + amounts[axis, 0] - rows.makes_from[first]
            amounts[axis] = above, shape[axis] - above - (rows.reads_to[stop] - rows.reads_from[first])
            inputs[1] = self._constant(amounts)
        elif rows.is_padded:
            assert isinstance(kind, ops.Conv2D)
            x, (low, high) = op.inputs[0], reach(op, first, stop)
            amounts = np.array([(0, 0), *kind.pads(costs.smallest_shape(x)[1:3], window(op)), (0, 0)])
            amounts[axis] = max(-low, 0), max(high - height(x), 0)
            if amounts.any():
                inputs[0] = self._add(ops.Pad(), [inputs[0], self._constant(amounts)], x)
            kind = kind.but(padding=ops.Border.VALID)
        made = self._add(kind, inputs, y)
        assert made.shape == tuple(shape), f"a stripe of {op} has the shape {made.shape}"
        return made

    def _slice(self, part: Array, first: int, stop: int, whole: Array) -> Array:
        axis = row_axis(whole)
        if stop - first == part.shape[axis]:
            return part
        if (part, first, stop) not in self._slices:
            corner = self._constant([first * (each == axis) for each in range(whole.rank)])
            sizes = self._constant(with_height(whole, stop - first))
            self._slices[part, first, stop] = self._add(ops.Slice(), [part, corner, sizes], whole)
        return self._slices[part, first, stop]

    def _join(self, parts: list[Array], whole: Array) -> Array:
        while len(parts) > 1:
            joined = self._add(ops.Concatenation(axis=row_axis(whole)), parts[:MOST_JOINED], whole)
            parts = [joined, *parts[MOST_JOINED:]]
        return parts[0]

    def _constant(self, values: Any) -> Array:
        """Each tensor costs the runtime memory, so equal ones are shared."""
        data = np.array(values, INT32)
        key = data.shape, data.tobytes()
        if key not in self._constants:
            self._constants[key] = self.graph.constant(data)
        return self._constants[key]

    def _add(self, kind: Kind, inputs: list[Array], like: Array) -> Array:
        op = self.graph.add_operator(kind, inputs, self._origin)
        op.output.quantization = like.quantization
        self.order.append(op)
        return op.output
