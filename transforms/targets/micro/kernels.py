"""What TFLite Micro's kernels take."""

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Model, Operator, costs, dims
from toco_py.ops import fused_lstm
from toco_py.ops.constraints import finest_result_scale
from toco_py.schema.dtypes import FLOAT32, INT32, RESOURCE, STRING, dtype_name
from toco_py.transforms.refusals import NodesRefusedError, Refusal

MOST_JOINED = 10  # operands of a CONCATENATION
MOST_STRIDED_AXES = 4

_SCALED = "quantized_int8 quantized_int16"
_MOVED = f"float32 int8 int16 {_SCALED}"
_ANY = f"{_MOVED} int32 int64 bool uint8 uint32 quantized_uint8 quantized_int32"
# By the types of the data operand. A kernel that needs scales computes nonsense without them, or crashes.
_BY_TYPES = {
    "float32": "ADD_N CEIL COS CUMSUM EMBEDDING_LOOKUP EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT"
    " SQUARE",
    "float32 quantized_int8": "ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX PRELU RESIZE_BILINEAR SVDF",
    "float32 quantized_int8 int32": "DIV",
    "float32 quantized_int8 int32 int64": "GREATER GREATER_EQUAL LESS LESS_EQUAL",
    "float32 quantized_int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 quantized_int8 int8": "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE GATHER GATHER_ND MIRROR_PAD"
    " REDUCE_MAX REDUCE_MIN SPACE_TO_BATCH_ND SPACE_TO_DEPTH",
    f"float32 {_SCALED}": "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU"
    " LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RSQRT SOFTMAX SUM TANH TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    f"float32 {_SCALED} int32": "ADD MUL SQUARED_DIFFERENCE SUB",
    f"float32 {_SCALED} quantized_uint8 quantized_int32": "QUANTIZE",
    f"{_SCALED} quantized_uint8": "DEQUANTIZE",
    "float32 int8 quantized_int8 int16 int32 uint32 bool": "CAST",  # of the stored values
    "float32 int8 int32": "FILL",
    "float32 int8 int32 int64": "ZEROS_LIKE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    _MOVED: "EXPAND_DIMS RESIZE_NEAREST_NEIGHBOR SELECT_V2 TRANSPOSE",
    f"{_MOVED} int32": "DYNAMIC_UPDATE_SLICE PAD PADV2 SPLIT SPLIT_V UNPACK",
    f"{_MOVED} int32 bool": "SLICE STRIDED_SLICE",
    f"{_MOVED} int32 int64": "MAXIMUM MINIMUM PACK",
    f"{_MOVED} int32 int64 bool": "CONCATENATION",
    _ANY: "ASSIGN_VARIABLE BROADCAST_TO RESHAPE REVERSE_V2 SHAPE SQUEEZE",
    "": "BROADCAST_ARGS CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE",  # whatever they are given
}
KERNELS = {code: frozenset(types.split()) for types, codes in _BY_TYPES.items() for code in codes.split()}

# Each custom op that comes with Micro, and the resolver's method that adds it.
CUSTOM_KERNELS = {
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    **{
        f"Signal{name}": f"Add{name}"
        for name in (
            "Delay", "Energy", "FftAutoScale", "FilterBank", "FilterBankLog", "FilterBankSpectralSubtraction",
            "FilterBankSquareRoot", "Framer", "Irfft", "OverlapAdd", "PCAN", "Rfft", "Stacker", "Window",
        )
    },
}  # fmt: skip

