"""Folds scales and shifts by constants into the layer before or after them."""

import math
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, dims, weights
from toco_py.schema.dtypes import ABSENT, FLOAT32
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import (
    either_way,
    finite_constant,
    is_plain,
    made_by,
    reapplied,
    shows_last_digits,
    solely_made_by,
    varies_along_last_axis_only,
)

_SHAREABLE_BYTES = 1024  # weights this small may be copied to take different scales
_MOST_ABSORBED_BIAS = 2.0**16  # adding and then subtracting more than this is a way to round
_MOST_MOVED_SHIFT = 64  # a larger term would cancel in the sum, and take digits with it
_MOST_STEPS_TO_A_LAYER = 6
_MOST_EXACT_BYTES = 1 << 16  # larger weights are learnt, and not whole numbers
_MOST_HARMLESS_SHIFT = 1.0
_MOST_HARMLESS_SPREAD = 2.0  # the largest scale over the smallest; it costs rounded weights one bit


class Affine(NamedTuple):
    """`x * scale + shift`, where either may be None."""

    x: Array
    scale: np.ndarray | None
    shift: np.ndarray | None


def per_channel_affine(op: Operator, channels: int = 0) -> Affine | None:
    """A float operator with one finite constant operand, which varies along the last axis only and widens nothing.

    Given `channels`, the last axes count as one of that size.
    """
    a, b = op.inputs
    x, constant = (b, a) if a.is_constant else (a, b)
    if x.is_constant or not constant.is_constant or not constant.base.size or x.shape != op.output.shape:
        return None
    seed = weights.compact(constant.base)
    if (seed.size > channels and not varies_along_last_axis_only(seed)) or (value := finite_constant(constant)) is None:
        return None
    if channels and value.size > 1:
        first = next(axis for axis, size in enumerate(value.shape) if size != 1)
        period = dims.static(x.shape[first - value.ndim :])
        if period is None or channels % math.prod(period):
            return None
        value = np.resize(np.broadcast_to(value[(0,) * first], period), channels)
    value = value.reshape(-1)
    match op.kind:
        case ops.Add():
            return Affine(x, None, value)
        case ops.Mul():
            return Affine(x, value, None) if np.abs(value).max(initial=0) < 1e15 else None
        case ops.Sub():
            return Affine(x, None, -value) if x is a else Affine(x, np.array([-1], FLOAT32), value)
    return Affine(x, 1 / value, None) if x is a and np.abs(value).min(initial=1) > 1e-15 else None


def float_layer(op: Operator | None) -> ops.Layer | None:
    """The kind of a layer on floats whose bias is constant."""
    if op is None or not isinstance(op.kind, ops.Layer) or op.output.dtype != FLOAT32:
        return None
    if op.inputs[1].is_constant and op.inputs[1].base.nbytes > max(weights.stored_bytes(op.inputs[1]), 1 << 20):
        return None  # a large broadcast is never spelt out
    return op.kind if op.inputs[-1].is_constant and isinstance(op.output.shape[-1], int) else None


def bias_of(layer: Operator) -> np.ndarray:
    bias = layer.inputs[-1]
    return np.zeros(layer.output.shape[-1], FLOAT32) if bias.dtype == ABSENT else bias.data  # type: ignore[arg-type]


def _can_rescale(filters: Array) -> bool:
    """Scaling shared weights would store them twice."""
    is_private = filters.has_one_use or (filters.is_constant and filters.base.nbytes <= _SHAREABLE_BYTES)
    return filters.is_constant and filters.dtype == FLOAT32 and is_private


def _is_exact(layer: Operator) -> bool:
    """Whether it may count or sum whole numbers for something that rounds them, such as `floor(sum / 10)`."""
    filters = layer.inputs[1]
    if not filters.is_constant or filters.dtype != FLOAT32 or filters.base.nbytes > _MOST_EXACT_BYTES:
        return False
    return shows_last_digits(layer.output) and np.array_equal(filters.data, np.rint(filters.data))


def _absorbing(graph: Graph, x: Array, affine: Affine, activation: ops.Activation) -> Array | None:
    """The layer that makes `x`, with the scale and shift folded in, if nothing else reads it."""
    layer = x.producer
    if not layer or not x.has_one_use or not (kind := float_layer(layer)) or kind.fused_activation_function:
        return None
    if _is_exact(layer):
        return None
    inputs, bias = list(layer.inputs), bias_of(layer)
    if affine.scale is not None:
        if not _can_rescale(inputs[1]):
            return None
        trailing = [1] * (inputs[1].rank - 1 - kind.channel_axis)
        inputs[1] = graph.copy_constant(inputs[1], affine.scale.reshape(-1, *trailing))
        bias = bias * affine.scale
    if affine.shift is not None:
        if np.abs(bias).max(initial=0) > _MOST_ABSORBED_BIAS:
            return None
        bias = bias + affine.shift
    inputs[-1] = graph.constant(bias)
    return reapplied(graph, layer, inputs, kind.but(fused_activation_function=activation))


