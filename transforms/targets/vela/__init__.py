"""Arm's Vela compiler for Ethos-U. It has kernels and a memory plan of its own."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Graph
from toco_py.schema.dtypes import INT8
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.firmware import FirmwareTarget
from toco_py.transforms.targets.firmware_forms import ScaledBuilder

_MOST_PIECES = 1024


@transformation(ops.Reverse)
def reverse_piece_by_piece(graph: Graph, op_index: int) -> bool:
    """Ethos-U55 and U65 cannot reverse, as a bidirectional LSTM needs. Needs quantized data and one constant axis."""
    op = graph[op_index]
    x, axes = op.inputs
    if not x.quantization or not axes.is_constant or axes.size != 1 or x.static_shape is None:
        return False
    g, (axis,) = ScaledBuilder(graph, op.output), axes.ints()
    count = x.static_shape[axis]
    return 0 < count <= _MOST_PIECES and graph.replace(op_index, g.concat(g.split(x, count, axis)[::-1], axis))


@transformation(ops.BroadcastTo)
def tile_instead_of_broadcast(graph: Graph, op_index: int) -> bool:
    """Vela leaves BROADCAST_TO to the CPU. Needs int8, the only width at which all runtimes tile."""
    op = graph[op_index]
    x, shape = op.inputs[0], op.output.static_shape
    if not x.quantization or x.dtype != INT8 or x.static_shape is None or not shape or 0 in shape:
        return False
    g, sizes = ScaledBuilder(graph, op.output), (1,) * (len(shape) - x.rank) + x.static_shape
    counts = [wanted // size for wanted, size in zip(shape, sizes, strict=True)]
    return graph.replace(op_index, g.add(ops.Tile(), g.reshape(x, sizes), counts))


class _Vela(FirmwareTarget):
    name = "Vela"
    workarounds = (reverse_piece_by_piece, tile_instead_of_broadcast)


TARGET = _Vela()
