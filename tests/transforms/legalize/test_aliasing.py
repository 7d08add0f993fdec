import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats, ints
from tests.transforms.lower.cases import complexes


@pytest.mark.parametrize("x", [floats(4, 6), ints(4, 6), complexes(4, 6)], ids=lambda x: x.dtype.name)
def test_a_reshaped_sum_is_not_overwritten_while_it_has_readers(x):
    def function(a, b):
        shared = tf.reverse(a, [0]) * a
        scaled = tf.reverse(tf.reshape(shared, [3, 8]) * b, [1])
        return tf.reshape(scaled, [4, 6]) * shared

    check(function, x, np.resize(x, 8))


def test_nothing_is_copied_where_the_planner_is_right():
    def function(a, b):
        shared = tf.reverse(a, [0])
        return shared, tf.reshape(shared, [3, 8]) * b

    assert "SLICE" not in check(function, floats(4, 6), floats(8)).operators
