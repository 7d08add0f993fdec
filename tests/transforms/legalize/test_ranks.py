import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats
from tests.transforms.lower.cases import same_as
from toco_py import ops
from toco_py.model import Graph
from toco_py.model.array import Quantization
from toco_py.schema.dtypes import INT8, INT32
from toco_py.transforms import driver
from toco_py.transforms.legalize.ranks import merge_axes

SHAPE = (2, 3, 2, 2, 3, 2, 2, 4)
X = floats(*SHAPE)
FUNCTIONS = {
    "against a tail": lambda x: [x * x[0, 0, 0], x / x[0, 0, 0, 0], x < 0.5, tf.maximum(x, x[..., :1])],
    "alternating": lambda x: tf.where(x[:, :1, :, :1, :, :1] > 0, x[:1, :, :1, :, :1], 7.0) % 3.0,
    "reductions": lambda x: [tf.reduce_mean(x, [1, 2, 7]), tf.reduce_max(x, [1, 3, 5], keepdims=True)],
    "transposes": lambda x: [tf.transpose(x), tf.transpose(x, [0, 1, 4, 5, 2, 3, 7, 6])],
    "along an axis": lambda x: [tf.concat([x, -x], 3), tf.split(x, 3, 4), tf.nn.l2_normalize(x, -1)],
    "pads": lambda x: [tf.pad(x[0, 0], [[1, 0]] * 6, constant_values=2), tf.pad(x[0, 0], [[0, 0]] * 5 + [[0, 2]])],
    "slices": lambda x: [x[1, ::-1, None, ..., 1:, -1, ::2], tf.slice(x, [1, 0] * 4, [1, -1] * 4)],
    "products": lambda x: [tf.matmul(x, x[:1, :, :1, :, :1], transpose_b=True), tf.matmul(x, floats(4, 3))],
    "without a limit": lambda x: [tf.argmax(x[0], 2), tf.cumsum(x, 3), tf.gather(x, [1], axis=4), tf.unstack(x, 2, 2)],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("unknown", [(), (0,), (1, 4, 6)])
def test_rank_8(name, unknown):
    shapes = [[None if axis in unknown else size for axis, size in enumerate(SHAPE)]]
    check(FUNCTIONS[name], X, shapes=shapes)


def test_run_time_bounds_at_rank_6():
    check(lambda x, i: [x[:, i, :, i:], tf.pad(x, tf.fill([6, 2], -i))], X[0, 0], np.int32(-1))


def test_softmax_at_rank_8():
    same_as(tf.nn.softmax, lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 4])), SHAPE), X)


def test_equal_shapes_need_no_reshape():
    assert check(lambda a, b: a < b, X, -X).operators == {"LESS": 1}


def test_atan2_broadcasts_sizes_that_are_unknown():
    check(tf.atan2, floats(3, 1), floats(1, 4), shapes=[[None, None]] * 2, more=[(floats(2, 2), floats(2, 2, seed=1))])


def test_quantized_arrays_keep_their_scales():
    """The first legalization is of floats, so this calls the rule on integers itself."""
    graph = Graph()
    x = graph.add_input(INT8, SHAPE)
    y = graph.add(ops.Transpose(), x, graph.constant(range(7, -1, -1), INT32))
    graph.outputs = [y]
    x.quantization = y.quantization = Quantization(np.float32([0.5]), np.int64([3]))
    assert driver.run(graph, [merge_axes])
    assert all(each.output.quantization is x.quantization for each in graph)
