"""Avoids the forms that LiteRT's GPU accelerator takes and then computes wrongly, at next to no cost on a CPU.

It holds each tensor as [batch, height, width, channels], and takes axis 0 for the batch at any rank.
"""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Quantization, Shape, dims
from toco_py.model.quantized import real_values
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.quirks import unfuse_activation
from toco_py.transforms.match import constant_sizes, finite_constant, made_by, reapplied, reshaped
from toco_py.transforms.targets.litert.dense_forms import as_convolution

FULL_RANK = 4  # what has more axes stays on the CPU
_DTYPES = (FLOAT32, INT32, BOOL, INT8, UINT8)
_MOST_SLOPES = 4096
CHANNEL_GROUP = 4
_LOWEST_HALF = -65504.0


@transformation(ops.LeakyRelu)
def use_prelu_for_steep_slope(graph: Graph, op_index: int) -> bool:
    """LEAKY_RELU is right only for slopes from 0 to 1. PRELU takes any, and is delegated if each channel has one."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.LeakyRelu)
    (x,), slope = op.inputs, op.kind.alpha
    if 0 <= slope <= 1 or x.dtype not in _DTYPES or len(x.known_shape or ()) > FULL_RANK:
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


@transformation(ops.DynamicUpdateSlice)
def update_at_full_rank(graph: Graph, op_index: int) -> bool:
    """Below rank 4, the start along axis 0 is misread. A constant start keeps the operator on the CPU."""
    op, g = graph[op_index], Builder(graph)
    x, update, start = op.inputs
    if start.is_constant or x.dtype not in _DTYPES or not 0 < x.rank < FULL_RANK or update.shape[0] == x.shape[0]:
        return False
    extra = FULL_RANK - x.rank
    wide = [_with_leading_axes(g, each, extra) for each in (x, update)]
    zeros = [g.constant(0, start.dtype)] * extra
    if (packed := made_by(start, ops.Pack)) is not None:
        corner = g.stack([*zeros, *packed.inputs])
    else:
        corner = g.concat([g.stack(zeros), start], 0)
    return _replace_by_wider(g, op, reapplied(graph, op, [*wide, corner]))


@transformation(ops.Binary)
def keep_constant_out_of_batch(graph: Graph, op_index: int) -> bool:
    """A constant of reals cannot vary along the batch, nor move the other operand's batch to another axis.

    Either is harmless once both operands have a first axis of size 1.
    """
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.Binary)
    x, constant = sorted(op.inputs, key=lambda each: each.is_constant)
    is_real = x.dtype == FLOAT32 or (x.quantization and x.dtype in _DTYPES)
    if x.is_constant or not constant.is_constant or not is_real or isinstance(op.kind, ops.Prelu):
        return False
    if not _is_misread(x.shape, constant.shape):
        return False
    rank = constant.rank if constant.shape[0] == 1 else constant.rank + 1
    if rank > op.kind.max_rank:
        return False
    operands = [_with_leading_axes(g, each, rank - each.rank) for each in op.inputs]
    return _replace_by_wider(g, op, reapplied(graph, op, operands))


@transformation(ops.Binary)
def match_rank_of_integer_constant(graph: Graph, op_index: int) -> bool:
    """A constant of plain integers is not aligned with the other operand's last axes."""
    op, g = graph[op_index], Builder(graph)
    x, constant = sorted(op.inputs, key=lambda each: each.is_constant)
    if x.is_constant or not constant.is_constant or x.dtype not in (INT32, BOOL):
        return False
    rank = op.output.rank
    lower = min(op.inputs, key=lambda each: each.rank)
    if not lower.rank < rank <= FULL_RANK or lower.size == 1:
        return False
    graph.set_inputs(op, [_with_leading_axes(g, each, rank - each.rank) for each in op.inputs])
    return True


@transformation(ops.SelectV2)
def match_rank_of_condition(graph: Graph, op_index: int) -> bool:
    """Nor is a condition, such as a mask."""
    op = graph[op_index]
    condition, *choices = op.inputs
    if not condition.rank < op.output.rank <= FULL_RANK or condition.size == 1 or op.output.dtype not in _DTYPES:
        return False
    graph.set_inputs(op, [_with_leading_axes(Builder(graph), condition, op.output.rank - condition.rank), *choices])
    return True


