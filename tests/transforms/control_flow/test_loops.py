import re

import numpy as np
import pytest
import tensorflow as tf

from tests.support import BOTH_CONTROL_FLOWS, check, floats, v1

X = floats(2, 3)
W = floats(3, 3, low=-0.5, high=0.5)
ANY_ROWS = (tf.TensorShape([]), tf.TensorShape([None, 3]))


def repeat(count, body, *values, **settings):
    return tf.while_loop(lambda i, *_: i < count, lambda i, *xs: (i + 1, *body(i, *xs)), (0, *values), **settings)[1:]


def check_trips(function, x=X, trips=(3, 0, 1, 4), **settings):
    first, *more = ([x, np.int32(count)] for count in trips)
    return check(function, *first, more=more, **settings)


def body_of(converted):
    return converted.text.partition("\ngraph 2(")[2].partition("\ngraph")[0]


@BOTH_CONTROL_FLOWS
def test_variables_that_swap(v1_control_flow):
    check_trips(lambda x, n: repeat(n, lambda i, a, b, c: (b, a, a + c), x, x * 2, -x), v1_control_flow=v1_control_flow)


@BOTH_CONTROL_FLOWS
def test_loops_and_conds_nest(v1_control_flow):
    def model(x, n):
        def step(i, y):
            (inner,) = repeat(i, lambda j, z: [tf.cond(j % 2 > 0, lambda: z + x, lambda: z * 0.5)], y)
            return [tf.cond(i > 1, lambda: repeat(2, lambda j, z: [tf.sin(z)], inner)[0], lambda: inner + 1)]

        return repeat(n, step, x)

    check_trips(model, v1_control_flow=v1_control_flow)


def test_frames_are_found_by_dataflow_not_by_name():
    def model(x, n):
        with tf.Graph().as_default() as part:
            count, start = v1.placeholder(tf.int32, [], "n"), v1.placeholder(tf.float32, [2, 3], "x")
            tf.identity(repeat(count, lambda i, y: [y - 3], *repeat(count, lambda i, y: [y * 2], start))[0], "y")
        graph_def = part.as_graph_def()
        numbers = {node.name: f"node{number}" for number, node in enumerate(graph_def.node) if len(node.name) > 1}
        for node in graph_def.node:
            node.attr.pop("_class", None)
            node.name = numbers.get(node.name, node.name)
            node.input[:] = [re.sub(r"[^^:]+", lambda m: numbers.get(m[0], m[0]), name, count=1) for name in node.input]
        return tf.import_graph_def(graph_def, {"x": x, "n": n}, ["y:0"])

    assert check_trips(model, v1_control_flow=True).operators["WHILE"] == 2


@BOTH_CONTROL_FLOWS
@pytest.mark.parametrize("rows", [0, 1, 2])
def test_a_variable_that_grows(v1_control_flow, rows):
    def model(x, n):
        return repeat(n, lambda i, y: [tf.concat([y, x[:1]], 0)], x[:rows], shape_invariants=ANY_ROWS)

    check_trips(model, v1_control_flow=v1_control_flow)


def test_a_variable_that_shrinks_to_nothing():
    check_trips(lambda x, n: repeat(n, lambda i, y: [y[1:]], x[:1], shape_invariants=ANY_ROWS), trips=(1, 0))


@BOTH_CONTROL_FLOWS
def test_invariant_work_leaves_nested_loops(v1_control_flow, golden):
    def model(x, n):
        return repeat(n, lambda i, y: repeat(n, lambda j, z: [z + tf.tanh(x @ W)], y), x)

    converted = check_trips(model, v1_control_flow=v1_control_flow)
    assert "Tanh" in converted.text.partition("\ngraph 1")[0]
    assert converted.operators["TANH"] == converted.operators["FULLY_CONNECTED"] == 1
    golden(f"control_flow/hoisting_{'tf1' if v1_control_flow else 'tf2'}", converted.text)


@pytest.mark.parametrize("failing", [lambda x, n: tf.gather(x, 9 - 3 * n), lambda x, n: tf.cast(6 // n, tf.float32)])
def test_what_can_fail_stays_in_a_loop_that_may_never_run(failing):
    converted = check_trips(lambda x, n: repeat(n, lambda i, y: [y + failing(x, n)], x), trips=(3, 0))
    assert "Gather" in body_of(converted) or "FloorDiv" in body_of(converted)


def test_what_can_fail_leaves_a_loop_that_surely_runs():
    converted = check_trips(lambda x, n: repeat(3, lambda i, y: [y + tf.gather(x, n)], x), trips=(1, 0))
    assert "Add" in body_of(converted)
    assert "Gather" not in body_of(converted)


def test_unused_variables_go_even_without_a_kernel():
    def model(x, n):
        return repeat(n, lambda i, y, z: [y + 1, tf.linalg.svd(z)[1]], x, W)[0]

    assert check_trips(model).operators == {"WHILE": 1, "LESS": 1, "ADD": 2}


def test_variables_that_only_look_like_twins_stay_apart():
    check_trips(lambda x, n: repeat(n, lambda i, a, b, c: (a + b, b + b, c + a), x, x, x))
    check_trips(lambda x, n: repeat(n, lambda i, a, b: (a * 2, b * 2), x, x + 1))
    check_trips(lambda x, n: repeat(n, lambda i, a, b: (a - b, b - a * 0.5), x, x))


def test_constants_are_stored_once():
    weights = floats(64, 64, low=-0.1, high=0.1)

    def model(x, n):
        return repeat(n, lambda i, y: [tf.tanh(y @ weights)], x @ weights)

    assert check_trips(model, floats(1, 64)).result.size < 1.2 * weights.nbytes


def test_a_layer_on_rows_that_are_not_in_sequence_stays_inside():
    def model(x, n):
        return repeat(n, lambda i, y: [y + tf.gather(x[:, None], i * i % 2) @ W], x[:1])

    assert not check_trips(model).applied["HoistInputProjection"]