@transformation(ops.Arithmetic)
def fuse_into_preceding_layer(graph: Graph, op_index: int) -> bool:
    """Needs a layer without activation whose result nothing else reads, and constants that are per channel."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Arithmetic)
    if not any(x.has_one_use and float_layer(x.producer) for x in op.inputs) or not (affine := per_channel_affine(op)):
        return False
    fused = _absorbing(graph, affine.x, affine, op.kind.fused_activation_function)
    return fused is not None and graph.replace(op_index, fused)


@transformation(ops.Arithmetic)
def fuse_through_reshape(graph: Graph, op_index: int) -> bool:
    """As in a projection to several heads. Needs constants that repeat with the layer's channels."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Arithmetic)
    reshape = next(filter(None, (solely_made_by(x, ops.Reshaping) for x in op.inputs)), None)
    if not reshape or not float_layer(reshape.inputs[0].producer):
        return False
    y, *sizes = reshape.inputs
    affine = per_channel_affine(op, dims.with_wildcards(y.shape)[-1])
    fused = affine and _absorbing(graph, y, affine, op.kind.fused_activation_function)
    if not fused:
        return False
    result = reapplied(graph, reshape, [fused, *sizes])
    result.known_shape = op.output.known_shape
    return graph.replace(op_index, result)


@transformation(ops.Add)
def fuse_bias_through_sum(graph: Graph, op_index: int) -> bool:
    """`(layer + y) + bias`, as recurrent cells spell it. Needs a layer as wide as the sum."""
    op = graph[op_index]
    total = next(filter(None, (solely_made_by(x, ops.Add) for x in op.inputs)), None)
    if not total or not (affine := per_channel_affine(op)) or affine.shift is None:
        return False
    if np.abs(affine.shift).max(initial=0) > _MOST_MOVED_SHIFT:
        return False
    for x, other in either_way(total):
        if x.shape[-1:] == op.output.shape[-1:] and (fused := _absorbing(graph, x, affine, ops.Activation.NONE)):
            return graph.replace(op_index, graph.add(op.kind, fused, other))
    return False


@transformation(ops.Mul, ops.Div)
def fuse_scale_through_product(graph: Graph, op_index: int) -> bool:
    """Attention's scale goes into its query weights. Needs one number, and a path that nothing else reads."""
    op = graph[op_index]
    movers = (ops.Transpose, ops.Reshaping, ops.BatchMatMul)
    if not any(solely_made_by(x, movers) for x in op.inputs) or not is_plain(op):
        return False
    affine = per_channel_affine(op)
    if not affine or affine.scale is None or affine.scale.size != 1:
        return False
    x = affine.x
    path: list[Operator] = []
    while len(path) < _MOST_STEPS_TO_A_LAYER and (step := solely_made_by(x, movers)):
        path.append(step)
        x = step.inputs[0]
    scaled = _absorbing(graph, x, affine, ops.Activation.NONE)
    if scaled is None:
        return False
    for step in reversed(path):
        scaled = reapplied(graph, step, [scaled, *step.inputs[1:]])
        scaled.known_shape = step.output.known_shape
    return graph.replace(op_index, scaled)


@transformation(ops.Arithmetic)
def fuse_into_following_layers(graph: Graph, op_index: int) -> bool:
    """Needs every user to be a layer that reads the channels as they are, and for a shift no border of zeros.

    The operand must be as even and as centred as the result, or else small weights would meet large values.
    """
    affine = _affine_before_layers(graph[op_index])
    return affine is not None and _is_harmless(affine) and _move_into_layers(graph, graph[op_index], affine)


@transformation(ops.Arithmetic)
def fuse_into_following_float_layers(graph: Graph, op_index: int) -> bool:
    """The same for any scale or shift. Needs weights that stay float, and an operand that is not a raw feature."""
    affine = _affine_before_layers(graph[op_index])
    return affine is not None and _follows_a_layer(affine.x) and _move_into_layers(graph, graph[op_index], affine)


