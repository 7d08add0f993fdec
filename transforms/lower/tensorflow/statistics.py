"""Norms, losses and scans."""

import math

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import count_of
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.compose.reductions import reduce_along
from toco_py.transforms.compose.scans import accumulated
from toco_py.transforms.compose.special import log_add_exp
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("L2Loss")
@in_float32
def l2_loss(g: Lowering, x: Array) -> Array:
    return g.mul(reduce_along(g, ops.Sum, g.add(ops.Square(), x), g.range(x.rank), False), 0.5)


@lowers("EuclideanNorm")
@in_float32
def euclidean_norm(g: Lowering, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    real = g.add(ops.ComplexAbs(), x) if x.dtype.kind == "c" else x if x.dtype.kind == "f" else g.cast(x, FLOAT32)
    return g.cast(g.add(ops.Sqrt(), reduce_along(g, ops.Sum, g.add(ops.Square(), real), axes, keep_dims)), x.dtype)


@lowers("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
@in_float32
def cross_entropy(g: Lowering, logits: Array, labels: Array) -> list[Array]:
    g.assume(logits, None, None)
    surprise = g.add(ops.Neg(), g.add(ops.LogSoftmax(), logits))
    if g.op.startswith("Sparse"):
        is_label = g.equal(g.expand(g.cast(labels, INT32), 1), g.range(g.dim(logits, 1)))
        losses, labels = g.where(is_label, surprise, 0), g.cast(is_label, logits.dtype)
    else:
        losses = g.mul(labels, surprise)
    return [g.reduce(ops.Sum, losses, [1]), g.sub(g.add(ops.Softmax(), logits), labels)]


@lowers("LinSpace")
def evenly_spaced(g: Lowering, start: Array, stop: Array, num: Array) -> Array:
    g.assume(start)
    g.assume(stop)
    count = count_of(g, num)
    steps, last = g.range(count), g.maximum(g.sub(count, 1), 1)
    step = g.div(g.sub(stop, start), g.cast(last, start.dtype))
    return g.where(g.equal(steps, last), stop, g.plus(start, g.mul(g.cast(steps, start.dtype), step)))


@lowers("BiasAddGrad")
def bias_gradient(g: Lowering, gradient: Array, *, data_format: str) -> Array:
    channels = 1 if data_format == "NCHW" else gradient.rank - 1
    return g.reduce(ops.Sum, gradient, [axis for axis in range(gradient.rank) if axis != channels])


@lowers("Cumprod", "CumulativeLogsumexp")
@in_float32
def scan(g: Lowering, x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    if g.op == "Cumprod":
        return accumulated(g, x, axis.ints()[0], Builder.mul, 1, exclusive, reverse)
    return accumulated(g, x, axis.ints()[0], log_add_exp, -math.inf, exclusive, reverse)
