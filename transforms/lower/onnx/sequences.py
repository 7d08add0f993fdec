"""Sequences. They are tuples of arrays until a loop, a branch or a computed position needs one tensor of rows."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array, Kind, Type, dims
from toco_py.schema.dtypes import INT32, INT64, VARIANT, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.lists import TensorList
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, from_the_start, size_in, sizes_in
from toco_py.transforms.lower.onnx.slicing import split_by_lengths
from toco_py.transforms.resolve.lowering import Lowering

_LONGEST_TUPLE = 4096


class _Tuple(Kind):
    """Holds a sequence's elements together until every op on it is lowered."""

    dtype: DType
    is_appended: bool = False  # its operands are a shorter tuple and one element, so that appending copies nothing

    def infer(self, *elements: Array) -> Type:
        return VARIANT, ()


def tuple_of(g: Builder, elements: Sequence[Array], dtype: DType) -> Array:
    return g.graph.add(_Tuple(dtype=dtype), *elements)


def _is_tuple(x: Array) -> bool:
    return x.producer is not None and isinstance(x.producer.kind, _Tuple)


def elements_of(x: Array) -> list[Array] | None:
    """If it is a tuple."""
    appended: list[Array] = []
    while (op := x.producer) and isinstance(op.kind, _Tuple):
        if not op.kind.is_appended:
            return op.inputs + appended[::-1]
        x, element = op.inputs
        appended.append(element)
    return None


def _dtype_of(x: Array) -> DType:
    return x.producer.kind.dtype if x.producer and isinstance(x.producer.kind, _Tuple) else TensorList.of(x).dtype


def _list_of(g: Builder, x: Array) -> TensorList:
    elements = elements_of(x)
    if elements is None:
        return TensorList.of(x)
    if len({element.shape for element in elements}) == 1:
        return TensorList(_dtype_of(x), None, g.stack(elements), None)
    items = TensorList(_dtype_of(x), None, None, g.array(len(elements)))
    for index, element in enumerate(elements):
        items = items.with_element(g, g.array(index), element, grows=False)
    return items


def without_tuples(g: Builder, values: Sequence[Array]) -> list[Array]:
    """As they can enter or leave a subgraph."""
    return [x if elements_of(x) is None else _list_of(g, x).as_array(g) for x in values]


def _index(position: Array, count: int, end: int) -> int:
    """A constant position, which must be below `end`."""
    (index,) = position.ints()
    if not -count <= index < end:
        raise NodeError(f"a sequence of {count} elements has no position {index}. Check that the source model runs")
    return index + count if index < 0 else index


def _computed_index(g: Builder, position: Array, items: TensorList) -> Array:
    return from_the_start(g, g.reshape(position, []), items.length(g))


def _rearranged(g: Builder, items: TensorList, order: Array) -> Array:
    if items.rows is None:
        raise NodeError("it edits a sequence that is always empty. Check that the source model runs")
    shapes = items.shapes and g.gather(items.shapes, order)
    return items._replace(rows=g.gather(items.rows, order), used=None, shapes=shapes).as_array(g)


@lowers("SequenceEmpty")
def empty(g: Lowering, *, dtype: int = 1) -> Array:
    return tuple_of(g, [], decode_dtype(dtype))


@lowers("SequenceConstruct")
def construct(g: Lowering, *elements: Array) -> Array:
    return tuple_of(g, elements, elements[0].dtype)


@lowers("SequenceLength")
def length(g: Lowering, sequence: Array) -> Array:
    elements = elements_of(sequence)
    return g.cast(TensorList.of(sequence).length(g) if elements is None else g.array(len(elements)), INT64)


@lowers("SequenceAt")
def element_at(g: Lowering, sequence: Array, position: Array) -> Array:
    elements = elements_of(sequence)
    if elements is not None and position.is_constant:
        return elements[_index(position, len(elements), len(elements))]
    items = _list_of(g, sequence)
    return items.element(g, _computed_index(g, position, items))


