"""Moves transposes and reshapes through the operators that do not care, so that they meet and cancel.

A connected region of such operators is computed in another layout, whole, if that leaves fewer moves at its edge.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Shape, weights
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import constant_sizes, made_by, reshaped, varies_along_last_axis_only
from toco_py.transforms.partition import connected_groups
from toco_py.transforms.simplify.transposes import as_transpose

_TRANSPOSABLE = (ops.Elementwise, ops.Concatenation, ops.Padding, ops.Reduction, ops.Split, ops.Reverse, ops.Slice)


def _data_operands(op: Operator) -> Sequence[Array]:
    assert isinstance(op.kind, ops.Builtin)
    return op.inputs if isinstance(op.kind, ops.Elementwise | ops.Concatenation) else [op.inputs[op.kind.data_input]]


def _is_movable(op: Operator, kinds: tuple[type, ...]) -> bool:
    arrays = [*op.inputs, *op.outputs]
    return isinstance(op.kind, kinds) and all(x.known_shape is not None and not x.quantization for x in arrays)


class _Layout(Protocol):
    """Another arrangement of a region's arrays. It is made from a builder and from what `shown_by` found."""

    @staticmethod
    def takes(op: Operator) -> bool:
        """Whether the operator can be a member of a region."""

    @staticmethod
    def connects(x: Array) -> bool:
        """Whether a region goes on through this array."""

    @staticmethod
    def shown_by(x: Array) -> Shape | None:
        """What describes the arrangement that `x` was moved from, if it was."""

    def __init__(self, g: Builder, description: Any) -> None: ...

    def suits(self, region: list[Operator]) -> bool: ...

    def is_free(self, x: Array) -> bool:
        """Whether moving it in costs nothing at run time."""

    def inward(self, x: Array) -> Array: ...

    def outward(self, y: Array, like: Array) -> Array: ...

    def leaves_by_itself(self, x: Array, user: Operator) -> bool:
        """Whether a move to the present layout and this user make at most one move."""

    def cancels(self, user: Operator) -> bool:
        """Whether they make none."""

    def needs_no_move(self, x: Array) -> bool: ...

    def moved(self, op: Operator, data: list[Array]) -> list[Array]:
        """The operator's results in this layout, given its data operands in it."""


class _Transposed:
    """The layout that `perm` turns into the present one."""

    def __init__(self, g: Builder, perm: Sequence[int]) -> None:
        self.g, self.perm, self.inverse = g, list(perm), np.argsort(perm).tolist()

    @staticmethod
    def takes(op: Operator) -> bool:
        if not _is_movable(op, _TRANSPOSABLE):
            return False
        return all(x.is_constant or x in _data_operands(op) for x in op.inputs)

    @staticmethod
    def connects(x: Array) -> bool:
        """A reduction that drops axes ends a region."""
        return not (x.producer and isinstance(x.producer.kind, ops.Reduction) and not x.producer.kind.keep_dims)

    @staticmethod
    def shown_by(x: Array) -> tuple[int, ...] | None:
        found = as_transpose(x)
        return found and tuple(found[1])

    def suits(self, region: list[Operator]) -> bool:
        return True

    def is_free(self, x: Array) -> bool:
        return x.is_constant or x.size == 1

    def inward(self, x: Array) -> Array:
        if not x.rank:
            return x
        return self.g.transpose(self.g.expand(x, *[0] * (len(self.perm) - x.rank)), self.inverse)

    def outward(self, y: Array, like: Array) -> Array:
        return self.g.transpose(y, self._perm_for(like))

    def _perm_for(self, x: Array) -> list[int]:
        """A reduction that drops axes leaves a shorter permutation."""
        if self.connects(x) or not x.producer:
            return self.perm
        kept = np.delete(self.perm, ops.reduced_axes(x.producer.inputs[1], len(self.perm)))
        return list(np.argsort(np.argsort(kept)).tolist())

    def leaves_by_itself(self, x: Array, user: Operator) -> bool:
        return isinstance(user.kind, ops.Transpose) and user.inputs[1].is_constant

    def cancels(self, user: Operator) -> bool:
        return self.shown_by(user.output) == tuple(self.inverse)

    def needs_no_move(self, x: Array) -> bool:
        return self._perm_for(x) == sorted(self._perm_for(x))

    def moved(self, op: Operator, data: list[Array]) -> list[Array]:
        g, kind, rank = self.g, op.kind, len(self.perm)
        if isinstance(kind, ops.Elementwise):
            return g.add_all(kind, *data)
        if isinstance(kind, ops.Concatenation):
            return g.add_all(kind.but(axis=self.perm[kind.axis]), *data)
        if isinstance(kind, ops.Split):
            return g.add_all(kind, self.perm[op.inputs[0].ints()[0]], *data)
        if isinstance(kind, ops.Reduction | ops.Reverse):
            return g.add_all(kind, *data, sorted(self.perm[axis] for axis in ops.reduced_axes(op.inputs[1], rank)))
        per_axis = 2 if isinstance(kind, ops.Slice) else 1
        tables = [x.data[self.inverse] for x in op.inputs[1 : 1 + per_axis]]
        return g.add_all(kind, *data, *tables, *op.inputs[1 + per_axis :])


