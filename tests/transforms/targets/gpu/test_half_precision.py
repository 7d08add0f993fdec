"""Files for the GPU are right in float16, and their float32 results change only by rounding."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats
from tests.transforms.targets.gpu.running import check_on_gpu, summary

LOWEST = float(np.finfo(np.float32).min)
# The last row is wholly masked, and the one before is padded on the left.
MASK = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], np.float32)[:, None]


def test_masks():
    def model(scores, mask):
        future = np.triu(np.full((4, 4), -1e9, np.float32), 1)
        return [
            tf.nn.softmax(scores + (1 - mask) * -1e9),
            tf.nn.softmax(scores * 2 - (1 - mask) * 1e30),
            tf.nn.softmax(tf.where(mask > 0, scores, LOWEST)),
            tf.nn.softmax(scores * 3 + future + tf.where(mask > 0, 0.0, -1e9)),
            tf.nn.softmax((scores + (1 - mask) * -1e12) / 4),
            tf.sigmoid(scores + (mask - 1) * 2e9),
            tf.reduce_max(scores + (1 - mask) * -3e9, -1)[:2],
        ]

    check_on_gpu(model, floats(3, 4, 4), MASK, half_error=3e-3)


def test_infinite_masks():
    def model(scores, bias):
        padded = tf.pad(scores, [(0, 0), (4, 0)], constant_values=-np.inf)
        return tf.nn.softmax(padded), tf.nn.softmax(scores + bias)

    check_on_gpu(model, floats(2, 8), np.repeat(np.float32([[LOWEST, 0]]), 4, 1), half_error=3e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask: [(y := x + (1 - mask) * -1e9), tf.nn.softmax(y)],
        lambda x, mask: tf.nn.log_softmax(tf.where(mask > 0, x, -1e9)),
        lambda x, mask: tf.nn.softmax(x * 1e6),
        lambda x, mask: tf.nn.softmax(tf.where(mask > 0, x, -1e9) * 1e-9),
        lambda x, mask: x * 1e6 > 1e5,
        lambda x, mask: tf.sigmoid(x * 1e6 + 1e5),
        lambda x, mask: tf.nn.softmax(x * 1e6 + mask),
        lambda x, mask: tf.where(mask > 0, x, 1e6) > 2e5,
    ],
)
def test_a_huge_number_that_shows_keeps_its_value(function):
    check(function, floats(3, 4, 4), MASK, target="gpu")


def test_the_summary_names_a_constant_that_stays_out_of_range():
    converted = check(lambda x: tf.add(x, 1e6, name="offset"), floats(2, 3), target="gpu")
    assert "float16:   a constant of 'offset' is beyond its range" in summary(converted)


def layer_norm(x, epsilon=1e-5):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, floats(64, seed=1), floats(64, seed=2), epsilon)


def test_norms_of_large_small_and_zero_rows():
    def model(x):
        mean = tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.maximum(tf.reduce_mean(x * x, -1, keepdims=True) - mean**2, 0)
        return [
            layer_norm(x),
            layer_norm(x, 1e-12),
            (x - mean) / tf.sqrt(variance + 1e-6),
            x * tf.math.rsqrt(tf.reduce_mean(x**2, -1, keepdims=True) + 1e-6),
            tf.nn.l2_normalize(x, -1),
            tf.norm(x, axis=-1),
        ]

    x = floats(1, 4, 64) * np.float32([[3000], [1], [1e-3], [0]])
    check_on_gpu(model, x, half_error=3e-3)


def test_long_sums():
    def model(x):
        weights = tf.nn.softmax(x[..., 0] / 100)
        return [
            tf.reduce_sum(x, 1) / 3000,
            tf.reduce_sum(x * x[..., :1] / 8, 1) / tf.reduce_sum(x[..., :1], 1),
            weights[:, None] @ x,
            x[..., 0] @ np.full((3000, 2), 1 / 3000, np.float32),
            tf.cumsum(x / 100, 1),
        ]

    check_on_gpu(model, floats(2, 3000, 4, low=30, high=40), half_error=5e-3, tolerance=1e-4)
