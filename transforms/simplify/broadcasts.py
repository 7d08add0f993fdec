"""Delays a broadcast, so that the operators behind it work on fewer elements and the last may do it by itself."""

from toco_py import ops
from toco_py.model import Graph
from toco_py.schema.dtypes import INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by

_MOST_READERS = 64


@transformation(ops.Elementwise)
def broadcast_last(graph: Graph, op_index: int) -> bool:
    """Needs operands that are single numbers, or broadcast to one shape for elementwise operators alone."""
    op = graph[op_index]
    spread = [x for x in op.inputs if not x.is_constant or x.known_shape]
    first = made_by(spread[0], ops.BroadcastTo) if spread else None
    if not first or op.output.dtype not in ops.BroadcastTo.dtypes or op.output.shape != first.output.shape:
        return False
    if isinstance(op.kind, ops.Cast) and (spread[0].dtype, op.kind.to) == (INT32, INT64):  # sizes widen last
        return False
    seeds = {}
    for x in spread:
        broadcast = made_by(x, ops.BroadcastTo)
        if not broadcast or broadcast.inputs[1] is not first.inputs[1]:
            return False
        if len(x.uses) > _MOST_READERS or not all(isinstance(user.kind, ops.Elementwise) for user in x.users):
            return False
        seeds[x] = broadcast.inputs[0]
    if len(seeds) > 1 and len({x.shape for x in seeds.values()}) > 1:  # not every kernel broadcasts
        return False
    g = Builder(graph)
    result = g.add(op.kind, *(seeds.get(x, x) for x in op.inputs))
    return graph.replace(op_index, g.broadcast_to(result, first.inputs[1]))
