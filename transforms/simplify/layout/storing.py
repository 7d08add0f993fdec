"""Turns a view into an array, with as few operators as it takes."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator, Shape, Sym, dims
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.match import reshaped
from toco_py.transforms.simplify.layout.views import NO_AXIS, Layout, Part, View, logical_order, merged

USUAL_RANK = 4  # above it, some kernels and delegates give up

# Costs, in the time that it takes to copy an element.
_OPERATOR_COST = 2000
_TRANSPOSE_COST_PER_ELEMENT = 3
_TYPICAL_UNKNOWN_SIZE = 16


class UnknownSizeError(Exception):
    """A reshape needs a size that no earlier array has."""


def _element_count(shape: Shape) -> int:
    return math.prod(
        dim if isinstance(dim, int) else abs(dim.coefficient) * _TYPICAL_UNKNOWN_SIZE ** len(dim.atoms) for dim in shape
    )


def transposing_cost(shape: Shape) -> int:
    surplus_rank = max(len(shape) - USUAL_RANK, 0)
    return _OPERATOR_COST + _TRANSPOSE_COST_PER_ELEMENT * _element_count(shape) + surplus_rank


def reshaping_cost(shape: Shape) -> int:
    return _OPERATOR_COST + _element_count(shape)


def operator_cost(op: Operator) -> int:
    """Without the work that is the same in every layout."""
    if isinstance(op.kind, ops.Transpose):
        x, y = op.inputs[0], op.output
        moved = [axis for axis in permutation(op) if x.shape[axis] != 1]
        if moved != sorted(moved):
            return transposing_cost(y.shape)
        return 0 if x.shape == y.shape else reshaping_cost(y.shape)
    if op.output.elements is not None:  # most of shape arithmetic merges with its like
        return 0
    return reshaping_cost(op.output.shape) if isinstance(op.kind, ops.Reshaping) else _OPERATOR_COST


def permutation(transpose: Operator) -> list[int]:
    return [axis % transpose.output.rank for axis in transpose.inputs[1].ints()]


def _sizes(layout: Layout) -> Shape:
    return tuple(part.size for part in layout)


def _with_every_axis(view: View) -> Layout:
    layout = merged(view.layout)
    present = {part.axis for part in layout}
    return (*(Part(axis, 0, 1) for axis, dim in enumerate(view.shape) if axis not in present), *layout)


def _transposed_shapes(layout: Layout) -> tuple[Shape, Shape]:
    return _sizes(layout), tuple(layout[slot].size for slot in logical_order(layout))


def _layout_to_transpose(view: View) -> Layout:
    """Of the ways to cut the stored array into axes, that with the fewest reshapes around the transpose."""
    most_rank = max(USUAL_RANK, len(view.shape) if view.stored.rank == len(view.shape) else 0)

    def drawbacks(layout: Layout) -> tuple[int, int]:
        before, after = _transposed_shapes(layout)
        return max(len(layout), most_rank), (before != view.stored.shape) + (after != view.shape)

    return min(view.layout, _with_every_axis(view), merged(view.layout, across_axes=True), key=drawbacks)


def storing_cost(view: View) -> int:
    if view.stored.is_constant:
        return 0
    if view.is_in_order:
        return 0 if view.shape == view.stored.shape else reshaping_cost(view.shape)
    before, after = _transposed_shapes(_layout_to_transpose(view))
    reshapes = (before != view.stored.shape) + (after != view.shape)
    return transposing_cost(before) + reshapes * reshaping_cost(before)


class Storer:
    """It knows where the run-time sizes are to be had, among the arrays that it has been shown."""

    def __init__(self, graph: Graph) -> None:
        self.g = Builder(graph)
        self._measurable: dict[Dim, tuple[Array, int]] = {}  # an array that has the size, and its axis
        self._listed: dict[Dim, tuple[Array, int]] = {}  # a vector that holds the size, and its index
        self._shape_operands: dict[Shape, Array] = {}

    def note_array(self, x: Array) -> None:
        for axis, dim in enumerate(x.known_shape or ()):
            if isinstance(dim, Sym):
                self._measurable.setdefault(dim, (x, axis))

    def note_reshape(self, op: Operator) -> None:
        if isinstance(op.kind, ops.Reshape) and (sizes := op.inputs[1]).elements is not None and sizes.rank == 1:
            self._shape_operands.setdefault(op.output.shape, sizes)
            for index, dim in enumerate(sizes.elements):
                self._listed.setdefault(dim, (sizes, index))

    def store(self, view: View) -> Array:
        """Raises UnknownSizeError."""
        x = view.stored
        if not view.is_in_order:
            layout = _layout_to_transpose(view)
            x = self.g.transpose(self._reshape(x, _sizes(layout), view), logical_order(layout))
        return self._reshape(x, view.shape, view)

    def shape(self, view: View) -> Array:
        """As an int32 vector, without storing the view. Raises UnknownSizeError."""
        if set(view.shape) <= set(view.stored.shape):
            return self.g.gather(self.g.shape(view.stored), [view.stored.shape.index(dim) for dim in view.shape])
        return self.g.vector([self._size(dim, view) for dim in view.shape])

    def _size(self, dim: Dim, view: View) -> Size:
        if (size := self._known_size(dim, view.stored)) is not None:
            return size
        if dim in view.shape:
            axis = view.shape.index(dim)
            factors = [self._known_size(part.size, view.stored) for part in view.layout if part.axis == axis != NO_AXIS]
            if None not in factors:
                return self.g.product(filter(None, factors))
        raise UnknownSizeError

    def _known_size(self, dim: Dim, stored: Array) -> Size | None:
        if isinstance(dim, int):
            return dim
        if dim in stored.shape:
            return self.g.dim(stored, stored.shape.index(dim))
        if dim in self._listed:
            vector, index = self._listed[dim]
            return self.g.take(self.g.cast(vector, INT32), 0, index)
        return self.g.dim(*self._measurable[dim]) if dim in self._measurable else None

    def _reshape(self, x: Array, shape: Shape, view: View) -> Array:
        g = self.g
        if x.is_constant:
            if (sizes := dims.static(shape)) is None:
                raise UnknownSizeError
            return g.reshape(x, sizes)
        if (result := reshaped(g.graph, x, shape)) is not None:
            return result
        if [dim for dim in x.shape if dim != 1] == [dim for dim in shape if dim != 1]:
            return _with_other_unit_axes(g, x, shape)
        result = g.add(ops.Reshape(), x, self._shape_operands.get(shape) or self._shape_operand(shape, view))
        result.known_shape = shape
        return result

    def _shape_operand(self, shape: Shape, view: View) -> Array:
        """A -1 stands for the first size that is not at hand."""
        sizes: list[Size] = []
        for dim in shape:
            size = self._known_size(dim, view.stored)
            if size is None:
                size = self._size(dim, view) if -1 in sizes else -1
            sizes.append(size)
        return self.g.vector(sizes)


def _with_other_unit_axes(g: Builder, x: Array, shape: Shape) -> Array:
    """Squeezes and expands, which takes no sizes."""
    squeezed, expanded = [], []
    old = new = 0
    while old < x.rank or new < len(shape):
        if x.shape[old : old + 1] == shape[new : new + 1]:
            old, new = old + 1, new + 1
        elif x.shape[old : old + 1] == (1,):
            squeezed.append(old)
            old += 1
        else:
            expanded.append(new)
            new += 1
    return g.expand(g.squeeze(x, *squeezed), *expanded)
