"""Puts clamps into the operator before them."""

from toco_py import ops
from toco_py.model import Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.driver import transformation

_BY_RANGE = {bounds: activation for activation, bounds in ops.ACTIVATION_RANGES.items()}


@transformation(ops.Clamp)
def fuse_activation(graph: Graph, op_index: int) -> bool:
    """Needs a float operator whose result nothing else reads, and a combined range that kernels can apply."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Clamp)
    (x,) = op.inputs
    producer = x.producer
    if not producer or not isinstance(producer.kind, ops.Activated) or not x.has_one_use or x.dtype != FLOAT32:
        return False
    low, high = ops.ACTIVATION_RANGES.get(producer.kind.fused_activation_function, (1, 0))
    activation = _BY_RANGE.get((max(low, op.kind.bounds[0]), min(high, op.kind.bounds[1])))
    if activation is None:
        return False
    fused = producer.kind.but(fused_activation_function=activation)
    return graph.replace(op_index, graph.add_operator(fused, producer.inputs, producer.origin).output)
