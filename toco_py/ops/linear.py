"""Builtins that multiply by weights: dense layers, matrix products and convolutions."""

from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Operator, Type, dims
from toco_py.ops.base import Activated, Builtin, Scaling, is_hybrid, is_per_channel, require_rank, sizes
from toco_py.ops.windows import Windowed
from toco_py.schema.dtypes import ABSENT, COMPLEX64, FLOAT32, INT8, INT16, DType

__all__ = [
    "BatchMatMul", "Conv2D", "Conv3D", "Conv3DTranspose", "Convolution", "DepthwiseConv2D", "FullyConnected", "Layer",
    "Rfft2d", "TransposeConv",
]  # fmt: skip


def _mismatch(x: Array, weights: Array) -> NodeError:
    return NodeError(f"an input of shape {dims.show(x.known_shape)} does not fit weights of {dims.show(weights.shape)}")


def _differ(a: dims.Dim, b: dims.Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


class Layer(Activated):
    """Weights times the data operand, plus a bias along the last axis. The weights are input 1, the bias the last."""

    scaling, versions = Scaling.FREE, {INT8: 3}
    channel_axis = 0  # of the weights, along which they match the bias
    quantized_bias_type: DType = FLOAT32  # the file format's way to say "as usual"

    def scales_each_channel(self, weights: Array) -> bool:
        """For versions, the one scale of a single channel counts too."""
        return is_per_channel(weights) or weights.shape[self.channel_axis] == 1

    def has_narrow_bias(self, op: Operator) -> bool:
        """Whether 16-bit data name their bias's dtype, which needs a later version than the usual int64 does."""
        return op.inputs[self.data_input].dtype == INT16 and self.quantized_bias_type != FLOAT32

    def finish(self, product: Any, bias: np.ndarray) -> Any:
        return self.activate(product if bias.dtype == ABSENT else product + bias)


class FullyConnected(Layer):
    code, table, versions = "FULLY_CONNECTED", "FullyConnectedOptions", {INT16: 7, INT8: 4}
    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False

    def infer(self, x: Array, weights: Array, bias: Array) -> Type:
        units, depth = require_rank(weights, 2)
        if x.known_shape is None:
            return x.dtype, None if self.keep_num_dims else (dims.unknown_size(), units)
        if self.keep_num_dims or x.shape[1:] == (depth,):
            if not x.rank or _differ(x.shape[-1], depth):
                raise _mismatch(x, weights)
            return x.dtype, (*x.shape[:-1], units)
        if depth == 0 or (x.static_shape and _differ(x.size % depth, 0)):
            raise _mismatch(x, weights)
        return x.dtype, (x.size // depth, units)

    def evaluate(self, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> Any:
        return self.finish(
            (x if self.keep_num_dims or not x.size else x.reshape(-1, weights.shape[1])) @ weights.T, bias
        )

    def version(self, op: Operator) -> int:
        if is_hybrid(op) and self.scales_each_channel(op.inputs[1]):
            return 12
        if self.has_narrow_bias(op):
            return 11
        hybrid = (9 if self.asymmetric_quantize_inputs else 3) if is_hybrid(op) else 1
        return max(super().version(op), hybrid, 5 * self.keep_num_dims, 6 * (op.inputs[2].dtype == ABSENT))


class BatchMatMul(Builtin):
    code, table, max_rank, scaling = "BATCH_MATMUL", "BatchMatMulOptions", 5, Scaling.FREE
    versions = {INT16: 3, INT8: 2}
    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False

    def infer(self, a: Array, b: Array) -> Type:
        if min(a.rank, b.rank) < 2 or _differ(a.shape[-1 - self.adj_x], b.shape[-2 + self.adj_y]):
            raise NodeError(f"shapes {dims.show(a.shape)} and {dims.show(b.shape)} cannot be multiplied as matrices")
        rows, columns = a.shape[-2 + self.adj_x], b.shape[-1 - self.adj_y]
        return a.dtype, (*dims.broadcast(a.shape[:-2], b.shape[:-2]), rows, columns)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return (a.swapaxes(-1, -2) if self.adj_x else a) @ (b.swapaxes(-1, -2) if self.adj_y else b)

    def version(self, op: Operator) -> int:
        return 4 if is_hybrid(op) and self.asymmetric_quantize_inputs else super().version(op)


class Convolution(Layer, Windowed):
    dilation_h_factor: int = 1
    dilation_w_factor: int = 1

    @property
    def dilations(self) -> tuple[int, ...]:
        return self.dilation_h_factor, self.dilation_w_factor


class Conv2D(Convolution):
    """Filters are [out, height, width, in / groups]."""

    code, table, versions = "CONV_2D", "Conv2DOptions", {INT16: 4, INT8: 3}

    def infer(self, x: Array, filters: Array, bias: Array) -> Type:
        batch, *image, depth = require_rank(x, 4)
        channels, *window, filter_depth = require_rank(filters, 4)
        if filter_depth == 0 or _differ(depth % filter_depth, 0):
            raise _mismatch(x, filters)
        return x.dtype, (batch, *self.output_sizes(image, window), channels)

    def evaluate(self, x: np.ndarray, filters: np.ndarray, bias: np.ndarray) -> Any:
        groups = x.shape[-1] // filters.shape[-1]
        results = [
            self._convolved(part, weights)
            for part, weights in zip(np.split(x, groups, -1), np.split(filters, groups), strict=True)
        ]
        return self.finish(np.concatenate(results, -1) if groups > 1 else results[0], bias)

    def _convolved(self, x: np.ndarray, filters: np.ndarray) -> Any:
        taps = self.taps(x, filters.shape[1:3])
        return reduce(iadd, (np.tensordot(pixels, filters[:, row, column].T, 1) for (row, column), pixels in taps))

    def version(self, op: Operator) -> int:
        x, filters, _ = op.inputs
        if self.has_narrow_bias(op):
            return 8
        if require_rank(x, 4)[3] != filters.shape[3]:  # it is grouped, or may turn out to be
            return max(super().version(op), 6)
        return (5 if self.scales_each_channel(filters) else 2) if is_hybrid(op) else super().version(op)


class DepthwiseConv2D(Convolution):
    """Filters are [1, height, width, in * depth_multiplier]."""

    code, table, channel_axis = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", 3
    versions = {INT16: 5, INT8: 3}
    depth_multiplier: int = 1

    def infer(self, x: Array, filters: Array, bias: Array) -> Type:
        batch, *image, depth = require_rank(x, 4)
        _, *window, channels = require_rank(filters, 4)
        if depth == 0 or _differ(channels % depth, 0):
            raise _mismatch(x, filters)
        return x.dtype, (batch, *self.output_sizes(image, window), channels)

    def evaluate(self, x: np.ndarray, filters: np.ndarray, bias: np.ndarray) -> Any:
        taps = self.taps(np.repeat(x, filters.shape[3] // x.shape[3], -1), filters.shape[1:3])
        return self.finish(sum(pixels * filters[0][tap] for tap, pixels in taps), bias)

    def version(self, op: Operator) -> int:
        if is_hybrid(op):
            return 6 if self.scales_each_channel(op.inputs[1]) else 4
        return max(super().version(op), 1 if self.dilations == (1, 1) else 2)


class Conv3D(Convolution):
    """Filters are [depth, height, width, in, out]."""

    code, table, channel_axis, scaling = "CONV_3D", "Conv3DOptions", 4, Scaling.NONE
    stride_d: int = 1
    dilation_d_factor: int = 1

    @property
    def strides(self) -> tuple[int, ...]:
        return self.stride_d, *super().strides

    @property
    def dilations(self) -> tuple[int, ...]:
        return self.dilation_d_factor, self.dilation_h_factor, self.dilation_w_factor

    def infer(self, *inputs: Array) -> Type:
        x, filters, _ = inputs
        batch, *volume, depth = require_rank(x, 5)
        *window, filter_depth, channels = require_rank(filters, 5)
        if _differ(depth, filter_depth):
            raise _mismatch(x, filters)
        return x.dtype, (batch, *self.output_sizes(volume, window), channels)

    def evaluate(self, *inputs: np.ndarray) -> Any:
        x, filters, bias = inputs
        return self.finish(sum(pixels @ filters[tap] for tap, pixels in self.taps(x, filters.shape[:3])), bias)


def _transposed_type(shape: Array, x: Array, channels: dims.Dim, rank: int) -> Type:
    wanted = sizes(shape) or dims.unknown_shape(rank)
    return x.dtype, dims.unify(wanted, (require_rank(x, rank)[0], *wanted[1:-1], channels))


def _spread(kind: Windowed, shape: np.ndarray, filters: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The gradient of a convolution with respect to its input. Filters are [*window, out, in]."""
    window, image = filters.shape[:-2], shape.tolist()[1:-1]
    pads = kind.pads(image, window)
    padded = [before + size + after for size, (before, after) in zip(image, pads, strict=True)]
    result = np.zeros([len(x), *padded, filters.shape[-2]], x.dtype)
    for tap, part in kind.tap_slices(x.shape[1:-1], window):
        result[part] += x @ filters[tap].T
    return result[(slice(None), *(slice(before, before + size) for size, (before, _) in zip(image, pads, strict=True)))]


class TransposeConv(Layer, Windowed):
    """Filters are [out, height, width, in]."""

    code, table, data_input, int32_inputs = "TRANSPOSE_CONV", "TransposeConvOptions", 2, frozenset({0})

    def infer(self, shape: Array, filters: Array, x: Array, bias: Array) -> Type:
        if _differ(require_rank(x, 4)[3], require_rank(filters, 4)[3]):
            raise _mismatch(x, filters)
        return _transposed_type(shape, x, filters.shape[0], 4)

    def evaluate(self, shape: np.ndarray, filters: np.ndarray, x: np.ndarray, bias: np.ndarray) -> Any:
        return self.finish(_spread(self, shape, filters.transpose(1, 2, 0, 3), x), bias)

    def version(self, op: Operator) -> int:
        if self.has_narrow_bias(op):
            return 5
        if self.fused_activation_function:
            return 4
        return 3 if op.inputs[3].dtype != ABSENT else 2 if op.inputs[1].dtype == INT8 else 1


class Conv3DTranspose(Conv3D):
    """Filters are [depth, height, width, out, in]."""

    code, data_input, channel_axis, int32_inputs = "CONV_3D_TRANSPOSE", 2, 3, frozenset({0})

    def infer(self, *inputs: Array) -> Type:
        shape, filters, x, _ = inputs
        return _transposed_type(shape, x, require_rank(filters, 5)[3], 5)

    def evaluate(self, *inputs: np.ndarray) -> Any:
        shape, filters, x, bias = inputs
        return self.finish(_spread(self, shape, filters, x), bias)


class Rfft2d(Builtin):
    """The kernel takes lengths that are powers of two."""

    code, int32_inputs = "RFFT2D", frozenset({1})

    def infer(self, x: Array, lengths: Array) -> Type:
        rows, columns = lengths.values()
        return COMPLEX64, (*x.shape[:-2], rows, columns // 2 + 1)

    def evaluate(self, x: np.ndarray, lengths: np.ndarray) -> Any:
        return np.fft.rfft2(x, lengths.tolist())
