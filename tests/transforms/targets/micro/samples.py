"""A small graph for each builtin, at any dtype and rank."""

import numpy as np

from toco_py import ops
from toco_py.model import Graph, Model, Quantization, Signature
from toco_py.ops.constraints import fixed_scale
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8

# The dtype, and whether it is quantized.
TYPES = {
    "f32": (FLOAT32, False),
    "i32": (INT32, False),
    "i64": (INT64, False),
    "b": (BOOL, False),
    "i8": (INT8, False),
    "u8": (UINT8, False),
    "i16": (INT16, False),
    "q8": (INT8, True),
    "qu8": (UINT8, True),
    "q16": (INT16, True),
}
SAME = ops.Border.SAME


def scaled(scale, zero_point=0):
    return Quantization(np.array([scale], FLOAT32), np.array([zero_point]))


def model_of(graph):
    names = [f"in{i}" for i in range(len(graph.inputs))], [f"out{i}" for i in range(len(graph.outputs))]
    return Model([Signature("", graph, *names)])


class Sample:
    def __init__(self, type_name, rank=4):
        self.graph, self.feeds, self.shape = Graph(), [], (2, 2, 2, 4, 2, 4)[-rank:]
        self.dtype, self.is_quantized = TYPES[type_name]
        self.rng = np.random.default_rng(0)
        self.scale = scaled(0.0002) if self.dtype == INT16 else scaled(0.04, 3 if self.dtype == INT8 else 131)

    def x(self, shape=None, dtype=None, low=-3, high=3):
        """An input."""
        is_quantized, dtype = self.is_quantized and dtype is None, dtype or self.dtype
        x = self.graph.add_input(dtype, self.shape if shape is None else tuple(shape))
        values = self.rng.uniform(low, high, x.shape)
        if is_quantized:
            x.quantization = self.scale
            values = values / self.scale.scale[0] + self.scale.zero_point[0]
        self.feeds.append(np.asarray(values > 0 if dtype == BOOL else values).astype(dtype))
        return x

    def positive(self, shape=None):
        return self.x(shape, low=1)

    def constant(self, value):
        x = self.graph.constant(value, self.dtype)
        x.quantization = self.scale if self.is_quantized else None
        return x

    def weights(self, *shape, channels=None):
        """With their bias."""
        values, bias = self.rng.uniform(-1, 1, shape) / 4, self.rng.uniform(-1, 1, channels or shape[0])
        if not self.is_quantized:
            return self.constant(values), self.constant(bias)
        step = self.scale.scale[0] * 0.002
        filters = self.graph.constant(values / 0.002, INT8)
        offsets = self.graph.constant(bias / step, INT64 if self.dtype == INT16 else INT32)
        filters.quantization, offsets.quantization = scaled(0.002), scaled(step)
        return filters, offsets

    def add(self, kind, *operands):
        inputs = [x if hasattr(x, "producer") else self.graph.constant(x, INT32) for x in operands]
        results = self.graph.add_operator(kind, inputs).outputs
        for y in results:
            if self.is_quantized and y.dtype == self.dtype:
                is_fixed = kind.scaling is ops.Scaling.FIXED
                y.quantization = scaled(*fixed_scale(kind, y.dtype)) if is_fixed else self.scale
        self.graph.outputs = results
        return results[0]