def _affine_before_layers(op: Operator) -> Affine | None:
    if not all(position == 0 and isinstance(user.kind, ops.Layer) for user, position in op.output.uses):
        return None
    affine = per_channel_affine(op) if is_plain(op) else None
    if not affine or (affine.scale is not None and affine.shift is not None):
        return None
    return affine if all(_reads_channels(layer, affine) for layer in op.output.users) else None


def _is_harmless(affine: Affine) -> bool:
    if _is_normalized(affine.x):
        return True
    if affine.scale is not None:
        return bool(np.abs(affine.scale).max() <= _MOST_HARMLESS_SPREAD * np.abs(affine.scale).min())
    return affine.shift is not None and bool(np.abs(affine.shift).max() <= _MOST_HARMLESS_SHIFT)


def _follows_a_layer(x: Array) -> bool:
    for _ in range(_MOST_STEPS_TO_A_LAYER):
        if x.producer is None:
            return False
        if isinstance(x.producer.kind, ops.Layer):
            return True
        x = next((y for y in x.producer.inputs if not y.is_constant), x)
    return False


def _move_into_layers(graph: Graph, op: Operator, affine: Affine) -> bool:
    layers, changes = op.output.users, []
    for layer in layers:
        _, filters, bias = layer.inputs
        if _is_exact(layer):
            return False
        if affine.scale is not None:
            filters = graph.copy_constant(filters, affine.scale)
        elif affine.shift is not None:
            if not _is_normalized(affine.x) and _cancels_digits(layer, affine.shift):
                return False
            bias = graph.constant(bias_of(layer) + _response(layer, affine.shift), FLOAT32)
        changes.append([affine.x, filters, bias])
    for layer, inputs in zip(layers, changes, strict=True):
        graph.set_inputs(layer, inputs)
    graph.remove(op)
    return True


def _cancels_digits(layer: Operator, shift: np.ndarray) -> bool:
    """Whether a shift in the bias would be large beside the result, given the scales that follow the layer."""
    size, y = float(_response(layer, shift, np.abs).max()), layer.output
    for _ in range(_MOST_STEPS_TO_A_LAYER):
        if not y.has_one_use or not isinstance(y.users[0].kind, ops.Arithmetic | ops.Clamp | ops.Reshaping):
            break
        (user,) = y.users
        following = per_channel_affine(user) if isinstance(user.kind, ops.Arithmetic) else None
        if following and following.scale is not None:
            size *= max(float(np.abs(following.scale).max()), 1.0)
        y = user.output
    return size > _MOST_MOVED_SHIFT


def _reads_channels(layer: Operator, affine: Affine) -> bool:
    kind, filters = float_layer(layer), layer.inputs[1]
    if not isinstance(kind, ops.FullyConnected | ops.Conv2D | ops.DepthwiseConv2D) or not filters.is_constant:
        return False
    if filters.dtype != FLOAT32 or filters.shape[-1:] != affine.x.shape[-1:] or not filters.base.size:
        return False
    if affine.scale is not None:
        return _can_rescale(filters)
    return not isinstance(kind, ops.Windowed) or kind.padding == ops.Border.VALID or filters.shape[1:3] == (1, 1)


def _is_normalized(x: Array) -> bool:
    """Whether `x` is a layer norm's result, perhaps times its gain: centred, so that no shift cancels in it."""
    for _ in range(2):
        if not (product := made_by(x, ops.Mul)):
            return False
        if any(made_by(factor, ops.Rsqrt) for factor in product.inputs):
            return True
        x = product.inputs[product.inputs[0].is_constant]
    return False


def _response(layer: Operator, shift: np.ndarray, measure: np.ufunc | None = None) -> np.ndarray:
    """What the layer's weights make of a constant input. Pending scales go on the vectors, to copy no weights."""
    filters = layer.inputs[1]
    matrix, after = filters.base, np.ones(1, FLOAT32)
    shift = np.broadcast_to(shift, matrix.shape[-1:])
    for factor in filters.factors:
        if factor.size == factor.shape[-1]:
            shift = shift * factor.reshape(-1)
        else:
            after = after * factor.reshape(-1)
    if measure:
        matrix, shift, after = measure(matrix), measure(shift), measure(after)
    is_depthwise = isinstance(layer.kind, ops.DepthwiseConv2D)
    total = np.einsum("nhwi,i->i" if is_depthwise else "oi,i->o" if matrix.ndim == 2 else "ohwi,i->o", matrix, shift)
    weights.release(filters.base)
    return np.asarray(total * after)
