"""Recognises a dense layer that quantizes its own input, as those of Keras's `quantize("int8")` do."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Quantization, dims
from toco_py.schema.dtypes import FLOAT32, INT8, INT32
from toco_py.transforms import driver
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import either_way, finite_constant, is_plain, made_by, with_scalar

_LARGEST_STEP = 127
_LARGEST_EPSILON = 1e-5


def use_hybrid_layers(graph: Graph) -> bool:
    has_integer_product = any(isinstance(op.kind, ops.BatchMatMul) and op.output.dtype == INT32 for op in graph)
    return has_integer_product and driver.run(graph, [recognize_hybrid_layer])


@transformation(ops.Div)
def recognize_hybrid_layer(graph: Graph, op_index: int) -> bool:
    """Needs `round(x * gain) @ steps / (gain * weight_gains)`, where `gain` takes each row's peak to 127."""
    op, g = graph[op_index], Builder(graph)
    to_float, gains = made_by(op.inputs[0], ops.Cast), made_by(op.inputs[1], ops.Mul)
    product = to_float and made_by(_before_reshapes(to_float.inputs[0]), ops.BatchMatMul)
    if not product or not gains or op.output.dtype != FLOAT32 or not is_plain(op):
        return False
    steps, rounded = _weight_steps(product), _rounded_input(product.inputs[0])
    if steps is None or rounded is None:
        return False
    x, gain, row_rank = rounded
    units, depth = steps.shape
    row_shape, unit_shape = x.shape[:row_rank], op.output.shape[row_rank:]
    if not unit_shape or math.prod(x.shape[row_rank:]) != depth or op.output.shape[:row_rank] != row_shape:
        return False
    for row_gains, constant in either_way(gains):
        weight_gains = finite_constant(constant)
        is_same_gain = _before_reshapes(row_gains) is gain and row_gains.shape == (*row_shape, *[1] * len(unit_shape))
        if not is_same_gain or weight_gains is None or weight_gains.size != units or not (weight_gains > 0).all():
            continue
        if weight_gains.shape[-len(unit_shape) :] != unit_shape:
            continue
        weights = g.constant(steps)
        weights.quantization = Quantization(1 / weight_gains.ravel(), np.zeros(units, np.int64))
        leading = g.sizes(x)[:row_rank]
        rows = g.reshape(x, [*leading, depth])
        layer = ops.FullyConnected(keep_num_dims=row_rank != 1, asymmetric_quantize_inputs=True)
        result = g.add(layer, rows, weights, g.zeros([units], FLOAT32))
        return graph.replace(op_index, g.reshape(result, [*leading, *weight_gains.shape[-len(unit_shape) :]]))
    return False


def _before_reshapes(x: Array) -> Array:
    while op := made_by(x, ops.Reshaping):
        x = op.inputs[0]
    return x


def _before_widening(x: Array) -> Array:
    x = _before_reshapes(x)
    cast = made_by(x, ops.Cast)
    return _before_reshapes(cast.inputs[0]) if cast and x.dtype == INT32 else x


def _weight_steps(product: Operator) -> np.ndarray | None:
    """As a dense layer has them: int8, with a row for each unit."""
    assert isinstance(product.kind, ops.BatchMatMul)
    stored, shape = _before_widening(product.inputs[1]), product.inputs[1].shape
    if not stored.is_constant or stored.dtype.kind != "i" or product.kind.adj_x or math.prod(shape[:-2]) != 1:
        return None
    steps = stored.data.reshape(dims.with_wildcards(shape[-2:]))
    if not steps.size or steps.min() < -_LARGEST_STEP or steps.max() > _LARGEST_STEP:
        return None
    return np.ascontiguousarray(steps if product.kind.adj_y else steps.T, INT8)


def _rounded_input(integers: Array) -> tuple[Array, Array, int] | None:
    """The reals, their gain, and the number of leading axes along which that varies."""
    cast = made_by(_before_widening(integers), ops.Cast)
    if not cast or cast.output.dtype != INT8:
        return None
    clipped = cast.inputs[0]
    while (bound := made_by(clipped, ops.Extremum)) and (found := with_scalar(bound)):
        if found[1] * (1 if isinstance(bound.kind, ops.Minimum) else -1) < _LARGEST_STEP:
            return None
        clipped = found[0]
    rounding = made_by(clipped, ops.Round)
    scaling = rounding and made_by(rounding.inputs[0], ops.Mul)
    for x, gain in either_way(scaling) if scaling else ():
        axes = _axes_of_peak(gain, x)
        if axes and axes == list(range(axes[0], x.rank)):
            return x, gain, axes[0]
    return None


def _axes_of_peak(gain: Array, x: Array) -> list[int] | None:
    """Needs `gain` to be `127 / (max(abs(x)) + epsilon)`."""
    quotient = made_by(gain, ops.Div)
    total = quotient and quotient.inputs[0].scalar() == _LARGEST_STEP and made_by(quotient.inputs[1], ops.Add)
    found = with_scalar(total) if total else None
    peak = made_by(found[0], ops.ReduceMax) if found and 0 <= found[1] <= _LARGEST_EPSILON else None
    magnitude = peak and made_by(peak.inputs[0], ops.Abs)
    if not peak or not magnitude or magnitude.inputs[0] is not x or gain.rank != x.rank:
        return None
    return sorted(ops.reduced_axes(peak.inputs[1], x.rank)) if peak.inputs[1].is_constant else None
