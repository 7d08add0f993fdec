"""Arm's Vela compiler for Ethos-U. It has kernels and a memory plan of its own."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Graph
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.firmware import FirmwareTarget
from toco_py.transforms.targets.firmware_forms import Mover

_MOST_PIECES = 1024


@transformation(ops.Reverse)
def reverse_piece_by_piece(graph: Graph, op_index: int) -> bool:
    """Ethos-U55 and U65 cannot reverse, as a bidirectional LSTM needs. Needs quantized data and one constant axis."""
    op = graph[op_index]
    x, axes = op.inputs
    if not x.quantization or not axes.is_constant or axes.size != 1 or x.static_shape is None:
        return False
    g, (axis,) = Mover(graph, op.output), axes.ints()
    count = x.static_shape[axis]
    return 0 < count <= _MOST_PIECES and graph.replace(op_index, g.concat(g.split(x, count, axis)[::-1], axis))


class _Vela(FirmwareTarget):
    name = "Vela"
    workarounds = (reverse_piece_by_piece,)


TARGET = _Vela()
