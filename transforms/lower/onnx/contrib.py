"""The activations, norms and products that onnxruntime's optimizers fuse."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, dims
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.normalization import standardized
from toco_py.transforms.compose.products import matmul
from toco_py.transforms.lower.onnx.activations import gelu, hard_sigmoid, leaky_relu, swish
from toco_py.transforms.lower.onnx.convolution import convolution
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.normalization import group_normalization, rms_normalization
from toco_py.transforms.lower.onnx.operands import check_choice, is_wanted
from toco_py.transforms.lower.onnx.products import gemm
from toco_py.transforms.lower.onnx.quantized import Grid, dequantized
from toco_py.transforms.lower.onnx.windows import WINDOW_ATTRIBUTES
from toco_py.transforms.resolve.lowering import Lowering

_EPSILON = 1e-12
_PLAIN_ACTIVATIONS = {"Relu": ops.Relu, "Sigmoid": ops.Logistic, "Tanh": ops.Tanh}


@lowers("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def exact_gelu(g: Lowering, x: Array, bias: Array | None = None) -> Array:
    return gelu(g, with_bias(g, x, bias))


@lowers("com.microsoft.FastGelu")
def approximate_gelu(g: Lowering, x: Array, bias: Array | None = None) -> Array:
    return gelu(g, with_bias(g, x, bias), approximate="tanh")


@lowers("com.microsoft.QuickGelu")
def sigmoid_gelu(g: Lowering, x: Array, *, alpha: float = 1.702) -> Array:
    return swish(g, x, alpha=alpha)


@lowers("com.microsoft.BiasSplitGelu")
def gelu_gate(g: Lowering, x: Array, bias: Array) -> Array:
    values, gate = g.split(g.plus(x, bias), 2, -1)
    return g.mul(values, gelu(g, gate))


@lowers("com.microsoft.BiasAdd")
def biased_sum(g: Lowering, x: Array, bias: Array, skip: Array) -> Array:
    return g.plus(g.plus(x, bias), skip)


def _layer_norm(g: Builder, x: Array, gain: Array, shift: Array | None, epsilon: float) -> Array:
    return with_bias(g, g.mul(standardized(g, x, [x.rank - 1], epsilon).values, gain), shift)


@lowers("SimplifiedLayerNormalization", also_reads=["stash_type"])
def simplified_norm(g: Lowering, x: Array, gain: Array, *, axis: int = -1, epsilon: float = 1e-5) -> Array:
    return rms_normalization(g, x, gain, axis=axis, epsilon=epsilon)


@lowers("com.microsoft.SkipLayerNormalization")
def norm_of_sum(
    g: Lowering,
    x: Array,
    skip: Array,
    gain: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Array | None]:
    total = _sum_of_three(g, x, skip, bias)
    return [_layer_norm(g, total, gain, shift, epsilon), None, None, total]


@lowers("com.microsoft.SkipSimplifiedLayerNormalization")
def simplified_norm_of_sum(
    g: Lowering, x: Array, skip: Array, gain: Array, bias: Array | None = None, *, epsilon: float = _EPSILON
) -> list[Array | None]:
    total = _sum_of_three(g, x, skip, bias)
    return [rms_normalization(g, total, gain, epsilon=epsilon), None, None, total]


def _sum_of_three(g: Builder, x: Array, skip: Array, bias: Array | None) -> Array:
    """The bias goes to the term that a layer makes, which takes it in."""
    if skip.producer and isinstance(skip.producer.kind, ops.Layer):
        return g.plus(x, with_bias(g, skip, bias))
    return g.plus(with_bias(g, x, bias), skip)


@lowers("com.microsoft.EmbedLayerNormalization", also_reads=["mask_index_type"])
def norm_of_embeddings(
    g: Lowering,
    words: Array,
    segments: Array | None,
    word_table: Array,
    position_table: Array,
    segment_table: Array | None,
    gain: Array,
    shift: Array,
    mask: Array | None = None,
    positions: Array | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Array | None]:
    places = g.gather(position_table, positions) if positions else _first_rows(g, position_table, words)
    terms = [g.gather(word_table, words), places]
    if segments and segment_table:
        terms.append(g.gather(segment_table, segments))
    total = reduce(g.plus, terms)
    return [_layer_norm(g, total, gain, shift, epsilon), _token_counts(g, words, mask), total]


@lowers("com.microsoft.QEmbedLayerNormalization")
def norm_of_quantized_embeddings(
    g: Lowering,
    words: Array,
    segments: Array | None,
    word_table: Array,
    position_table: Array,
    segment_table: Array | None,
    gain: Array,
    shift: Array,
    mask: Array | None,
    *grids: Array,
    epsilon: float = _EPSILON,
) -> list[Array | None]:
    """`grids` are the scales of the five constants, and then their zero points."""

    def reals(x: Array, constant: int) -> Array:
        return dequantized(g, x, Grid(grids[constant], grids[5 + constant]), [])

    terms = [reals(g.gather(word_table, words), 0), reals(_first_rows(g, position_table, words), 1)]
    if segments and segment_table:
        terms.append(reals(g.gather(segment_table, segments), 2))
    y = _layer_norm(g, reduce(g.plus, terms), reals(gain, 3), reals(shift, 4), epsilon)
    return [y, _token_counts(g, words, mask)]


def _first_rows(g: Builder, table: Array, words: Array) -> Array:
    """One for each position."""
    return g.gather(table, g.range(g.dim(words, 1)))


def _token_counts(g: Lowering, words: Array, mask: Array | None) -> Array | None:
    if not is_wanted(g, 1):
        return None
    return g.reduce(ops.Sum, mask, [1]) if mask else g.zeros([g.dim(words, 0)], INT32)


@lowers("com.microsoft.GroupNorm")
def group_norm(
    g: Lowering,
    x: Array,
    gain: Array,
    shift: Array,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Array:
    y = group_normalization(
        g, g.move_axis(x, -1, 1) if channels_last else x, gain, shift, num_groups=groups, epsilon=epsilon
    )
    y = swish(g, y) if activation else y
    return g.move_axis(y, 1, -1) if channels_last else y


def _activated(g: Builder, x: Array, name: str, parameters: Sequence[float]) -> Array:
    check_choice("activation", name, [*_PLAIN_ACTIVATIONS, "LeakyRelu", "Clip", "HardSigmoid"])
    match name, parameters:
        case "LeakyRelu", [alpha, *_]:
            return leaky_relu(g, x, alpha=alpha)
        case "Clip", [low, high]:
            return g.clip(x, low, high)
        case "HardSigmoid", [alpha, beta]:
            return hard_sigmoid(g, x, alpha=alpha, beta=beta)
    if name not in _PLAIN_ACTIVATIONS:
        raise NodeError(f"its activation {name} lacks its parameters. Check that the source model runs")
    return g.add(_PLAIN_ACTIVATIONS[name](), x)


@lowers("com.microsoft.FusedConv", also_reads=WINDOW_ATTRIBUTES)
def activated_convolution(
    g: Lowering,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    skip: Array | None = None,
    *,
    group: int = 1,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Array:
    y = with_bias(g, convolution(g, x, weights, bias, group=group), skip)
    return _activated(g, y, activation, activation_params) if activation else y


@lowers("com.microsoft.FusedGemm")
def activated_gemm(
    g: Lowering,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float = 0.5,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = gemm(g, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(g, y, activation, [] if activation_alpha is None else [activation_alpha, activation_beta])


@lowers("com.microsoft.FusedMatMul")
def transposing_product(
    g: Lowering,
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, moves_batch: int, swaps: int) -> Array:
        x = g.move_axis(x, 0, dims.normal_axis(-2, x.rank)) if moves_batch else x
        return g.move_axis(x, -1, -2) if swaps and x.rank > 1 else x

    return g.mul(matmul(g, arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)), alpha)
