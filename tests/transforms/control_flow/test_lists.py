import numpy as np
import pytest
import tensorflow as tf

from tests.support import BOTH_CONTROL_FLOWS, check, floats, ints, refusal
from toco_py.transforms.targets.litert import windows

X = floats(4, 3)
raw = tf.raw_ops


def fill(array, count, item):
    return tf.while_loop(lambda i, _: i < count, lambda i, a: (i + 1, a.write(i, item(i))), (0, array))[1]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_ROWS", (2, 6))


@BOTH_CONTROL_FLOWS
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_of_any_length_and_batch(v1_control_flow, reverse, small_windows):
    def model(x):
        return tf.scan(lambda total, row: total * 0.5 + row, x, tf.zeros_like(x[0]), reverse=reverse)

    runs = [[floats(length, batch, 2)] for length, batch in [(1, 1), (2, 3), (6, 1), (7, 2), (25, 2)]]
    converted = check(model, floats(5, 2, 2), shapes=[[None, None, 2]], more=runs, v1_control_flow=v1_control_flow)
    assert converted.operators["WHILE"] == 3


def test_a_long_list_is_written_through_a_short_window():
    converted = check(lambda x: tf.map_fn(tf.sin, x), floats(3000, 8))
    assert "float32[32,1,1,8] = DynamicUpdateSlice" in converted.text.rpartition("\ngraph")[2]


def test_a_short_list_needs_no_window():
    assert check(lambda x: tf.map_fn(tf.sin, x), X).operators["WHILE"] == 1


def test_a_list_that_the_loop_reads_gets_no_window(small_windows):
    def model(x):
        array = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).write(0, x[0])
        step = lambda i, a: (i + 1, a.write(i, a.read(i // 2) + x[i]))
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (1, array))[1].stack()

    assert check(model, floats(15, 3), shapes=[[None, 3]]).operators["WHILE"] == 1


@BOTH_CONTROL_FLOWS
def test_a_list_that_grows(v1_control_flow, small_windows):
    def model(x, n):
        array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
        array = fill(array, n, lambda i: x[0] * tf.cast(i, tf.float32))
        return array.stack(), array.size()

    runs = [[X, np.int32(count)] for count in (0, 1, 2, 6, 7, 20)]
    assert check(model, X, np.int32(3), more=runs, v1_control_flow=v1_control_flow).operators["WHILE"] == 3


@BOTH_CONTROL_FLOWS
def test_elements_of_different_lengths(v1_control_flow):
    def model(x):
        array = tf.TensorArray(tf.float32, 4, infer_shape=False, clear_after_read=False)
        array = fill(array, 4, lambda i: x[: (i * 3) % 4])
        return array.concat(), array.read(1), array.read(3)

    check(model, X, v1_control_flow=v1_control_flow)


@BOTH_CONTROL_FLOWS
def test_elements_whose_shape_depends_on_the_data(v1_control_flow):
    def model(x, n):
        return fill(tf.TensorArray(tf.float32, 3), 3, lambda i: tf.zeros([n + i // 9, 2]) + x[i, 0]).stack()

    check(model, X, np.int32(2), more=[[X, np.int32(5)], [X, np.int32(1)]], v1_control_flow=v1_control_flow)


@BOTH_CONTROL_FLOWS
def test_a_list_written_in_branches(v1_control_flow):
    def model(x):
        def step(i, array):
            return i + 1, tf.cond(x[i, 0] > 0, lambda: array.write(i, x[i]), lambda: array.write(i, -x[i]))

        return tf.while_loop(lambda i, _: i < 4, step, (0, tf.TensorArray(tf.float32, 4)))[1].stack()

    check(model, X, more=[[-X]], v1_control_flow=v1_control_flow)


@BOTH_CONTROL_FLOWS
def test_scatter_gather_and_split(v1_control_flow):
    def model(x, order):
        scattered = tf.TensorArray(tf.float32, 4, clear_after_read=False).scatter(order, x)
        pieces = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False).split(x, [1, 3])
        even = tf.TensorArray(tf.float32, 2).split(x, [2, 2])
        return scattered.stack(), scattered.gather(order[:2]), pieces.read(1), pieces.concat(), even.stack()

    check(model, X, np.int32([2, 0, 3, 1]), v1_control_flow=v1_control_flow)


def test_push_pop_and_resize():
    def model(x):
        items = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.int32)
        for row in tf.unstack(x):
            items = raw.TensorListPushBack(input_handle=items, tensor=row)
        items, last = raw.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=tf.int32)
        lists = [items, *(raw.TensorListResize(input_handle=items, size=size) for size in (1, 5))]
        stacks = [raw.TensorListStack(input_handle=each, element_shape=[2], element_dtype=tf.int32) for each in lists]
        return last, raw.TensorListLength(input_handle=items), *stacks

    check(model, ints(4, 2))


def test_elements_of_different_ranks_are_refused():
    def model(x):
        return tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, x).write(1, x[0]).read(1)

    assert "differ in rank" in refusal(model, X)


def test_rarer_list_ops():
    def model(x, order):
        floats_of = {"element_dtype": tf.float32}
        first = raw.TensorListScatter(tensor=x, indices=order, element_shape=[3])
        longer = raw.TensorListScatterV2(tensor=x, indices=order, element_shape=[3], num_elements=6)
        changed = raw.TensorListScatterIntoExistingList(input_handle=longer, tensor=-x[:2], indices=[5, 1])
        stacks = [raw.TensorListStack(input_handle=each, element_shape=[3], **floats_of) for each in (first, changed)]
        joined = raw.TensorListConcat(input_handle=first, element_shape=[3], **floats_of)
        return *stacks, *joined, raw.TensorListElementShape(input_handle=first, shape_type=tf.int32)

    check(model, X, np.int32([2, 0, 3, 1]))


def test_closing_a_tensor_array():
    def model(x):
        array = tf.TensorArray(tf.float32, 4).unstack(x)
        with tf.control_dependencies([row := array.read(2)]), tf.control_dependencies([array.close()]):
            return tf.cond(row[0] > 0, lambda: row + 1, lambda: row)

    check(model, X, v1_control_flow=True)
