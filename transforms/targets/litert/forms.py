"""Chooses forms that XNNPACK and the GPU accelerator take, for operators that would otherwise cut the graph in two."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, dims
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import replace_by_reshape

_MOST_JOINED = 5  # inputs of a CONCATENATION
_MOST_SLICES = 4
_MOST_REPEATS = 1024
_MOST_ADDED_WEIGHT_BYTES = 1 << 14


def _is_interior(graph: Graph, op: Operator) -> bool:
    """At the edge of a graph, an operator that the delegate leaves costs no partition."""
    is_read = any(user is not graph.sink for x in op.outputs for user, _ in x.uses)
    return is_read and op.output.dtype == FLOAT32 and any(x.producer and x.dtype == FLOAT32 for x in op.inputs)


def _strided_slice(g: Builder, x: Array, spans: Sequence[ops.Span], shrunk: int = 0) -> Array:
    """With one constant bound for each axis."""
    starts, stops, steps = zip(*spans, strict=True)
    begin_mask = sum(1 << axis for axis, start in enumerate(starts) if start is None)
    end_mask = sum(1 << axis for axis, stop in enumerate(stops) if stop is None)
    kind = ops.StridedSlice(begin_mask=begin_mask, end_mask=end_mask, shrink_axis_mask=shrunk)
    return g.add(kind, x, [start or 0 for start in starts], [stop or 0 for stop in stops], steps)


def _slice(g: Builder, x: Array, spans: list[tuple[int, int] | None]) -> Array:
    """A start and a length for each axis, or None for all of it.

    SLICE makes a tensor with an open size dynamic, and the GPU accelerator loads no model that has one.
    """
    if x.static_shape is None:
        return _strided_slice(g, x, [ops.Span(span[0], sum(span)) if span else ops.Span() for span in spans])
    return g.add(
        ops.Slice(), x, [span[0] if span else 0 for span in spans], [span[1] if span else -1 for span in spans]
    )


def _constant_subscripts(op: Operator) -> list[Any] | None:
    """A Span or an index for each axis of a strided slice's operand."""
    assert isinstance(op.kind, ops.StridedSlice)
    x, *bounds = op.inputs
    if not all(each.is_constant for each in bounds) or not 0 < x.rank <= ops.Slice.max_rank:
        return None
    return [item for item in op.kind.subscripts(x.rank, *(each.ints() for each in bounds)) if item is not None]


def _lists_each_axis(op: Operator) -> bool:
    assert isinstance(op.kind, ops.StridedSlice)
    x, begin, *_ = op.inputs
    return begin.size == x.rank and not op.kind.ellipsis_mask and not op.kind.new_axis_mask


@transformation(ops.StridedSlice)
def slice_with_unit_strides(graph: Graph, op_index: int) -> bool:
    """Needs constant bounds, with unit strides, on axes of known size."""
    op = graph[op_index]
    x = op.inputs[0]
    items = _constant_subscripts(op) if _is_interior(graph, op) else None
    if items is None or (x.static_shape is None and _lists_each_axis(op) and x.rank == op.output.rank):
        return False
    spans: list[tuple[int, int] | None] = []
    for item, dim in zip(items, x.shape, strict=True):
        if isinstance(item, ops.Span) and item.step == 1 and item.length(dim) == dim:
            spans.append(None)
        elif not isinstance(dim, int) or (isinstance(item, ops.Span) and item.step != 1):
            return False
        elif isinstance(item, ops.Span):
            taken = range(dim)[slice(*item)]  # type: ignore[arg-type]
            spans.append((taken.start, len(taken)))
        else:
            spans.append((range(dim)[item], 1))
    return replace_by_reshape(graph, op_index, _slice(Builder(graph), x, spans))


@transformation(ops.StridedSlice)
def bound_each_axis(graph: Graph, op_index: int) -> bool:
    """No delegate takes an ellipsis, a new axis, or fewer bounds than axes. Needs constant bounds."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.StridedSlice)
    items = None if _lists_each_axis(op) else _constant_subscripts(op)
    if items is None or op.output.dtype != FLOAT32:
        return False
    spans = [item if isinstance(item, ops.Span) else ops.Span(item, item + 1) for item in items]
    shrunk = sum(1 << axis for axis, item in enumerate(items) if not isinstance(item, ops.Span))
    if shrunk and not op.kind.ellipsis_mask and not op.kind.new_axis_mask:  # nor does any take a single index
        return False
    result = _strided_slice(Builder(graph), op.inputs[0], spans, shrunk)
    return replace_by_reshape(graph, op_index, result) if op.kind.new_axis_mask else graph.replace(op_index, result)


@transformation(ops.Slice)
def keep_slice_static(graph: Graph, op_index: int) -> bool:
    """Needs constant bounds, and an open size only on axes that are taken whole."""
    op = graph[op_index]
    x, begin, size = op.inputs
    if x.static_shape is not None or x.dtype != FLOAT32 or not (begin.is_constant and size.is_constant):
        return False
    spans: list[tuple[int, int] | None] = []
    for start, dim, length in zip(begin.ints(), x.shape, op.output.shape, strict=True):
        if length == dim:
            spans.append(None)
        elif isinstance(dim, int) and isinstance(length, int):
            spans.append((start, length))
        else:
            return False
    return graph.replace(op_index, _slice(Builder(graph), x, spans))


@transformation(ops.SplitV)
def slice_instead_of_split(graph: Graph, op_index: int) -> bool:
    """Needs a few pieces of known sizes."""
    op, g = graph[op_index], Builder(graph)
    x, _, along = op.inputs
    if not _is_interior(graph, op) or not along.is_constant or len(op.outputs) > _MOST_SLICES:
        return False
    axis = along.ints()[0] % x.rank
    lengths = dims.static([y.shape[axis] for y in op.outputs])
    if lengths is None or x.rank > ops.Slice.max_rank:
        return False
    if len(set(lengths)) == 1:
        return graph.replace(op_index, *g.split(x, len(lengths), axis))
    spans = zip(np.cumsum([0, *lengths]).tolist(), lengths, strict=False)
    return graph.replace(
        op_index, *(_slice(g, x, [span if at == axis else None for at in range(x.rank)]) for span in spans)
    )


@transformation(ops.Pack)
def concatenate_instead_of_pack(graph: Graph, op_index: int) -> bool:
    """Needs a few parts, and a new axis that is not the last, so that one reshape follows."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Pack)
    axis = op.kind.axis % op.output.rank
    if not _is_interior(graph, op) or len(op.inputs) > _MOST_JOINED or axis == op.output.rank - 1:
        return False
    return replace_by_reshape(graph, op_index, Builder(graph).concat(op.inputs, axis))


