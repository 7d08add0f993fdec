"""Arm's Vela compiler for Ethos-U. It has kernels and a memory plan of its own."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Graph
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.firmware import FirmwareTarget
from toco_py.transforms.targets.firmware_forms import Mover


@transformation(ops.Reverse)
def reverse_along_height(graph: Graph, op_index: int) -> bool:
    """Ethos-U55 and U65 reverse no other axis. Needs one constant axis."""
    op = graph[op_index]
    x, axes = op.inputs
    if not axes.is_constant or axes.size != 1 or x.static_shape is None or not x.size:
        return False
    shape, axis = x.static_shape, axes.ints()[0] % x.rank
    if x.rank == 4 and axis == 1:
        return False
    g = Mover(graph, op.output)
    image = g.reshape(x, [math.prod(shape[:axis]), shape[axis], 1, math.prod(shape[axis + 1 :])])
    return graph.replace(op_index, g.reshape(g.add(op.kind, image, [1]), shape))


class _Vela(FirmwareTarget):
    name = "Vela"
    workarounds = (reverse_along_height,)


TARGET = _Vela()
