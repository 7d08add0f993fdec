"""Forms of layers and matrix products that both the accelerator and the classic delegate take."""

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.quantized import real_values
from toco_py.ops.defects import declared_version
from toco_py.schema.dtypes import FLOAT16, FLOAT32, INT8, UINT8
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize import integer_quirks
from toco_py.transforms.targets.dense_forms import as_convolution, in_older_form
from toco_py.transforms.targets.gpu.building import StaticBuilder, is_stored, rewrite, shape_of, size_of
from toco_py.transforms.targets.litert import gpu_kernels
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK, LARGEST_HALF

_NEWEST_CLASSIC_DENSE = 9


@rewrite(ops.FullyConnected)
def keep_axes_of_dense_layer(g: StaticBuilder, op: Operator) -> Array | None:
    """The accelerator takes the channels for the depth, and does not reshape."""
    x, weights, bias = op.inputs
    depth = shape_of(weights)[1]
    if 2 <= x.rank <= FULL_RANK and x.shape == (*op.output.shape[:-1], depth):
        return None
    return g.add(op.kind.but(keep_num_dims=True), g.reshape(x, [1, size_of(x) // depth, depth]), weights, bias)


@rewrite(ops.FullyConnected)
def use_classic_dense_layer(g: StaticBuilder, op: Operator) -> Array | None:
    """Scales for each channel need a version that the classic delegate refuses. Unsigned weights abort the process."""
    if op.inputs[1].dtype == UINT8:
        return as_convolution(g.graph, op)
    return in_older_form(g.graph, op) if declared_version(op) > _NEWEST_CLASSIC_DENSE else None


@rewrite(ops.Dequantize)
def store_weights_as_halves(g: StaticBuilder, op: Operator) -> Array | None:
    """The classic delegate widens no integer weights, and LiteRT before 2.5 fails on those of a dense layer."""
    (stored,) = op.inputs
    if not stored.is_constant or stored.dtype not in (INT8, UINT8) or stored.file_fields:
        return None
    values = real_values(stored, stored.data)
    if np.abs(values).max() > LARGEST_HALF:
        return g.constant(values)
    return g.graph.add(ops.Dequantize(), g.constant(values, FLOAT16))


@rewrite(ops.Layer)
def add_computed_bias(g: StaticBuilder, op: Operator) -> Array | None:
    """A bias that is computed aborts the process."""
    assert isinstance(op.kind, ops.Layer)
    *operands, bias = op.inputs
    if is_stored(bias) or bias.dtype != FLOAT32:
        return None
    linear = op.kind.but(fused_activation_function=ops.Activation.NONE)
    product = g.add(linear, *operands, np.zeros(shape_of(bias), FLOAT32))
    return g.add(ops.Add(fused_activation_function=op.kind.fused_activation_function), product, bias)


@rewrite(ops.DepthwiseConv2D)
def repeat_channels(g: StaticBuilder, op: Operator) -> Array | None:
    """Several filters for each channel abort the process if they are computed."""
    x, filters, _ = op.inputs
    return None if is_stored(filters) or filters.shape[3] == x.shape[3] else gpu_kernels.with_repeated_channels(g, op)


@transformation(ops.TransposeConv)
def unfuse_transposed_activation(graph: Graph, op_index: int) -> bool:
    """It needs a version that neither delegate takes."""
    return integer_quirks.unfuse_any_activation(graph, graph[op_index])


def _swap_last_axes(g: StaticBuilder, x: Array) -> Array:
    return g.rearranged(x, lambda data: data.swapaxes(-1, -2)) if is_stored(x) else g.move_axis(x, -1, -2)


@rewrite(ops.BatchMatMul)
def align_factors(g: StaticBuilder, op: Operator) -> Array | None:
    """The left factor is computed, neither broadcasts, and a stored right one is not transposed."""
    kind, (a, b), y = op.kind, op.inputs, op.output
    assert isinstance(kind, ops.BatchMatMul)
    if not size_of(a) or (is_stored(a) and is_stored(b)):
        return None
    if is_stored(a):
        swapped = g.add(kind.but(adj_x=not kind.adj_y, adj_y=not kind.adj_x), b, a)
        swapped.quantization = y.quantization
        return _swap_last_axes(g, swapped)
    if is_stored(b) and (kind.adj_x or kind.adj_y) and not ops.is_per_channel(b):
        a = _swap_last_axes(g, a) if kind.adj_x else a
        b = _swap_last_axes(g, b) if kind.adj_y else b
        return g.add(kind.but(adj_x=False, adj_y=False), a, b)
    batch = shape_of(y)[:-2]
    if a.shape[:-2] == b.shape[:-2] or (is_stored(b) and b.rank == 2):
        return None
    if math.prod(shape_of(b)[:-2]) == 1 and not kind.adj_x:  # the left factor's batch is only more rows
        rows = g.reshape(a, [1, size_of(a) // shape_of(a)[-1], shape_of(a)[-1]])
        return g.add(kind, rows, g.reshape(b, [1, *shape_of(b)[-2:]]))
    return g.add(kind, *(g.spread(x, [*batch, *shape_of(x)[-2:]]) for x in (a, b)))


RULES = [
    store_weights_as_halves,
    keep_axes_of_dense_layer,
    use_classic_dense_layer,
    add_computed_bias,
    repeat_channels,
    gpu_kernels.avoid_single_pixel_filters,
    unfuse_transposed_activation,
    align_factors,
]
