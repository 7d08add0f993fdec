"""Replaces the transposes that shuffle channels, or trade them for pixels, by reordered weights and block moves."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, dims
from toco_py.schema.dtypes import ABSENT, FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import reapplied, reshaped
from toco_py.transforms.simplify.layout.operators import can_be_viewed
from toco_py.transforms.simplify.layout.storing import permutation
from toco_py.transforms.simplify.layout.views import Layout, View, logical_order, merged

Move = Callable[[Array], Array | None]


def replace_shuffle(graph: Graph, first: Operator, transpose: Operator, last: Operator) -> bool:
    """`first` and `last` are the reshapes around the transpose."""
    if not all(map(can_be_viewed, (first, transpose, last))):
        return False
    split = View.of(first.inputs[0]).reshaped(first.output.shape)
    view = split and split.transposed(permutation(transpose)).reshaped(last.output.shape)
    if not view or view.is_in_order:
        return False
    if (move := _block_move(graph, view)) and (result := move(view.stored)):
        return graph.replace(last.index, result)
    is_chain = _readers(first.output) == [transpose] and _readers(transpose.output) == [last]
    if is_chain and _readers(view.stored) == [first] and _reorder_earlier_layer(graph, last, view):
        return True
    return _reorder_later_layers(graph, last, view)


def _readers(x: Array) -> list[Operator]:
    return [user for user in x.users if not isinstance(user.kind, ops.ShapeOf)]


def _block_move(graph: Graph, view: View) -> Move | None:
    """What makes the view of an array like the stored one, without a transpose."""
    g, x = Builder(graph), view.stored
    if view.is_in_order:
        return lambda y: reshaped(graph, y, view.shape)
    if x.rank != 4 or len(view.shape) != 4 or x.dtype not in ops.BlockMover.dtypes or x.shape[0] != view.shape[0]:
        return None
    if not isinstance(x.shape[3], int) or not isinstance(view.shape[3], int):
        return None
    spreads = x.shape[3] > view.shape[3]
    deep, wide = (x.shape, view.shape) if spreads else (view.shape, x.shape)
    (batch, height, width, _), channels = deep, wide[3]
    block = wide[1] // height
    if not isinstance(block, int) or block < 2 or wide[1:3] != (height * block, width * block):
        return None
    in_rows, in_cells = (batch, height, block, width, block, channels), (batch, height, width, block, block, channels)
    blocks = view.reshaped(in_rows if spreads else in_cells)
    if not blocks or not blocks.transposed((0, 1, 3, 2, 4, 5)).is_in_order:
        return None
    kind = ops.DepthToSpace(block_size=block) if spreads else ops.SpaceToDepth(block_size=block)
    return lambda y: g.add(kind, y)


def _mixes_channels(op: Operator | None) -> bool:
    """Whether it is a layer that connects all channels to all, by float weights of its own."""
    if op is None or not isinstance(op.kind, ops.Conv2D | ops.FullyConnected):
        return False
    x, filters, bias = op.inputs
    has_own_weights = filters.is_constant and filters.has_one_use and filters.dtype == FLOAT32 and bias.is_constant
    return has_own_weights and x.known_shape is not None and x.shape[-1:] == filters.shape[-1:]


def _reordering(parts: Layout, order: list[int]) -> np.ndarray | None:
    """The indices that put the parts of an axis in another order."""
    sizes = dims.static([part.size for part in parts])
    return None if sizes is None else np.arange(np.prod(sizes)).reshape(sizes).transpose(order).reshape(-1)


def _reorder_earlier_layer(graph: Graph, last: Operator, view: View) -> bool:
    x, layer = view.stored, view.stored.producer
    if not layer or not _mixes_channels(layer):
        return False
    layout = tuple(part for part in view.layout if part.size != 1)
    starts = (slot for slot in range(len(layout)) if dims.product(part.size for part in layout[slot:]) == x.shape[-1])
    if (start := next(starts, None)) is None:
        return False
    channels = layout[start:]
    order = logical_order(channels)
    move = _block_move(graph, view._replace(layout=(*layout[:start], *(channels[slot] for slot in order))))
    if not move or (indices := _reordering(channels, order)) is None:
        return False
    reordered = _with_output_channels(graph, layer, indices)
    if (result := move(reordered)) is None:
        return False
    _measure_instead(graph, x, reordered)
    return graph.replace(last.index, result)


def _reorder_later_layers(graph: Graph, last: Operator, view: View) -> bool:
    axis = len(view.shape) - 1
    if not _is_read_by_layers(last.output):
        return False
    layout = merged(view.layout)
    channels = tuple(part for part in layout if part.axis == axis)
    as_stored = tuple(part._replace(place=slot) if part.axis == axis else part for slot, part in enumerate(layout))
    move = _block_move(graph, view._replace(layout=as_stored))
    order = logical_order(channels)
    indices = _reordering(tuple(channels[slot] for slot in order), np.argsort(order).tolist())
    if not move or indices is None or (result := move(view.stored)) is None:
        return False
    return _bypass(graph, last, result, indices)


def replace_channel_gather(graph: Graph, gather: Operator) -> bool:
    """Needs indices that are a permutation of the last axis."""
    x, indices = gather.inputs
    if x.producer and _mixes_channels(x.producer) and _readers(x) == [gather]:
        reordered = _with_output_channels(graph, x.producer, indices.data)
        _measure_instead(graph, x, reordered)
        return graph.replace(gather.index, reordered)
    return _is_read_by_layers(gather.output) and _bypass(graph, gather, x, np.argsort(indices.data))


def _with_output_channels(graph: Graph, layer: Operator, indices: np.ndarray) -> Array:
    data, filters, bias = layer.inputs
    bias = bias if bias.dtype == ABSENT else graph.constant(bias.data[indices])
    result = reapplied(graph, layer, [data, graph.constant(filters.data[indices]), bias])
    result.known_shape = layer.output.known_shape
    return result


def _measure_instead(graph: Graph, old: Array, new: Array) -> None:
    for user in old.users:
        if isinstance(user.kind, ops.ShapeOf):
            graph.set_inputs(user, [new])


def _is_read_by_layers(x: Array) -> bool:
    return all(_mixes_channels(user) and position == 0 for user, position in x.uses)


def _bypass(graph: Graph, op: Operator, x: Array, indices: np.ndarray) -> bool:
    """The layers behind the operator read `x` instead, whose channels are these of its result."""
    for layer in op.output.users:
        _, filters, bias = layer.inputs
        graph.set_inputs(layer, [x, graph.constant(filters.data[..., indices]), bias])
    graph.remove(op)
    return True
