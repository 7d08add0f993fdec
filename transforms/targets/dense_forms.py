"""Other forms of a quantized dense layer. They compute the same from the same integers, with older operators."""

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Quantization
from toco_py.model.quantized import real_values
from toco_py.schema.dtypes import ABSENT, FLOAT32, INT8, INT16, INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import reshaped


def in_older_form(graph: Graph, op: Operator) -> Array | None:
    """The result of a dense layer with a scale for each channel, without the versions that have such scales."""
    weights = op.inputs[1]
    if not weights.is_constant or weights.dtype != INT8 or not weights.quantization or weights.file_fields:
        return None
    return _with_scales_apart(graph, op) if ops.is_hybrid(op) else as_convolution(graph, op)


def _with_scales_apart(graph: Graph, op: Operator) -> Array:
    """The weights keep their integers under one scale, and the product is then scaled channel by channel."""
    g, kind = Builder(graph), op.kind
    assert isinstance(kind, ops.FullyConnected)
    x, weights, bias = op.inputs
    assert weights.quantization
    if len(weights.base) == 1:  # the one scale of a single channel counts as one for each
        return g.add(kind, x, real_values(weights, weights.data), bias)
    scales = weights.quantization.scale.astype(FLOAT32)
    largest = scales.max(keepdims=True)
    shared = graph.copy_constant(weights)
    shared.quantization = Quantization(largest, np.zeros(1, INT64))
    y = graph.add(kind.but(fused_activation_function=ops.Activation.NONE), x, shared, graph.absent())
    activation = kind.fused_activation_function
    if bias.dtype == ABSENT:
        return g.add(ops.Mul(fused_activation_function=activation), y, scales / largest)
    return g.add(ops.Add(fused_activation_function=activation), g.mul(y, scales / largest), bias)


def as_convolution(graph: Graph, op: Operator, image_sizes: Sequence[int] | None = None) -> Array | None:
    """A 1x1 convolution. Needs stored weights, which may come through a DEQUANTIZE.

    `image_sizes` are the batch, height and width in which it takes the rows, of which one may be -1.
    """
    g, kind, y = Builder(graph), op.kind, op.output
    assert isinstance(kind, ops.FullyConnected)
    x, weights, bias = op.inputs
    stored = weights.producer.inputs[0] if weights.producer else weights
    if not stored.is_constant or "sparsity" in (stored.file_fields or ()) or not bias.is_constant:
        return None
    units, depth = stored.base.shape
    filters = graph.constant(stored.data.reshape(units, 1, 1, depth))
    filters.quantization = stored.quantization
    if weights.producer:
        filters = graph.add(weights.producer.kind, filters)
    is_image = x.rank == y.rank == 4 and not image_sizes
    image = x if is_image else g.reshape(x, [*(image_sizes or _usual_image_sizes(x, y)), depth])
    image.quantization = x.quantization
    conv = ops.Conv2D(
        fused_activation_function=kind.fused_activation_function,
        quantized_bias_type=kind.quantized_bias_type,
    )
    pixels = graph.add(conv, image, filters, _zero_bias(graph, op, units) if bias.dtype == ABSENT else bias)
    result = pixels if is_image else reshaped(graph, pixels, y.shape) or g.reshape(pixels, [*g.sizes(x)[:-1], units])
    pixels.quantization = result.quantization = y.quantization
    return result


def _usual_image_sizes(x: Array, y: Array) -> list[int]:
    """Rows side by side are how a GPU holds a sequence already."""
    width = x.shape[1] if x.rank == y.rank == 3 and isinstance(x.shape[1], int) else 1
    return [-1, 1, width]


def _zero_bias(graph: Graph, op: Operator, units: int) -> Array:
    x, weights, _ = op.inputs
    if not x.quantization or not weights.quantization:
        return graph.constant(np.zeros(units, FLOAT32))
    bias = graph.constant(np.zeros(units, INT64 if x.dtype == INT16 else INT32))
    scales = x.quantization.scale * weights.quantization.scale
    bias.quantization = Quantization(scales, np.zeros(scales.size, INT64))
    return bias