_MOST_AXES = 6
_OTHER_RANKS = {
    "RESHAPE": 8,
    **dict.fromkeys(("BATCH_MATMUL", "BROADCAST_TO", "DIV", "PAD", "PADV2", "SLICE", "TRANSPOSE"), 5),
    **dict.fromkeys(("L2_NORMALIZATION", "PRELU"), 4),
    "STRIDED_SLICE": MOST_STRIDED_AXES,
}
_RESULT_TYPES = {
    "ARG_MAX": "int32",
    "ARG_MIN": "int32",
    "CAST": f"float32 int8 int16 int32 uint32 {_SCALED}",
    "SHAPE": "int32",
}
_REQUANTIZED = {
    "float32": _SCALED,
    "quantized_int8": f"{_SCALED} quantized_uint8 quantized_int32",
    "quantized_int16": f"{_SCALED} quantized_int32",
    "quantized_int32": _SCALED,
    "quantized_uint8": "quantized_int8",
}
# Operands that the kernel reads once, as it is prepared. SPACE_TO_BATCH_ND is right only if it pads nothing.
_CONSTANT_OPERANDS = {
    "BROADCAST_TO": 1, "EXPAND_DIMS": 1, "FILL": 0, "PAD": 1, "PADV2": 1, "RESIZE_BILINEAR": 1,
    "RESIZE_NEAREST_NEIGHBOR": 1, "REVERSE_V2": 1, "SPACE_TO_BATCH_ND": 2, "SPLIT": 0, "SPLIT_V": 2, "TRANSPOSE": 1,
}  # fmt: skip
# Operands that the kernel takes as int32 only.
_INDEX_OPERANDS = {"ARG_MAX": 1, "ARG_MIN": 1, "GATHER": 1, "GATHER_ND": 1, "MIRROR_PAD": 1, "PAD": 1, "PADV2": 1}
_LAST_WEIGHTS_OR_STATE = {
    "CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "FULLY_CONNECTED": 1, "SVDF": 4, "UNIDIRECTIONAL_SEQUENCE_LSTM": 19,
}  # fmt: skip


def type_name(x: Array) -> str:
    is_scaled = x.quantization is not None and x.dtype.kind != "f"
    return f"quantized_{dtype_name(x.dtype)}" if is_scaled else dtype_name(x.dtype)


def builtin(op: Operator) -> ops.Builtin:
    assert isinstance(op.kind, ops.Builtin)
    return op.kind


def takes(code: str, name: str) -> bool:
    return code in KERNELS and (name in KERNELS[code] or not KERNELS[code])


def takes_data(op: Operator) -> bool:
    kind = builtin(op)
    return takes(kind.code, type_name(op.inputs[kind.data_input]) if op.inputs else "") and _takes_scales(op)


def _takes_scales(op: Operator) -> bool:
    """These kernels abort unless their multiplier is below 1."""
    if not isinstance(op.kind, ops.Comparison | ops.Additive | ops.SquaredDifference):
        return True
    largest = max((float(x.quantization.scale.max()) for x in op.inputs if x.quantization), default=0.0)
    if not op.output.quantization:
        return largest < 1
    return float(op.output.quantization.scale.max()) > finest_result_scale(op.kind, largest, op.output.dtype)


def can_cut(x: Array) -> bool:
    return x.is_constant or takes("SLICE", type_name(x))


def most_axes(op: Operator) -> int:
    return _OTHER_RANKS.get(op.kind.code, _MOST_AXES)


def rank(op: Operator) -> int:
    return max((len(x.known_shape or ()) for x in (*op.inputs, *op.outputs)), default=0)


def wide_index(op: Operator) -> int | None:
    """The position of an index operand that is not int32, and must be."""
    position = _INDEX_OPERANDS.get(op.kind.code)
    return position if position is not None and any(x.dtype != INT32 for x in op.inputs[position:][:1]) else None


def packed_weights(op: Operator) -> list[Array]:
    """Integer weights that meet float activations. Micro has no such hybrid kernels."""
    is_weighted = costs.multiply_adds(op) or op.kind.code == "EMBEDDING_LOOKUP"
    if not is_weighted or op.output.dtype != FLOAT32:
        return []
    return [x for x in op.inputs if x.quantization and x.dtype != FLOAT32]


