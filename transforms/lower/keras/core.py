"""Dense layers, embeddings, masks, and the layers that do nothing at inference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Quantization
from toco_py.schema.dtypes import FLOAT32, INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.activations import soft_capped
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.arrays import merge_leading
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.products import matrix_product
from toco_py.transforms.lower.keras.activations import activate
from toco_py.transforms.lower.keras.dialect import dtype_named, layer_of, lowers, refusal, refuse_training, require

# A .keras file has these merged into the kernel. The dtype policy and the weights say how a layer is quantized.
_MERGED = ("lora_rank", "lora_alpha", "quantization_config")


def project(
    g: Builder, x: Array, kernel: Array, bias: Array | None, gains: Array | None = None, depth: int = 1
) -> Array:
    """Contracts the last `depth` axes of `x` with the first of a constant kernel. An int8 kernel has `gains`."""
    rows, units = math.prod(kernel.base.shape[:depth]), kernel.base.shape[depth:]
    leading = [] if depth == len(units) == 1 else g.sizes(x)[:-depth]  # only reshapes need them
    x = g.cast(x if depth == 1 else g.reshape(x, [*leading, rows]), FLOAT32)
    weights = g.constant(kernel.data.reshape(rows, -1).T)
    if gains is None:
        y = g.dense(x, weights)
        y = y if bias is None else g.plus(y, g.reshape(bias, [-1]))
    else:
        count = math.prod(units)
        require("kernel's dtype", kernel.dtype.name, "int8")
        weights.quantization = Quantization(1 / gains.data.reshape(count), np.zeros(count, INT64))
        kind = ops.FullyConnected(keep_num_dims=x.rank != 2, asymmetric_quantize_inputs=True)
        y = g.add(kind, x, weights, g.zeros([count], FLOAT32) if bias is None else g.reshape(bias, [-1]))
    return y if len(units) == 1 else g.reshape(y, [*leading, *units])


@lowers("Dense", also_reads=["units", "use_bias", *_MERGED])
def dense(
    g: Builder,
    x: Array,
    *,
    kernel: Array,
    bias: Array | None = None,
    kernel_scale: Array | None = None,
    activation: Any,
) -> Array:
    g.assume(x, None, kernel.shape[0])
    return activate(g, project(g, x, kernel, bias, kernel_scale), activation)


@lowers("TernaryDense", also_reads=["units", "use_bias"])
def ternary_dense(
    g: Builder, x: Array, *, kernel: Array, bias: Array | None = None, threshold: float | None, activation: Any
) -> Array:
    sizes = np.abs(kernel.data)
    gain, least = (sizes.mean(), sizes.mean() / 2) if threshold is None else (1, threshold)
    steps = g.constant(np.sign(kernel.data) * (sizes > least) * gain, FLOAT32)
    return dense(g, x, kernel=steps, bias=bias, activation=activation)


@lowers("EinsumDense", also_reads=["output_shape", "bias_axes", *_MERGED])
def einsum_dense(
    g: Builder,
    x: Array,
    *,
    equation: str,
    kernel: Array,
    bias: Array | None = None,
    kernel_scale: Array | None = None,
    activation: Any,
) -> Array:
    if kernel_scale is None:
        y = einsum(g, equation, g.cast(x, FLOAT32), kernel)
    else:
        y = project(g, x, kernel, None, kernel_scale, _projected_depth(equation))
    return activate(g, with_bias(g, y, bias), activation)


def _projected_depth(equation: str) -> int:
    operands, result = equation.replace(" ", "").split("->")
    left, right = operands.split(",")
    for depth in range(1, len(right)):
        if left.endswith(right[:depth]) and result == left[:-depth] + right[depth:]:
            return depth
    raise refusal(f"its int8 kernel is not that of a dense layer, in {equation!r}")


@lowers("Embedding", also_reads=["input_dim", "output_dim", "input_length", "mask_zero", "sparse", *_MERGED])
def embedding(g: Builder, ids: Array, *, embeddings: Array, embeddings_scale: Array | None = None) -> Array:
    ids = ids if ids.dtype == INT64 else g.cast(ids, INT32)
    rows = g.gather(embeddings, ids)
    if embeddings_scale is None:
        return rows
    return g.mul(g.cast(rows, FLOAT32), g.gather(g.constant(1 / embeddings_scale.data[:, None]), ids))


@lowers(
    "ReversibleEmbedding", also_reads=["input_dim", "output_dim", "mask_zero", "tie_weights", "reverse_dtype", *_MERGED]
)
def reversible_embedding(
    g: Builder,
    x: Array,
    reverse: bool = False,
    *,
    embeddings: Array,
    reverse_embeddings: Array | None = None,
    logit_soft_cap: float | None = None,
) -> Array:
    if not reverse:
        return embedding(g, x, embeddings=embeddings)
    logits = matrix_product(g, x, reverse_embeddings or embeddings, transpose_b=reverse_embeddings is None)
    return logits if logit_soft_cap is None else soft_capped(g, logits, logit_soft_cap)


@lowers("InputLayer", also_reads=["sparse", "ragged", "optional"])
def fit_to_input(g: Builder, x: Array) -> Array:
    """A model inside another casts what it is given, and adds or drops a last axis of size 1."""
    layer = layer_of(g)
    rank = len(layer.input_shape or ())
    if layer.input_shape and x.rank == rank + 1 and x.shape[-1] == 1:
        x = g.squeeze(x, rank)
    elif layer.input_shape and x.rank == rank - 1 and layer.input_shape[-1] == 1:
        x = g.expand(x, rank - 1)
    return g.cast(x, dtype_named(g, layer.policy))


@lowers(
    "Identity",
    "ActivityRegularization",
    "ops.StopGradient",
    "ops.Copy",
    "tf.identity",
    "tf.stop_gradient",
    also_reads=["l1", "l2"],
)
def identity(g: Builder, x: Array) -> Array:
    return x


@lowers(
    "Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "AlphaDropout", "GaussianDropout",
    "GaussianNoise", "StochasticDepth",
    also_reads=["rate", "noise_shape", "data_format", "stddev", "drop_path_rate"],
)  # fmt: skip
def dropout(g: Builder, x: Array, training: bool = False) -> Array:
    refuse_training(training)
    return x


@lowers("MaskingMask")
def valid_steps(g: Builder, x: Array, *, mask_value: float) -> Array:
    return g.reduce(ops.ReduceAny, g.add(ops.NotEqual(), g.cast(x, FLOAT32), mask_value), [-1])


@lowers("Masking")
def masking(g: Builder, x: Array, *, mask_value: float) -> Array:
    return x if mask_value == 0 else g.where(g.expand(valid_steps(g, x, mask_value=mask_value), -1), x, 0)


@lowers("MergeSteps")
def merge_steps(g: Builder, x: Array) -> Array:
    return merge_leading(g, x, 2)


@lowers("SplitSteps")
def split_steps(g: Builder, y: Array, sequence: Array) -> Array:
    return g.reshape(y, [*g.sizes(sequence)[:2], *g.sizes(y)[1:]])


@lowers("StepMask")
def step_mask(g: Builder, mask: Array) -> Array:
    return g.reduce(ops.ReduceAny, mask, range(2, mask.rank))


# The layers that keras.applications defines for itself


@lowers("LayerScale", also_reads=["init_values", "projection_dim"])
def layer_scale(g: Builder, x: Array, *, gamma: Array) -> Array:
    return g.mul(x, gamma)


@lowers("CustomScaleLayer")
def scaled_residual(g: Builder, inputs: Sequence[Array], *, scale: float) -> Array:
    shortcut, branch = inputs
    return g.plus(shortcut, g.mul(branch, scale))
