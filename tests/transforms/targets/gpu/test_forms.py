"""What the accelerator lacks, or takes and gets wrong, runs on it wholly and rightly."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, check, check_saved_model, convert, floats, ints, trace
from tests.transforms.targets.gpu.running import check_on_gpu, require_driver
from toco_py.runtimes.gpu import GpuSession


def test_slices():
    def model(x, index):
        return [
            x[..., ::2, 1:],
            x[0, None, -1],
            x[:, ::-1, :, 4:0:-2],
            tf.reverse(x, [1, 3]),
            x[0, 0, 0][1:4],
            x[:, index],
            tf.slice(x, [0, 0, -index, 0], [2, 3, 2, 5]),
            tf.split(x, [2, 3], 3),
            tf.unstack(x, axis=1),
            tf.concat(tf.split(x, 2, 2)[::-1], 2),
            x[:1][::-1, :, ::2],
        ]

    check_on_gpu(model, floats(2, 3, 4, 5), np.int32(-2))


def test_joins_and_borders():
    def model(x, n):
        return [
            tf.stack([x, x + 1], -1),
            tf.broadcast_to(x[:, :1], [2, 2, 3, 5]),
            tf.fill([2, 3], x[0, 0, 0]),
            tf.pad(x, [(1, 0), (0, 2), (1, 1)], constant_values=3),
            tf.pad(x, [(0, 0), (2, 1), (1, 3)], "SYMMETRIC"),
            tf.pad(n, [(1, 0), (0, 2)], constant_values=7),
            tf.tile(n > 0, [1, 2]),
            tf.space_to_batch(x, [2], [[1, 0]]),
            tf.batch_to_space(x, [2], [[1, 2]]),
        ]

    check_on_gpu(model, floats(2, 3, 5), ints(2, 3))


def test_indexing():
    def model(x, ids):
        return [
            tf.gather(floats(3, 6, seed=1), ids),
            tf.gather(x, ids, axis=2, batch_dims=1),
            tf.gather_nd(x, ids[:, :2] % 2),
            tf.one_hot(ids, 5, axis=1),
            tf.math.unsorted_segment_sum(x, ids, 4),
            tf.tensor_scatter_nd_update(x, ids[:1, :1] % 2, x[:1] * 2),
            tf.reverse_sequence(x, ids[:, 0] + 1, seq_axis=1),
            tf.linalg.set_diag(x, x[..., 0] + 1),
            tf.TensorArray(tf.float32, 2).unstack(x).write(ids[0, 0] % 2, x[0] * 3).stack(),
        ]

    check_on_gpu(model, floats(2, 3, 5), ints(2, 3, low=0, high=3))


def test_more_than_four_axes():
    def model(x):
        blocks = tf.reshape(x, [2, 2, 3, 2, 2, 3])
        results = [
            tf.transpose(blocks, [0, 1, 3, 2, 4, 5]),
            tf.transpose(blocks, [5, 3, 1, 4, 2, 0]),
            tf.nn.softmax(blocks + floats(2, 2, 3, seed=1)),
            blocks * blocks[:1, :, :1, :, :1][..., :1],
            tf.reduce_max(blocks, [0, 2, 4]),
            blocks[:, 1:, ::2, :, 1:],
            tf.pad(blocks, [(0, 1), (0, 0), (1, 0), (0, 0), (0, 0), (0, 1)]),
            tf.tile(blocks, [1, 2, 1, 1, 2, 1]),
            tf.matmul(blocks, blocks[:1], transpose_b=True),
            tf.nn.conv3d(tf.reshape(x, [1, 4, 3, 4, 3]), floats(3, 2, 2, 3, 2), [1, 2, 1, 1, 1], "SAME"),
        ]
        return [tf.reshape(y, [-1]) for y in results]

    check_on_gpu(model, floats(2, 72))


def test_operands():
    def model(x, n):
        return [
            x + floats(4, 1),
            floats(2, 4, 3, seed=1) - x,
            x[0] * floats(3, seed=1),
            x[0, 0] - x,
            tf.math.squared_difference(x, tf.identity(x)),
            ints(4, 3, seed=1) - n,
            n + (2**24 + 1),
            tf.where(x[0] > 0, x[:, :1], floats(2, 4, 3, seed=2)),
            tf.cast(tf.cast(n * 100, tf.int8), tf.int32),
        ]

    check_on_gpu(model, floats(4, 3), ints(4, 3))


def test_arithmetic():
    def model(x, n):
        return [
            tf.nn.log_softmax(x),
            tf.nn.softmax(x[0, 0]),
            tf.nn.l2_normalize(x, -1),
            tf.nn.selu(x),
            tf.nn.lrn(x[None], 1),
            x**5,
            tf.pow(tf.round(x), tf.cast(tf.abs(n), tf.float32)),
            tf.argmax(x - 9, -1, tf.int32),
            tf.argmin(n, -1, tf.int32),
            tf.cumsum(x, 1, exclusive=True, reverse=True),
            tf.cumsum(x, 0),
            tf.cumsum(n, 1),
            tf.reduce_min(tf.abs(x) + tf.sigmoid(x), -1),
        ]

    check_on_gpu(model, floats(2, 3, 5), ints(3, 5, low=-3, high=4))


def test_layers():
    def model(x, w):
        bordered = lambda value: tf.pad(x + value, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=value)
        return [
            tf.matmul(x, x, transpose_b=True),
            tf.matmul(floats(4, 3, seed=1), x),
            tf.matmul(x, w[0]),
            tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
            tf.nn.depthwise_conv2d(x, floats(1, 1, 5, 2), [1] * 4, "SAME"),
            tf.nn.relu(tf.nn.conv2d_transpose(x, floats(3, 3, 2, 5), [1, 6, 6, 2], 2)),
            tf.nn.conv2d(bordered(2.0), floats(2, 2, 5, 2), 1, "VALID"),
            tf.nn.max_pool2d(bordered(0.0), 2, 1, "VALID"),
            tf.math.log(tf.abs(x) + 1) @ floats(5, 2),
            tf.reduce_sum(x / (tf.abs(x) + 1), -1),
        ]

    check_on_gpu(model, floats(1, 3, 3, 5), floats(3, 3, 5, 2))


def scan(x):
    return tf.scan(lambda state, row: tf.tanh(state @ floats(4, 4) + row), x)


def test_short_loops_are_unrolled():
    check_on_gpu(lambda x: [scan(x), tf.map_fn(scan, tf.reshape(x, [2, 3, 2, 4]))], floats(6, 2, 4))


def test_the_rows_of_an_unrolled_loop_are_joined_once():
    operators = check(scan, floats(40, 2, 4), target="gpu").operators
    assert operators["CONCATENATION"] == 1 and not {"WHILE", "DYNAMIC_UPDATE_SLICE"} & set(operators)


def test_a_long_loop_stays():
    assert "WHILE" in check(lambda x: scan(x * 0.1), floats(1100, 1, 4), target="gpu", tolerance=1e-3).operators


def test_the_body_of_a_loop_that_stays_is_right():
    def model(x, steps):
        step = lambda at, rows: (at + 1, rows.write(at, tf.tanh(x[at])))
        start = tf.TensorArray(tf.float32, 4).unstack(x)
        return tf.while_loop(lambda at, _: at < steps, step, (0, start))[1].stack()

    gpu = check_on_gpu(model, floats(4, 2, 3), np.int32(3), whole=False)
    assert any("WHILE" in refusal for refusal in gpu.delegation.refusals)


def test_ranking_stays_on_the_cpu():
    check_on_gpu(lambda x: tf.math.top_k(tf.tanh(x), 3), floats(2, 17), whole=False)


def positions(ids):
    is_word = tf.cast(tf.not_equal(ids, 1), tf.int64)
    places = tf.cumsum(is_word, 1) * is_word + 1
    return tf.gather(floats(9, 4), ids) + tf.gather(floats(8, 4), places)


def test_int64_is_cast_once_at_the_start():
    model = lambda ids, mask: positions(ids) * tf.cast(mask[..., None], tf.float32)
    converted = check(model, ints(1, 6, low=0, high=9, dtype=np.int64), ints(1, 6, dtype=np.int64), target="gpu")
    assert converted.text.count("int64") == 2  # the inputs


@pytest.mark.parametrize("function", [lambda x: x * 3, lambda x: tf.gather(floats(7), x % 7), lambda x: x > 5])
def test_int64_of_unknown_range_keeps_its_bits(function):
    check(function, np.array([2**40 + 3, 2**32, 1]), target="gpu")


def test_narrowing_on_request_includes_the_interface():
    graph, _, _ = trace(lambda ids: tf.argmax(positions(ids * 1 + 2), -1), [ints(1, 6, dtype=np.int64)])
    converted = convert(graph, inputs=["in0"], outputs=["out0"], target="gpu", narrow_64_bit=True)
    assert "int64" not in converted.text and converted.result.notes[0].startswith("GPU:       all")


def test_results_that_are_also_read_are_not_fused_away():
    def model(x):
        convolved = tf.nn.conv2d(x, floats(1, 1, 2, 3), 1, "SAME")
        return convolved, convolved + floats(3, seed=1), x @ floats(2, 1) + floats(3, seed=2)

    check_on_gpu(model, floats(1, 2, 2, 2))


def test_nan_is_found():
    check_on_gpu(tf.math.is_nan, np.array([[1, np.nan, np.inf]], np.float32))


def test_state_and_an_output_that_is_an_input(tmp_path):
    counter = tf.Module()
    counter.calls = tf.Variable(5)
    step = tf.function(lambda x: {"x": x, "y": tf.tanh(x) * tf.cast(counter.calls.assign_add(1), tf.float32)})
    tf.saved_model.save(counter, str(tmp_path), step.get_concrete_function(tf.TensorSpec([3], name="x")))
    x = floats(3)
    converted = check_saved_model(tmp_path, [{"x": x}] * 2, target="gpu")
    require_driver()
    gpu = GpuSession(converted.contents, in_float32=True)
    for calls in (6, 7):
        results = gpu.run_signature("serving_default", {"x": x})
        assert_close(results["x"], x)
        assert_close(results["y"], np.tanh(x) * np.float32(calls))
