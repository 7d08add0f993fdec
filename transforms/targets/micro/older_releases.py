"""What the official Arduino library gets wrong or lacks. It is TFLite Micro as of 2023, with CMSIS-NN."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.model import Graph, Model, Operator, Quantization, costs
from toco_py.schema.dtypes import FLOAT32, INT8, dtype_name
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.dense_forms import as_convolution
from toco_py.transforms.targets.firmware_forms import ScaledBuilder
from toco_py.transforms.targets.micro.kernels import CUSTOM_KERNELS, builtin, type_name

_LACKING = {"BATCH_MATMUL", "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "REDUCE_ALL", "REDUCE_MIN", "REVERSE_V2"}
_LACKING_BY_DTYPE = {
    "bool": "SLICE",
    "int16": "EXPAND_DIMS MAXIMUM MINIMUM PACK RELU RELU6 RSQRT SQUARED_DIFFERENCE TRANSPOSE UNPACK",
    "int32": "ADD DIV SUB",
}


def describe_gaps(model: Model) -> str | None:
    """For the summary."""
    operators = [op for graph in model.graphs for op in graph]
    gaps = []
    for verb, find in (("lacks", _lacking), ("miscomputes", _miscomputed)):
        if names := sorted(set(filter(None, map(find, operators)))):
            gaps.append(f"{verb} {', '.join(names)}")
    return f"the Arduino library (Micro as of 2023) {', and '.join(gaps)}" if gaps else None


def _lacking(op: Operator) -> str | None:
    kind = builtin(op)
    if isinstance(kind, ops.Custom):
        return kind.name if kind.name in CUSTOM_KERNELS and kind.name.startswith("Signal") else None
    if kind.code in _LACKING:
        return kind.code
    dtype = dtype_name(op.inputs[kind.data_input].dtype) if op.inputs else ""
    return f"{dtype} {kind.code}" if kind.code in _LACKING_BY_DTYPE.get(dtype, "").split() else None


def _miscomputed(op: Operator) -> str | None:
    is_per_channel = op.kind.code == "FULLY_CONNECTED" and ops.is_per_channel(op.inputs[1])
    return "FULLY_CONNECTED with a scale for each channel" if is_per_channel else None


@transformation(ops.Pool)
def pool_one_image(graph: Graph, op_index: int) -> bool:
    """The integer kernels pool only the first image. Windows that tile the rows can take a batch as one tall image."""
    op = graph[op_index]
    kind, (x,) = op.kind, op.inputs
    assert isinstance(kind, ops.Pool)
    if not op.output.quantization or x.static_shape is None or x.static_shape[0] < 2:
        return False
    batch, height, width, channels = x.static_shape
    before, after = ScaledBuilder(graph, x), ScaledBuilder(graph, op.output)
    is_global = kind.filter_height == height and kind.padding == ops.Border.VALID
    if is_global or (kind.filter_height == kind.stride_h and height % kind.stride_h == 0):
        tall = before.reshape(x, [1, batch * height, width, channels])
        pooled = after.add(kind.but(stride_h=kind.filter_height), tall)
        return graph.replace(op_index, after.reshape(pooled, costs.smallest_shape(op.output)))
    images = [after.add(kind, image) for image in before.split(x, batch, 0)]
    return graph.replace(op_index, after.concat(images, 0))


@transformation(ops.Sum)
def scale_mean_for_sum(graph: Graph, op_index: int) -> bool:
    """The int8 kernel wraps around where it should saturate. Those of MEAN and MUL do not."""
    op = graph[op_index]
    x, grid = op.inputs[0], op.output.quantization
    if type_name(x) != "quantized_int8" or grid is None or x.static_shape is None or not x.size:
        return False
    count, largest = costs.element_count(x) // costs.element_count(op.output), np.iinfo(INT8).max
    mean = graph.add(ops.Mean(**op.kind.options()), *op.inputs)
    mean.quantization = Quantization(grid.scale / np.float32(count), grid.zero_point)
    factor = graph.constant(largest, INT8)
    factor.quantization = Quantization(np.array([count / largest], FLOAT32), np.zeros(1, np.int64))
    return graph.replace(op_index, ScaledBuilder(graph, op.output).mul(mean, factor))


@transformation(ops.FullyConnected)
def convolve_for_channel_scales(graph: Graph, op_index: int) -> bool:
    """The kernel ignores a dense layer's scales for each channel. A 1x1 convolution heeds them."""
    op = graph[op_index]
    x, matrix, _ = op.inputs
    if not x.quantization or not ops.is_per_channel(matrix) or matrix.dtype != INT8 or not matrix.is_constant:
        return False
    if x.static_shape is None:
        return False
    rows = costs.element_count(x) // costs.smallest_shape(matrix)[1]
    result = as_convolution(graph, op, [1, 1, rows])
    return result is not None and graph.replace(op_index, result)
