"""Ops that take and give integers: each is its float op between `dequantized` and `quantized`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Quantization
from toco_py.schema.dtypes import FLOAT32, INT8, INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import along_axes, trailing_ones
from toco_py.transforms.compose.products import matmul
from toco_py.transforms.folding import FREE_BYTES
from toco_py.transforms.lower.onnx.activations import leaky_relu, softmax_axes
from toco_py.transforms.lower.onnx.convolution import convolution
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.pools import average_pool
from toco_py.transforms.lower.onnx.products import gemm
from toco_py.transforms.lower.onnx.quantized import Grid, as_floats, dequantized, quantized
from toco_py.transforms.lower.onnx.windows import WINDOW_ATTRIBUTES
from toco_py.transforms.resolve.lowering import Lowering

_MOST_EXACT_SUM = 2**24  # of whole numbers in float32
_LARGEST_STEP = 255
_DIGIT = 16


def _reals(g: Lowering, x: Array, scale: Array, zero_point: Array | None) -> Array:
    """Of an operand that is not a layer's weights."""
    return dequantized(g, x, Grid(scale, zero_point, -2), [])


def _like(g: Lowering, x: Array, y: Array, scale: Array, zero_point: Array | None) -> Array:
    """`y` as integers. Without a zero point, they have the dtype of `x`."""
    return quantized(g, y, Grid(scale, zero_point), (zero_point or x).dtype)


def _bias(g: Builder, steps: Array, x_scale: Array, weight_scale: Array) -> Array:
    return g.mul(as_floats(g, steps), g.mul(g.reshape(x_scale, []), weight_scale))


def _in_layout(g: Builder, x: Array, has_channels_last: int, function: Callable[[Array], Array]) -> Array:
    return g.move_axis(function(g.move_axis(x, -1, 1)), 1, -1) if has_channels_last else function(x)


@lowers("QLinearConv", "com.microsoft.QLinearConv", also_reads=WINDOW_ATTRIBUTES)
def quantized_convolution(
    g: Lowering,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    weights: Array,
    weight_scale: Array,
    weight_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    channels_last: int = 0,
) -> Array:
    pixels, filters = _reals(g, x, x_scale, x_zero), dequantized(g, weights, Grid(weight_scale, weight_zero, 0))
    bias = bias and _bias(g, bias, x_scale, weight_scale)
    y = _in_layout(g, pixels, channels_last, lambda first: convolution(g, first, filters, bias, group=group))
    return _like(g, x, y, y_scale, y_zero)


