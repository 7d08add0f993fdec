"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array, dims
from toco_py.transforms.compose.normalization import inverse_root_mean_square, normalize, standardized
from toco_py.transforms.compose.pools import pool
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import is_wanted, opset_of, widened
from toco_py.transforms.resolve.lowering import Lowering

_EPSILON = 1e-5


@lowers("BatchNormalization")
def batch_normalization(
    g: Lowering,
    x: Array,
    scale: Array,
    shift: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Array]:
    if opset_of(g) < 14 and len(g.node.outputs) > 1:
        raise NodeError("it runs in training mode. Export the model after model.eval()")
    if not spatial:  # each pixel has statistics of its own
        return [normalize(g, x, mean, variance, scale, shift, epsilon=epsilon)]
    pixels, running = g.move_axis(x, 1, -1), []
    if training_mode:
        given, axes = (mean, variance), range(x.rank - 1)
        mean = g.reduce(ops.Mean, pixels, axes)
        variance = g.reduce(ops.Mean, g.add(ops.Square(), g.sub(pixels, mean)), axes)
        pairs = zip(given, (mean, variance), strict=True)
        running = [g.plus(g.mul(old, momentum), g.mul(new, 1 - momentum)) for old, new in pairs]
    return [g.move_axis(normalize(g, pixels, mean, variance, scale, shift, epsilon=epsilon), -1, 1), *running]


@lowers("InstanceNormalization")
def instance_normalization(g: Lowering, x: Array, scale: Array, shift: Array, *, epsilon: float = _EPSILON) -> Array:
    y = standardized(g, g.move_axis(x, 1, -1), range(1, x.rank - 1), epsilon).values
    return g.move_axis(g.plus(g.mul(y, scale), shift), -1, 1)


@lowers("GroupNormalization", also_reads=["stash_type"])  # the statistics are in float32 at least
def group_normalization(
    g: Lowering, x: Array, scale: Array, shift: Array, *, num_groups: int, epsilon: float = _EPSILON
) -> Array:
    """Before opset 21, the scale and the shift are those of groups."""
    pixels = g.move_axis(x, 1, -1)
    batch, *lengths, channels = g.sizes(pixels)
    width = g.add(ops.FloorDiv(), channels, num_groups)
    y = standardized(g, g.reshape(pixels, [batch, g.product(lengths), num_groups, width]), [1, 3], epsilon).values
    if opset_of(g) < 21 and scale.shape == (num_groups,):
        y = g.reshape(g.plus(g.mul(y, g.expand(scale, 1)), g.expand(shift, 1)), g.sizes(pixels))
    else:
        y = g.plus(g.mul(g.reshape(y, g.sizes(pixels)), scale), shift)
    return g.move_axis(y, -1, 1)


@lowers("LayerNormalization")
def layer_normalization(
    g: Lowering,
    x: Array,
    scale: Array,
    shift: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> list[Array | None]:
    y, *statistics = standardized(g, widened(g, x), range(dims.normal_axis(axis, x.rank), x.rank), epsilon)
    y = g.mul(y, widened(g, scale))
    y = g.plus(y, widened(g, shift)) if shift else y
    stashed = [g.cast(z, decode_dtype(stash_type)) if is_wanted(g, i) else None for i, z in enumerate(statistics, 1)]
    return [g.cast(y, x.dtype), *stashed]


@lowers("RMSNormalization", also_reads=["stash_type"])
def rms_normalization(g: Lowering, x: Array, scale: Array, *, axis: int = -1, epsilon: float = _EPSILON) -> Array:
    x, gain = widened(g, x), widened(g, scale)
    y = g.mul(x, inverse_root_mean_square(g, x, range(dims.normal_axis(axis, x.rank), x.rank), epsilon))
    return g.cast(g.mul(g.cast(y, gain.dtype), gain), scale.dtype)


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(
    g: Lowering, x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    axes = axes or range(x.rank)
    centered = g.sub(x, g.reduce(ops.Mean, x, axes, keep_dims=True))
    variance = g.reduce(ops.Mean, g.add(ops.Square(), centered), axes, keep_dims=True)
    return g.div(centered, g.plus(g.add(ops.Sqrt(), variance), epsilon))


@lowers("LpNormalization")
def unit_norm(g: Lowering, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    """Zeros stay zeros."""
    if p not in (1, 2):
        raise NodeError(f"its p is {p}, and must be 1 or 2. Check that the source model runs")
    norm = g.reduce(ops.Sum, g.add(ops.Abs() if p == 1 else ops.Square(), x), [axis], keep_dims=True)
    return g.div(x, g.maximum(norm if p == 1 else g.add(ops.Sqrt(), norm), 1e-30))


@lowers("LRN")
def local_response_normalization(
    g: Lowering, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    pixels = g.move_axis(x, 1, -1)
    if size % 2 and x.rank == 4:
        kind = ops.LocalResponseNormalization(radius=size // 2, bias=bias, alpha=alpha / size, beta=beta)
        return g.move_axis(g.add(kind, pixels), -1, 1)
    squares = g.reshape(g.add(ops.Square(), pixels), [-1, g.dim(x, 1), 1])
    means = pool(Window(g, [1], pads=[((size - 1) // 2, size // 2)]), ops.AveragePool, squares, [size])
    divisor = g.add(ops.Pow(), g.plus(g.mul(g.reshape(means, g.sizes(pixels)), alpha), bias), beta)
    return g.move_axis(g.div(pixels, divisor), -1, 1)
