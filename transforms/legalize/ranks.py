"""Brings operators within their kernels' rank limits, by merging the axes that they treat alike."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator
from toco_py.schema.dtypes import LARGEST_INT32
from toco_py.transforms.builder import Builder, Operand, Size
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.check import excess_rank

Groups = list[list[int]]  # runs of axes that become one


@transformation(ops.Builtin)
def merge_axes(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if not excess_rank(op):
        return False
    results = Merger(graph, op).results()
    return results is not None and graph.replace(op_index, *results)


def _runs(axes: Sequence[int], key: Callable[[int], Hashable]) -> Groups:
    return [list(run) for _, run in groupby(axes, key)]


class Merger(Builder):
    def __init__(self, graph: Graph, op: Operator, max_rank: int | None = None) -> None:
        super().__init__(graph)
        assert isinstance(op.kind, ops.Builtin)
        self.op, self.kind = op, op.kind
        self.max_rank = max_rank or op.kind.max_rank

    def results(self) -> list[Array] | None:
        match self.op:
            case Operator(ops.Elementwise()):
                return self._broadcasting(kept=0)
            case Operator(ops.BatchMatMul()):
                return self._broadcasting(kept=2)
            case Operator(ops.Reduction(), [x, axes]) if axes.is_constant:
                return self._reduction(x, ops.reduced_axes(axes, x.rank))
            case Operator(ops.Transpose(), [x, perm]) if perm.is_constant:
                return [self._transposition(x, [axis % x.rank for axis in perm.ints()])]
            case Operator(ops.AlongLastAxis() | ops.FullyConnected(keep_num_dims=True), [x, *rest]):
                y = self._apply(self.kind, self._merged(x, [list(range(x.rank - 1)), [x.rank - 1]]), *rest)
                return [self._shaped(y, [*self.sizes(x)[:-1], self.dim(y, 1)])]
            case Operator(ops.Concatenation(axis=axis) as kind, parts):
                y = self._apply(kind.but(axis=1), *(self._around(x, axis) for x in parts))
                return [self._restored(y, parts[0], axis)]
            case Operator(ops.Split() as kind, [along, x]) if along.is_constant:
                pieces = self.add_all(kind, 1, self._around(x, along.ints()[0]))
                for piece in pieces:
                    piece.quantization = x.quantization
                return [self._restored(piece, x, along.ints()[0]) for piece in pieces]
            case Operator(ops.Pad() as kind, [x, amounts, *value]):
                flat = self.elements(amounts)
                pairs = list(zip(flat[::2], flat[1::2], strict=True))
                return [self._by_axis(x, pairs, (0, 0), lambda y, each: self._padded(kind, y, each, value))]
            case Operator(ops.Slice(), [x, begin, size]):
                cuts = [
                    (0, -1) if (start, length) == (0, dim) else (start, length)
                    for start, length, dim in zip(self.elements(begin), self.elements(size), x.shape, strict=True)
                ]
                return [self._by_axis(x, cuts, (0, -1), self._sliced)]
            case Operator(ops.StridedSlice() as kind, [x, *bounds]):
                return [self._strided_slice(kind, x, bounds)]
        return None

    def _apply(self, kind: Kind, *operands: Operand) -> Array:
        result = self.add(kind, *operands)
        result.quantization = self.op.output.quantization
        return result

    def _shaped(self, x: Array, sizes: Sequence[Size]) -> Array:
        """One reshape from wherever the elements were last moved, by a constant if one -1 will do."""
        while x.producer and isinstance(x.producer.kind, ops.Reshaping):
            x = x.producer.inputs[0]
        if x.is_constant and all(isinstance(size, int) for size in sizes):
            result = self.constant(x.data.reshape(sizes))
        else:
            is_simple = sum(isinstance(size, Array) for size in sizes) == 1 and 0 not in sizes
            result = self.reshape(x, [-1 if is_simple and isinstance(size, Array) else size for size in sizes])
        result.quantization = x.quantization
        return result

    def _merged(self, x: Array, groups: Groups) -> Array:
        """Axes count from the end, so `x` may lack the first ones."""
        sizes = self.sizes(x)
        return self._shaped(x, [self.product(sizes[axis] for axis in group if axis >= -x.rank) for group in groups])

    def _around(self, x: Array, axis: int) -> Array:
        axis %= x.rank
        return self._merged(x, [list(range(axis)), [axis], list(range(axis + 1, x.rank))])

    def _restored(self, y: Array, like: Array, axis: int) -> Array:
        sizes = self.sizes(like)
        sizes[axis] = self.dim(y, 1)
        return self._shaped(y, sizes)

    def _broadcasting(self, kept: int) -> list[Array]:
        """Merges neighbours along which the same operands repeat. The last `kept` axes stay."""
        operands, shape = list(self.op.inputs), self.op.output.shape
        axes = range(-len(shape), -kept)

        def pattern(axis: int) -> Hashable:
            found = [x.shape[axis] if axis >= -x.rank else 1 for x in operands]
            is_clear = all(dim in (1, shape[axis]) for dim in found)
            return tuple(dim == 1 for dim in found) if is_clear else axis

        groups = _runs([axis for axis in axes if shape[axis] != 1], pattern)
        if len(groups) + kept > self.max_rank:  # they alternate too often, so the operands are repeated
            leading = [self.slice(self.shape(x), 0, None, x.rank - kept) for x in operands if x.rank > kept]
            whole = leading[0]
            for other in leading[1:]:
                whole = self.add(ops.BroadcastArgs(), whole, other)
            for index, x in enumerate(operands):
                if x.rank > kept and x.shape[: x.rank - kept] != shape[: len(axes)]:
                    tail = [self.vector(self.sizes(x)[-kept:])] if kept else []
                    operands[index] = self.graph.add(ops.BroadcastTo(), x, self.concat([whole, *tail], 0))
                    operands[index].known_shape = (*shape[: len(axes)], *x.shape[x.rank - kept :])
                    operands[index].quantization = x.quantization
            groups = [list(axes)]
        groups += [[axis] for axis in range(-kept, 0)]
        y = self._apply(self.kind, *(x if x.rank <= kept else self._merged(x, groups) for x in operands))
        sizes: list[Size] = [1] * len(shape)
        for position, group in enumerate(groups):
            for axis in group:
                if isinstance(size := shape[axis], int):
                    sizes[axis] = size
                elif len(group) == 1:
                    sizes[axis] = self.dim(y, position)
                else:
                    sizes[axis] = next(self.dim(x, axis) for x in operands if axis >= -x.rank and x.shape[axis] == size)
        result = self._shaped(y, sizes)
        result.known_shape = shape
        return [result]

    def _reduction(self, x: Array, reduced: list[int]) -> list[Array] | None:
        assert isinstance(self.kind, ops.Reduction)
        groups = _runs(range(x.rank), reduced.__contains__)
        if len(groups) > self.max_rank:
            if isinstance(self.kind, ops.Mean) and x.dtype.kind != "f":
                return None  # it would round twice
            first = self.add(self.kind.but(keep_dims=True), x, reduced[:1])
            first.quantization = x.quantization
            groups = _runs([axis for axis in range(x.rank) if first.shape[axis] != 1], reduced.__contains__)
            x = first
        y = self._merged(x, groups)
        y = self._apply(self.kind, y, [position for position, group in enumerate(groups) if group[0] in reduced])
        sizes = [1 if axis in reduced else size for axis, size in enumerate(self.sizes(x))]
        return [
            self._shaped(y, [size for axis, size in enumerate(sizes) if self.kind.keep_dims or axis not in reduced])
        ]

    def _transposition(self, x: Array, perm: list[int]) -> Array:
        moving = [axis for axis in perm if x.shape[axis] != 1]
        places = {axis: place for place, axis in enumerate(sorted(moving))}
        groups = _runs(moving, lambda axis: places[axis] - moving.index(axis))  # in their new order
        before = sorted(groups)
        y, order = self._merged(x, before), [before.index(group) for group in groups]
        if len(order) > self.max_rank:  # the leading axes first, which leaves fewer to move
            count = 2 if self.max_rank > 4 or order[0] == 0 else 1  # two that both move cut the rest in three
            first = order[:count] + sorted(order[count:])
            y, order = self._transposition(y, first), [first.index(axis) for axis in order]
            y = self._transposition(y, order)
        elif order != sorted(order):
            y = self._apply(self.kind, y, order)
        return self._shaped(y, [self.dim(x, axis) for axis in perm])

    def _by_axis(self, x: Array, changes: list[Any], nothing: Any, apply: Callable[[Array, list[Any]], Array]) -> Array:
        """Applies a change to each axis, two at a time, with the axes around them merged."""
        changed = [axis for axis, change in enumerate(changes) if change != nothing]
        for start in range(0, len(changed), 2):
            now = changed[start : start + 2]
            groups = _runs(range(x.rank), {axis: axis for axis in now}.get)
            y = apply(self._merged(x, groups), [changes[axis] if axis in now else nothing for axis, *_ in groups])
            sizes = self.sizes(x)
            for axis in now:
                sizes[axis] = self.dim(y, groups.index([axis]))
            x = self._shaped(y, sizes)
        return x

    def _padded(self, kind: Kind, x: Array, pairs: list[tuple[Size, Size]], value: list[Array]) -> Array:
        amounts = self.reshape(self.vector([amount for pair in pairs for amount in pair]), [x.rank, 2])
        return self._apply(kind, x, amounts, *value)

    def _sliced(self, x: Array, cuts: list[tuple[Size, Size]]) -> Array:
        return self._apply(ops.Slice(), x, *map(self.vector, zip(*cuts, strict=True)))

    def _spanned(self, x: Array, spans: list[Any]) -> Array:
        starts, stops, steps = zip(*spans, strict=True)
        masks = [sum((bound is None) << axis for axis, bound in enumerate(bounds)) for bounds in (starts, stops)]
        bounds = [self.vector([0 if bound is None else bound for bound in each]) for each in (starts, stops, steps)]
        return self._apply(ops.StridedSlice(begin_mask=masks[0], end_mask=masks[1]), x, *bounds)

    def _strided_slice(self, kind: ops.StridedSlice, x: Array, bounds: list[Array]) -> Array:
        elements: list[Any] = list(map(self.elements, bounds))
        items: list[Any] = kind.subscripts(x.rank, *elements)
        spans = [
            item if isinstance(item, ops.Span) else (item, self._after(item), 1) for item in items if item is not None
        ]
        y = self._by_axis(x, spans, ops.Span(), self._spanned)
        remaining = iter(self.sizes(y))
        sizes = [(item, 1 if item is None else next(remaining)) for item in items]
        return self._shaped(y, [size for item, size in sizes if item is None or isinstance(item, ops.Span)])

    def _after(self, index: Size) -> Array:
        """Where a slice of one element stops."""
        return self.where(self.equal(index, -1), LARGEST_INT32, self.plus(index, 1))
