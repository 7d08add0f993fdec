"""The modes that shrink only weights: what they must leave alone, and the forms that every runtime reads alike."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tests.transforms.quantize.helpers import normal, quantized, uniform, weights

nn = tf.nn
MODES = pytest.mark.parametrize("mode", ["float16", "dynamic", "int4"])
ANGLES = np.outer(np.arange(128), np.arange(64)) * (2 * np.pi / 128)
COSINES, SINES = ((np.hanning(128)[:, None] * wave(ANGLES)).astype(np.float32) for wave in (np.cos, np.sin))
TRIANGLES = np.maximum(1 - np.abs(np.arange(64)[:, None] - 2 * np.arange(32)) / 2.3, 0).astype(np.float32)
DCT = np.cos(np.pi / 64 * np.outer(np.arange(64) + 0.5, np.arange(20))).astype(np.float32)


def spectra(rng):
    return [np.float32(10 ** (rng.uniform(0, 1, (3, 64)) + np.linspace(3, -6, 64)))]


def tones(rng):
    return [np.float32(np.sin(rng.uniform(0.2, 3, (3, 1)) * np.arange(128)) + 1e-3 * rng.normal(size=(3, 128)))]


def smoothed(x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 0.5 + tf.reverse(y, [0])), [0, x])[1]


def log_power_of_learnt_filters(x):
    y = nn.conv1d(x[..., None], weights(64, 1, 32), 16, "VALID")
    return tf.math.log(tf.reduce_sum(tf.square(tf.reshape(y, [3, -1, 16, 2])), -1) + 1e-3)


SENSITIVE = {
    "log": (lambda x: tf.math.log(x @ TRIANGLES + 1e-10), spectra),
    "decibels": (lambda x: tf.math.log(tf.maximum(tf.transpose(x @ TRIANGLES), 1e-10)) * 4.3, spectra),
    "log1p": (lambda x: tf.math.log(1 + 1e4 * (x @ TRIANGLES)), spectra),
    "division": (lambda x: x[:, ::2] / (x @ TRIANGLES), spectra),
    "rsqrt": (lambda x: tf.math.rsqrt(x @ TRIANGLES), spectra),
    "root": (lambda x: (x @ TRIANGLES) ** 0.1, spectra),
    "after a loop": (lambda x: tf.math.log(smoothed(x @ TRIANGLES)), spectra),
    "log mel": (lambda x: tf.math.log(((x @ COSINES) ** 2 + (x @ SINES) ** 2) @ TRIANGLES + 1e-6), tones),
    "learnt filters": (log_power_of_learnt_filters, tones),
    "fourier": (lambda x: x @ COSINES, tones),
    "fourier from the left": (lambda x: COSINES.T[None] @ x[..., None], tones),
    "cepstrum": (lambda x: tf.math.log(x) @ DCT, spectra),
    "angles": (lambda x: tf.sin(x @ (weights(128, 16) * 30)), tones),
}


@MODES
@pytest.mark.parametrize("name", SENSITIVE)
def test_weights_whose_small_results_matter_stay_in_float(name, mode):
    result = quantized(*SENSITIVE[name], mode)
    assert result.error < 1e-4
    assert "whose small results matter" in result.notes


def layer_norm(x):
    mean, variance = nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


@MODES
@pytest.mark.parametrize(
    "after",
    [layer_norm, nn.softsign, nn.softplus, tf.math.erf, lambda y: tf.math.log(nn.softmax(y)), lambda y: y**3 / 3],
)
def test_other_weights_still_shrink(after, mode):
    result = quantized(lambda x: after(x @ weights(64, 64)), uniform((3, 64)), mode)
    assert "the weights of 1 of" in result.notes and "in float" not in result.notes


def test_layers_behind_a_front_end_shrink():
    result = quantized(lambda x: tf.math.log(x @ TRIANGLES + 1e-6) @ weights(32, 64), spectra, "dynamic")
    assert result.error < 0.02 and "the weights of 1 of" in result.notes


@pytest.mark.parametrize("apply", [tf.multiply, lambda x, factors: x / (1 / factors)])
def test_float16_keeps_factors_of_very_different_sizes(apply):
    factors = np.float32(10 ** np.linspace(0, -10, 64))
    draw = lambda rng: [np.float32(rng.uniform(1, 2, (3, 64)) / factors)]
    assert quantized(lambda x: apply(x, factors), draw, "float16").error < 1e-5


def computed_operands(contents):
    """For the one layer, whether its weights and its bias come from a DEQUANTIZE."""
    (graph,) = schema.ModelT.InitFromPackedBuf(contents, 0).subgraphs
    *widening, layer = graph.operators
    return [index in {op.outputs[0] for op in widening} for index in layer.inputs[1:]]


@pytest.mark.parametrize(
    ("layer", "is_half"),
    [
        (lambda x: nn.conv2d(x, weights(3, 3, 8, 4), 1, "SAME") + normal(4), True),
        (lambda x: nn.conv2d(x, weights(3, 3, 8, 4), 1, "SAME"), True),
        (lambda x: nn.depthwise_conv2d(x, weights(3, 3, 8, 1), [1] * 4, "SAME") + normal(8), True),
        (lambda x: nn.bias_add(nn.conv2d(x, weights(3, 3, 8, 4), 1, "SAME"), normal(4) * 1e6), False),
        (lambda x: nn.conv2d(x, weights(1, 1, 8, 64) * 1e-6, 1, "SAME") + normal(64), False),
        (lambda x: x @ (weights(8, 64) * 1e-6) + normal(64), False),
    ],
)
def test_float16_filters_and_biases_go_together(layer, is_half):
    """XNNPACK in LiteRT 1.2 reads a convolution's bias in the dtype of its filters."""
    result = quantized(layer, uniform((1, 4, 4, 8)), "float16")
    assert result.error < 1e-3
    assert computed_operands(result.contents) == [is_half, is_half]


@pytest.mark.parametrize(("units", "dtype"), [(1, "int8"), (3, "int8"), (4, "int4")])
def test_4_bit_layers_are_right_on_plain_kernels(units, dtype):
    result = quantized(lambda x: nn.relu(x @ weights(1024, units)), uniform((8, 1024)), "int4")
    assert result.error < 0.12
    assert f"{dtype}[{units},1024]" in result.converted.text
