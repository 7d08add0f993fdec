"""Avoids the kernels that LiteRT's GPU accelerator gets wrong: by another form, or by one that it leaves to the CPU."""

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Quantization, costs, dims, weights
from toco_py.schema.dtypes import FLOAT32, INT8, INT32, INT64, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.folding import FREE_BYTES
from toco_py.transforms.legalize.quirks import unfuse_activation
from toco_py.transforms.match import finite_constant, made_by, reapplied, reshaped, with_scalar
from toco_py.transforms.targets.litert.gpu_merges import border_value, is_skipped_by_pool
from toco_py.transforms.targets.litert.gpu_operands import (
    CHANNEL_GROUP,
    FULL_RANK,
    GPU_DTYPES,
    LARGEST_HALF,
    hidden,
    replace_by_wider,
    with_leading_axes,
)

_MOST_SLOPES = 4096


@transformation(ops.LeakyRelu)
def use_prelu_for_steep_slope(graph: Graph, op_index: int) -> bool:
    """LEAKY_RELU is right only for slopes from 0 to 1. PRELU takes any, and is delegated if each channel has one."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.LeakyRelu)
    (x,), slope = op.inputs, op.kind.alpha
    if 0 <= slope <= 1 or x.dtype not in GPU_DTYPES or len(x.known_shape or ()) > FULL_RANK:
        return False
    if x.known_shape is None and not x.quantization:  # it may have more axes than PRELU takes
        choice = ops.Minimum() if slope > 1 else ops.Maximum()
        return graph.replace(op_index, g.add(choice, x, g.mul(x, slope)))
    shape = [size for size in x.shape[-1:] if isinstance(size, int) and 0 < size <= _MOST_SLOPES]
    if x.quantization:
        zero_point = 128 if x.dtype == UINT8 else 0
        slopes = g.constant(np.full(shape, zero_point + 127 * np.sign(slope)), x.dtype)
        slopes.quantization = Quantization(np.array([abs(slope) / 127], FLOAT32), np.array([zero_point]))
    else:
        slopes = g.constant(np.full(shape, slope), FLOAT32)
    result = graph.add(ops.Prelu(), x, slopes)
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.Div)
def multiply_before_layer(graph: Graph, op_index: int) -> bool:
    """Channels are padded with zeros to a multiple of 4, and a layer sums the NaN that dividing those gives.

    Needs a constant divisor, and a quotient that reaches a layer, for which its last bit does not matter.
    """
    op = graph[op_index]
    assert isinstance(op.kind, ops.Div)
    x, divisor = op.inputs[0], finite_constant(op.inputs[1])
    if divisor is None or divisor.size == 1 or op.output.shape[-1] % CHANNEL_GROUP == 0:
        return False
    has_reciprocal = ((np.abs(divisor) > 1e-30) & (np.abs(divisor) < 1e30)).all()
    if not has_reciprocal or not _feeds_layer(op.output):
        return False
    kind = ops.Mul(fused_activation_function=op.kind.fused_activation_function)
    return graph.replace(op_index, reapplied(graph, op, [x, graph.constant(1 / op.inputs[1].data)], kind))


def _feeds_layer(x: Array) -> bool:
    """Directly, or by way of scales, shifts, clamps and padding."""
    while x.has_one_use and isinstance(x.users[0].kind, ops.Arithmetic | ops.Extremum | ops.Clamp | ops.Pad):
        x = x.users[0].output
    return any(isinstance(user.kind, ops.Layer | ops.BatchMatMul) for user in x.users)


@transformation(ops.Pow)
def multiply_for_whole_power(graph: Graph, op_index: int) -> bool:
    """POW gives NaN for any negative base. Needs one constant exponent."""
    op = graph[op_index]
    found = with_scalar(op) if op.output.dtype == FLOAT32 else None
    if not found or found[1] % 1:
        return False
    from toco_py.transforms.targets.spellings import whole_power

    result = whole_power(Builder(graph), *found)
    return result is not None and graph.replace(op_index, result)


def _is_on_gpu(x: Array) -> bool:
    return x.dtype in GPU_DTYPES and x.rank <= FULL_RANK


def _is_real(x: Array) -> bool:
    return x.dtype == FLOAT32 or x.quantization is not None


def _has_padded_channels(x: Array) -> bool:
    """A vector lies along the batch. A single channel cannot be mixed up."""
    channels = x.shape[-1] if x.rank > 1 else 1
    return not isinstance(channels, int) or (channels > 1 and channels % CHANNEL_GROUP != 0)


def has_pad_kernel(op: Operator) -> bool:
    """It is for reals, and spells a float value out in the shader, where a huge one does not compile.

    Needs constant amounts.
    """
    x, _, *value = op.inputs
    if not value:
        return _is_real(x) and not op.kind.options().get("mode")
    if not value[0].is_constant:
        return False
    return is_skipped_by_pool(op) or (x.dtype == FLOAT32 and abs(border_value(op)) <= LARGEST_HALF)


@transformation(ops.Pad)
def hide_border_value(graph: Graph, op_index: int) -> bool:
    """The accelerator takes any PAD of rank 3 or 4 whose value is a constant, whether or not it has a kernel for it."""
    op, g = graph[op_index], Builder(graph)
    x, amounts, *value = op.inputs
    if not _is_on_gpu(x) or x.rank < FULL_RANK - 1 or not all(each.is_constant for each in op.inputs[1:]):
        return False
    if has_pad_kernel(op):
        return False
    result = reapplied(graph, op, [x, amounts, hidden(graph, value[0] if value else g.zeros([], x.dtype))], ops.PadV2())
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.Padding)
def pad_at_full_rank(graph: Graph, op_index: int) -> bool:
    """At rank 3 the kernels are right only for a batch of 1. An open batch is taken to be that."""
    op, g = graph[op_index], Builder(graph)
    x, amounts, *value = op.inputs
    if x.rank != FULL_RANK - 1 or not _is_on_gpu(x) or not amounts.is_constant or not has_pad_kernel(op):
        return False
    if not amounts.data[0].any() and (x.shape[0] == 1 or not isinstance(x.shape[0], int)):
        return False
    if joined := _joined_with_zeros(g, op):
        return graph.replace(op_index, joined)
    wider = g.constant(np.insert(amounts.data, 0, 0, axis=0))
    return replace_by_wider(g, op, reapplied(graph, op, [with_leading_axes(g, x, 1), wider, *value]))


def _joined_with_zeros(g: Builder, pad: Operator) -> Array | None:
    """One operator for a float PAD of one axis. Needs few zeros, as the file holds them."""
    x, amounts = pad.inputs[:2]
    axes = np.flatnonzero(amounts.data.any(1)).tolist()
    before, after = x.static_shape, pad.output.static_shape
    if pad.kind.code != "PAD" or x.dtype != FLOAT32 or len(axes) != 1 or not before or not after:
        return None
    if (math.prod(after) - math.prod(before)) * FLOAT32.itemsize > FREE_BYTES:
        return None
    (axis,) = axes
    first, last = (
        g.zeros([*before[:axis], size, *before[axis + 1 :]], FLOAT32) for size in amounts.data[axis].tolist()
    )
    return g.concat([part for part in (first, x, last) if part.size], axis)


@transformation(ops.Softmax)
def normalize_vector_as_row(graph: Graph, op_index: int) -> bool:
    """A vector lies along the batch, so each element would be normalized by itself."""
    op, g = graph[op_index], Builder(graph)
    (x,) = op.inputs
    if x.rank != 1 or not _is_on_gpu(x):
        return False
    return replace_by_wider(g, op, reapplied(graph, op, [with_leading_axes(g, x, 1)]))


@transformation(ops.Softmax)
def keep_mask_finite(graph: Graph, op_index: int) -> bool:
    """The kernel gives NaN for a row that starts with minus infinity. The lowest float32 takes as little weight.

    Needs a constant mask that leaves something of each row, on scores that have no other.
    """
    (x,) = graph[op_index].inputs
    total = made_by(x, ops.Add)
    if not total or x.dtype != FLOAT32 or not x.has_one_use:
        return False
    scores, mask = sorted(total.inputs, key=lambda each: each.is_constant)
    if not mask.is_constant or not mask.rank or not mask.size or not _is_scaled_product(scores):
        return False
    values = weights.compact(mask.data)
    if not np.isneginf(values[..., 0]).any() or not (values > -LARGEST_HALF).any(-1).all():
        return False
    finite = np.maximum(values, np.finfo(FLOAT32).min)
    graph.set_inputs(total, [scores, graph.constant(np.broadcast_to(finite, mask.data.shape))])
    return True


def _is_scaled_product(x: Array) -> bool:
    scaling = made_by(x, (ops.Mul, ops.Div))
    scaled = scaling and with_scalar(scaling)
    return made_by(scaled[0] if scaled else x, (ops.BatchMatMul, ops.FullyConnected)) is not None


@transformation(ops.Cumsum)
def hide_axis_of_running_sum(graph: Graph, op_index: int) -> bool:
    """The kernel ignores its options, and misreads an axis that is negative, or the first of fewer than four."""
    op = graph[op_index]
    kind, (x, along) = op.kind, op.inputs
    assert isinstance(kind, ops.Cumsum)
    if x.dtype != FLOAT32 or x.rank > FULL_RANK or not along.is_constant:
        return False
    (axis,) = along.ints()
    if axis < 0:
        graph.set_inputs(op, [x, graph.constant(along.data + x.rank, INT32)])
        return True
    if kind.exclusive or kind.reverse or (axis == 0 and x.rank < FULL_RANK):
        graph.set_inputs(op, [x, hidden(graph, along)])
        return True
    return False


@transformation(ops.Reverse)
def slice_channels_backwards(graph: Graph, op_index: int) -> bool:
    """The kernel reverses the padding with the channels. The accelerator leaves such a slice to the CPU."""
    op = graph[op_index]
    x, axes = op.inputs
    if not _is_on_gpu(x) or not _has_padded_channels(x) or not axes.is_constant:
        return False
    backwards = ops.reduced_axes(axes, x.rank)
    if x.rank - 1 not in backwards:
        return False
    from toco_py.transforms.targets.spellings import reversed_by_slice

    result = reversed_by_slice(Builder(graph), x, backwards)
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.ArgMax)
def keep_padding_out_of_arg_max(graph: Graph, op_index: int) -> bool:
    """The padding wins where all channels are lower. The accelerator leaves int64 indices or axes to the CPU."""
    op = graph[op_index]
    x, axis = op.inputs
    if op.output.dtype != INT32 or axis.dtype != INT32 or not axis.is_constant or not _is_on_gpu(x):
        return False
    is_probability = x.producer is not None and isinstance(x.producer.kind, ops.Softmax)
    if ops.reduced_axes(axis, x.rank) != [x.rank - 1] or not _has_padded_channels(x) or is_probability:
        return False
    if not x.quantization:
        graph.set_inputs(op, [x, graph.constant(axis.data, INT64)])
        return True
    # An integer file may reach TFLite Micro, which takes no such axis.
    columns = reshaped(graph, x, (dims.product(x.shape[:-1]), x.shape[-1], 1))
    if columns is None:
        return False
    columns.quantization = x.quantization
    result = reshaped(graph, reapplied(graph, op, [columns, graph.constant(1, INT32)]), op.output.shape)
    return result is not None and graph.replace(op_index, result)


@transformation(ops.DepthwiseConv2D)
def avoid_single_pixel_filters(graph: Graph, op_index: int) -> bool:
    """Several stored 1x1 filters for each channel are mixed up. With zeros to their right and below they are not."""
    op = graph[op_index]
    kind, (x, filters, bias) = op.kind, op.inputs
    assert isinstance(kind, ops.DepthwiseConv2D)
    widening = filters.producer
    stored = widening.inputs[0] if widening and isinstance(widening.kind, ops.Dequantize) else filters
    if not stored.is_constant or filters.shape[1:3] != (1, 1) or not _is_on_gpu(x):
        return False
    if not isinstance(x.shape[3], int) or x.shape[3] in (1, filters.shape[3]):
        return False
    if max(kind.strides) > 2 or filters.dtype == UINT8 or not filters.is_constant:  # SAME would shift a wider stride
        return graph.replace(op_index, with_repeated_channels(Builder(graph), op))
    wider = graph.constant(np.pad(filters.data, [(0, 0), (0, kind.stride_h - 1), (0, 1), (0, 0)]))
    wider.quantization = filters.quantization
    same = kind.but(padding=ops.Border.SAME, dilation_h_factor=1, dilation_w_factor=1)
    result = reapplied(graph, op, [x, wider, bias], same)
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


def with_repeated_channels(g: Builder, op: Operator) -> Array:
    """A depthwise convolution's result, from one filter for each channel. Needs known numbers of both."""
    x, filters, bias = op.inputs
    channels, count = costs.smallest_shape(x)[3], costs.smallest_shape(filters)[3]
    repeated = g.gather(x, np.arange(channels, dtype=INT32).repeat(count // channels), 3)
    result = g.add(op.kind.but(depth_multiplier=1), repeated, filters, bias)
    repeated.quantization, result.quantization = x.quantization, op.output.quantization
    return result


@transformation(ops.TransposeConv)
def unfuse_transposed_activation(graph: Graph, op_index: int) -> bool:
    """It needs a version that neither GPU delegate takes. XNNPACK fuses a float one again."""
    op = graph[op_index]
    return op.output.dtype == FLOAT32 and unfuse_activation(graph, op)


@transformation(ops.TransposeConv)
def crop_transposed_convolution(graph: Graph, op_index: int) -> bool:
    """SAME is worked out from the input's size, not the result's. Needs sizes at which that shifts the image."""
    op, g = graph[op_index], Builder(graph)
    kind, (_, filters, x, bias), y = op.kind, op.inputs, op.output
    assert isinstance(kind, ops.TransposeConv)
    before, after, window = x.static_shape, y.static_shape, dims.static(filters.shape[1:3])
    if kind.padding != ops.Border.SAME or not before or not after or not window or x.dtype not in GPU_DTYPES:
        return False
    starts, misread = ([start for start, _ in kind.pads(shape[1:3], window)] for shape in (after, before))
    if starts == misread:
        return False
    axes = zip(before[1:3], kind.strides, window, strict=True)
    sizes = [(size - 1) * stride + max(extent, stride) for size, stride, extent in axes]
    shape = g.constant([after[0], *sizes, after[3]], INT32)
    whole = reapplied(graph, op, [shape, filters, x, bias], kind.but(padding=ops.Border.VALID))
    result = g.add(ops.Slice(), whole, [0, *starts, 0], after)
    whole.quantization = result.quantization = y.quantization
    return graph.replace(op_index, result)


@transformation(ops.Conv2D)
def subsample_before_projection(graph: Graph, op_index: int) -> bool:
    """A 1x1 convolution with integer weights loses its strides, as in a ResNet's shortcuts.

    A depthwise convolution by 1 picks the pixels instead. XNNPACK takes that, and no strided slice.
    """
    op = graph[op_index]
    kind, (x, filters, bias) = op.kind, op.inputs
    assert isinstance(kind, ops.Conv2D)
    if kind.strides == (1, 1) or not filters.quantization or filters.shape[1:3] != (1, 1) or x.dtype not in GPU_DTYPES:
        return False
    if not isinstance(channels := x.shape[3], int):
        return False
    ones = graph.constant(np.ones((1, 1, 1, channels), x.dtype))
    zeros = graph.constant(np.zeros(channels, INT32 if x.quantization else FLOAT32))
    if x.quantization:
        ones.quantization = Quantization(np.ones(1, FLOAT32), np.zeros(1, np.int64))
        zeros.quantization = ones.quantization._replace(scale=x.quantization.scale)
    picked = graph.add(ops.DepthwiseConv2D(stride_h=kind.stride_h, stride_w=kind.stride_w), x, ones, zeros)
    result = reapplied(graph, op, [picked, filters, bias], kind.but(stride_h=1, stride_w=1))
    picked.quantization, result.quantization = x.quantization, op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.FullyConnected)
def convolve_with_widened_weights(graph: Graph, op_index: int) -> bool:
    """Before LiteRT 2.5, a dense layer whose integer weights come through a DEQUANTIZE does not load."""
    op = graph[op_index]
    widening = op.inputs[1].producer
    if not widening or not isinstance(widening.kind, ops.Dequantize) or widening.inputs[0].dtype != INT8:
        return False
    from toco_py.transforms.targets.dense_forms import as_convolution

    result = as_convolution(graph, op)
    return result is not None and graph.replace(op_index, result)


RULES = [use_prelu_for_steep_slope, multiply_before_layer]
# These would stand in the quantizer's way, or apply to what it writes.
LAST_RULES = [
    multiply_for_whole_power,
    hide_border_value,
    pad_at_full_rank,
    normalize_vector_as_row,
    keep_mask_finite,
    hide_axis_of_running_sum,
    slice_channels_backwards,
    keep_padding_out_of_arg_max,
    avoid_single_pixel_filters,
    subsample_before_projection,
    unfuse_transposed_activation,
    crop_transposed_convolution,
    convolve_with_widened_weights,
]
