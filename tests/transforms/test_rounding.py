"""Results that turn on the last digit, or that cancel: they must be TensorFlow's, and not merely near them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, check, floats, invoke

raw = tf.raw_ops
WHOLE = np.arange(200, dtype=np.float32)
PLACES = np.float32([47.6, -122.3]) + floats(5, 2, low=-1e-4, high=1e-4)


@pytest.mark.parametrize("divisor", [0.1, 0.3, -0.7, 3.0, 49.0])
def test_floor_division_by_a_constant(divisor):
    check(lambda x: x // divisor, WHOLE, tolerance=0)


@pytest.mark.parametrize("rounding", [lambda y: tf.cast(y, tf.int32), tf.floor, lambda y: y[::-1] >= WHOLE[::-1]])
def test_two_scales_before_a_rounding(rounding):
    check(lambda x: rounding(x * 0.01 * 100), WHOLE, tolerance=0)


def test_a_sum_of_whole_numbers_that_is_divided_and_rounded():
    check(
        lambda x: tf.floor(x @ np.ones((4, 1), np.float32) / 41), np.repeat(WHOLE[:, None] * 10.25, 4, 1), tolerance=0
    )


def test_a_long_float_range_does_not_drift():
    check(lambda x: tf.range(0, 2.5, 1 / 16000) + x, np.float32(0), tolerance=1e-7)
    ends = [
        [np.float32(a), np.float32(b), np.float32(c)] for a, b, c in [(0, 2.5, 1 / 16000), (1, -2, -0.3), (1, 1, 1)]
    ]
    check(tf.range, *ends[0], more=ends[1:], tolerance=1e-7)


@pytest.mark.parametrize(("low", "high", "count"), [(0, 1, 255), (0, 1, 10), (-3, 7, 30), (0.1, 0.7, 6), (0, 255, 1)])
def test_values_on_the_edges_of_a_histogram(low, high, count):
    edges = np.linspace(low, high, count + 1).astype(np.float32)
    values = np.concatenate([edges, np.nextafter(edges, -9), edges, [-50, 500]]).astype(np.float32)
    check(lambda x: tf.histogram_fixed_width(x, np.float32([low, high]), count), values)


@pytest.mark.parametrize("pixels", [np.arange(256, dtype=np.float32) / np.float32(255), np.arange(256, dtype=np.int32)])
def test_a_histogram_over_the_range_of_its_values(pixels):
    check(lambda x: tf.histogram_fixed_width(x, [tf.reduce_min(x), tf.reduce_max(x)], 255), pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32])
@pytest.mark.parametrize(("old", "new"), [(6, 74), (14, 46), (100, 7)])
def test_nearest_pixels_of_integers(dtype, old, new):
    pixels = (np.arange(old) + 150).reshape(1, 1, old, 1).astype(dtype)
    check(lambda x: raw.ResizeNearestNeighbor(images=x, size=[1, new]), pixels)


@pytest.mark.parametrize("mask", [-1e30, np.finfo(np.float32).min])
def test_a_sigmoid_never_sees_a_huge_mask(mask):
    """XNNPACK gives NaN for it only with AVX-512, so the bounds are checked too."""
    flags = np.float32([1, 0, 1, 0])
    for masked in (lambda x, m: x + (1 - m) * mask, lambda x, m: tf.where(m > 0, x, mask)):
        assert check(lambda x, m, masked=masked: tf.sigmoid(masked(x, m)), floats(4), flags).operators["MAXIMUM"] == 1
    assert check(lambda x, m: tf.sigmoid(x + m * -1e9), floats(4), flags).applied["BoundMaskedScores"] == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - PLACES[0]) @ floats(2, 3, low=-0.1, high=0.1) * 9000,
        lambda x: tf.nn.relu((x - PLACES[0]) @ floats(2, 3, low=-0.1, high=0.1)) @ (floats(3, 3) * 9000),
        lambda x: raw.FusedBatchNormV3(
            x=x[:, None, None],
            scale=[1.0, 1],
            offset=[0.0, 0],
            mean=PLACES[0],
            variance=[1e-8, 1e-8],
            is_training=False,
        )[0],
    ],
)
def test_a_shift_that_centres_raw_features_keeps_its_digits(function):
    check(function, PLACES)


@pytest.mark.parametrize("layer", ["Normalization", "BatchNormalization"])
@pytest.mark.parametrize("by_way_of_a_float_file", [False, True])
def test_raw_features_keep_their_weights_when_those_are_rounded(layer, by_way_of_a_float_file, tmp_path):
    deviations = np.logspace(-1.5, 3, 32, dtype=np.float32)
    features = (floats(64, 32) + 5) * deviations
    if layer == "Normalization":
        first = keras.layers.Normalization(mean=5 * deviations, variance=deviations**2)
    else:
        first = keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input([32]), first, keras.layers.Dense(64)])
    if layer == "BatchNormalization":
        first.set_weights([np.ones(32), np.zeros(32), 5 * deviations, deviations**2])
    source = tmp_path / "saved"
    model.export(source, verbose=False)
    if by_way_of_a_float_file:
        toco_py.convert(source, source := tmp_path / "float.tflite")
    (got,) = invoke(RUNTIMES["LiteRT with XNNPACK"](toco_py.convert(source, quantize="dynamic").contents), [features])
    want = model(features).numpy()
    assert np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)
