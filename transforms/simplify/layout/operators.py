"""The operators that work in any layout: what each asks of one, and how it is applied there."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, Kind, Operator, dims
from toco_py.transforms.builder import Builder
from toco_py.transforms.simplify.layout.reshapes import has_plain_arrays
from toco_py.transforms.simplify.layout.views import NO_AXIS, Layout, Part, View


def _slots(layout: Layout, *axes: int) -> list[int]:
    return [slot for slot, part in enumerate(layout) if part.axis in axes]


class Movable:
    """An elementwise operator, unless a subclass says otherwise. Axes are those of the data operands."""

    whole_axes: Collection[int] = ()  # each must be stored as one part
    needs_last_axis_last = False
    result_axes: Mapping[int, int] = {}  # for how many of the result's an axis stands, where that is not one

    def __init__(self, op: Operator) -> None:
        assert isinstance(op.kind, ops.Builtin)
        self.op = op
        joins = isinstance(op.kind, ops.Elementwise | ops.Concatenation)
        self.data = op.inputs if joins else [op.inputs[op.kind.data_input]]
        self.rank = max(x.rank for x in self.data)

    @staticmethod
    def takes(op: Operator) -> bool:
        return True

    def accepts(self, layout: Layout) -> bool:
        if self.needs_last_axis_last and _slots(layout, self.rank - 1) != [len(layout) - 1]:
            return False
        return all(len(_slots(layout, axis)) == 1 for axis in self.whole_axes)

    def apply(self, g: Builder, layout: Layout, data: Sequence[Array]) -> list[Array]:
        """The results, given data operands that have an axis for each part of the layout."""
        return g.add_all(self.op.kind, *data, *self.op.inputs[len(data) :])

    def result_view(self, layout: Layout, result: Array, original: Array) -> View:
        """`original`, as a view of what `apply` gave in its place."""
        counts = [self.result_axes.get(axis, 1) for axis in range(self.rank)]
        places = []
        for axis, place, _ in layout:
            if axis == NO_AXIS:
                places.append((axis, place))
            else:
                places += [(sum(counts[:axis]) + extra, place) for extra in range(counts[axis])]
        axes = [axis for axis, _ in places]
        parts = []
        for (axis, place), size in zip(places, result.shape, strict=True):
            is_whole = axis != NO_AXIS and axes.count(axis) == 1
            parts.append(Part(axis, place, original.shape[axis] if is_whole else size))
        if result.producer and not result.uses:  # other arrays know its sizes by the original's symbols
            result.known_shape = tuple(part.size for part in parts)
        return View(result, tuple(parts), original.shape)


class _OnRows(Movable):
    needs_last_axis_last = True


class _PointwiseConvolution(_OnRows):
    @staticmethod
    def takes(op: Operator) -> bool:
        assert isinstance(op.kind, ops.Conv2D)
        return op.inputs[1].shape[1:3] == (1, 1) and op.kind.strides == (1, 1)

    def accepts(self, layout: Layout) -> bool:
        return len(layout) == 4 and super().accepts(layout)


class _WithAxisOption(Movable):
    def __init__(self, op: Operator) -> None:
        super().__init__(op)
        self.axis = dims.normal_axis(op.kind.options()["axis"], self.rank)
        self.whole_axes = [self.axis]
        if isinstance(op.kind, ops.Gather):
            self.result_axes = {self.axis: op.inputs[1].rank}
        if isinstance(op.kind, ops.Unpack):
            self.result_axes = {self.axis: 0}

    @staticmethod
    def takes(op: Operator) -> bool:
        return not isinstance(op.kind, ops.Gather) or not op.kind.batch_dims

    def apply(self, g: Builder, layout: Layout, data: Sequence[Array]) -> list[Array]:
        (slot,) = _slots(layout, self.axis)
        return g.add_all(self.op.kind.but(axis=slot), *data, *self.op.inputs[len(data) :])


class _WithAxisOperand(Movable):
    def __init__(self, op: Operator) -> None:
        super().__init__(op)
        self.position = self._position(op)
        self.whole_axes = ops.reduced_axes(op.inputs[self.position], self.rank)
        if isinstance(op.kind, ops.ArgExtremum):
            self.result_axes = dict.fromkeys(self.whole_axes, 0)

    @staticmethod
    def _position(op: Operator) -> int:
        return 0 if isinstance(op.kind, ops.Split) else len(op.inputs) - 1

    @staticmethod
    def takes(op: Operator) -> bool:
        return op.inputs[_WithAxisOperand._position(op)].is_constant

    def apply(self, g: Builder, layout: Layout, data: Sequence[Array]) -> list[Array]:
        assert isinstance(self.op.kind, ops.Builtin)
        inputs, slots = list(self.op.inputs), _slots(layout, *self.whole_axes)
        inputs[self.op.kind.data_input] = data[0]
        inputs[self.position] = g.vector(slots) if inputs[self.position].rank else g.array(slots[0])
        return g.add_all(self.op.kind, *inputs)


class _Reduction(Movable):
    def __init__(self, op: Operator) -> None:
        super().__init__(op)
        assert isinstance(op.kind, ops.Reduction)
        self.axes = ops.reduced_axes(op.inputs[1], self.rank)
        self.result_axes = {} if op.kind.keep_dims else dict.fromkeys(self.axes, 0)

    @staticmethod
    def takes(op: Operator) -> bool:
        return op.inputs[1].is_constant

    def apply(self, g: Builder, layout: Layout, data: Sequence[Array]) -> list[Array]:
        slots = _slots(layout, *self.axes)
        return g.add_all(self.op.kind, *data, slots) if slots else list(data)


def _rows_for(g: Builder, table: Array, rows: Sequence[int | None], default: int) -> Array:
    """These rows of a table, with a default one for None."""
    if None not in rows:
        return g.gather(table, rows)
    count = table.shape[0]
    extended = g.concat([table, g.constant(np.full((1, *table.shape[1:]), default, table.dtype))], 0)
    return g.gather(extended, [count if row is None else row for row in rows])


class _WithTables(Movable):
    """Its operands after the data have a row for each axis."""

    def __init__(self, op: Operator) -> None:
        super().__init__(op)
        self.neutral_rows = self._neutral_rows(op.kind)
        is_constant = all(x.is_constant for x in op.inputs[1:])
        sizes = enumerate(zip(op.inputs[0].shape, op.output.shape, strict=True))
        self.whole_axes = [axis for axis, (old, new) in sizes if old != new or not is_constant]

    @staticmethod
    def _neutral_rows(kind: Kind) -> list[int]:
        """What each table says of an axis that is left alone."""
        if isinstance(kind, ops.Slice):
            return [0, -1]
        return [1] if isinstance(kind, ops.Tile) else [0]

    @staticmethod
    def takes(op: Operator) -> bool:
        return all(x.static_shape is not None for x in op.inputs[1:])

    def apply(self, g: Builder, layout: Layout, data: Sequence[Array]) -> list[Array]:
        rows = [
            axis if _slots(layout, axis) == [slot] and axis != NO_AXIS else None
            for slot, (axis, _, _) in enumerate(layout)
        ]
        operands = self.op.inputs[1:]
        tables = [_rows_for(g, x, rows, row) for x, row in zip(operands, self.neutral_rows, strict=False)]
        return g.add_all(self.op.kind, *data, *tables, *operands[len(tables) :])


class _StridedSlice(Movable):
    def __init__(self, op: Operator) -> None:
        super().__init__(op)
        assert isinstance(op.kind, ops.StridedSlice)
        self.kind = op.kind
        bounds = [x.values() for x in op.inputs[1:]]
        items = op.kind.subscripts(self.rank, *bounds)
        self.whole_axes = [axis for axis, item in enumerate(items) if item != ops.Span()]
        self.result_axes = {axis: 0 for axis, item in enumerate(items) if not isinstance(item, ops.Span)}
        ellipsis = op.kind.ellipsis_mask.bit_length() - 1
        skipped = self.rank - len(bounds[0]) if op.kind.ellipsis_mask else 0
        self.rows = {axis: axis - skipped if axis >= ellipsis else axis for axis in self.whole_axes}

    @staticmethod
    def takes(op: Operator) -> bool:
        assert isinstance(op.kind, ops.StridedSlice)
        has_short_bounds = all(x.symbolic() is not None for x in op.inputs[1:])
        return has_short_bounds and not op.kind.new_axis_mask and op.kind.ellipsis_mask.bit_count() <= 1

    def apply(self, g: Builder, layout: Layout, data: Sequence[Array]) -> list[Array]:
        rows = [self.rows.get(part.axis) for part in layout]

        def moved(mask: int, default: int) -> int:
            return sum((default if row is None else mask >> row & 1) << slot for slot, row in enumerate(rows))

        kind = ops.StridedSlice(
            begin_mask=moved(self.kind.begin_mask, 1),
            end_mask=moved(self.kind.end_mask, 1),
            shrink_axis_mask=moved(self.kind.shrink_axis_mask, 0),
        )
        bounds = [self._bounds(g, x, rows, default) for x, default in zip(self.op.inputs[1:], (0, 0, 1), strict=True)]
        return g.add_all(kind, *data, *bounds)

    @staticmethod
    def _bounds(g: Builder, table: Array, rows: Sequence[int | None], default: int) -> Array:
        if table.is_constant or default:
            return _rows_for(g, table, rows, default)
        return g.gather(table, [row or 0 for row in rows])  # a masked bound may be anything


_MOVABLES: dict[type[Kind], type[Movable]] = {
    ops.Elementwise: Movable,
    ops.Conv2D: _PointwiseConvolution,
    ops.Reduction: _Reduction,
    ops.StridedSlice: _StridedSlice,
    **dict.fromkeys([ops.AlongLastAxis, ops.TopK], _OnRows),
    **dict.fromkeys([ops.Concatenation, ops.Gather, ops.Unpack], _WithAxisOption),
    **dict.fromkeys([ops.Splitter, ops.Reverse, ops.Cumsum, ops.ArgExtremum], _WithAxisOperand),
    **dict.fromkeys([ops.Padding, ops.Slice, ops.Tile], _WithTables),
}
MOVABLE_KINDS = tuple(_MOVABLES)


def can_be_viewed(op: Operator) -> bool:
    """Whether its arrays hold plain numbers that TRANSPOSE could move, and none is surely empty."""
    arrays = op.inputs[:1] + op.outputs
    return has_plain_arrays(op) and all(x.dtype in ops.Transpose.dtypes and 0 not in x.shape for x in arrays)


def as_movable(op: Operator) -> Movable | None:
    movable = next((_MOVABLES[kind] for kind in type(op.kind).__mro__ if kind in _MOVABLES), None)
    if not movable or not can_be_viewed(op) or not movable.takes(op):
        return None
    result = movable(op)
    return result if all(x.dtype in ops.Transpose.dtypes and 0 not in x.shape for x in result.data) else None