@transformation(ops.Binary)
def hide_first_integer_constant(graph: Graph, op_index: int) -> bool:
    """A constant of plain integers is taken for the second operand. The result of a RESHAPE is not."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Binary)
    first, x = op.inputs
    if op.kind.commutes or not first.is_constant or x.is_constant or x.dtype != INT32:
        return False
    if first.size == 1 or x.size == 1 or op.output.rank > FULL_RANK:
        return False
    graph.set_inputs(op, [graph.add(ops.Reshape(), first, graph.constant(first.shape, INT32)), x])
    return True


@transformation(ops.Pool, ops.Conv2D, ops.DepthwiseConv2D)
def keep_border_apart(graph: Graph, op_index: int) -> bool:
    """A PAD is merged into the window that follows, whatever its value: a pool skips it, and a layer sees zeros."""
    op = graph[op_index]
    x, *rest = op.inputs
    pad = x.producer
    if not pad or not isinstance(pad.kind, ops.Pad) or not x.has_one_use or x.dtype not in _DTYPES:
        return False
    value = pad.inputs[2].scalar() if isinstance(pad.kind, ops.PadV2) else 0
    if isinstance(op.kind, ops.MaxPool):
        is_harmless = value is not None and value <= _lower_bound(pad.inputs[0])
    else:
        is_harmless = value == 0 and isinstance(op.kind, ops.Layer)
    if is_harmless or not pad.inputs[1].is_constant or pad.inputs[1].data[[0, 3]].any():
        return False
    graph.set_inputs(op, [computed_copy(graph, x), *rest])
    return True


def _lower_bound(x: Array) -> float:
    """Of the values that a model can be expected to hold."""
    if x.quantization:
        return float(real_values(x, np.array(np.iinfo(x.dtype).min)))
    match x.producer:
        case Operator(ops.Clamp(bounds=bounds)):
            return bounds[0]
        case Operator(ops.Activated(fused_activation_function=activation)) if activation:
            return ops.ACTIVATION_RANGES[activation][0]
    return _LOWEST_HALF


@transformation(ops.BatchMatMul)
def copy_repeated_factor(graph: Graph, op_index: int) -> bool:
    """The product of a tensor with itself aborts the process."""
    op = graph[op_index]
    a, b = op.inputs
    if a is not b or a.is_constant or a.dtype not in _DTYPES or a.rank > FULL_RANK:
        return False
    graph.set_inputs(op, [a, computed_copy(graph, a)])
    return True


@transformation(ops.Concatenation)
def keep_join_of_split(graph: Graph, op_index: int) -> bool:
    """A join of the parts of one split is removed with it, in whatever order they come."""
    op = graph[op_index]
    first, *rest = op.inputs
    split = first.producer
    if not split or not isinstance(split.kind, ops.Splitter) or any(x.producer is not split for x in rest):
        return False
    if first.dtype not in _DTYPES or first.rank > FULL_RANK:
        return False
    graph.set_inputs(op, [computed_copy(graph, first), *rest])
    return True


def computed_copy(graph: Graph, x: Array) -> Array:
    """The same values from an operator that the accelerator does not see through."""
    if x.quantization:
        copy = graph.add(ops.Quantize(to=x.dtype), x)
        copy.quantization = x.quantization
        return copy
    if x.dtype in (INT8, UINT8):
        return graph.add(ops.Cast(to=x.dtype), graph.add(ops.Cast(to=INT32), x))
    mirror = ops.LogicalNot() if x.dtype == BOOL else ops.Neg()  # a product with 1 would clamp infinities on a CPU
    return graph.add(mirror, graph.add(mirror, x))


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
    if kind.padding != ops.Border.SAME or not before or not after or not window or x.dtype not in _DTYPES:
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
    if kind.strides == (1, 1) or not filters.quantization or filters.shape[1:3] != (1, 1) or x.dtype not in _DTYPES:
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
    result = as_convolution(graph, op)
    return result is not None and graph.replace(op_index, result)


def _is_misread(shape: Shape, constant: Shape) -> bool:
    if not max(len(shape), 1) <= len(constant) <= FULL_RANK:
        return False
    if constant[0] == 1:
        return 0 < len(shape) < len(constant) and shape[0] != 1
    return len(shape) < FULL_RANK or shape[0] == 1


def _with_leading_axes(g: Builder, x: Array, count: int) -> Array:
    if not count:
        return x
    shape = (*[1] * count, *x.shape)
    if x.is_constant:
        result = g.constant(x.data[(None,) * count])
    elif constant_sizes(shape) is None:
        result = x
        for _ in range(count):
            result = g.expand(result, 0)
            result.quantization = x.quantization
    else:
        source = x.producer.inputs[0] if x.producer and isinstance(x.producer.kind, ops.Reshape) else x
        result = reshaped(g.graph, source, shape) or x
    result.quantization = x.quantization
    return result


def _replace_by_wider(g: Builder, op: Operator, wide: Array) -> bool:
    """`wide` is the operator's result with more leading axes."""
    y = op.output
    extra = wide.rank - y.rank
    result = (reshaped(g.graph, wide, y.shape) or g.squeeze(wide, *range(extra))) if extra else wide
    wide.quantization = result.quantization = y.quantization
    return g.graph.replace(op.index, result)


RULES = [
    use_prelu_for_steep_slope,
    multiply_before_layer,
    update_at_full_rank,
    keep_constant_out_of_batch,
    match_rank_of_integer_constant,
    match_rank_of_condition,
    hide_first_integer_constant,
]
# These would stand in the quantizer's way, or apply to what it writes.
LAST_RULES = [
    keep_border_apart,
    keep_join_of_split,
    copy_repeated_factor,
    subsample_before_projection,
    unfuse_transposed_activation,
    crop_transposed_convolution,
    convolve_with_widened_weights,
]
