"""What TFLite Micro's reference kernels take from the arena besides their operands and results."""

from collections.abc import Iterable

from toco_py import ops
from toco_py.model import Array, Operator, costs
from toco_py.schema.dtypes import FLOAT32, INT4, INT8, INT16, INT32, INT64
from toco_py.transforms.targets.micro.kernels import builtin

# With 64-bit pointers, and rounded up.
_NODE_BYTES = 64
_KERNEL_BYTES = 128  # options, and what the kernel works out once
_LARGE_KERNEL_BYTES = 1024
_TENSOR_BYTES = 24
_CHANNEL_BYTES = 8  # a multiplier and a shift
_TABLE_BYTES = 2064  # of a 16-bit softmax


def bookkeeping_bytes(operators: Iterable[Operator]) -> int:
    """About what the runtime keeps for these operators and their tensors, for as long as the model is loaded."""
    size, arrays = 0, set[Array]()
    for op in operators:
        kind = builtin(op)
        arrays.update(op.inputs, op.outputs)
        size += _NODE_BYTES + _KERNEL_BYTES * (not isinstance(kind, ops.Slice))
        if isinstance(kind, ops.Layer):
            size += _CHANNEL_BYTES * costs.smallest_shape(op.output)[-1]
        elif isinstance(kind, ops.Custom):
            size += _LARGE_KERNEL_BYTES + 2 * len(kind.custom_options)
        elif kind.code.endswith("LSTM") or (isinstance(kind, ops.BatchMatMul | ops.Elu | ops.Rsqrt)):
            size += _LARGE_KERNEL_BYTES
        elif isinstance(kind, ops.Softmax) and op.inputs[0].dtype == INT16:
            size += _TABLE_BYTES
        if isinstance(kind, ops.BatchMatMul):  # it transposes its operands into memory of its own
            size += sum(map(costs.array_bytes, op.inputs))
    return size + _TENSOR_BYTES * len(arrays)


def scratch_bytes(op: Operator) -> list[int]:
    """The buffers that the reference kernel takes from the arena while it runs."""
    kind, word = op.kind, INT32.itemsize
    if isinstance(kind, ops.Reduction):
        x, axes = op.inputs
        has_sums = isinstance(kind, ops.Mean | ops.Sum) and x.dtype != FLOAT32
        return [word * x.rank, word * costs.element_count(axes), word * costs.element_count(op.output) * has_sums]
    if isinstance(kind, ops.TransposeConv):
        return [costs.element_count(op.output) * {INT8: word, INT16: INT64.itemsize}.get(op.output.dtype, 0)]
    match kind.name if isinstance(kind, ops.Custom) else op.kind.code:
        case "SignalRfft" if op.outputs and op.output.known_shape:  # one frame; the result has a complex number more
            return [max(costs.smallest_shape(op.output)[-1] - 2, 0) * op.output.dtype.itemsize]
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if op.inputs[1].dtype == INT4:
            return [costs.element_count(op.inputs[1])]
        case "MIRROR_PAD":
            return [word * op.output.rank] * 2
        case "ADD_N":
            return [INT64.itemsize * len(op.inputs)]
        case "SVDF":
            batch, filters = (costs.smallest_shape(x)[0] for x in op.inputs[:2])
            return [word * batch * filters, word * costs.element_count(op.output) * (op.output.dtype != FLOAT32)]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [costs.array_bytes(op.inputs[19])] * 4
    return []