@transformation(ops.BroadcastTo)
def multiply_instead_of_broadcast(graph: Graph, op_index: int) -> bool:
    """Needs few repeats, along axes of known size."""
    op = graph[op_index]
    x, shape = op.inputs[0], op.output.shape
    sizes = (1,) * (len(shape) - x.rank) + x.shape
    repeats = dims.static([1 if size == wanted else wanted for size, wanted in zip(sizes, shape, strict=True)])
    if not _is_interior(graph, op) or repeats is None or not 0 < math.prod(repeats) <= _MOST_REPEATS:
        return False
    return graph.replace(op_index, Builder(graph).mul(x, np.ones(repeats, FLOAT32)))


@transformation(ops.ResizeNearestNeighbor)
def double_through_depth(graph: Graph, op_index: int) -> bool:
    """Needs twice the height and width, without aligned corners."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.Resize)
    x = op.inputs[0]
    if not _is_interior(graph, op) or op.kind.align_corners or op.output.shape[1:3] != (x.shape[1] * 2, x.shape[2] * 2):
        return False
    return graph.replace(op_index, g.add(ops.DepthToSpace(block_size=2), g.concat([x] * 4, 3)))


@transformation(ops.TransposeConv)
def convolve_then_spread(graph: Graph, op_index: int) -> bool:
    """With an unknown size the result's shape is computed at run time, which no delegate takes.

    One convolution makes every pixel of each stride-sized block, and depth-to-space puts them in place.
    Needs equal strides and a window that wastes few weights when rounded up to whole strides.
    """
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.TransposeConv)
    shape, filters, x, bias = op.inputs
    step = op.kind.stride_h
    surplus = dims.static([op.output.shape[axis] - x.shape[axis] * step for axis in (1, 2)])
    if shape.is_constant or surplus is None or step != op.kind.stride_w:
        return False
    if not (filters.is_constant and filters.dtype == FLOAT32 and bias.is_constant and bias.dtype == FLOAT32):
        return False
    channels, *window, depth = filters.data.shape
    taps = [-(-size // step) for size in window]
    whole = np.zeros((channels, taps[0] * step, taps[1] * step, depth), FLOAT32)
    if whole.nbytes > filters.data.nbytes + _MOST_ADDED_WEIGHT_BYTES or not (filters.has_one_use or step == 1):
        return False
    whole[:, : window[0], : window[1]] = filters.data
    phases = whole.reshape(channels, taps[0], step, taps[1], step, depth)[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    size = max(window)  # the borders are the same for any size
    result = [size * step + extra for extra in surplus]
    pads, crops = [], []
    for wanted, count, (cropped, _) in zip(result, taps, op.kind.pads(result, window), strict=True):
        first, last = cropped // step, (cropped + wanted - 1) // step  # the blocks that the result touches
        pads.append((count - 1 - first, last + 1 - size))
        crops.append((cropped % step, -(cropped + wanted) % step))
    if min(map(min, pads)) < 0:
        return False
    conv = ops.Conv2D(fused_activation_function=op.kind.fused_activation_function)
    y = g.add(
        conv, g.pad(x, [(0, 0), *pads, (0, 0)]), phases.reshape(-1, *taps, depth), np.tile(bias.data, step * step)
    )
    y = g.add(ops.DepthToSpace(block_size=step), y) if step > 1 else y
    if not any(map(any, crops)):
        return graph.replace(op_index, y)
    (top, bottom), (left, right) = crops
    crop = ops.StridedSlice(begin_mask=0b1001, end_mask=0b1001 | (not bottom) << 1 | (not right) << 2)
    return graph.replace(op_index, g.add(crop, y, [0, top, left, 0], [0, -bottom, -right, 0], [1] * 4))


RULES = [
    slice_with_unit_strides,
    bound_each_axis,
    keep_slice_static,
    slice_instead_of_split,
    concatenate_instead_of_pack,
    multiply_instead_of_broadcast,
    double_through_depth,
    convolve_then_spread,
]
