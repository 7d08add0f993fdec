"""Writes a graph whose folded constants depend on how NumPy promotes scalars: python -m tests.sensitive_graph OUT.pb"""

import sys

import tensorflow as tf

from tests.cli.support import freeze
from tests.support import floats, v1

FUNCTIONS = (
    lambda c: tf.nn.leaky_relu(c, 0.3),
    lambda c: tf.math.rsqrt(tf.abs(c)),
    lambda c: c * tf.nn.relu6(c + 3) / 6,
    lambda c: tf.cos(c) + tf.sigmoid(c) + tf.nn.gelu(c, approximate=True),
    lambda c: c // 0.1 + c % 0.3,
    lambda c: tf.cast(tf.cast(c, tf.bfloat16), tf.float32),
    lambda c: tf.cast(tf.cast(c * 40, tf.int8) * 9, tf.float32),
    lambda c: tf.quantization.fake_quant_with_min_max_args(c, -1.3, 2.1),
)


def build():
    scalars = [function(tf.constant(value)) for function in FUNCTIONS for value in floats(16)]
    x = v1.placeholder("float32", [None, 64], "x")
    tf.concat([(x * 0.3 + 0.1) @ floats(64, len(scalars)) / 0.7, tf.stack(scalars)[None]], 0, "y")


if __name__ == "__main__":
    freeze(sys.argv[1], build)
