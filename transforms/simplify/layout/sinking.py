"""Delays transposes for as long as the operators behind them can work on what is stored.

One pass follows each transposed array as a view, and builds each operator that reads a view again, in the layout that
costs least. A view is stored only for a reader that needs that. Operators that are tied by views form a region, whose
new form replaces the old if it is cheaper.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Shape, dims
from toco_py.transforms.partition import Partition
from toco_py.transforms.simplify.layout.operators import MOVABLE_KINDS, Movable, as_movable, can_be_viewed
from toco_py.transforms.simplify.layout.reshapes import follows_a_layer, has_plain_arrays
from toco_py.transforms.simplify.layout.storing import (
    USUAL_RANK,
    Storer,
    UnknownSizeError,
    operator_cost,
    permutation,
    reshaping_cost,
    storing_cost,
    transposing_cost,
)
from toco_py.transforms.simplify.layout.views import NO_AXIS, Layout, View, merged, permuted_layout

Permutation = Sequence[int]
_MOST_LAYOUTS_TRIED = 4  # of an operator's operands


class _Choice(NamedTuple):
    """A layout that an operator could work in."""

    cost: int
    layout: Layout
    operands: list[View]  # as it would take them


def sink_transposes(graph: Graph) -> bool:
    """Needs a sorted graph, and leaves one. Says whether it changed anything."""
    sinker = _Sinker(graph)
    for op in graph:
        graph.anchor = op
        sinker.visit(op)
    sinker.visit(graph.sink)
    has_changed = sinker.keep_what_is_cheaper()
    graph.sort()
    return has_changed


def _is_transpose(op: Operator) -> bool:
    return isinstance(op.kind, ops.Transpose) and op.inputs[1].is_constant and can_be_viewed(op)


def _with_added_axes(shape: Shape, wider: Shape) -> Permutation | None:
    """The axes of `wider` among those of `shape`, if it only has more of size 1."""
    axes, count = [], 0
    for dim in wider:
        is_own = shape[count : count + 1] == (dim,)
        axes.append(count if is_own else NO_AXIS)
        count += is_own
    is_wider = len(shape) == count < len(wider) <= USUAL_RANK
    adds_only_ones = all(dim == 1 for dim, axis in zip(wider, axes, strict=True) if axis == NO_AXIS)
    return axes if is_wider and adds_only_ones else None


def _wanted_permutations(graph: Graph) -> dict[Array, Permutation]:
    """The transpose that lies ahead of an array, behind operators that keep its axes.

    It has NO_AXIS where an axis is added for an operator on images.
    """
    wanted: dict[Array, Permutation] = {}
    for op in reversed(list(graph)):
        if _is_transpose(op) and (op.output.shape != op.inputs[0].shape or operator_cost(op)):
            perm, later = permutation(op), wanted.get(op.output, ())
            wanted[op.inputs[0]] = (
                [axis if axis == NO_AXIS else perm[axis] for axis in later] if NO_AXIS in later else perm
            )
        elif isinstance(op.kind, ops.Reshaping) and can_be_viewed(op):
            is_for_images = any(isinstance(user.kind, ops.Windowed | ops.Padding) for user in op.output.users)
            if is_for_images and (axes := _with_added_axes(op.inputs[0].shape, op.output.shape)):
                wanted[op.inputs[0]] = axes
        elif isinstance(op.kind, MOVABLE_KINDS) and not isinstance(op.kind, ops.Conv2D):
            for y in filter(wanted.__contains__, op.outputs):
                for x in op.inputs:
                    if not x.is_constant and x.known_shape is not None and x.rank == y.rank:
                        wanted.setdefault(x, wanted[y])
    return wanted


class _Sinker:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.storer = Storer(graph)
        self.wanted = _wanted_permutations(graph)
        self.views: dict[Array, View] = {}  # of the results of the regions' operators
        self.regions = Partition()
        self.savings: Counter[Operator] = Counter()  # by the old operator at which they were made
        self.impossible: list[Operator] = []
        self.fusable: list[Operator] = []  # they would come next to a layer
        self.replacements: dict[Array, Array] = {}  # for the readers outside
        self.moved_operands: dict[tuple[Array, Shape, Layout], tuple[Array, Operator]] = {}  # and who moved it first
        for x in graph.inputs:
            self.storer.note_array(x)

    def visit(self, op: Operator) -> None:
        first_added = len(self.graph.operators)
        try:
            viewed = self._rebuild(op)
        except UnknownSizeError:
            self.graph.remove_dead(filter(None, self.graph.operators[first_added:]))
            viewed = []
        if viewed:
            self.regions.join(op, *(x.producer for x in viewed if x in self.views))
            self.savings[op] += operator_cost(op) - self._cost_since(first_added)
        if operands := [x for x in op.inputs if x in self.views]:
            for x in Counter(operands) - Counter(viewed):
                self._store_for_outside(x)
        if not viewed:
            for y in op.outputs:
                self.storer.note_array(y)

    def keep_what_is_cheaper(self) -> bool:
        root = self.regions.root
        savings: Counter[object] = Counter()
        for op, saving in self.savings.items():
            savings[root(op)] += saving
        fusable, impossible = set(map(root, self.fusable)), set(map(root, self.impossible))
        kept = {each for each, saving in savings.items() if saving > 0 or (saving == 0 and each in fusable)}
        kept -= impossible
        # The last goes first, as a replacement may be an earlier array that is itself to be replaced.
        replaced = [x for x in self.replacements if x.producer and root(x.producer) in kept]
        for x in sorted(replaced, key=lambda x: x.producer.index if x.producer else 0, reverse=True):
            self.graph.redirect(x, self.replacements[x])
        return bool(replaced)

    def _cost_since(self, first_added: int) -> int:
        return sum(map(operator_cost, filter(None, self.graph.operators[first_added:])))

    def _view(self, x: Array) -> View:
        return self.views.get(x) or View.of(x)

    def _store_for_outside(self, x: Array) -> None:
        if x in self.replacements or x.producer is None:
            return
        first_added = len(self.graph.operators)
        try:
            self.replacements[x] = self.storer.store(self.views[x])
        except UnknownSizeError:
            self.impossible.append(x.producer)
        self.savings[x.producer] -= self._cost_since(first_added)

    def _rebuild(self, op: Operator) -> list[Array]:
        """Makes the operator a member of a region if it can, and returns the operands that it then reads as views."""
        if isinstance(op.kind, ops.Transpose | ops.Reshaping):
            return self._follow(op)
        if not any(x in self.views for x in op.inputs):
            return []
        if isinstance(op.kind, ops.ShapeOf):
            shape = self.storer.shape(self.views[op.inputs[0]])
            self.replacements[op.output] = self.storer.g.cast(shape, op.output.dtype)
            return op.inputs
        if self._move_in_place(op):
            return op.inputs
        movable = as_movable(op)
        return list(movable.data) if movable and self._move(movable) else []

    def _follow(self, op: Operator) -> list[Array]:
        x = op.inputs[0]
        if _is_transpose(op):
            self.views[op.output] = self._view(x).transposed(permutation(op))
            return [x]
        if not isinstance(op.kind, ops.Reshaping) or not can_be_viewed(op):
            return []
        may_cancel = NO_AXIS in self.wanted.get(op.output, ()) or any(map(_is_transpose, op.output.users))
        if x not in self.views and not may_cancel:
            return []
        self.storer.note_reshape(op)
        if (view := self._view(x).reshaped(op.output.shape)) is None:
            return []
        self.views[op.output] = view
        return [x]

    def _move_in_place(self, op: Operator) -> bool:
        """The commonest case leaves no choice: an elementwise operator on numbers and on views that are alike."""
        arrays = [x for x in op.inputs if x.known_shape != ()]
        view = self.views.get(arrays[0]) if arrays and isinstance(op.kind, ops.Elementwise) else None
        if not view or not view.stored.rank == len(view.layout) == len(view.shape):
            return False
        if view.is_in_order or op.output.type != arrays[0].type:
            return False
        views = [self.views.get(x) for x in arrays]
        if not all(each and each[1:] == view[1:] and each.stored.shape == view.stored.shape for each in views):
            return False
        if not has_plain_arrays(op) or any(x in self.views for x in op.inputs if x not in arrays):
            return False
        data = [self.views[x].stored if x in arrays else x for x in op.inputs]
        self.views[op.output] = view._replace(stored=self.graph.add(op.kind, *data))
        if any(map(follows_a_layer, data)):
            self.fusable.append(op)
        return True

    def _move(self, movable: Movable) -> bool:
        op = movable.op
        viewed = [self.views[x] for x in movable.data if x in self.views]
        if not any(self._is_worth_following(view, op) for view in viewed):
            return False
        best = None
        for choice in self._choices(movable, viewed):
            if best is None or choice.cost < best.cost:
                best = choice
            if not best.cost:
                break
        if best is None:
            return False
        _, layout, views = best
        data = [self._moved(x, view, op) for x, view in zip(movable.data, views, strict=True)]
        for y, result in zip(op.outputs, movable.apply(self.storer.g, layout, data), strict=True):
            self.views[y] = movable.result_view(layout, result, y)
        if isinstance(op.kind, ops.Elementwise) and any(map(follows_a_layer, data)):
            self.fusable.append(op)
        return True

    def _is_worth_following(self, view: View, op: Operator) -> bool:
        """A mere reshape is left where it is, unless it is a transpose of axes of size 1."""
        is_transposed = isinstance(op.kind, ops.Elementwise) and view.stored.rank == len(view.shape)
        return not view.is_in_order or op.output in self.wanted or (is_transposed and view.stored.shape != view.shape)

    def _choices(self, movable: Movable, viewed: list[View]) -> Iterator[_Choice]:
        """Those of the operands come first."""
        op, rank = movable.op, movable.rank
        operands = [self._with_rank(x, rank) for x in movable.data]
        shape = operands[0].shape
        if isinstance(op.kind, ops.Elementwise):
            shape = reduce(dims.broadcast, [operand.shape for operand in operands])
        wanted = None if movable.result_axes else self.wanted.get(op.output)
        stored = [view.layout for view in viewed if len(view.shape) == rank][:_MOST_LAYOUTS_TRIED]
        fallbacks = [permuted_layout(shape, perm) for perm in (wanted, range(rank)) if perm is not None]
        for layout in dict.fromkeys([*stored, *map(merged, stored), *fallbacks]):
            if len(layout) > max(USUAL_RANK, rank) or not movable.accepts(layout):
                continue
            views = [operand.stored_as(layout) for operand in operands]
            if None in views:
                continue
            taken = [self._as_scalar(x, view, op) for x, view in zip(movable.data, filter(None, views), strict=True)]
            cost = sum(
                storing_cost(view) for x, view in zip(movable.data, taken, strict=True) if not self._has(x, view)
            )
            yield _Choice(cost + self._cost_ahead(movable, layout, wanted), layout, taken)

    def _cost_ahead(self, movable: Movable, layout: Layout, wanted: Permutation | None) -> int:
        """That of the move which the results would still need. Reshapes may hide that they need none."""
        y = movable.op.output
        if movable.result_axes or (wanted is None and any(isinstance(user.kind, ops.Reshaping) for user in y.users)):
            return 0
        axes = [part.axis for part in layout if part.size != 1]
        goal = [axis for axis in wanted or range(y.rank) if axis in axes]
        if axes == sorted(axes, key=goal.index):
            return 0 if len(layout) == len(wanted or y.shape) else reshaping_cost(y.shape)
        return transposing_cost(y.shape)

    def _with_rank(self, x: Array, rank: int) -> View:
        view = self._view(x)
        widened = view.reshaped((1,) * (rank - x.rank) + view.shape)
        assert widened is not None
        return widened

    def _as_scalar(self, x: Array, view: View, op: Operator) -> View:
        """A single number broadcasts as it is."""
        is_broadcast = isinstance(op.kind, ops.Elementwise) and x.size == 1 and x not in self.views
        return View.of(x) if is_broadcast and x.rank <= len(view.shape) else view

    def _has(self, x: Array, view: View) -> bool:
        return (x, view.shape, view.layout) in self.moved_operands

    def _moved(self, x: Array, view: View, op: Operator) -> Array:
        if x.is_constant or (view.is_in_order and view.shape == view.stored.shape):
            return self.storer.store(view)
        key = x, view.shape, view.layout
        if key not in self.moved_operands or self.moved_operands[key][0].producer is None:
            self.moved_operands[key] = self.storer.store(view), op
        moved, first_reader = self.moved_operands[key]
        self.regions.join(op, first_reader)
        return moved
