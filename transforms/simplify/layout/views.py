"""What any chain of reshapes and transposes makes of an array, without an operator: a strided view, as in NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from toco_py.model import Array, Dim, Shape, Sym

NO_AXIS = -1


class Part(NamedTuple):
    """A factor of an axis that has one stride. A part of size 1 may belong to NO_AXIS."""

    axis: int
    place: int  # among the parts of its axis, of which the first varies slowest
    size: Dim


# The parts of all axes, in their order in memory. An axis of size 1 may have none.
Layout: TypeAlias = tuple[Part, ...]


def permuted_layout(shape: Shape, perm: Sequence[int]) -> Layout:
    """That of an array which is stored as its transpose, with an axis of size 1 for each NO_AXIS."""
    return tuple(Part(axis, 0, 1 if axis == NO_AXIS else shape[axis]) for axis in perm)


def logical_order(layout: Layout) -> list[int]:
    """The permutation that puts the parts in the order of their axes."""
    return sorted(range(len(layout)), key=lambda slot: layout[slot][:2])


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def merged(layout: Layout, across_axes: bool = False) -> Layout:
    """With one part for neighbours that are in order, and none of size 1 but a batch, which GPUs want in front."""
    parts = tuple(part for part in layout if part.size != 1)
    ranks = inverse(logical_order(parts))
    result: list[Part] = []
    for slot, part in enumerate(parts):
        if slot and ranks[slot] == ranks[slot - 1] + 1 and (across_axes or part.axis == result[-1].axis):
            result[-1] = result[-1]._replace(size=result[-1].size * part.size)
        else:
            result.append(part)
    batch = [part for part in layout[:1] if (part.axis, part.size) == (0, 1) and not across_axes]
    return (*batch, *result)


def _quotient(dim: Dim, divisor: Dim) -> Dim | None:
    """If it is surely whole."""
    if dim == divisor:
        return 1
    if isinstance(dim, int) and isinstance(divisor, Sym):
        return None
    quotient = dim // divisor
    is_same_symbol = quotient == 1 and isinstance(divisor, Sym)
    return quotient if is_same_symbol or quotient * divisor == dim else None


def _regrouped(layout: Layout, shape: Shape) -> Layout | None:
    """Deals the parts out to other axes, and splits those that two of them share."""
    order = logical_order(layout)
    pending = [(slot, layout[slot].size) for slot in reversed(order) if layout[slot].size != 1]
    pieces: list[list[Part]] = [[] for _ in layout]
    for axis, missing in enumerate(shape):
        place = 0
        while missing != 1:
            if not pending:
                return None
            slot, size = pending.pop()
            if (rest := _quotient(missing, size)) is not None:
                missing = rest
            elif (rest := _quotient(size, missing)) is not None:
                pending.append((slot, rest))
                size, missing = missing, 1
            else:
                return None
            pieces[slot].append(Part(axis, place, size))
            place += 1
    unit_axes = (axis for axis, dim in enumerate(shape) if dim == 1)
    for slot in sorted(order, key=lambda slot: layout[slot].axis == NO_AXIS):
        if layout[slot].size == 1:
            pieces[slot].append(Part(next(unit_axes, NO_AXIS), 0, 1))
    return None if pending else tuple(part for parts in pieces for part in parts)


class View(NamedTuple):
    """An array of this shape, whose elements are those of `stored`. No size may be 0."""

    stored: Array
    layout: Layout
    shape: Shape

    @staticmethod
    def of(x: Array) -> View:
        return View(x, permuted_layout(x.shape, range(x.rank)), x.shape)

    @property
    def is_in_order(self) -> bool:
        """Whether it is only a reshape of what is stored."""
        places = [part[:2] for part in self.layout if part.size != 1]
        return places == sorted(places)

    def transposed(self, perm: Sequence[int]) -> View:
        new_axes = {old: new for new, old in enumerate(perm)} | {NO_AXIS: NO_AXIS}
        layout = tuple(Part(new_axes[axis], place, size) for axis, place, size in self.layout)
        return View(self.stored, layout, tuple(self.shape[axis] for axis in perm))

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides describe the result, as for the transpose of a [2, 3] array reshaped to [2, 3]."""
        if shape == self.shape:
            return self
        layout = _regrouped(self.layout, shape)
        if layout is None:
            layout = _regrouped(merged(self.layout, across_axes=True), shape)
        return None if layout is None else View(self.stored, layout, shape)

    def stored_as(self, layout: Layout) -> View | None:
        """The array that holds this one in a layout: it has an axis for each part.

        Where an axis is one part, or has size 1, this view's size counts and not the layout's.
        """
        counts = Counter(part.axis for part in layout)
        order = logical_order(layout)
        sizes: list[Dim] = []
        for axis, _, size in map(layout.__getitem__, order):
            dim = 1 if axis == NO_AXIS else self.shape[axis]
            sizes.append(dim if counts[axis] == 1 or dim == 1 else size)
        if any(dim != 1 and axis not in counts for axis, dim in enumerate(self.shape)):
            return None
        split = self.reshaped(tuple(sizes))
        return split and split.transposed(inverse(order))
