import numpy as np
import pytest
import tensorflow as tf

from tests.support import BOTH_CONTROL_FLOWS, check, floats, refusal, v1

X = floats(2, 3)


def check_signs(function, **settings):
    return check(function, np.abs(X), more=[[-np.abs(X)], [X]], **settings)


def positive(x):
    return tf.reduce_sum(x) > 0


@BOTH_CONTROL_FLOWS
def test_a_run_time_predicate_becomes_one_if(v1_control_flow, golden):
    def model(x):
        return tf.cond(positive(x), lambda: (y := tf.sin(x), y * 2), lambda: (x, -x))

    golden("control_flow/cond", check_signs(model, v1_control_flow=v1_control_flow).text)


@BOTH_CONTROL_FLOWS
def test_nested_and_successive_conds_on_one_predicate(v1_control_flow):
    def model(x):
        p = positive(x)
        y = tf.cond(
            p, lambda: tf.cond(x[0, 0] > 1, lambda: x + 1, lambda: x + 2), lambda: tf.cond(p, lambda: x, lambda: x * 3)
        )
        return tf.cond(p, lambda: y * x, lambda: tf.ones_like(y))

    check_signs(model, v1_control_flow=v1_control_flow)


@BOTH_CONTROL_FLOWS
def test_only_the_taken_branch_runs(v1_control_flow):
    def model(x, index):
        return tf.cond(index < 2, lambda: tf.gather(x, index), lambda: tf.zeros(3))

    check(model, X, np.int32(1), more=[[X, np.int32(99)]], v1_control_flow=v1_control_flow)


@BOTH_CONTROL_FLOWS
def test_branches_may_differ_in_shape(v1_control_flow):
    check_signs(
        lambda x: tf.cond(positive(x), lambda: x[:1], lambda: tf.tile(x, [2, 1])), v1_control_flow=v1_control_flow
    )


@BOTH_CONTROL_FLOWS
def test_a_constant_predicate_removes_a_branch_without_kernels(v1_control_flow):
    def model(x):
        def dead():
            inner = tf.cond(positive(x), lambda: x, lambda: tf.linalg.svd(x, compute_uv=False)[:, None] + x)
            return tf.while_loop(lambda y: positive(y), lambda y: [y - 1], [inner])[0]

        return tf.cond(v1.placeholder_with_default(False, []), dead, lambda: tf.tanh(x))

    converted = check(model, X, v1_control_flow=v1_control_flow)
    assert converted.operators == {"TANH": 1}
    assert bool(converted.applied["ResolveSwitch"]) == bool(converted.applied["ResolveMerge"]) == v1_control_flow


@BOTH_CONTROL_FLOWS
def test_an_assert_in_a_branch_needs_no_kernel(v1_control_flow):
    def model(x):
        def checked():
            with tf.control_dependencies([tf.Assert(tf.linalg.svd(x, compute_uv=False)[0] > -1, [tf.as_string(x)])]):
                return x + 1

        return tf.cond(positive(x), checked, lambda: x)

    check_signs(model, v1_control_flow=v1_control_flow)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_case_takes_the_last_branch_for_an_index_out_of_range(count):
    def model(x, index):
        return tf.switch_case(index, [lambda k=k: x * (k + 2.0) for k in range(count)])

    check(model, X, np.int32(0), more=[[X, np.int32(index)] for index in (-1, 1, 2, 3, 4, 7)])


def test_a_case_that_checks_its_input():
    def checked(x):
        with tf.control_dependencies([tf.Assert(positive(x * x), [x])]):
            return x + 1

    check(
        lambda x, index: tf.switch_case(index, [lambda: checked(x), lambda: -x]),
        X,
        np.int32(0),
        more=[[X, np.int32(1)]],
    )


def test_switch_and_merge_on_a_constant(golden):
    def model(x):
        if_false, if_true = tf.raw_ops.Switch(data=x, pred=tf.less(1, 2))
        return list(tf.raw_ops.Merge(inputs=[tf.exp(if_false), tf.sin(if_true)]))

    converted = check(model, X)
    golden("rules/ResolveSwitch", converted.dumps["import"] + converted.dumps["resolve"])


@BOTH_CONTROL_FLOWS
def test_a_branch_whose_shapes_fit_only_when_it_is_taken(v1_control_flow):
    def model(x):
        pairs = lambda: tf.reduce_sum(tf.reshape(tf.sin(x), [-1, 6]) + floats(2, 6), 0)
        return tf.cond(tf.equal(tf.shape(x)[0], 4), pairs, lambda: tf.tile(x[0], [2]))

    check(
        model,
        floats(4, 3),
        shapes=[[None, 3]],
        more=[[floats(3, 3)], [floats(1, 3)], [floats(4, 3, seed=1)]],
        v1_control_flow=v1_control_flow,
    )


def test_merge_tells_which_input_it_took():
    def model(x):
        if_false, if_true = tf.raw_ops.Switch(data=x, pred=positive(x))
        return list(tf.raw_ops.Merge(inputs=[tf.exp(if_true), tf.sin(if_false)]))

    check_signs(model)


def test_a_switch_without_a_merge_is_refused():
    message = refusal(lambda x: tf.raw_ops.Switch(data=x, pred=positive(x))[1] + 1, X)
    assert "no Merge closes" in message
    assert "--bind" in message


def test_an_output_in_a_dead_branch_is_refused():
    assert "never taken" in refusal(lambda x: tf.raw_ops.Switch(data=x, pred=False)[1] + 1, X)


@BOTH_CONTROL_FLOWS
@pytest.mark.parametrize(
    ("test", "is_settled"),
    [
        (lambda x: tf.logical_and(False, x[0] > 0), True),
        (lambda x: ~tf.logical_or(x[0] > 0, True), True),
        (lambda x: tf.reduce_all([False, x[0] > 0, x[1] > 0]), True),
        (lambda x: ~tf.reduce_any([x[0] > 0, True]), True),
        (lambda x: tf.reduce_all([True, x[0] > 0]), False),
        (lambda x: tf.logical_or(False, x[0] > 0), False),
    ],
)
def test_one_constant_can_settle_a_test(test, is_settled, v1_control_flow):
    def function(x):
        return tf.cond(test(x), lambda: tf.math.zeta(x, x) if is_settled else x * 2, lambda: -x)

    x = np.float32([1, 2])
    converted = check(function, x, more=[[-x]], v1_control_flow=v1_control_flow)
    assert ("IF" not in converted.operators) == is_settled
