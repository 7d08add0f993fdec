"""Avoids the forms that TFLite Micro's kernels accept and then get wrong.

Integer files reach Micro without `--target micro` too, so all that are quantized here follow these rules.
"""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.quantized import stored_values
from toco_py.schema.dtypes import FLOAT32, INT8, INT16
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.quirks import unfuse_activation
from toco_py.transforms.match import reapplied


def _is_signed_quantized(x: Array) -> bool:
    return x.quantization is not None and x.dtype in (INT8, INT16)


def _saturates_within(y: Array, low: float, high: float) -> bool:
    """Whether an integer array cannot hold anything that these bounds would clamp."""
    limits = np.iinfo(y.dtype)
    return bool((stored_values(y, np.array([low, high], FLOAT32)) == [limits.min, limits.max]).all())


@transformation(ops.Relu6)
def rescale_before_relu6(graph: Graph, op_index: int) -> bool:
    """RELU6 takes its result to have its operand's scale. RELU rescales, and is enough if the result ends at 6."""
    op = graph[op_index]
    (x,), y = op.inputs, op.output
    if not (x.quantization and y.quantization and _is_signed_quantized(y)):
        return False
    if all(map(np.array_equal, x.quantization[:2], y.quantization[:2])):
        return False
    result = graph.add(ops.Relu(), x)
    result.quantization = y.quantization
    if not _saturates_within(y, -np.inf, 6):
        result = graph.add(ops.Relu6(), result)
        result.quantization = y.quantization
    return graph.replace(op_index, result)


@transformation(ops.TransposeConv)
def unfuse_transposed_activation(graph: Graph, op_index: int) -> bool:
    """Until 2026 the integer kernels ignored it. It can simply go where the result saturates at its bounds."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.TransposeConv)
    if not op.kind.fused_activation_function or not _is_signed_quantized(op.output):
        return False
    if not _saturates_within(op.output, *ops.ACTIVATION_RANGES[op.kind.fused_activation_function]):
        return unfuse_activation(graph, op)
    result = reapplied(graph, op, op.inputs, op.kind.but(fused_activation_function=ops.Activation.NONE))
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


def unfuse_any_activation(graph: Graph, op: Operator) -> bool:
    """That of a transposed convolution, in integers or not."""
    return unfuse_transposed_activation.run(graph, op.index) or unfuse_activation(graph, op)


@transformation(ops.SpaceToBatch)
def pad_before_space_to_batch(graph: Graph, op_index: int) -> bool:
    """The kernel pads with a value that it never sets. Needs constant amounts."""
    op, g = graph[op_index], Builder(graph)
    x, block, amounts = op.inputs
    if not amounts.is_constant or not amounts.data.any():
        return False
    spatial = amounts.data.tolist()
    padded = g.pad(x, [(0, 0), *spatial, *[(0, 0)] * (x.rank - 1 - len(spatial))])
    result = reapplied(graph, op, [padded, block, g.constant(np.zeros_like(amounts.data))])
    padded.quantization, result.quantization = x.quantization, op.output.quantization
    return graph.replace(op_index, result)


RULES = [rescale_before_relu6, unfuse_transposed_activation, pad_before_space_to_batch]
