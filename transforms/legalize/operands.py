"""Gives operands the forms that kernels read."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, weights
from toco_py.schema.dtypes import ABSENT, INT32
from toco_py.transforms.driver import transformation
from toco_py.transforms.resolve.constants import FREE_BYTES

_MOST_EXPANDED_WEIGHT_BYTES = 1 << 20  # delegates want a layer's weights stored, even if they repeat


@transformation(ops.Builtin)
def narrow_indices(graph: Graph, op_index: int) -> bool:
    """Axes, sizes and slice bounds mean the same once they are clipped to int32."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Builtin)
    wide = [
        position
        for position in op.kind.int32_inputs
        if position < len(op.inputs) and op.inputs[position].dtype != INT32
    ]
    if not wide:
        return False
    inputs, most = list(op.inputs), np.iinfo(INT32).max
    for position in sorted(wide):
        x = inputs[position]
        if x.is_constant:
            inputs[position] = graph.constant(np.clip(x.data.astype(np.int64), -most, most), INT32)
            continue
        if isinstance(op.kind, ops.StridedSlice) and x.dtype.itemsize > 4:
            x = graph.add(
                ops.Maximum(),
                graph.add(ops.Minimum(), x, graph.constant(most, x.dtype)),
                graph.constant(-most, x.dtype),
            )
        inputs[position] = graph.add(ops.Cast(to=INT32), x)
    graph.set_inputs(op, inputs)
    return True


@transformation(ops.FullyConnected)
def drop_zero_bias(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if op.inputs[2].dtype == ABSENT or op.inputs[2].scalar() != 0:
        return False
    graph.set_inputs(op, [*op.inputs[:2], graph.absent()])
    return True


def keep_broadcasts_small(graph: Graph) -> None:
    """Stores one copy of a large constant that repeats along some axes, and repeats it at run time."""
    for array in list(graph.arrays.values()):
        if array.is_constant and array.base.nbytes > FREE_BYTES and _repeats(array):
            seed = graph.constant(weights.compact(array.data))
            seed.quantization = array.quantization
            whole = graph.add(ops.BroadcastTo(), seed, graph.constant(array.base.shape, INT32))
            whole.quantization = array.quantization
            graph.redirect(array, whole)


def _repeats(array: Array) -> bool:
    is_weight = any(isinstance(user.kind, ops.Layer) for user in array.users)
    if array.dtype.hasobject or (is_weight and array.base.nbytes <= _MOST_EXPANDED_WEIGHT_BYTES):
        return False
    return not all(array.base.strides) and weights.compact(array.data).nbytes * 2 <= array.base.nbytes
