"""Activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from toco_py import ops
from toco_py.model import Array, dims
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import activations, special
from toco_py.transforms.compose.arrays import along_axes, one_hot
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import chosen, opset_of
from toco_py.transforms.resolve.lowering import Lowering

_BUILTINS = {"Relu": ops.Relu, "Sigmoid": ops.Logistic, "Tanh": ops.Tanh, "HardSwish": ops.HardSwish}
_LARGEST_FLOAT32 = float(np.finfo(FLOAT32).max)  # older opsets write it for a bound that Clip does not have


@lowers(*_BUILTINS)
def builtin(g: Lowering, x: Array) -> Array:
    return g.add(_BUILTINS[g.op](), x)


@lowers("Clip")
def clip(
    g: Lowering,
    x: Array,
    low: Array | None = None,
    high: Array | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Array:
    """Where the bounds cross, the upper one wins."""
    if low or min > -_LARGEST_FLOAT32:
        x = g.maximum(x, g.reshape(low, []) if low else min)
    if high or max < _LARGEST_FLOAT32:
        x = g.minimum(x, g.reshape(high, []) if high else max)
    return x


@lowers("LeakyRelu")
def leaky_relu(g: Builder, x: Array, *, alpha: float = 0.01) -> Array:
    return g.add(ops.LeakyRelu(alpha=alpha), x)


@lowers("PRelu")
def prelu(g: Lowering, x: Array, slope: Array) -> Array:
    if x.dtype != FLOAT32 or not slope.is_constant:
        return g.where(g.less(x, 0), g.mul(x, slope), x)
    if (alpha := slope.scalar()) is not None:
        return leaky_relu(g, x, alpha=alpha)
    return g.add(ops.Prelu(), x, slope)


@lowers("Elu")
def elu(g: Builder, x: Array, *, alpha: float = 1.0) -> Array:
    return activations.elu(g, x, alpha)


@lowers("Selu")
def selu(g: Lowering, x: Array, *, alpha: float = special.SELU_ALPHA, gamma: float = special.SELU_SCALE) -> Array:
    return g.mul(elu(g, x, alpha=alpha), gamma)


@lowers("Celu")
def celu(g: Lowering, x: Array, *, alpha: float = 1.0) -> Array:
    return activations.celu(g, x, alpha)


@lowers("Gelu")
def gelu(g: Builder, x: Array, *, approximate: str = "none") -> Array:
    return g.add(ops.Gelu(approximate=chosen("approximation", approximate, {"none": False, "tanh": True})), x)


@lowers("HardSigmoid")
def hard_sigmoid(g: Builder, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return g.clip(g.plus(g.mul(x, alpha), beta), 0, 1)


@lowers("Swish")
def swish(g: Builder, x: Array, *, alpha: float = 1.0) -> Array:
    return activations.swish(g, x, alpha)


@lowers("SwiGLU")
def swish_gate(g: Lowering, gate: Array, x: Array, *, alpha: float = 1.0) -> Array:
    return g.mul(swish(g, gate, alpha=alpha), x)


@lowers("GeGLU")
def gelu_gate(g: Lowering, gate: Array, x: Array, *, approximate: str = "none") -> Array:
    return g.mul(gelu(g, gate, approximate=approximate), x)


@lowers("Softplus")
def softplus(g: Lowering, x: Array) -> Array:
    return special.softplus(g, x)


@lowers("Softsign")
def softsign(g: Lowering, x: Array) -> Array:
    return special.softsign(g, x)


@lowers("Mish")
def mish(g: Lowering, x: Array) -> Array:
    return activations.mish(g, x)


@lowers("ThresholdedRelu")
def thresholded_relu(g: Builder, x: Array, *, alpha: float = 1.0) -> Array:
    return g.where(g.less(alpha, x), x, 0)


@lowers("Shrink")
def shrink(g: Lowering, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    real = x if x.dtype.kind == "f" else g.cast(x, FLOAT32)
    above = g.where(g.less(lambd, real), g.sub(real, bias), 0)
    return g.cast(g.where(g.less(real, -lambd), g.plus(real, bias), above), x.dtype)


def _hardmax(g: Builder, x: Array) -> Array:
    first = g.add(ops.ArgMax(output_type=INT32), x, x.rank - 1)
    return one_hot(g, first, g.array(g.dim(x, -1)), g.constant(1, x.dtype), g.constant(0, x.dtype), -1)


_ALONG_LAST_AXIS: dict[str, Callable[[Builder, Array], Array]] = {
    "Softmax": lambda g, x: g.add(ops.Softmax(), x),
    "LogSoftmax": lambda g, x: g.add(ops.LogSoftmax(), x),
    "Hardmax": _hardmax,
}


@lowers(*_ALONG_LAST_AXIS)
def softmax(g: Lowering, x: Array, *, axis: int | None = None) -> Array:
    if axis is None:
        axis = 1 if opset_of(g) < 13 else -1
    return along_axes(g, partial(_ALONG_LAST_AXIS[g.op], g), x, softmax_axes(x, axis, opset_of(g)))


def softmax_axes(x: Array, axis: int, opset: int) -> Sequence[int]:
    """Before opset 13, it covers all the axes from `axis` on."""
    axis = dims.normal_axis(axis, x.rank)
    return range(axis, x.rank) if opset < 13 and any(size != 1 for size in x.shape[axis + 1 :]) else [axis]
