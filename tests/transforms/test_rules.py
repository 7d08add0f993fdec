"""Each transformation, where it must fire and on look-alikes where it must not. All are checked against TensorFlow."""

from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats, ints
from toco_py.transforms import optimize
from toco_py.transforms.control_flow import phase
from toco_py.transforms.targets.litert import forms

raw = tf.raw_ops
ROWS, IMAGE, CUBE = floats(3, 4), floats(2, 4, 4, 4), floats(3, 3, 3)
MATRIX, VECTOR, FILTER = floats(4, 4), floats(4, low=0.5), floats(3, 3, 4, 4)
BIG = floats(32, 32)
ANY_BATCH = {"shapes": [[None, 4, 4, 4]], "more": [[floats(3, 4, 4, 4)]]}
ANY_SIZE = {"shapes": [[None, None, None, 4]], "more": [[floats(1, 7, 1, 4)]]}
ANY_LENGTH = {"shapes": [[None, None, 4]], "more": [[floats(3, 5, 4)]]}


class Case(NamedTuple):
    function: object
    x: np.ndarray = ROWS
    settings: dict = {}


def conv(x, padding="SAME", filters=FILTER, strides=1):
    return tf.nn.conv2d(x, filters, strides, padding)


def pad(x, before, after, value=0.0):
    return tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]], constant_values=value)


def between_blocks(x, crops, padding="VALID"):
    return tf.batch_to_space(conv(tf.space_to_batch(x, [2, 2], [[2, 2], [2, 2]]), padding), [2, 2], crops)


def layer_norm(x, axis=-1):
    mean, variance = tf.nn.moments(x, [axis], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, VECTOR - 1, VECTOR, 1e-3)


def softmax(x, axis, is_stable=True):
    powers = tf.exp(x - tf.reduce_max(x, axis, keepdims=True) if is_stable else x)
    return powers / tf.reduce_sum(powers, axis, keepdims=True)


def log_softmax(x, axis=-1):
    shifted = x - tf.reduce_max(x, axis, keepdims=True)
    return shifted - tf.math.log(tf.reduce_sum(tf.exp(shifted), axis, keepdims=True))


def attention(x):
    heads = lambda y: tf.transpose(tf.reshape(y, [3, 2, 2]), [1, 0, 2])
    return heads(x @ MATRIX) @ tf.transpose(heads(x @ MATRIX.T), [0, 2, 1])


def guarded(logits):
    weights = tf.nn.softmax(logits)
    return tf.where(tf.not_equal(weights, weights), 0.0, weights)


def masked_scores(x, penalty):
    """The first query sees no key."""
    return x @ tf.transpose(x, [0, 2, 1]) + tf.where(x[0] * np.float32([[0], [1], [1]]) > 0, 0.0, penalty)


def with_repeated_heads(x, axis):
    batch, _, length, _ = tf.unstack(tf.shape(x))
    repeated = tf.broadcast_to(tf.expand_dims(x[:, :2], axis), [batch, 2, 2, length, 4])
    return tf.matmul(x, tf.reshape(repeated, [batch, 4, length, 4]), transpose_b=True)


def long_size(x):
    return tf.cast(tf.shape(x)[0], tf.int64)


def to_nchw(x):
    return tf.transpose(x, [0, 3, 1, 2])


def to_nhwc(x):
    return tf.transpose(x, [0, 2, 3, 1])


def channels_first(x):
    y = tf.pad(tf.nn.relu(to_nchw(conv(x)) + VECTOR[:, None, None]), [[0, 0], [0, 0], [1, 0], [0, 2]])
    y = tf.concat(tf.split(y * tf.reduce_mean(y, [2, 3], keepdims=True), 2, 1)[::-1], 1)
    return tf.reduce_max(y, [2, 3]), conv(to_nhwc(y))


def masked_heads(x):
    """The mask has a batch size of its own."""
    y = x + tf.reduce_sum(tf.boolean_mask(x, tf.reduce_sum(x, [1, 2, 3]) < 1e9), 3, keepdims=True)
    return tf.reshape(y, [tf.shape(x)[0], -1, 4]) + floats(16, 4)