def operands(kind, s):
    """The options of an operator of this class, and its operands."""
    shape, rank = s.shape, len(s.shape)
    narrow = (*shape[:-2], 1, shape[-1]) if rank > 1 else (1,)
    match kind.code:
        case "LOG" | "SQRT" | "RSQRT":
            return {}, [s.positive()]
        case "POW":
            return {}, [s.positive(), s.constant(3)]
        case "DIV" | "FLOOR_DIV" | "FLOOR_MOD":
            return {}, [s.x(), s.positive(narrow)]
        case "LEAKY_RELU":
            return {"alpha": 0.2}, [s.x()]
        case "CAST":
            return {"to": INT32 if s.dtype == FLOAT32 else FLOAT32}, [s.x()]
        case "SELECT" | "SELECT_V2":
            return {}, [s.x(shape[:1] if kind.code == "SELECT" else narrow, BOOL), s.x(), s.x()]
        case "ADD_N":
            return {}, [s.x(), s.x(), s.x()]
        case "CONCATENATION":
            return {"axis": rank - 1}, [s.x(), s.x()]
        case "PACK":
            return {"values_count": 2}, [s.x(shape[1:]), s.x(shape[1:])]
        case "UNPACK":
            return {"num": shape[0]}, [s.x()]
        case "SPLIT":
            return {"num_splits": 2}, [rank - 1, s.x()]
        case "SPLIT_V":
            return {"num_splits": 2}, [s.x(), [1, 3], rank - 1]
        case "RESHAPE":
            return {}, [s.x(), [-1]]
        case "SQUEEZE":
            return {}, [s.x(narrow)]
        case "EXPAND_DIMS":
            return {}, [s.x(shape[1:]), 0]
        case "TRANSPOSE":
            return {}, [s.x(), list(range(rank))[::-1]]
        case "REVERSE_V2":
            return {}, [s.x(), [rank - 1]]
        case "TILE":
            return {}, [s.x(), [2] * rank]
        case "BROADCAST_TO":
            return {}, [s.x(narrow), shape]
        case "FILL":
            return {}, [shape, s.x(())]
        case "PAD" | "MIRROR_PAD":
            return {"mode": 0} if kind.table else {}, [s.x(), [[1, 1]] * rank]
        case "PADV2":
            return {}, [s.x(), [[1, 1]] * rank, s.constant(1)]
        case "SLICE":
            return {}, [s.x(), [1] * rank, [size - 1 for size in shape]]
        case "STRIDED_SLICE":
            return {}, [s.x(), [0] * rank, shape, [1] * (rank - 1) + [2]]
        case "DYNAMIC_UPDATE_SLICE":
            return {}, [s.x(), s.x(narrow), s.x([rank], INT32, 0, 2)]
        case "GATHER":
            return {"axis": rank - 1}, [s.x(), s.x([3], INT32, 0, 4)]
        case "GATHER_ND":
            return {}, [s.x(), s.x([3, 1], INT32, 0, 2)]
        case "EMBEDDING_LOOKUP":
            return {}, [s.x([3], INT32, 0, 2), s.constant(s.rng.uniform(0, 9, shape))]
        case "ONE_HOT":
            return {}, [s.x(shape[1:], INT32, -1, 5), 4, s.constant(1), s.constant(0)]
        case "CUMSUM" | "ARG_MAX" | "ARG_MIN":
            return {} if kind.code == "CUMSUM" else {"output_type": INT32}, [s.x(), rank - 1]
        case "FULLY_CONNECTED":
            return {"keep_num_dims": True}, [s.x(), *s.weights(3, 4)]
        case "BATCH_MATMUL":
            return {}, [s.x(low=-1, high=1), s.x((*shape[:-2], 4, 3), low=-1, high=1)]
        case "CONV_2D":
            return {"padding": SAME}, [s.x(), *s.weights(3, 3, 3, 4)]
        case "DEPTHWISE_CONV_2D":
            return {"padding": SAME}, [s.x(), *s.weights(1, 3, 3, 4, channels=4)]
        case "TRANSPOSE_CONV":
            filters, bias = s.weights(3, 3, 3, 4)
            return {"padding": SAME, "stride_h": 2, "stride_w": 2}, [[2, 8, 4, 3], filters, s.x(), bias]
        case "SPACE_TO_DEPTH" | "DEPTH_TO_SPACE":
            return {"block_size": 2}, [s.x()]
        case "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND":
            return {}, [s.x(), [2, 1], [[0, 0], [0, 0]]]
    if issubclass(kind, ops.Pool):
        return {"filter_height": 2, "filter_width": 2, "padding": SAME}, [s.x()]
    if issubclass(kind, ops.Resize):
        return {}, [s.x(), [8, 4]]
    if issubclass(kind, ops.Reduction):
        return {}, [s.x(), [rank - 1]]
    if issubclass(kind, ops.Binary):
        return {}, [s.x(), s.x(narrow)]
    return {}, [s.x()]


def sample(kind, type_name, rank=4):
    s = Sample(type_name, rank)
    options, inputs = operands(kind, s)
    s.add(kind(**options), *inputs)
    return s
