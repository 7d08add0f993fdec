"""The gradient of each layer, as TensorFlow's tape spells it."""

import numpy as np
import tensorflow as tf

from tests.support import floats
from tests.transforms.lower.cases import case, differential, i32, op, raw

IMAGE, VOLUME, VECTOR = floats(2, 6, 5, 4), floats(2, 3, 4, 5, 2), floats(4, low=0.5)
PLATEAUS = np.rint(IMAGE)  # with equal elements in a window
EXPLICIT = [[0, 0], [1, 0], [0, 1], [0, 0]]


def gradient(name, layer, *inputs, **options):
    def function(*values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            loss = tf.reduce_sum(tf.sin(layer(*values)))
        return [tf.convert_to_tensor(each) for each in tape.gradient(loss, values)]

    if "static" not in options:  # an open batch and image, with static weights
        options["shapes"] = [[None] * (inputs[0].ndim - 1) + [inputs[0].shape[-1]], *(x.shape for x in inputs[1:])]
    return case(name, function, *inputs, tolerance=1e-4, **options)


def batch_norm(version, is_training):
    def layer(x, scale, shift):
        statistics = {"mean": VECTOR - 1, "variance": VECTOR, "is_training": is_training}
        return getattr(raw, f"FusedBatchNorm{version}")(x=x, scale=scale, offset=shift, **statistics)[0]

    return gradient(f"batch norm{version}", layer, IMAGE, VECTOR, -VECTOR)


def max_pool_by_operands(x):
    return raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")


CASES = [
    gradient("conv", lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), IMAGE, floats(3, 2, 4, 3)),
    gradient("conv explicit", lambda x, w: tf.nn.conv2d(x, w, 1, EXPLICIT), IMAGE, floats(2, 3, 4, 1), static=True),
    gradient("conv 1-D", lambda x, w: tf.nn.conv1d(x, w, 1, "VALID"), IMAGE[0], floats(3, 4, 2)),
    gradient(
        "conv 3-D", lambda x, w: tf.nn.conv3d(x, w, [1, 1, 2, 1, 1], "SAME"), VOLUME, floats(2, 2, 2, 2, 3), static=True
    ),
    gradient(
        "transposed",
        lambda x, w: tf.nn.conv2d_transpose(x, w, [2, 12, 10, 3], 2),
        IMAGE,
        floats(3, 3, 3, 4),
        static=True,
    ),
    gradient("depthwise", lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"), IMAGE, floats(3, 3, 4, 2)),
    gradient("max", lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), PLATEAUS),
    gradient("max by operands", max_pool_by_operands, PLATEAUS, static=True),
    gradient("max 3-D", lambda x: tf.nn.max_pool3d(x, 2, [1, 2, 2], "SAME"), VOLUME),
    gradient("repeat", lambda x: tf.repeat(x, 2, 1), IMAGE),
    gradient("average", lambda x: tf.nn.avg_pool2d(x, [3, 2], 2, "SAME"), IMAGE),
    gradient("average valid", lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"), IMAGE, static=True),
    gradient("average 3-D", lambda x: tf.nn.avg_pool3d(x, 2, [1, 2, 2], "SAME"), VOLUME, static=True),
    gradient("bilinear", lambda x: tf.image.resize(x, [9, 4]), IMAGE),
    gradient("nearest", lambda x: tf.image.resize(x, [12, 10], "nearest"), IMAGE),
    gradient("mirror", lambda x: tf.pad(x, [[1, 0], [2, 1], [0, 0], [0, 3]], "REFLECT"), IMAGE),
    batch_norm("V3", True),
    batch_norm("V2", False),
    batch_norm("", True),
    gradient("block", lambda x: x[:, -1, None, 1:-1], IMAGE, static=True),
    gradient("strides", lambda x: x[..., ::-2, 1, 1:], IMAGE),
    gradient(
        "gather",
        lambda x: tf.gather(x, i32([1, 0], [1, 1])) + tf.gather(x, [0, 4, 4, 1, 2], axis=2),
        IMAGE,
        static=True,
    ),
    gradient("activations", lambda x: tf.nn.elu(x) + tf.nn.selu(x) * tf.nn.softplus(x) + tf.nn.softsign(x), IMAGE),
    op("SoftplusGrad", VECTOR, IMAGE[0, 0, 0]),
    op("StridedSliceGrad", [5, 4], i32(1, 3), i32(4, 0), i32(2, -1), floats(2, 3)),
]

test_agrees_with_tensorflow = differential(CASES)
