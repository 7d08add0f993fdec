"""Batch and response normalisation."""

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.compose.normalization import normalize
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    g: Lowering,
    x: Array,
    scale: Array,
    shift: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
) -> list[Array]:
    g.assume(x, *[None] * len(data_format))
    channel_axis = data_format.index("C")
    others = [axis for axis in range(x.rank) if axis != channel_axis]
    wide = g.cast(x, scale.dtype)
    unused = g.zeros([], scale.dtype)  # the last result is scratch space that only a GPU's gradient op reads

    def along_channels(vector: Array) -> Array:
        return g.expand(vector, *[-1] * (x.rank - 1 - channel_axis))

    if not is_training:
        y = normalize(g, wide, *map(along_channels, (mean, variance, scale, shift)), epsilon=epsilon)
        return [g.cast(y, x.dtype), mean, variance, mean, variance, unused]
    batch_mean = g.reduce(ops.Mean, wide, others, keep_dims=True)
    batch_variance = g.reduce(ops.Mean, g.add(ops.SquaredDifference(), wide, batch_mean), others, keep_dims=True)
    y = normalize(g, wide, batch_mean, batch_variance, along_channels(scale), along_channels(shift), epsilon=epsilon)
    if not any(map(g.is_used, range(1, len(g.node.outputs)))):
        return [g.cast(y, x.dtype)]
    saved = [g.squeeze(statistic, *others) for statistic in (batch_mean, batch_variance)]
    count = g.cast(g.array(g.product(g.dim(x, axis) for axis in others)), scale.dtype)
    running = [saved[0], g.mul(saved[1], g.div(count, g.maximum(g.sub(count, 1), 1)))]
    if (rate := exponential_avg_factor) != 1:
        running = [
            g.plus(g.mul(old, 1 - rate), g.mul(new, rate)) for old, new in zip((mean, variance), running, strict=True)
        ]
    return [g.cast(y, x.dtype), *running, *saved, unused]


@lowers("BatchNormWithGlobalNormalization")
def global_batch_norm(
    g: Lowering,
    x: Array,
    mean: Array,
    variance: Array,
    shift: Array,
    scale: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    return normalize(
        g, x, mean, variance, scale if scale_after_normalization else None, shift, epsilon=variance_epsilon
    )


@lowers("LRN")
def response_norm(g: Lowering, x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
    return g.add(ops.LocalResponseNormalization(radius=depth_radius, bias=bias, alpha=alpha, beta=beta), x)