@lowers("QLinearMatMul")
def quantized_product(
    g: Lowering,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    y = matmul(g, _reals(g, a, a_scale, a_zero), dequantized(g, b, Grid(b_scale, b_zero, -1)))
    return _like(g, a, y, y_scale, y_zero)


@lowers("com.microsoft.QGemm")
def quantized_gemm(
    g: Lowering,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    operands = _reals(g, a, a_scale, a_zero), dequantized(g, b, Grid(b_scale, b_zero, 0 if transB else 1))
    bias = bias and _bias(g, bias, a_scale, b_scale)
    y = gemm(g, *operands, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _like(g, a, y, y_scale, y_zero) if y_scale else y


@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_arithmetic(
    g: Lowering,
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
) -> Array:
    combine = g.plus if g.op.endswith("Add") else g.mul
    return _like(g, a, combine(_reals(g, a, a_scale, a_zero), _reals(g, b, b_scale, b_zero)), y_scale, y_zero)


@lowers("com.microsoft.QLinearWhere")
def quantized_choice(g: Lowering, condition: Array, *operands: Array) -> Array:
    a, b = _reals(g, *operands[:3]), _reals(g, *operands[3:6])
    return _like(g, operands[0], g.where(condition, a, b), *operands[6:])


@lowers("com.microsoft.QLinearConcat")
def quantized_concat(g: Lowering, y_scale: Array, y_zero: Array, *operands: Array, axis: int) -> Array:
    parts = [_reals(g, *operands[at : at + 3]) for at in range(0, len(operands), 3)]
    return _like(g, operands[0], g.concat(parts, axis), y_scale, y_zero)


def _unary(g: Lowering, function: Callable[[Array], Array], x: Array, *grids: Array) -> Array:
    x_scale, x_zero, y_scale, *y_zero = grids
    return _like(g, x, function(_reals(g, x, x_scale, x_zero)), y_scale, next(iter(y_zero), None))


@lowers("com.microsoft.QLinearSigmoid")
def quantized_sigmoid(g: Lowering, *operands: Array) -> Array:
    return _unary(g, lambda x: g.add(ops.Logistic(), x), *operands)


@lowers("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(g: Lowering, *operands: Array, alpha: float = 0.01) -> Array:
    return _unary(g, lambda x: leaky_relu(g, x, alpha=alpha), *operands)


@lowers("com.microsoft.QLinearSoftmax")
def quantized_softmax(g: Lowering, *operands: Array, opset: int, axis: int = -1) -> Array:
    def softmax(x: Array) -> Array:
        return along_axes(g, partial(g.add, ops.Softmax()), x, softmax_axes(x, axis, opset))

    return _unary(g, softmax, *operands)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_pool(g: Lowering, *operands: Array, channels_last: int = 0) -> Array:
    def mean(x: Array) -> Array:
        return g.reduce(ops.Mean, x, range(2, x.rank), keep_dims=True)

    return _unary(g, lambda x: _in_layout(g, x, channels_last, mean), *operands)


@lowers("com.microsoft.QLinearAveragePool", also_reads=[*WINDOW_ATTRIBUTES, "ceil_mode"])
def quantized_pool(g: Lowering, *operands: Array, channels_last: int = 0, count_include_pad: int = 0) -> Array:
    def pool(x: Array) -> Array:
        return average_pool(g, x, count_include_pad=count_include_pad)

    return _unary(g, lambda x: _in_layout(g, x, channels_last, pool), *operands)


def _centered(g: Builder, x: Array, zero_point: Array | None, axis: int) -> Array:
    """As int32. A vector of zero points lies along the axis."""
    steps = g.constant(x.data, INT32) if x.is_constant else g.cast(x, INT32)
    if zero_point is None:
        return steps
    zero = g.cast(zero_point, INT32)
    if zero.size == 1:
        zero = g.reshape(zero, [])
    elif zero.rank == 1:
        zero = trailing_ones(g, zero, x.rank - 1 - axis % x.rank)
    return g.constant(steps.data - zero.data) if steps.is_constant and zero.is_constant else g.sub(steps, zero)


def _widened_on_loading(g: Builder, weights: Array) -> Array | None:
    """Large weights that fit in a byte stay so in the file."""
    if not weights.is_constant or weights.base.size <= FREE_BYTES:
        return None
    zero_point = np.iinfo(INT8).min - min(int(weights.data.min()), 0)
    if weights.data.max() + zero_point > np.iinfo(INT8).max or zero_point > np.iinfo(INT8).max:
        return None
    stored = g.constant(weights.data + zero_point, INT8)
    stored.quantization = Quantization(np.ones(1, FLOAT32), np.array([zero_point], INT64))
    return g.add(ops.Dequantize(), stored)


def _exact_sums(g: Builder, x: Array, weights: Array, terms: Array, product: Callable[[Array, Array], Array]) -> Array:
    """A product of int32 arrays, through float32. `terms` are the weights with a row for each sum."""
    largest = np.abs(terms.data).sum(-1).max(initial=0) if terms.is_constant else None
    if largest is None and isinstance(terms.shape[-1], int):
        largest = terms.shape[-1] * _LARGEST_STEP
    if largest is not None and largest * _DIGIT > _MOST_EXACT_SUM:
        raise NodeError(
            "its sums are too long to be exact in TFLite. Quantize with QuantizeLinear and DequantizeLinear"
        )
    filters = _widened_on_loading(g, weights) or as_floats(g, weights)

    def sums(digits: Array) -> Array:
        return g.cast(product(g.cast(digits, FLOAT32), filters), INT32)

    if largest is not None and largest * _LARGEST_STEP <= _MOST_EXACT_SUM:
        return sums(x)
    high, low = g.add(ops.FloorDiv(), x, _DIGIT), g.add(ops.FloorMod(), x, _DIGIT)
    return g.plus(g.mul(sums(high), _DIGIT), sums(low))


@lowers("MatMulInteger")
def integer_product(g: Lowering, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    weights = _centered(g, b, b_zero, -1)
    terms = g.move_axis(weights, -2, -1) if b.rank > 1 else weights
    return _exact_sums(g, _centered(g, a, a_zero, -2), weights, terms, lambda x, y: matmul(g, x, y))


@lowers("ConvInteger", also_reads=WINDOW_ATTRIBUTES)
def integer_convolution(
    g: Lowering, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, *, group: int = 1
) -> Array:
    weights = _centered(g, w, w_zero, 0)
    terms = g.reshape(weights, [g.dim(w, 0), -1])
    return _exact_sums(g, _centered(g, x, x_zero, 1), weights, terms, lambda a, b: convolution(g, a, b, group=group))
