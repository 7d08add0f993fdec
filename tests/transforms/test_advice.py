"""A refusal offers only what works."""

import pytest
import tensorflow as tf

import toco_py
from tests.support import convert, floats, refusal, v1

X = floats(3, 3)


def as_text(x):
    return tf.as_string(x)


def test_flex_is_offered_for_an_op_that_phones_have():
    assert refusal(as_text, X).endswith("keep those nodes with --flex-ops or --custom-ops")


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda x: tf.linalg.svd(x)[0], {}),
        (lambda x: (as_text(x), tf.linalg.svd(x)[0]), {}),
        (lambda x: tf.math.igamma(x, x), {"target": "micro"}),
        (lambda x: (as_text(x), tf.linalg.svd(x + v1.placeholder(tf.float32, [3, 3]))[0]), {}),
    ],
    ids=["not on the allowlist", "one of two is not", "no delegate", "another problem"],
)
def test_flex_is_not_offered_where_it_would_not_help(function, options):
    assert "--flex-ops" not in refusal(function, X, **options)


@pytest.mark.parametrize("flex_ops", [False, True])
def test_nothing_is_offered_for_an_op_that_cannot_be_kept(flex_ops):
    def function(x):
        return tf.data.Dataset.from_tensors(x).get_single_element()

    assert "-ops" not in refusal(function, X, flex_ops=flex_ops)


def test_outputs_are_listed_before_regularizers():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [1, 3], name="image_tensor")
        for layer in range(30):
            weights = tf.constant(X)
            tf.nn.l2_loss(weights, name=f"BoxPredictor_{layer}/weights/Regularizer/l2_regularizer")
            x = x @ weights
        tf.identity(x, name="detection_boxes")
    with pytest.raises(toco_py.ConversionError, match="The candidates are 'detection_boxes', 'BoxPredictor_0"):
        convert(graph)
