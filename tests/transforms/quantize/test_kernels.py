"""Every operator, in every integer mode, either has a kernel that all runtimes get right or stays in float."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import convert, floats, trace
from tests.transforms.quantize.helpers import CALIBRATED, has_floats, normal, quantized, uniform, weights
from toco_py import ConversionError

nn = tf.nn
CASES = {
    "conv": lambda x, y: nn.relu6(nn.conv2d(x, weights(3, 3, 4, 6), 2, "SAME") + normal(6)),
    "grouped conv": lambda x, y: nn.conv2d(x, weights(3, 3, 2, 6), 1, "SAME"),
    "depthwise": lambda x, y: nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1] * 4, "SAME", dilations=[2, 2]),
    "transpose conv": lambda x, y: nn.conv2d_transpose(x, weights(3, 3, 5, 4), [1, 8, 8, 5], 2) + normal(5),
    "dense": lambda x, y: x @ weights(4, 7),
    "product": lambda x, y: [x @ y, tf.matmul(x, y, transpose_b=True), x @ normal(1, 4, 4, 3)],
    "sums": lambda x, y: [x + y, x - y, 2 - x, x + normal(4), tf.add_n([x, y, x * y]), -x, x * y + 1e-9],
    "products": lambda x, y: [x * y, x * normal(4), x / 3, tf.square(x)],
    "quotients": lambda x, y: [x / (tf.abs(y) + 1), x / (y - 3), 1 / (y + np.float32([9, -9, 9, -9]))],
    "whole numbers": lambda x, y: [tf.floor(10 * x), tf.round(10 * y), tf.math.ceil(10 * x) + y, tf.floor(900 * y)],
    "squared difference": tf.math.squared_difference,
    "extremes": lambda x, y: [tf.maximum(x, 3 * y), tf.minimum(x, 0.4)],
    "clamps": lambda x, y: [nn.relu(x), nn.relu6(x), tf.clip_by_value(x, -1, 1)],
    "unit clamp": lambda x, y: tf.clip_by_value(x, 0, 1),
    "leaky relu": lambda x, y: nn.leaky_relu(x),
    "prelu": lambda x, y: nn.relu(x) - normal(4) * nn.relu(-x),
    "elu": lambda x, y: nn.elu(x),
    "gelu": lambda x, y: nn.gelu(x),
    "hard swish": lambda x, y: x * nn.relu6(x + 3) * (1 / 6),
    "sigmoids": lambda x, y: [tf.sigmoid(x), tf.tanh(x), nn.silu(3 * x)],
    "abs": lambda x, y: tf.abs(x),
    "exp": lambda x, y: tf.exp(x),
    "log": lambda x, y: tf.math.log(x + 3),
    "sqrt": lambda x, y: tf.sqrt(x + 3),
    "rsqrt": lambda x, y: tf.math.rsqrt(x + 3),
    "softmax": lambda x, y: nn.softmax(x),
    "log softmax": lambda x, y: nn.log_softmax(x),
    "l2 normalization": lambda x, y: nn.l2_normalize(x, -1),
    "pools": lambda x, y: [nn.max_pool2d(x, 2, 2, "SAME"), nn.avg_pool2d(x, 2, 1, "SAME")],
    "resizes": lambda x, y: [tf.image.resize(x, [7, 6]), tf.image.resize(x, [7, 6], "nearest")],
    "mean": lambda x, y: [tf.reduce_mean(x, [1, 2]), tf.reduce_mean(x, -1, keepdims=True)],
    "sum": lambda x, y: tf.reduce_sum(x, 1),
    "reduced extremes": lambda x, y: [tf.reduce_max(x, 1), tf.reduce_min(x, 2)],
    "layout": lambda x, y: [tf.transpose(x, [0, 3, 1, 2]), tf.reshape(y, [-1, 8]), x[:, ::2, 1:], y[0, 1]],
    "joins": lambda x, y: [tf.concat([x, 4 * y, tf.sigmoid(y), normal(1, 4, 4, 1)], 3), tf.stack([x, tf.tanh(y)])],
    "splits": lambda x, y: [*tf.split(x, 2, 1), *tf.split(y, [1, 3], 2), *tf.unstack(x, axis=3)],
    "pads": lambda x, y: [
        tf.pad(x, [[0, 0], [1, 2]] * 2),
        tf.pad(tf.sigmoid(y), [[0, 0], [1, 2]] * 2, constant_values=-2),
    ],
    "mirror pad": lambda x, y: tf.pad(x, [[0, 0], [1, 2]] * 2, "REFLECT"),
    "tile": lambda x, y: tf.tile(x, [1, 2, 1, 3]),
    "broadcast": lambda x, y: tf.broadcast_to(x, [3, 4, 4, 4]),
    "reverse": lambda x, y: tf.reverse(x, [2]),
    "gathers": lambda x, y: [tf.gather(x, [2, 0, 3], axis=2), tf.gather_nd(y, [[0, 1], [0, 3]])],
    "depth": lambda x, y: [nn.space_to_depth(x, 2), nn.depth_to_space(y, 2)],
    "batches": lambda x, y: tf.batch_to_space(2 * tf.space_to_batch(x, [2, 2], [[0, 2]] * 2), [2, 2], [[0, 0]] * 2),
    "top k": lambda x, y: nn.top_k(x, 2).values,
    "select": lambda x, y: tf.where(normal(4, 4) > 0, x, 2 * y),
    "arg max": lambda x, y: [tf.argmax(x + np.float32([0, 0, 9, 0]), -1), tf.argmin(y - np.float32([0, 9, 0, 0]), -1)],
    "less": lambda x, y: [x < y + np.float32([9, -9, 9, -9]), x >= y + np.float32([9, -9, 9, -9])],
    "greater": lambda x, y: [x > y + np.float32([9, -9, 9, -9]), x <= y + np.float32([9, -9, 9, -9])],
    "equal": lambda x, y: [tf.not_equal(x, y + 9), tf.logical_not(tf.equal(x, y + 7))],
    "flags": lambda x, y: x * tf.cast(y + np.float32([9, -9, 9, -9]) >= 0, tf.float32),
    "fill": lambda x, y: tf.fill([2, 3], tf.reduce_max(x)),
}


WITHOUT_KERNEL = {
    "int8": set(),
    "int16x8": {"arg max", "equal", "flags", "greater", "less"},
    "uint8": {
        "abs",
        "elu",
        "exp",
        "fill",
        "grouped conv",
        "log",
        "product",
        "quotients",
        "rsqrt",
        "sqrt",
        "squared difference",
    },
}


@pytest.mark.parametrize("mode", CALIBRATED)
@pytest.mark.parametrize("name", CASES)
def test_operator(name, mode):
    arguments = CASES[name], uniform((1, 4, 4, 4), (1, 4, 4, 4)), mode, 12
    if name in WITHOUT_KERNEL[mode]:
        with pytest.raises(ConversionError, match=f"have no {mode} kernel"):
            quantized(*arguments, integer_only=True)
        result = quantized(*arguments)
    else:
        integers = "int16" if mode == "int16x8" else mode
        result = quantized(*arguments, integer_only=True, input_type=integers, output_type=integers)
        assert not has_floats(result.contents)
    assert result.error < 0.05


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("combine", [tf.subtract, tf.math.squared_difference])
def test_operands_that_all_but_cancel_do_not_abort_the_kernel(combine, mode):
    samples = [[x, x + np.float32(2e-7)] for x in floats(8, 1, 16)]
    graph, inputs, (y,) = trace(lambda a, b: combine(a, b) + a, samples[0])
    options = {"quantize": mode, "calibration": samples, "integer_only": True}
    result = convert(graph, inputs=[x.name for x in inputs], outputs=y.name, **options).result
    assert result.quantization_error < 0.02
