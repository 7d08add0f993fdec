import pytest
import tensorflow as tf

from tests.support import check, floats

IMAGE = floats(1, 4, 6, 2)
ANY_SIZE = {"shapes": [[None, None, None, 2]], "more": [[floats(2, 5, 3, 2)]]}


@pytest.mark.parametrize("settings", [{}, ANY_SIZE])
@pytest.mark.parametrize("convolve", [tf.nn.conv2d, tf.nn.depthwise_conv2d])
def test_a_window_narrower_than_its_stride(convolve, settings):
    assert check(lambda x: convolve(x, floats(1, 3, 2, 2), [1, 2, 2, 1], "SAME"), IMAGE, **settings).applied[
        "PadExplicitly"
    ]


def test_an_ordinary_window_keeps_its_border():
    assert check(lambda x: tf.nn.conv2d(x, floats(3, 3, 2, 2), 2, "SAME"), IMAGE).operators == {"CONV_2D": 1}


@pytest.mark.parametrize(("bound", "is_mirrored"), [(1.0, True), (-1.0, False)])
def test_a_bound_after_a_pool(bound, is_mirrored):
    def model(x):
        return tf.maximum(tf.nn.max_pool2d(x, 2, 1, "SAME"), bound), tf.minimum(
            tf.nn.avg_pool2d(x, 2, 1, "SAME"), -bound
        )

    assert check(model, IMAGE).applied["BoundTheNegative"] == 2 * is_mirrored


@pytest.mark.parametrize("divisor", [48, 47])
def test_a_sum_that_is_a_mean_only_for_a_batch_of_one(divisor):
    converted = check(
        lambda x: tf.reduce_sum(x) / divisor, IMAGE, shapes=[[None, 4, 6, 2]], more=[[floats(3, 4, 6, 2)]]
    )
    assert converted.applied["ScaleBeforeSumming"] == (divisor == 48)


@pytest.mark.parametrize("shape", [[None, None, 3], [None, 4, 3], [2, 4, 3]], ids=str)
@pytest.mark.parametrize(
    "empty",
    [
        lambda x: x[:, :0],
        lambda x: x[:, 2:0],
        lambda x: x[:, -3:0],
        lambda x: x[..., :0, :],
        lambda x: x[:, :-4],
        lambda x: x[:, 4:],
        lambda x: x[:, 2:2],
        lambda x: tf.slice(x, [0, 0, 0], [-1, 0, -1]),
        lambda x: tf.split(x, [0, -1], 1)[0],
    ],
)
def test_an_empty_slice_stays_empty(empty, shape):
    def use(x):
        nothing = empty(tf.sin(x))
        return tf.concat([nothing, x], 1), tf.reduce_sum(nothing, 1)

    check(use, floats(2, 4, 3), shapes=[shape])
