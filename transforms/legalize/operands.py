"""Gives operands the forms that kernels read."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.schema.dtypes import ABSENT, INT16, INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.folding import FREE_BYTES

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
    inputs = list(op.inputs)
    for position in sorted(wide):
        x = inputs[position]
        if x.is_constant:
            inputs[position] = graph.constant(np.clip(x.data.astype(np.int64), -LARGEST_INT32, LARGEST_INT32), INT32)
            continue
        if isinstance(op.kind, ops.StridedSlice) and x.dtype.itemsize > 4:
            x = Builder(graph).clip(x, -LARGEST_INT32, LARGEST_INT32)
        inputs[position] = graph.add(ops.Cast(to=INT32), x)
    graph.set_inputs(op, inputs)
    return True


@transformation(ops.Gather, ops.GatherNd, ops.ArgExtremum, ops.Slice, ops.Padding, ops.Tile, ops.BroadcastTo)
def widen_short_indices(graph: Graph, op_index: int) -> bool:
    """These kernels take int32 and int64. The gathers also take int16."""
    op = graph[op_index]
    x, indices, *rest = op.inputs
    is_gather = isinstance(op.kind, ops.Gather | ops.GatherNd)
    if indices.dtype in (INT32, INT64) or (is_gather and indices.dtype == INT16):
        return False
    graph.set_inputs(op, [x, Builder(graph).cast(indices, INT32), *rest])
    return True


@transformation(ops.Transpose, ops.Reshape)
def rearrange_packed_weights(graph: Graph, op_index: int) -> bool:
    """A delegate takes weights for constant only if they come straight from their DEQUANTIZE."""
    op = graph[op_index]
    match op.inputs[0].producer:
        case Operator(ops.Dequantize() as kind, [packed]) if packed.is_constant and op.inputs[1].is_constant:
            if not ops.is_per_channel(packed) and packed.dtype.names is None:
                moved = graph.constant(op.kind.evaluate(packed.data, op.inputs[1].data))
                moved.quantization = packed.quantization
                return graph.replace(op_index, graph.add(kind, moved))
    return False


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
    if array.dtype not in ops.BroadcastTo.dtypes or (is_weight and array.base.nbytes <= _MOST_EXPANDED_WEIGHT_BYTES):
        return False
    return not all(array.base.strides) and weights.compact(array.data).nbytes * 2 <= array.base.nbytes
