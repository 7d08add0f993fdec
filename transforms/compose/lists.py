"""A TensorList or TensorArray as plain tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Kind, Type
from toco_py.schema.dtypes import INT32, VARIANT, DType
from toco_py.transforms.builder import Builder, Size


class _Bundle(Kind):
    """Holds a list's tensors together until every op on the list is lowered."""

    form: TensorList

    def infer(self, *parts: Array) -> Type:
        return VARIANT, ()


class TensorList(NamedTuple):
    """The elements are the rows of `rows`. The list takes the simplest form that is sure to hold it."""

    dtype: DType
    declared: tuple[int | None, ...] | None  # what is known of every element's shape
    rows: Array | None  # None until the shape of an element is known
    used: Array | None  # how many rows are elements, or None for all; the rest are zeros
    shapes: Array | None = None  # each element's own shape, if rows are padded; -1 where nothing was written
    is_uniform: bool = False  # the elements are promised to have the rows' shape, even if symbols cannot show it
    grows: bool = False  # when written past its end

    @staticmethod
    def of(x: Array) -> TensorList:
        if not x.producer or not isinstance(x.producer.kind, _Bundle):
            raise NodeError("its list comes from outside the model, or from an op with no TFLite form. Pass a tensor")
        return x.producer.kind.form.with_parts(x.producer.inputs)

    def as_array(self, g: Builder) -> Array:
        return g.graph.add(_Bundle(form=self), *self.parts)

    @property
    def parts(self) -> list[Array]:
        return [part for part in (self.rows, self.used, self.shapes) if part]

    def with_parts(self, parts: Sequence[Array]) -> TensorList:
        remaining = iter(parts)
        rows, count, shapes = (part and next(remaining) for part in (self.rows, self.used, self.shapes))
        return self._replace(rows=rows, used=count, shapes=shapes)

    def length(self, g: Builder) -> Array:
        return self.used or g.array(g.dim(self._rows, 0))

    @property
    def _rows(self) -> Array:
        if self.rows is None:
            raise NodeError("the list is read before its elements' shape is known. Give it a full element_shape")
        return self.rows

    # Wider forms

    def allocated(self, g: Builder, sizes: Sequence[Size | None]) -> TensorList:
        """With zeros for elements of these sizes, if it has no rows yet. A size of None can be any."""
        if self.rows:
            return self
        length = self.length(g)
        rows = g.zeros([length, *(1 if size is None else size for size in sizes)], self.dtype)
        shapes = g.fill([length, len(sizes)], -1, INT32) if None in sizes else None
        return self._replace(rows=rows, used=None, shapes=shapes)

    def ragged(self, g: Builder) -> TensorList:
        if self.shapes:
            return self
        capacity, *sizes = g.sizes(self._rows)
        return self._replace(shapes=g.broadcast_to(g.vector(sizes), [capacity, len(sizes)]), is_uniform=False)

    def widened(self, g: Builder, other: TensorList, known: Sequence[Array]) -> TensorList:
        """In a form that can also hold a list from another graph. `known` are arrays that show sizes in this one."""
        if other.rows is None:
            return self
        result = self.allocated(g, [_size_of(g, dim, known) for dim in other.rows.shape[1:]])
        if other.shapes:
            result = result.ragged(g)
        if other.used:
            result = result._replace(used=result.length(g))
        return result if other.is_uniform or self.rows is None else result._replace(is_uniform=False)

    @property
    def form(self) -> tuple[bool, ...]:
        return self.rows is None, self.used is None, self.shapes is None

    # Reading

    def element(self, g: Builder, index: Array) -> Array:
        row = g.gather(self._rows, index)
        return self._cropped(g, row, g.gather(self.shapes, index)) if self.shapes else row

    def gathered(self, g: Builder, indices: Array | None = None) -> Array:
        """The elements at these indices, or all of them, stacked."""
        rows, shapes = self._rows, self.shapes
        if indices and not _counts_up_to(indices, self.length(g)):
            rows, shapes = g.gather(rows, indices), shapes and g.gather(shapes, indices)
        elif self.used:
            rows, shapes = _first_rows(g, rows, self.used), shapes and _first_rows(g, shapes, self.used)
        if shapes is None:
            return rows
        return self._cropped(g, rows, g.maximum(g.reduce(ops.ReduceMax, shapes, [0]), -1))

    def concatenated(self, g: Builder) -> tuple[Array, Array]:
        """The elements joined along their first axis, and their lengths along it."""
        if self.shapes is None:
            count, length, *rest = g.sizes(rows := self.gathered(g))
            return g.reshape(rows, [g.product([count, length]), *rest]), g.broadcast_to(g.array(length), [count])
        rows, lengths = self.gathered(g), g.take(_first_rows(g, self.shapes, self.length(g)), 1, 0)
        is_real = g.less(g.range(g.dim(rows, 1)), g.expand(lengths, 1))
        return g.add(ops.GatherNd(), rows, g.add(ops.Where(), is_real)), g.maximum(lengths, 0)

    def _cropped(self, g: Builder, x: Array, shape: Array) -> Array:
        rank = self._rows.rank - 1
        declared = self.declared or (None,) * rank
        sizes = [found if size is None else size for size, found in zip(declared, g.elements(shape), strict=True)]
        return g.add(ops.Slice(), x, [0] * x.rank, g.vector([*[-1] * (x.rank - rank), *sizes]))

    # Writing

    def reaching(self, g: Builder, length: Array) -> TensorList:
        """At least this long."""
        count = g.maximum(self.length(g), length)
        if self.rows is None:
            return self._replace(used=count)
        shapes = self.shapes and g.add(ops.GrowRows(fill=-1), self.shapes, length)
        return self._replace(rows=g.add(ops.GrowRows(), self.rows, length), used=count, shapes=shapes)

    def truncated(self, g: Builder, length: Array) -> TensorList:
        if self.rows is None:
            return self._replace(used=length)
        shapes = self.shapes and _first_rows(g, self.shapes, length)
        return self._replace(rows=_first_rows(g, self.rows, length), used=None, shapes=shapes)

    def with_element(self, g: Builder, index: Array, item: Array, grows: bool) -> TensorList:
        result = self.allocated(g, g.sizes(item))
        result, rows = result._fitted(g, g.expand(item, 0))
        if grows:
            result = result.reaching(g, g.plus(index, 1))
        shapes = result.shapes and _with_rows(g, result.shapes, g.expand(g.shape(item), 0), index)
        return result._replace(rows=_with_rows(g, result._rows, rows, index), shapes=shapes)

    def with_elements(self, g: Builder, indices: Array, items: Array, grows: bool) -> TensorList:
        if _counts_up_to(indices, self.length(g)) or (self.length(g).scalar() == 0 and _counts_up_to(indices, None)):
            return self._replace(rows=items, used=None, shapes=None)
        result, rows = self.allocated(g, g.sizes(items)[1:])._fitted(g, items)
        if grows:
            result = result.reaching(g, g.plus(g.maximum(g.reduce(ops.ReduceMax, indices, [0]), -1), 1))
        capacity, count = g.dim(result._rows, 0), g.dim(indices, 0)
        # Each row comes from the last item that names it, else from the old rows, which follow the items.
        latest = g.add(ops.UnsortedSegmentMax(), g.range(count), indices, capacity)
        sources = g.where(g.less(latest, 0), g.plus(g.range(capacity), count), latest)
        shapes = result.shapes
        if shapes:
            written = g.broadcast_to(g.vector(g.sizes(items)[1:]), [count, items.rank - 1])
            shapes = g.gather(g.concat([written, shapes], 0), sources)
        return result._replace(rows=g.gather(g.concat([rows, result._rows], 0), sources), shapes=shapes)

    def _fitted(self, g: Builder, items: Array) -> tuple[TensorList, Array]:
        """The list and new rows for it, padded to the same sizes unless they are known to have them."""
        rows = self._rows
        if rows.rank != items.rank:
            raise NodeError("the list's elements differ in rank, which one tensor cannot hold. Reshape them")
        declared = (0, *(self.declared or (None,) * (rows.rank - 1)))
        open_axes = [
            axis for axis, size in enumerate(declared) if size is None and rows.shape[axis] != items.shape[axis]
        ]
        if self.is_uniform or not open_axes:
            return self, items

        def padded(x: Array, other: Array) -> Array:
            lacks = {axis: g.maximum(g.sub(g.dim(other, axis), g.dim(x, axis)), 0) for axis in open_axes}
            return g.pad(x, [(0, lacks.get(axis, 0)) for axis in range(x.rank)])

        return self.ragged(g)._replace(rows=padded(rows, items)), padded(items, rows)


