"""What TFLite Micro's reference kernels take from the arena besides their operands and results.

The sizes are those of a 64-bit host. With the 32-bit pointers of a device, they are smaller.
"""

from collections.abc import Iterable

from toco_py import ops
from toco_py.model import Array, Operator, costs
from toco_py.ops import fused_lstm
from toco_py.schema.dtypes import ABSENT, FLOAT32, INT4, INT8, INT16, INT32, INT64
from toco_py.transforms.targets.micro.kernels import builtin
from toco_py.transforms.targets.micro.sharing import aligned

TENSOR_BYTES = 24
_NODE_BYTES = 64
_SCRATCH_HANDLE_BYTES = 8
_SOFTMAX_TABLE_BYTES = 2080  # at 16 bits
_TRANSPOSED_OPERAND_BYTES = 80  # besides its elements
_CUSTOM_KERNEL_BYTES = 1024  # a guess
# An operator's options, and what its kernel works out once. Those that are not listed take nothing.
_BY_KERNEL_BYTES = {
    4: "ARG_MAX ARG_MIN CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SHAPE SPLIT SPLIT_V",
    8: "CAST PACK UNPACK",
    16: "ASSIGN_VARIABLE LOGISTIC RELU6 SELECT_V2 SPACE_TO_BATCH_ND TANH",
    24: "CALL_ONCE IF L2_NORMALIZATION WHILE",
    32: "ABS DEQUANTIZE EQUAL GATHER_ND GREATER GREATER_EQUAL HARD_SWISH LESS LESS_EQUAL NOT_EQUAL PRELU QUANTIZE RELU"
    " RSQRT",
    40: "DEPTH_TO_SPACE DIV GATHER LEAKY_RELU MIRROR_PAD RESHAPE SPACE_TO_DEPTH SQUEEZE VAR_HANDLE",
    52: "EMBEDDING_LOOKUP LOG_SOFTMAX MEAN MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
    64: "PAD PADV2 SVDF",
    72: "ADD AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D SUB",
    88: "CONCATENATION SOFTMAX",
    112: "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED SQUARED_DIFFERENCE",
    120: "STRIDED_SLICE TRANSPOSE_CONV",
    256: "ELU",
    704: fused_lstm.CODE,
}
_KERNEL_BYTES = {code: size for size, codes in _BY_KERNEL_BYTES.items() for code in codes.split()}


def bookkeeping_bytes(operators: Iterable[Operator]) -> int:
    """What the runtime keeps for these operators and their tensors, for as long as the model is loaded."""
    size, arrays = 0, set[Array]()
    for op in operators:
        arrays.update(op.inputs, op.outputs, getattr(op.kind, "intermediates", ()))
        size += _NODE_BYTES + _kernel_bytes(op) + _SCRATCH_HANDLE_BYTES * len(scratch_bytes(op))
    return size + TENSOR_BYTES * sum(x.dtype != ABSENT for x in arrays)


def _kernel_bytes(op: Operator) -> int:
    kind = builtin(op)
    size = _KERNEL_BYTES.get(kind.code, 0)
    if isinstance(kind, ops.Custom):
        return _CUSTOM_KERNEL_BYTES + 2 * len(kind.custom_options)
    if kind.code.endswith(("CONV", "CONV_2D")) or (kind.code == "FULLY_CONNECTED" and ops.is_per_channel(op.inputs[1])):
        multipliers = shifts = aligned(INT32.itemsize * costs.smallest_shape(op.output)[-1])
        return size + multipliers + shifts
    if kind.code == "SOFTMAX" and op.inputs[0].dtype == INT16:
        return size + _SOFTMAX_TABLE_BYTES
    if kind.code == "BATCH_MATMUL":
        is_transposed = kind.options()["adj_x"], not kind.options()["adj_y"]
        copied = [x for x, is_copied in zip(op.inputs, is_transposed, strict=True) if is_copied]
        return size + sum(_TRANSPOSED_OPERAND_BYTES + aligned(costs.array_bytes(x)) for x in copied)
    return size


def scratch_bytes(op: Operator) -> list[int]:
    """The buffers that the reference kernel takes from the arena while it runs."""
    return [size for size in _scratch_requests(op) if size]


def _scratch_requests(op: Operator) -> list[int]:
    kind, word = op.kind, INT32.itemsize
    if isinstance(kind, ops.Reduction):
        x, axes = op.inputs
        has_sums = isinstance(kind, ops.Mean | ops.Sum) and x.dtype != FLOAT32
        sums = costs.element_count(op.output) if has_sums else 0
        return [word * x.rank, word * costs.element_count(axes), word * sums]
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
            sums = 0 if op.output.dtype == FLOAT32 else costs.element_count(op.output)
            return [word * batch * filters, word * sums]
        case fused_lstm.CODE:
            return [costs.array_bytes(op.inputs[fused_lstm.CELL])] * 4
    return []
