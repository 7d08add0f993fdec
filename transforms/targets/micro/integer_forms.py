"""Integer operators that Micro lacks, as other integer operators."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Quantization, costs
from toco_py.model.quantized import real_values, stored_values
from toco_py.schema.dtypes import INT8, INT16, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.firmware_forms import ScaledBuilder
from toco_py.transforms.targets.micro.kernels import takes_data, type_name
from toco_py.transforms.targets.spellings import quantized_like

_INT8 = np.iinfo(INT8)


def _look_up(graph: Graph, op_index: int) -> bool:
    """Needs an int8 function of one operand. Its 256 results are a table, as in LiteRT's own kernel."""
    op, g = graph[op_index], Builder(graph)
    if isinstance(op.kind, ops.Converting) or {type_name(op.inputs[0]), type_name(op.output)} != {"quantized_int8"}:
        return False
    if takes_data(op):
        return False
    with np.errstate(all="ignore"):
        results = op.kind.evaluate(real_values(op.inputs[0], np.arange(_INT8.min, _INT8.max + 1).astype(INT8)))
        table = graph.constant(stored_values(op.output, np.nan_to_num(results)))
    table.quantization = op.output.quantization
    positions = g.plus(g.cast(op.inputs[0], INT32), -_INT8.min)
    return graph.replace(op_index, ScaledBuilder(graph, table).gather(table, positions))


look_up_any_function = transformation(ops.Unary)(_look_up)
look_up_gelu = transformation(ops.Gelu)(_look_up)  # spelt out in float, it would take some thirty operators


@transformation(ops.ReduceMax)
def pool_for_maximum(graph: Graph, op_index: int) -> bool:
    """Needs 16 bits, and adjacent axes."""
    op = graph[op_index]
    x, axes = op.inputs
    if type_name(x) != "quantized_int16" or x.static_shape is None or not axes.is_constant or not axes.size:
        return False
    shape, reduced = x.static_shape, {axis % x.rank for axis in axes.ints()}
    start, stop = min(reduced), max(reduced) + 1
    if any(shape[axis] != 1 for axis in range(start, stop) if axis not in reduced):
        return False
    g = ScaledBuilder(graph, x)
    if x.rank == 4 and shape[0] == 1 and (start, stop) == (1, 3):
        height, width = shape[1:3]
    else:
        height, width = 1, math.prod(shape[start:stop])
        x = g.reshape(x, [1, math.prod(shape[:start]), width, math.prod(shape[stop:])])
    pooled = g.add(ops.MaxPool(filter_height=height, filter_width=width, padding=ops.Border.VALID), x)
    result = g.reshape(pooled, costs.smallest_shape(op.output))
    if not _has_same_scale(result, op.output):
        result = quantized_like(g, result, op.output)
    return graph.replace(op_index, result)


def _has_same_scale(x: Array, y: Array) -> bool:
    assert x.quantization
    assert y.quantization
    return np.array_equal(x.quantization.scale, y.quantization.scale)


@transformation(ops.Gather)
def gather_16_bits(graph: Graph, op_index: int) -> bool:
    """One index is a SLICE. A constant table becomes one of 8 bits, like all other weights."""
    op = graph[op_index]
    (x, indices), options = op.inputs, op.kind.options()
    if type_name(x) != "quantized_int16" or x.static_shape is None or options["batch_dims"]:
        return False
    g, plain, axis = ScaledBuilder(graph, op.output), Builder(graph), options["axis"] % x.rank
    if indices.size == 1 and indices.dtype == INT32:
        index = plain.reshape(indices, [])
        corner = plain.vector([index if each == axis else 0 for each in range(x.rank)])
        row = g.add(ops.Slice(), x, corner, [1 if each == axis else size for each, size in enumerate(x.static_shape)])
        return graph.replace(op_index, g.reshape(row, costs.smallest_shape(op.output)))
    if not x.is_constant:
        return False
    values = real_values(x, x.data)
    scale = np.array([np.abs(values).max(initial=0) / _INT8.max or 1], np.float32)
    table = graph.constant(np.rint(values / scale[0]), INT8)
    table.quantization = Quantization(scale, np.zeros(1, np.int64))
    return graph.replace(
        op_index, g.add(ops.Quantize(to=INT16), ScaledBuilder(graph, table).add(op.kind, table, indices))
    )