def _first_rows(g: Builder, rows: Array, count: Array) -> Array:
    return rows if count.values() == [rows.shape[0]] else g.slice(rows, 0, None, count)


def _with_rows(g: Builder, rows: Array, update: Array, index: Array) -> Array:
    return g.add(ops.DynamicUpdateSlice(), rows, update, g.vector([index, *[0] * (rows.rank - 1)]))


def _counts_up_to(indices: Array, length: Array | None) -> bool:
    """Whether the indices are 0, 1, 2 and so on, and as many as `length`."""
    if length is not None and list(indices.shape) != length.values():
        return False
    if indices.is_constant:
        return indices.ints() == list(range(indices.data.size))
    op = indices.producer
    return bool(op and isinstance(op.kind, ops.Range) and op.inputs[0].scalar() == 0 and op.inputs[2].scalar() == 1)


def _size_of(g: Builder, dim: Dim, known: Sequence[Array]) -> Size | None:
    """A size that is known by its symbol, computed from an array that has it."""
    if isinstance(dim, int):
        return dim
    for x in known:
        if dim in (x.known_shape or ()):
            return g.dim(x, x.shape.index(dim))
        if x.elements is not None and dim in x.values():
            return g.elements(x)[x.values().index(dim)]
    members = [
        _size_of(g, member, known) for member in sorted(dim.broadcast_of, key=lambda each: each.key) if member != dim
    ]
    if not members or None in members:
        return None
    result = g.vector([members[0] or 0])
    for member in members[1:]:
        result = g.add(ops.BroadcastArgs(), result, g.vector([member or 0]))
    return g.take(result, 0, 0)