def check_model(model: Model, has_own_kernels: bool) -> None:
    operators = (op for graph in model.graphs for op in graph)
    if refusals := [Refusal(op.origin, op.kind.name, why) for op in operators if (why := problem(op, has_own_kernels))]:
        raise NodesRefusedError(refusals)
    _, graph, inputs, outputs = model.signatures[0]
    for name, x in zip([*inputs, *outputs], [*graph.inputs, *graph.outputs], strict=True):
        if x.dtype == STRING:
            raise ConversionError(
                f"{name!r} is a string, and TFLite Micro has none. Cut it off with --input or --output"
            )


def has_all_kernels(model: Model) -> bool:
    """Whether the model does without custom ops of the user's own."""
    kinds = (op.kind for graph in model.graphs for op in graph)
    return all(kind.custom_code in CUSTOM_KERNELS for kind in kinds if isinstance(kind, ops.Custom))


def problem(op: Operator, has_own_kernels: bool) -> str | None:
    """Why Micro cannot run an operator, with the way out."""
    kind, cut = builtin(op), "Cut it off with --input or --output"
    if isinstance(kind, ops.Custom):
        if kind.custom_code not in CUSTOM_KERNELS and not has_own_kernels:
            return f"TFLite Micro has no such custom op. {cut}, or add --custom-ops if you supply its kernel"
    elif kind.code not in KERNELS:
        return f"TFLite Micro has no {kind.code} kernel. {cut}"
    for x in op.outputs:
        if x.static_shape is None and x.dtype != RESOURCE:
            return f"TFLite Micro needs static shapes, and this one is {dims.show(x.known_shape)} until it runs. {cut}"
    if isinstance(kind, ops.Custom):
        return None
    read = (table.get(kind.code, -1) for table in (_CONSTANT_OPERANDS, _INDEX_OPERANDS, _LAST_WEIGHTS_OR_STATE))
    if max(read) >= len(op.inputs) or not (op.outputs or kind.code in ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE")):
        return "it lacks an operand or a result, so the file is damaged. Copy or convert it again"
    if lacking := _lacking_types(op):
        return f"TFLite Micro's {kind.code} does not take {lacking.replace('_', ' ')}. {_way_out(lacking)}"
    if rank(op) > most_axes(op):
        return f"TFLite Micro's {kind.code} takes rank {most_axes(op)} at most, not {rank(op)}. Merge some axes"
    if not all(x.is_constant for x in _read_when_prepared(op)):
        return f"TFLite Micro's {kind.code} needs constant sizes and axes. Fix them with --bind NAME=VALUE"
    if kind.code == fused_lstm.CODE and not fused_lstm.is_plain_lstm(op):
        return "TFLite Micro has only the plain LSTM with four gates. Convert the model that the file was made from"
    return None


def _read_when_prepared(op: Operator) -> list[Array]:
    if op.kind.code == "STRIDED_SLICE":
        return op.inputs[1:]
    return [op.inputs[_CONSTANT_OPERANDS[op.kind.code]]] if op.kind.code in _CONSTANT_OPERANDS else []


def _lacking_types(op: Operator) -> str | None:
    kind = builtin(op)
    data = type_name(op.inputs[kind.data_input]) if op.inputs else ""
    if not takes_data(op):
        return data if _takes_scales(op) else f"{data} with these scales"
    if any(x.dtype == STRING for x in (*op.inputs, *op.outputs)):
        return "string"
    if packed_weights(op):
        return "float32 with integer weights"
    if (position := wide_index(op)) is not None:
        return f"{type_name(op.inputs[position])} indices"
    results = _REQUANTIZED[data] if kind.code == "QUANTIZE" else _RESULT_TYPES.get(kind.code)
    if results and type_name(op.output) not in results.split():
        return f"{data} to {type_name(op.output)}"
    return None


def _way_out(lacking: str) -> str:
    if "int64" in lacking:
        return "Compute in 32 bits with --narrow-64-bit, if the values allow that"
    if "quantized" in lacking or "weights" in lacking:
        return "Quantize the float model with --quantize int8, and without --integer-only"
    return "Compute it in float32, or cut it off with --input or --output"
