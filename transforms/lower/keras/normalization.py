"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.normalization import inverse_root_mean_square, normalize, standardized
from toco_py.transforms.lower.keras.dialect import (
    EPSILON,
    along,
    axes_of,
    layer_of,
    lowers,
    refusal,
    refuse_training,
    require,
)

_AFFINE = ("center", "scale")
_BATCH_TRAINING = (
    "momentum", "renorm", "renorm_clipping", "renorm_momentum", "synchronized", "fused", "moving_stddev",
    "renorm_mean", "renorm_stddev",
)  # fmt: skip


@lowers("BatchNormalization", "SyncBatchNormalization", also_reads=_AFFINE + _BATCH_TRAINING)
def batch_normalization(
    g: Builder,
    x: Array,
    training: bool = False,
    *,
    gamma: Array | None = None,
    beta: Array | None = None,
    moving_mean: Array,
    moving_variance: Array,
    axis: Any,
    epsilon: float,
) -> Array:
    refuse_training(training and layer_of(g).is_trainable)
    axes = axes_of(x, axis)
    mean, variance = (along(g, statistic, x, axes) for statistic in (moving_mean, moving_variance))
    shift = along(g, beta, x, axes) if beta else g.constant(0, FLOAT32)
    return normalize(g, g.cast(x, FLOAT32), mean, variance, gamma and along(g, gamma, x, axes), shift, epsilon=epsilon)


def _affine(g: Builder, y: Array, gamma: Array | None, beta: Array | None, axes: Sequence[int]) -> Array:
    y = g.mul(y, along(g, gamma, y, axes)) if gamma else y
    return g.plus(y, along(g, beta, y, axes)) if beta else y


@lowers("LayerNormalization", also_reads=_AFFINE)
def layer_normalization(
    g: Builder,
    x: Array,
    *,
    gamma: Array | None = None,
    beta: Array | None = None,
    axis: Any,
    epsilon: float,
    rms_scaling: bool = False,
) -> Array:
    """Despite its name, `rms_scaling` divides by the standard deviation. It only leaves the mean in."""
    x, axes = g.cast(x, FLOAT32), axes_of(x, axis)
    standard = standardized(g, x, axes, epsilon)
    return _affine(g, g.mul(x, standard.inverse_deviation) if rms_scaling else standard.values, gamma, beta, axes)


@lowers("RMSNormalization")
def rms_normalization(g: Builder, x: Array, *, gamma: Array, axis: Any, epsilon: float) -> Array:
    return g.mul(g.mul(x, inverse_root_mean_square(g, x, axes_of(x, axis), epsilon)), gamma)


@lowers("GroupNormalization", also_reads=_AFFINE)
def group_normalization(
    g: Builder,
    x: Array,
    *,
    gamma: Array | None = None,
    beta: Array | None = None,
    groups: int,
    axis: int,
    epsilon: float,
) -> Array:
    (channel_axis,) = axes_of(x, axis)
    if axis < -1 or not channel_axis:
        raise refusal(f"its axis {axis} is not known")
    sizes, channels = g.sizes(x), static_size(x.shape[axis], "the number of channels")
    groups = channels if groups == -1 else groups
    before, after = g.product(sizes[1:channel_axis]), g.product([channels // groups, *sizes[channel_axis + 1 :]])
    y = standardized(g, g.reshape(x, [sizes[0], before, groups, after]), [1, 3], epsilon).values
    return _affine(g, g.reshape(y, sizes), gamma, beta, [channel_axis])


@lowers("UnitNormalization")
def unit_normalization(g: Builder, x: Array, *, axis: Any) -> Array:
    is_floor_squared = layer_of(g).version >= (3, 4)
    return l2_normalize(g, x, axis, epsilon=1e-24 if is_floor_squared else 1e-12)


@lowers("tf.math.l2_normalize")
def l2_normalize(g: Builder, x: Array, axis: Any = None, epsilon: float = 1e-12, dim: None = None) -> Array:
    """`epsilon` is the floor under the sum of squares."""
    require("dim", dim, None)
    squares = g.reduce(ops.Sum, g.add(ops.Square(), x), axes_of(x, axis), keep_dims=True)
    return g.mul(x, g.add(ops.Rsqrt(), g.maximum(squares, epsilon)))


@lowers("ops.Normalize")
def normalize_by_norm(g: Builder, x: Array, *, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Array:
    require("order", order, 1, 2)
    epsilon = EPSILON if epsilon is None else epsilon
    if order == 2:
        return l2_normalize(g, x, axis, epsilon**2)
    return g.div(x, g.maximum(g.reduce(ops.Sum, g.add(ops.Abs(), x), axes_of(x, axis), keep_dims=True), epsilon))


@lowers("Normalization", also_reads=["count"])
def by_statistics(g: Builder, x: Array, *, mean: Any, variance: Any, axis: Any, invert: bool = False) -> Array:
    x, axes = g.cast(x, FLOAT32), [] if axis is None else axes_of(x, axis)
    mean, variance = (each if isinstance(each, Array) else g.constant(each, FLOAT32) for each in (mean, variance))
    kept = [g.dim(x, axis) for axis in axes]
    mean, variance = (
        along(g, each if each.size == g.product(kept) else g.broadcast_to(each, kept), x, axes)
        for each in (mean, variance)
    )
    deviation = g.maximum(g.add(ops.Sqrt(), variance), EPSILON)
    return g.plus(g.mul(x, deviation), mean) if invert else g.div(g.sub(x, mean), deviation)
