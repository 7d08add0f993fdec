"""Activations: as functions that layers name, as layers, and as operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from toco_py import ops
from toco_py.importers.keras.layers import Layer
from toco_py.model import Array, Kind
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import activations, special
from toco_py.transforms.compose.arrays import along_axes
from toco_py.transforms.lower.keras.dialect import apply_layer, axes_of, choose, layer_of, lowers, refusal

MASKED_LOGIT = -1e9
_SOFTMAX_ZEROES_MASKED = (3, 10)
_SPARSEMAX_IS_MENDED = (3, 16)


def _builtin(kind: type[Kind]) -> Callable[[Builder, Array], Array]:
    return lambda g, x: g.add(kind(), x)


@lowers("ops.Softmax", "tf.nn.softmax")
def softmax(g: Builder, x: Array, axis: Any = -1) -> Array:
    axis = -1 if axis is None and layer_of(g).is_keras_2 else axis
    return along_axes(g, lambda y: g.add(ops.Softmax(), y), x, axes_of(x, axis))


@lowers("ops.LogSoftmax", "tf.nn.log_softmax")
def log_softmax(g: Builder, x: Array, axis: Any = -1) -> Array:
    axis = -1 if axis is None and layer_of(g).is_keras_2 else axis
    return along_axes(g, lambda y: g.add(ops.LogSoftmax(), y), x, axes_of(x, axis))


@lowers("Softmax")
def masked_softmax(
    g: Builder, x: Array, mask: Array | None = None, *, axis: Any, robust_masking: bool = False
) -> Array:
    if mask is None:
        return softmax(g, x, axis)
    layer = layer_of(g)
    if layer.is_keras_2 and not robust_masking:
        return softmax(g, g.plus(x, g.mul(g.sub(1, g.cast(mask, x.dtype)), MASKED_LOGIT)), axis)
    mask = mask if mask.dtype == BOOL else g.less(0.5, g.cast(mask, FLOAT32))
    y = softmax(g, g.where(mask, x, MASKED_LOGIT), axis)
    return g.where(mask, y, 0) if layer.version >= _SOFTMAX_ZEROES_MASKED else y


@lowers("ReLU", "ops.ReLU")
def rectify(
    g: Builder, x: Array, *, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0
) -> Array:
    if negative_slope and max_value is None and not threshold:
        return leaky_relu(g, x, negative_slope)
    y = g.where(g.less(threshold, x), x, 0) if threshold else g.add(ops.Relu(), x)
    if max_value is not None:
        y = g.clip(y, 0, max_value) if threshold else g.minimum(y, max_value)
    return g.sub(y, g.mul(g.add(ops.Relu(), g.sub(threshold, x)), negative_slope)) if negative_slope else y


@lowers("LeakyReLU", "ops.LeakyRelu", "tf.nn.leaky_relu")
def leaky_relu(g: Builder, x: Array, negative_slope: float = 0.2, *, alpha: float | None = None) -> Array:
    return g.add(ops.LeakyRelu(alpha=float(negative_slope if alpha is None else alpha)), x)


@lowers("PReLU", also_reads=["shared_axes"])
def parametric_relu(g: Builder, x: Array, *, alpha: Array) -> Array:
    """Spelt out, as the builtin has a highest rank. It is recognised where it fits."""
    return g.plus(g.add(ops.Relu(), x), g.mul(g.minimum(x, 0), alpha))


@lowers("ELU", "ops.Elu", "tf.nn.elu")
def elu(g: Builder, x: Array, *, alpha: float = 1) -> Array:
    return activations.elu(g, x, alpha)


@lowers("ThresholdedReLU")
def thresholded_relu(g: Builder, x: Array, *, theta: float) -> Array:
    return above_threshold(g, x, threshold=theta, default_value=0)


@lowers("ops.Threshold")
def above_threshold(g: Builder, x: Array, *, threshold: float, default_value: float) -> Array:
    return g.where(g.less(threshold, x), x, default_value)


@lowers("ops.Gelu", "tf.nn.gelu")
def gelu(g: Builder, x: Array, *, approximate: bool = False) -> Array:
    return g.add(ops.Gelu(approximate=bool(approximate)), x)


@lowers("ops.Silu", "tf.nn.silu")
def silu(g: Builder, x: Array, *, beta: float = 1) -> Array:
    return activations.swish(g, x, beta)


@lowers("ops.HardSigmoid")
def hard_sigmoid(g: Builder, x: Array) -> Array:
    if layer_of(g).is_keras_2:
        return g.clip(g.plus(g.mul(x, 0.2), 0.5), 0, 1)
    return g.mul(g.add(ops.Relu6(), g.plus(x, 3)), 1 / 6)


@lowers("ops.Mish")
def mish(g: Builder, x: Array) -> Array:
    return activations.mish(g, x)


@lowers("ops.Celu")
def celu(g: Builder, x: Array, *, alpha: float = 1) -> Array:
    return activations.celu(g, x, alpha)


@lowers("ops.Glu")
def glu(g: Builder, x: Array, *, axis: int = -1) -> Array:
    values, gates = g.split(x, 2, axis)
    return g.mul(values, g.add(ops.Logistic(), gates))


@lowers("ops.LogSigmoid", "tf.math.log_sigmoid")
def log_sigmoid(g: Builder, x: Array) -> Array:
    return g.add(ops.Neg(), special.softplus(g, g.add(ops.Neg(), x)))


@lowers("ops.SoftShrink")
def soft_shrink(g: Builder, x: Array, *, threshold: float = 0.5) -> Array:
    return g.sub(x, g.clip(x, -threshold, threshold))


@lowers("ops.HardShrink")
def hard_shrink(g: Builder, x: Array, *, threshold: float = 0.5) -> Array:
    return g.where(g.less(threshold, g.add(ops.Abs(), x)), x, 0)


@lowers("ops.TanhShrink")
def tanh_shrink(g: Builder, x: Array) -> Array:
    return g.sub(x, g.add(ops.Tanh(), x))


@lowers("ops.Squareplus")
def squareplus(g: Builder, x: Array, *, b: float = 4) -> Array:
    return g.mul(g.plus(x, g.add(ops.Sqrt(), g.plus(g.add(ops.Square(), x), b))), 0.5)


@lowers("ops.SparseSigmoid")
def sparse_sigmoid(g: Builder, x: Array) -> Array:
    return g.clip(g.plus(g.mul(x, 0.5), 0.5), 0, 1)


@lowers("ops.SparsePlus")
def sparse_plus(g: Builder, x: Array) -> Array:
    return g.where(g.less(x, 1), g.add(ops.Square(), sparse_sigmoid(g, x)), x)


@lowers("ops.Sparsemax")
def sparsemax(g: Builder, x: Array, *, axis: int = -1) -> Array:
    def project(rows: Array) -> Array:
        """The threshold is the largest of the candidates, one for each number of leading elements."""
        count = g.dim(rows, -1)
        descending = g.add(ops.TopK(index_type=INT32), rows, g.array(count))
        totals = g.add(ops.Cumsum(), descending, rows.rank - 1)
        candidates = g.div(g.sub(totals, 1), g.cast(g.plus(g.range(count), 1), FLOAT32))
        threshold = g.reduce(ops.ReduceMax, candidates, [-1], keep_dims=True)
        if layer_of(g).version < _SPARSEMAX_IS_MENDED:  # it added up the running totals, in place of the elements
            support = g.cast(g.less(candidates, descending), FLOAT32)
            total, size = (g.reduce(ops.Sum, each, [-1], keep_dims=True) for each in (g.mul(totals, support), support))
            threshold = g.div(g.sub(total, 1), size)
        return g.add(ops.Relu(), g.sub(rows, threshold))

    return along_axes(g, project, x, axes_of(x, axis))


_IN_KERAS_2: dict[str | None, Callable[..., Array]] = {
    None: lambda g, x: x, "linear": lambda g, x: x, "relu": _builtin(ops.Relu), "relu6": _builtin(ops.Relu6),
    "sigmoid": _builtin(ops.Logistic), "tanh": _builtin(ops.Tanh), "exponential": _builtin(ops.Exp),
    "softmax": softmax, "softmax_v2": softmax, "log_softmax": log_softmax, "log_softmax_v2": log_softmax,
    "elu": elu, "selu": special.selu, "softplus": special.softplus, "softsign": special.softsign, "gelu": gelu,
    "swish": silu, "silu": silu, "leaky_relu": leaky_relu, "hard_sigmoid": hard_sigmoid, "mish": mish,
}  # fmt: skip
_IN_KERAS_3 = _IN_KERAS_2 | {
    "hard_silu": _builtin(ops.HardSwish), "hard_swish": _builtin(ops.HardSwish), "hard_tanh": _builtin(ops.ReluN1To1),
    "celu": celu, "glu": glu, "log_sigmoid": log_sigmoid, "soft_shrink": soft_shrink, "hard_shrink": hard_shrink,
    "tanh_shrink": tanh_shrink, "squareplus": squareplus, "sparse_plus": sparse_plus, "sparsemax": sparsemax,
    "sparse_sigmoid": sparse_sigmoid,
}  # fmt: skip


@lowers("Activation")
def activate(g: Builder, x: Array, activation: Any) -> Array:
    """`activation` is a name, a function of Keras or TensorFlow, a layer, or a composition of a wrapper's."""
    result: Array = _function_of(g, activation)(g, x)
    return result


def _function_of(g: Builder, activation: Any) -> Any:
    if isinstance(activation, Layer):
        return lambda g, x: apply_layer(g, activation, [x], {})
    if callable(activation):
        return activation
    if isinstance(activation, dict) and activation.get("class_name") == "function":
        module, activation = str(activation.get("module")), activation["config"]
        if not module.startswith(("keras.", "tf_keras.", "tensorflow.")):
            raise refusal(f"its activation {activation!r:.80} is not a part of Keras")
        if activation == "gelu" and module.startswith("keras.ops"):  # its default differs
            return partial(gelu, approximate=True)
    return choose(_IN_KERAS_2 if layer_of(g).is_keras_2 else _IN_KERAS_3, "activation", activation)