class _Reshaped:
    """Another shape for a region of elementwise operators that all have one shape."""

    def __init__(self, g: Builder, shape: Shape) -> None:
        self.g, self.shape = g, shape

    @staticmethod
    def takes(op: Operator) -> bool:
        if not _is_movable(op, (ops.Elementwise,)) or constant_sizes(op.output.shape) is None:
            return False
        return all(
            varies_along_last_axis_only(weights.compact(x.base)) if x.is_constant else x.shape == op.output.shape
            for x in op.inputs
        )

    @staticmethod
    def connects(x: Array) -> bool:
        return True

    @staticmethod
    def shown_by(x: Array) -> Shape | None:
        op = made_by(x, ops.Reshaping)
        return op.inputs[0].known_shape if op else None

    def suits(self, region: list[Operator]) -> bool:
        has_vectors = any(x.is_constant and weights.compact(x.base).size != 1 for op in region for x in op.inputs)
        keeps_channels = self.shape[-1:] == region[0].output.shape[-1:]
        is_possible = constant_sizes(self.shape) is not None and len(self.shape) <= max(4, region[0].output.rank)
        return is_possible and (keeps_channels or not has_vectors)

    def is_free(self, x: Array) -> bool:
        return x.is_constant

    def inward(self, x: Array) -> Array:
        if x.is_constant:
            seed = weights.compact(x.data)
            return self.g.constant(seed.reshape(() if seed.size == 1 else -1))
        return self._in_shape(x, self.shape)

    def outward(self, y: Array, like: Array) -> Array:
        return self._in_shape(y, like.shape)

    def _in_shape(self, x: Array, shape: Shape) -> Array:
        result = reshaped(self.g.graph, x, shape)
        assert result is not None
        return result

    def leaves_by_itself(self, x: Array, user: Operator) -> bool:
        return isinstance(user.kind, ops.Reshape) and user.inputs[0] is x

    def cancels(self, user: Operator) -> bool:
        return user.output.known_shape == self.shape

    def needs_no_move(self, x: Array) -> bool:
        return False

    def moved(self, op: Operator, data: list[Array]) -> list[Array]:
        return self.g.add_all(op.kind, *data)


def move_transposes(graph: Graph) -> bool:
    return any(isinstance(op.kind, ops.Transpose) for op in graph) and _move(graph, _Transposed)


def move_reshapes(graph: Graph) -> bool:
    return any(isinstance(op.kind, ops.Reshaping) for op in graph) and _move(graph, _Reshaped)


def _move(graph: Graph, layouts: type[_Layout]) -> bool:
    """Needs a sorted graph. Says whether it moved anything."""
    members = [op for op in graph if layouts.takes(op) and not all(x.is_constant for x in op.inputs)]
    rank_of = {op: max(x.rank for x in _data_operands(op)) for op in members}

    def connects(x: Array) -> bool:
        return layouts.connects(x) and all(rank_of.get(user, x.rank) == x.rank for user, _ in x.uses)

    has_moved = False
    for region in connected_groups([op for op in members if rank_of[op]], connects):
        inside = set(region)
        inner_arrays = (x for op in region for x in op.inputs if x.producer in inside)
        if all(map(connects, inner_arrays)):
            has_moved |= _move_region(graph, layouts, region, rank_of[region[0]])
    return has_moved


def _move_region(graph: Graph, layouts: type[_Layout], region: list[Operator], rank: int) -> bool:
    """Computes a region in the layout that most of its operands come from, if that saves operators."""
    inside = set(region)
    entries = list(dict.fromkeys(x for op in region for x in _data_operands(op) if x.producer not in inside))
    shown = Counter(key for x in entries if x.rank == rank and (key := layouts.shown_by(x)))
    if not shown:
        return False
    key = shown.most_common(1)[0][0]
    layout = layouts(Builder(graph), key)
    sources = [x for x in entries if layouts.shown_by(x) == key]
    exits = [x for op in region for x in op.outputs if not inside.issuperset(x.users)]
    removed = sum(inside.issuperset(x.users) for x in sources)
    added = sum(not layout.is_free(x) for x in entries if x not in sources)
    gain = removed - added + sum(_gain_at_exit(layout, x, inside) for x in exits)
    is_worthwhile = gain > 0 or (gain == 0 and any(map(_follows_a_layer, sources)))
    if not is_worthwhile or not layout.suits(region):
        return False
    _compute_in(graph, layout, region, exits)
    return True


def _gain_at_exit(layout: _Layout, x: Array, inside: set[Operator]) -> int:
    """The moves behind `x` that cancel, less the one that its other readers need."""
    readers = [user for user in x.users if user not in inside]
    moves = [user for user in readers if layout.connects(x) and layout.leaves_by_itself(x, user)]
    needs_move_back = len(moves) < len(readers) and not layout.needs_no_move(x)
    return sum(map(layout.cancels, moves)) - needs_move_back


def _follows_a_layer(x: Array) -> bool:
    """If so, moving the region's operators next to the layer lets them be fused into it."""
    source = x.producer and x.producer.inputs[0].producer
    return bool(source and isinstance(source.kind, ops.Activated))


def _compute_in(graph: Graph, layout: _Layout, region: list[Operator], exits: list[Array]) -> None:
    moved: dict[Array, Array] = {}
    for op in region:
        graph.anchor = op
        for x in _data_operands(op):
            if x not in moved:
                moved[x] = layout.inward(x)
        moved.update(zip(op.outputs, layout.moved(op, [moved[x] for x in _data_operands(op)]), strict=True))
    for x in exits:
        graph.anchor = x.producer
        graph.redirect(x, layout.outward(moved[x], x))
    graph.remove_dead(region)