@lowers("SequenceInsert")
def insert(g: Lowering, sequence: Array, element: Array, position: Array | None = None) -> Array:
    if position is None and _is_tuple(sequence):
        return g.graph.add(_Tuple(dtype=element.dtype, is_appended=True), sequence, element)
    elements = elements_of(sequence)
    if elements is not None and position and position.is_constant:
        elements.insert(_index(position, len(elements), len(elements) + 1), element)
        return tuple_of(g, elements, element.dtype)
    items = _list_of(g, sequence)
    last = items.length(g)
    longer = items.with_element(g, last, element, grows=True)
    if position is None:
        return longer.as_array(g)
    index, places = _computed_index(g, position, items), g.range(g.plus(last, 1))
    others = g.sub(places, g.cast(g.less(index, places), INT32))
    return _rearranged(g, longer, g.where(g.equal(places, index), last, others))


@lowers("SequenceErase")
def erase(g: Lowering, sequence: Array, position: Array | None = None) -> Array:
    position, elements = position or g.array(-1), elements_of(sequence)
    if elements is not None and position.is_constant:
        del elements[_index(position, len(elements), len(elements))]
        return tuple_of(g, elements, _dtype_of(sequence))
    items = _list_of(g, sequence)
    places = g.range(g.sub(items.length(g), 1))
    return _rearranged(g, items, g.plus(places, g.cast(g.at_most(_computed_index(g, position, items), places), INT32)))


@lowers("ConcatFromSequence")
def join(g: Lowering, sequence: Array, *, axis: int, new_axis: int = 0) -> Array:
    if elements := elements_of(sequence):
        return g.stack(elements, axis) if new_axis else g.concat(elements, axis)
    items = _list_of(g, sequence)
    if new_axis or items.rows is None:
        rows = items.gathered(g)
        return g.move_axis(rows, 0, dims.normal_axis(axis, rows.rank))
    axis = dims.normal_axis(axis, items.rows.rank - 1)
    order = [axis, *(other for other in range(items.rows.rank - 1) if other != axis)]
    shapes = items.shapes and g.gather(items.shapes, order, 1)
    turned = items._replace(rows=g.move_axis(items.rows, axis + 1, 1), shapes=shapes)
    return g.move_axis(turned.concatenated(g)[0], 0, axis)


@lowers("SplitToSequence")
def split(g: Lowering, x: Array, lengths: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Array:
    """One length stands for as many parts as it takes. Without any, each part has length 1."""
    axis = dims.normal_axis(axis, x.rank)
    if lengths and lengths.rank and lengths.static_shape is not None:
        return tuple_of(g, split_by_lengths(g, x, sizes_in(g, lengths), axis), x.dtype)
    if lengths and lengths.rank:
        return _ragged_parts(g, x, as_int32(g, lengths), axis)
    size, step = g.dim(x, axis), size_in(g, lengths) if lengths else 1
    if isinstance(size, int) and isinstance(step, int) and 0 < size <= _LONGEST_TUPLE * step:
        parts = split_by_lengths(g, x, [min(step, size - start) for start in range(0, size, step)], axis)
        return tuple_of(g, parts if lengths or keepdims else [g.squeeze(part, axis) for part in parts], x.dtype)
    if lengths is None:
        rows = g.move_axis(x, axis, 0)
        return TensorList(x.dtype, None, g.expand(rows, axis + 1) if keepdims else rows, None).as_array(g)
    return _ragged_parts(g, x, g.minimum(g.sub(size, g.add(ops.Range(), 0, size, step)), step), axis)


def _ragged_parts(g: Builder, x: Array, lengths: Array, axis: int) -> Array:
    starts = g.add(ops.Cumsum(exclusive=True), lengths, 0)
    longest: Size = known(g.reduce(ops.ReduceMax, lengths, [0]))
    places = g.minimum(g.plus(g.expand(starts, 1), g.range(longest)), g.sub(g.dim(x, axis), 1))
    shapes = g.where(g.equal(g.range(x.rank), axis), g.expand(lengths, 1), g.shape(x))
    return TensorList(x.dtype, None, g.move_axis(g.gather(x, places, axis), axis, 0), None, shapes).as_array(g)