def deconv(x, size, stride, padding="SAME"):
    sides = [tf.shape(x)[axis] * stride + (size - stride) * (padding == "VALID") for axis in (1, 2)]
    shape = [tf.shape(x)[0], *sides, 3]
    return tf.nn.relu(tf.nn.conv2d_transpose(x, floats(size, size, 3, 4), shape, stride, padding) + floats(3))


def interior(function):
    return lambda x: tf.nest.map_structure(tf.tanh, function(tf.sin(x)))


def loop(body, *values):
    return tf.while_loop(lambda i, *_: i < 3, lambda i, *xs: (i + 1, *body(*xs)), (0, *values))[1:]


def dense(x, seed, width=4):
    return x @ floats(4, width, seed=seed) + floats(width, seed=seed)


# Rule: (where it fires, look-alikes)
RULES = {
    "ResolveConstant": (
        [lambda x: x @ tf.slice(tf.exp(tf.constant(floats(64, 64))), [0, 0], [4, 4])],
        [Case(lambda x: x + tf.reduce_sum(tf.cast(tf.constant(ints(64, 64, dtype=np.int8)), tf.float32)))],
    ),
    "CanonicalizeReshape": (
        [Case(lambda x: tf.reshape(x, [tf.shape(x)[0], tf.reduce_prod(tf.shape(x)[1:])]), IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0], 16]), IMAGE, {"shapes": [[None, None, 4, 4]]})],
    ),
    "MeasureEarlier": (
        [Case(lambda x: tf.shape(tf.sin(x) + 1), IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.shape(x[1:]), IMAGE, ANY_BATCH)],
    ),
    "MeasureAtInput": (
        [Case(lambda x: tf.shape(tf.reduce_sum(x, 1))[0], IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.shape(tf.concat([x, x], 0))[0], IMAGE, ANY_BATCH)],
    ),
    "LearnSizes": (
        [Case(masked_heads, IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.reshape(x[:, 0, 0, 0], [-1]) + floats(2), IMAGE, {**ANY_BATCH, "more": [[IMAGE[:1]]]})],
    ),
    "KeepDimsInReduction": (
        [lambda x: tf.reshape(tf.reduce_sum(x, 1), [3, 1])],
        [lambda x: tf.reshape(tf.reduce_sum(x, 1), [1, 3])],
    ),
    "KeepDimsInDenseLayer": (
        [Case(lambda x: tf.tensordot(x, MATRIX, 1) + VECTOR, IMAGE, ANY_BATCH)],
        [lambda x: tf.reshape(tf.reshape(x, [6, 2]) @ floats(2, 4), [8, 3])],
    ),
    "RemoveNeutralOperand": (
        [
            lambda x: tf.sin((x * 1 + 0 - 0) / 1),
            Case(lambda x: tf.sin(x) * np.ones([1] * 5, np.float32), IMAGE, ANY_SIZE),
        ],
        [lambda x: x * np.ones([2, 1, 1], np.float32), lambda x: (0 - x, 1 / x)],
    ),
    "RemoveRepeatedOperand": ([lambda x: tf.sin(tf.maximum(x, x))], [lambda x: x + x]),
    "CancelInvolutions": (
        [lambda x: tf.sin(tf.reverse(tf.reverse(tf.negative(-x), [1]), [1]))],
        [lambda x: tf.reverse(tf.reverse(x, [1]), [0])],
    ),
    "MergeCasts": (
        [Case(lambda x: tf.cast(tf.cast(x, tf.int64), tf.int32) + 1, ints(3))],
        [
            Case(lambda x: tf.cast(tf.cast(x, tf.float32), tf.int32), np.int32([2**24 + 1])),
            lambda x: tf.cast(tf.cast(x, tf.int64), tf.float32),
        ],
    ),
    "RemoveIdentity": (
        [lambda x: tf.sin(tf.gather(tf.tile(tf.pad(x[:, :9], [[0, 0], [0, 0]]), [1, 1]), [0, 1, 2]))],
        [lambda x: x[::-1], lambda x: tf.gather(x, [0, 2, 1])],
    ),
    "ReshapeInstead": (
        [lambda x: tf.reduce_max(x[:, None], 1) + x[None][0]],
        [lambda x: x[None, ::-1], lambda x: tf.reduce_max(x, 1)],
    ),
    "RemoveWholeUpdate": (
        [lambda x: tf.TensorArray(tf.float32, 1).write(0, tf.sin(x)).stack()],
        [lambda x: tf.TensorArray(tf.float32, 2).write(0, tf.sin(x)).stack()],
    ),
    "ResolveSelection": (
        [lambda x: tf.where(False, x, tf.sin(x))],
        [lambda x: tf.where(True, x[0], x), lambda x: tf.where(VECTOR > 1, x, -x)],
    ),
    "RemoveShiftBeforeSoftmax": (
        [lambda x: tf.nn.softmax(x + 1e-9)],
        [lambda x: tf.nn.softmax(x + 1e8), lambda x: tf.nn.softmax(x + VECTOR / 2)],
    ),
    "BroadcastImplicitly": (
        [lambda x: x * tf.tile(x[:, :1], [1, 4]) + tf.broadcast_to(x[0], [3, 4])],
        [lambda x: x * tf.tile(x[:, :2], [1, 2]), lambda x: x[0] + tf.broadcast_to(x[1], [3, 4])],
    ),
    "MergeScales": ([lambda x: x * 3 * VECTOR], [Case(lambda x: x * 1e30 * 1e20, ROWS * 1e-30)]),
    "MultiplyInsteadOfPower": ([lambda x: x**2 + x**3], [lambda x: tf.abs(x) ** 2.5]),
    "DropEmptyParts": ([lambda x: tf.concat([x, x[:0], -x], 0)], [lambda x: tf.concat([x, x[:1]], 0)]),
    "CancelSplit": (
        [
            lambda x: tf.sin(tf.concat(tf.split(x, 2, 1), 1)),
            Case(lambda x: tf.concat(tf.unstack(x), 1), CUBE),
            Case(lambda x: tf.stack(tf.unstack(x, axis=1), 2), CUBE),
        ],
        [lambda x: tf.concat(tf.split(x, 2, 1), 0), lambda x: tf.concat(tf.split(x, 2, 1)[::-1], 1)],
    ),
    "MergeTransposes": (
        [Case(lambda x: tf.transpose(tf.transpose(x, [1, 2, 0]), [1, 0, 2]), CUBE)],
        [Case(lambda x: tf.transpose(tf.nn.softmax(tf.transpose(x))), CUBE)],
    ),
    "AbsorbTransposedOperand": (
        [Case(lambda x: x @ tf.transpose(x, [0, 2, 1]), CUBE)],
        [Case(lambda x: x @ tf.transpose(x, [2, 1, 0]), CUBE)],
    ),
    "ReshapeInsteadOfTranspose": ([lambda x: tf.transpose(x[:1])], [lambda x: tf.transpose(x)]),
    "MoveTransposes": (
        [Case(channels_first, IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.transpose(x) + x + tf.sin(x), CUBE)],
    ),
    "ShuffleWithoutTranspose": (
        [
            Case(lambda x: tf.reshape(tf.transpose(tf.reshape(x, [8, 4, 2, 2]), [0, 2, 1, 3]), [2, 8, 8, 1]), IMAGE),
            lambda x: tf.reshape(tf.transpose(tf.reshape(x, [3, 2, 2]), [0, 2, 1]), [3, 4]) @ MATRIX,
        ],
        [lambda x: tf.reshape(tf.transpose(tf.reshape(x, [3, 2, 2]), [1, 0, 2]), [3, 4]) @ MATRIX],
    ),
    "ReorderWeightsInsteadOfChannels": (
        [lambda x: tf.gather(x @ MATRIX, [1, 2, 0, 3], axis=1), lambda x: tf.gather(x, [1, 2, 0, 3], axis=1) @ MATRIX],
        [lambda x: tf.gather(x, [1, 1, 0, 3], axis=1) @ MATRIX, lambda x: tf.gather(x @ MATRIX, [1, 2, 0])],
    ),
    "GuardTheMaskInsteadOfTheWeights": (
        [Case(lambda x, penalty=penalty: guarded(masked_scores(x, penalty)), CUBE) for penalty in (-1e30, -np.inf)],
        [guarded],
    ),
    "ScaleOneOperand": ([Case(lambda x: (x * 0.5) @ (x * 3), CUBE)], [Case(lambda x: (x * 1e-9) @ (x * 1e9), CUBE)]),
    "ShareRepeatedHeads": (
        [
            Case(lambda x: with_repeated_heads(x, 2), IMAGE, settings)
            for settings in ({}, {"shapes": [[None, 4, None, 4]], "more": [[floats(3, 4, 5, 4)]]})
        ],
        [Case(lambda x: with_repeated_heads(x, 1), IMAGE)],
    ),
    "MultiplyByInverseRoot": (
        [lambda x: x / tf.sqrt(tf.reduce_mean(x * x, 1, keepdims=True) + 1e-5)],
        [lambda x: x / tf.sqrt(tf.reduce_mean(x * x, 1, keepdims=True))],
    ),
    "BroadcastLast": (
        [Case(lambda x: x + tf.sin(tf.broadcast_to(x[:1], tf.shape(x))), IMAGE, ANY_BATCH)],
        [lambda x: (lambda y: (y, tf.sin(y)))(tf.broadcast_to(x[:1], [5, 4]))],
    ),
    "WidenSizesLast": (
        [Case(lambda x: tf.range(long_size(x) * 2 + 1) < 3, IMAGE, ANY_BATCH)],
        [Case(lambda x: long_size(x) * 2**31, IMAGE, ANY_BATCH)],
    ),
    "NarrowSizesFirst": (
        [Case(lambda x: tf.cast(long_size(x) * long_size(x), tf.int32), IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.cast(long_size(x) * 2**31 // 2**30, tf.int32), IMAGE, ANY_BATCH)],
    ),
    "MoveReshapes": (
        [Case(lambda x: tf.nn.relu(tf.nn.conv1d(x, FILTER[0], 1, "SAME") + VECTOR), IMAGE[0])],
        [lambda x: tf.reshape(x @ MATRIX, [4, 3]) + floats(3)],
    ),
    "UseDenseLayer": (
        [Case(lambda x: tf.einsum("abcd,de->abce", x, MATRIX), IMAGE, ANY_BATCH)],
        [Case(lambda x: x @ floats(3, 3, 3, seed=1), CUBE)],
    ),
    "RecognizeClamp": (
        [lambda x: tf.minimum(tf.maximum(x * 5, 0), 6), lambda x: tf.clip_by_value(x, -1, 1)],
        [lambda x: tf.clip_by_value(x, 0.5, 6), lambda x: tf.maximum(x, np.zeros([2, 1, 1], np.float32))],
    ),
    "RecognizeGatedActivation": (
        [
            tf.nn.gelu,
            lambda x: tf.nn.gelu(x, approximate=True),
            lambda x: x * (1 + tf.math.erf(x / 2**0.5)) * 0.5,
            lambda x: x * tf.nn.relu6(x + 3) / 6,
            lambda x: 3 * x * tf.clip_by_value(x / 6 + 0.5, 0, 1),
        ],
        [
            lambda x: x * tf.nn.relu6(x + 2) / 6,
            lambda x: -x * 0 + tf.sin(x) * tf.nn.relu6(x + 3),
            lambda x: 0.5 * x * (1 + tf.tanh(0.7978846 * (x + 0.05 * x**3))),
            lambda x: x * (2 + tf.math.erf(x / 2**0.5)),
        ],
    ),
    "RecognizePrelu": (
        [
            lambda x: tf.nn.relu(x) - VECTOR * tf.nn.relu(-x),
            lambda x: tf.nn.relu(x) + VECTOR * (x - tf.abs(x)) * 0.5,
            lambda x: tf.maximum(0.0, x) + 0.3 * tf.minimum(0.0, x),
        ],
        [lambda x: tf.nn.relu(x) - VECTOR * tf.nn.relu(1 - x), lambda x: tf.nn.relu(x[0]) + ROWS * tf.nn.relu(-x[0])],
    ),
    "RecognizeLeakyRelu": (
        [lambda x: tf.maximum(x, 0.2 * x), lambda x: tf.where(x > 0, x, x * 3)],
        [lambda x: tf.maximum(x, 2 * x), lambda x: tf.maximum(x, -0.5 * x), lambda x: tf.where(x > 1, x, x * 3)],
    ),
    "RecognizeLogistic": (
        [lambda x: 1 / (1 + tf.exp(-x)), lambda x: x / (tf.exp(-x) + 1)],
        [lambda x: 1 / (2 + tf.exp(-x)), lambda x: 1 / (1 + tf.exp(x))],
    ),
    "RecognizePiecewiseFunction": (
        [lambda x: tf.where(x > 0, x, tf.exp(x) - 1), lambda x: tf.where(x < 0, 2 * tf.math.expm1(x), x)],
        [
            lambda x: tf.where(x > 0.001, x, tf.exp(x) - 1),
            lambda x: tf.where(x > 0, tf.minimum(x, 1e6), tf.exp(x) - 1),
            lambda x: tf.where(x > 0, tf.where(tf.equal(x, 1.2345), 0.0, x), tf.exp(x) - 1),
        ],
    ),
    "RecognizeMean": (
        [lambda x: tf.reduce_sum(x, 0) / 3, lambda x: 0.25 * tf.reduce_sum(x, 1, keepdims=True)],
        [lambda x: tf.reduce_sum(x, 0) / 4, lambda x: tf.floor(tf.reduce_sum(x, 0) / 3)],
    ),
    "RecognizeVariance": (
        [lambda x: tf.maximum(tf.reduce_mean(x * x, 1) - tf.square(tf.reduce_mean(x, 1)), 0)],
        [Case(lambda x: tf.reduce_mean(x * x, 0) - tf.square(tf.reduce_mean(x, 1)), CUBE)],
    ),
    "RecognizeLogSoftmax": ([log_softmax], [lambda x: tf.sin(log_softmax(x)), lambda x: log_softmax(x, 0)]),
    "AddAttentionMask": (
        [Case(lambda x: tf.nn.softmax(tf.where(x > 1, x @ x, tf.float32.min)), CUBE)],
        [
            Case(lambda x: tf.nn.softmax(tf.where(x > 1, x @ x, -10.0)), CUBE),
            lambda x: tf.nn.softmax(tf.where(x > 0, tf.math.log(x), tf.float32.min)),
        ],
    ),
    "RecognizeSoftmax": (
        [lambda x: softmax(x, -1)],
        [lambda x: softmax(x, 0), lambda x: softmax(x, -1, is_stable=False)],
    ),
    "RecognizeL2Normalization": (
        [lambda x: tf.math.l2_normalize(x, 1)],
        [lambda x: tf.math.l2_normalize(x, 0), Case(lambda x: tf.math.l2_normalize(x, 1, 1e-8), ROWS * 1e-5)],
    ),
    "CenterBeforeScaling": (
        [layer_norm],
        [lambda x: tf.nn.batch_normalization(x, tf.reduce_mean(x, 0), VECTOR, VECTOR, VECTOR, 1e-3)],
    ),
    "ApplyGainLast": ([layer_norm], [lambda x: layer_norm(x, 0)]),
    "RecognizeDepthwise": (
        [Case(lambda x: conv(x, filters=floats(3, 3, 1, 8)), IMAGE)],
        [Case(lambda x: conv(x, filters=floats(3, 3, 2, 8)), IMAGE)],
    ),
    "FuseDilation": (
        [
            Case(lambda x: between_blocks(x, [[0, 0], [0, 1]]), IMAGE),
            Case(
                lambda x: tf.nn.atrous_conv2d(x, FILTER, 3, "SAME"),
                IMAGE,
                {"shapes": [[None, None, None, 4]], "more": [[floats(1, 7, 5, 4)]]},
            ),
            Case(lambda x: tf.nn.convolution(x, FILTER[0], padding="VALID", dilations=2), floats(2, 9, 4)),
        ],
        [
            Case(lambda x: between_blocks(x, [[3, 0], [0, 0]]), IMAGE),
            Case(lambda x: between_blocks(x, [[0, 0], [0, 0]], "SAME"), IMAGE),
        ],
    ),
    "RecognizeUpsampling": (
        [
            Case(lambda x: tf.repeat(tf.repeat(x, 3, 1), 2, 2), IMAGE, ANY_BATCH),
            Case(lambda x: tf.repeat(tf.repeat(x, 2, 2), 2, 1), IMAGE, ANY_SIZE),
            Case(lambda x: tf.reshape(tf.stack([tf.stack([x] * 2, 3)] * 3, 2), [2, 12, 8, 4]), IMAGE),
            Case(lambda x: tf.reshape(tf.tile(x[:, :, None, :, None], [1, 1, 2, 1, 2, 1]), [2, 8, 8, 4]), IMAGE),
        ],
        [
            Case(lambda x: tf.reshape(tf.stack([tf.stack([x] * 2, 2)] * 2, 2), [2, 8, 8, 4]), IMAGE),
            Case(lambda x: tf.reshape(tf.tile(x[:, None, :, None], [1, 2, 1, 2, 1, 1]), [2, 8, 8, 4]), IMAGE),
        ],
    ),
    "FuseIntoPrecedingLayer": (
        [Case(lambda x: (1 - conv(x) * VECTOR) / VECTOR + 2, IMAGE)],
        [
            Case(lambda x: conv(x) * VECTOR[:, None], IMAGE),
            Case(lambda x: tf.nn.relu(conv(x)) * -VECTOR, IMAGE),
            lambda x: (y := x @ MATRIX, y + VECTOR),
            lambda x: x @ MATRIX[:, :1] + VECTOR,
            lambda x: VECTOR / (x @ MATRIX),
            Case(lambda x: (x @ BIG * 2, -x @ BIG * 3), floats(1, 32)),
        ],
    ),
    "FuseThroughReshape": (
        [
            Case(
                lambda x: (tf.einsum("abc,cde->abde", x, floats(4, 2, 3)) + floats(2, 3)) * floats(2, 1),
                IMAGE[0],
                ANY_LENGTH,
            ),
            lambda x: tf.reshape(x @ MATRIX, [6, 2]) + floats(2),
        ],
        [
            lambda x: tf.reshape(x @ MATRIX, [4, 3]) + floats(3),
            lambda x: tf.reshape(x @ MATRIX, [3, 2, 2]) + floats(3, 1, 1),
        ],
    ),
    "FuseBiasThroughSum": (
        [lambda x: x @ MATRIX + tf.sin(x) + VECTOR],
        [lambda x: x @ MATRIX[:, :1] + tf.sin(x) + VECTOR],
    ),
    "FuseScaleThroughProduct": (
        [lambda x: attention(x) / 3],
        [lambda x: attention(x) * floats(3), lambda x: (y := attention(x), y / 3)],
    ),
    "FuseIntoFollowingLayers": (
        [
            lambda x: (y := layer_norm(x), tf.tanh(y @ MATRIX) + y @ MATRIX.T)[1],
            Case(lambda x: conv((x - VECTOR / 2) * (VECTOR + 2), "VALID"), IMAGE),
        ],
        [
            Case(lambda x: conv(x + VECTOR), IMAGE),
            Case(lambda x: (x - 1e6) @ MATRIX, ROWS + np.float32(1e6)),
            lambda x: (y := x * VECTOR, y @ MATRIX),
            lambda x: (x * floats(3, 1)) @ MATRIX,
            lambda x: (x * np.float32([1, 10, 100, 1000])) @ MATRIX,
        ],
    ),
    "FuseIntoFollowingFloatLayers": (
        [lambda x: (tf.nn.relu(x @ MATRIX) * np.float32([1, 3, 9, 27]) + 2) @ MATRIX.T],
        [lambda x: (x * np.float32([1, 3, 9, 27]) + 2) @ MATRIX.T],
    ),
    "FuseActivation": (
        [lambda x: tf.nn.relu6(x @ MATRIX * 3), lambda x: tf.nn.relu(x + tf.sin(x))],
        [lambda x: (y := x @ MATRIX, tf.nn.relu(y)), lambda x: tf.tanh(x + tf.sin(x))],
    ),
    "FusePadding": (
        [
            Case(lambda x: conv(pad(x, 1, 1), "VALID"), IMAGE),
            Case(lambda x: conv(pad(x, 0, 1), "VALID", strides=2), IMAGE),
        ],
        [
            Case(lambda x: conv(pad(x, 1, 1), "VALID", strides=2), IMAGE),
            Case(lambda x: conv(pad(x, 2, 0), "VALID"), IMAGE),
            Case(lambda x: conv(pad(x, 1, 1, 0.5), "VALID"), IMAGE),
            Case(lambda x: tf.nn.max_pool2d(pad(x - 3, 1, 1), 3, 1, "VALID"), IMAGE),
        ],
    ),
    "InlineTakenBranch": (
        [lambda x: tf.cond(tf.reduce_sum(tf.exp(tf.constant(floats(64, 64)))) > 0, lambda: tf.sin(x), lambda: -x)],
        [lambda x: tf.cond(x[0, 0] > 0, lambda: tf.sin(x), lambda: -x)],
    ),
    "TrimBranches": (
        [lambda x: tf.cond(x[0, 0] > 0, lambda: (tf.sin(x), x), lambda: (-x, x))],
        [lambda x: tf.cond(x[0, 0] > 0, lambda: (tf.sin(x), x), lambda: (x, -x))],
    ),
    "MergeTwinVariables": (
        [lambda x: loop(lambda a, b: (a * 2, b * 2), x, x)],
        [lambda x: loop(lambda a, b: (a * 2, b * 3), x, x)],
    ),
    "BypassFixedVariables": (
        [lambda x: loop(lambda a, b: (a + b, b * 1), x, tf.constant(ROWS))],
        [lambda x: loop(lambda a, b: (a + b, b * 2), x, tf.constant(ROWS))],
    ),
    "RemoveUnusedVariables": (
        [lambda x: loop(lambda a, b: (tf.where(True, tf.sin(a), b), b * 2), x, -x)[0]],
        [lambda x: loop(lambda a, b: (a + b, b * 2), x, -x)[0]],
    ),
    "HoistInvariants": (
        [lambda x: loop(lambda a: [a + tf.sin(x)], x)],
        [lambda x: loop(lambda a: [x + tf.sin(a)], x)],
    ),
    "HoistInputProjection": (
        [Case(lambda x: tf.scan(lambda state, row: tf.tanh(row @ MATRIX + state), x, x[0]), IMAGE[0])],
        [Case(lambda x: tf.scan(lambda state, row: tf.tanh((row + state) @ MATRIX), x, x[0]), IMAGE[0])],
    ),
    "SeparateInputWeights": (
        [Case(lambda x: tf.scan(lambda state, row: tf.concat([row, state], 1) @ floats(8, 4), x, x[0]), IMAGE[0])],
        [Case(lambda x: tf.scan(lambda state, row: tf.concat([row, state], 0)[:4] @ MATRIX, x, x[0]), IMAGE[0])],
    ),
    "MergeSiblingLayers": (
        [lambda x: tf.sigmoid(dense(x, 1)) * tf.tanh(dense(x, 2)) + dense(x, 3)],
        [
            lambda x: (dense(x, 1), dense(x, 2), dense(x, 3, 5)),
            lambda x: (dense(x, 1), dense(x, 2), tf.nn.relu(dense(x, 3))),
        ],
    ),
    "SliceWithUnitStrides": (
        [Case(interior(lambda x: x[:, -1, ..., None, 1:-1]), IMAGE, ANY_BATCH)],
        [interior(lambda x: x[:, ::2]), Case(interior(lambda x: x[-1]), IMAGE, ANY_BATCH)],
    ),
    "BoundEachAxis": ([Case(lambda x: x[..., ::2, :], IMAGE)], [Case(lambda x: x[:, ::2, :, :], IMAGE)]),
    "KeepSliceStatic": (
        [Case(lambda x: tf.slice(x, [0, 1, 1, 0], [-1, 2, 2, -1]), IMAGE, ANY_BATCH)],
        [Case(lambda x: tf.slice(x, [1, 0, 0, 0], [-1] * 4), IMAGE, ANY_BATCH)],
    ),
    "SliceInsteadOfSplit": (
        [Case(interior(lambda x: tf.split(x, [1, -1], 3)), IMAGE, ANY_BATCH)],
        [Case(interior(lambda x: tf.split(x, [1, -1], 0)), IMAGE, ANY_BATCH)],
    ),
    "ConcatenateInsteadOfPack": (
        [interior(lambda x: tf.stack([x, -x], 1))],
        [interior(lambda x: tf.stack([x, -x], 2))],
    ),
    "MultiplyInsteadOfBroadcast": (
        [lambda x: tf.nn.softmax(tf.broadcast_to(tf.sin(x)[:, None], [3, 2, 4]))],
        [lambda x: tf.broadcast_to(tf.sin(x), [2, 3, 4])],
    ),
    "DoubleThroughDepth": (
        [Case(interior(lambda x: tf.image.resize(x, [8, 8], "nearest")), IMAGE, ANY_BATCH)],
        [Case(interior(lambda x: raw.ResizeNearestNeighbor(images=x, size=[8, 8], align_corners=True)), IMAGE)],
    ),
    "ConvolveThenSpread": (
        [
            Case(lambda x, window=window: deconv(x, *window), IMAGE, settings)
            for settings in (ANY_BATCH, ANY_SIZE)
            for window in [(2, 2), (3, 2), (4, 2), (5, 3), (3, 1), (1, 2), (3, 2, "VALID"), (4, 3, "VALID")]
        ],
        [Case(lambda x: deconv(x, 2, 2), IMAGE)],
    ),
}


def run(case):
    function, x, settings = case if isinstance(case, Case) else Case(case)
    return check(function, x, **settings)


@pytest.mark.parametrize("rule", RULES)
def test_fires(rule, golden):
    texts = []
    for number, case in enumerate(RULES[rule][0]):
        converted = run(case)
        assert converted.applied[rule], f"case {number}\n{converted.text}"
        texts.append(converted.text.partition("\n")[2])
    golden(f"rules/{rule}", "\n".join(texts))


@pytest.mark.parametrize("rule", RULES)
def test_leaves_look_alikes(rule):
    for number, case in enumerate(RULES[rule][1]):
        converted = run(case)
        assert not converted.applied[rule], f"case {number}\n{converted.text}"


def test_every_rule_is_listed():
    rules = [
        *optimize.SIMPLIFY,
        *optimize.RECOGNIZE,
        *optimize.FUSE,
        *optimize.FUSE_IN_FLOAT,
        *forms.RULES,
        *phase.RULES,
    ]
    assert {rule.name for rule in rules} <= set(RULES)


def test_adding_and_subtracting_a_huge_number_still_rounds():
    magic = np.float32(1.5 * 2**23)
    check(lambda x: x @ np.eye(4, dtype=np.float32) + magic - magic, ROWS)
