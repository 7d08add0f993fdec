"""Without samples, `verify` must find inputs that could show a fault, or say that it found none."""

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.cli.support import freeze
from tests.support import v1

RNG = np.random.default_rng(0)
MEAN = np.float32([2, 3, 1, 900, 700, 800])
DEVIATION = np.float32([0.01, 0.02, 0.01, 300, 200, 400])
WEIGHTS = RNG.normal(size=[6, 4]).astype(np.float32)
RUINED = WEIGHTS * (DEVIATION < 1)[:, None]  # as rounding leaves them once the deviations are folded in

NORMALIZATIONS = {
    "spelt out": lambda x: (x - MEAN) / DEVIATION,
    "batch norm": lambda x: tf.nn.batch_normalization(x, MEAN, DEVIATION**2, None, None, 0),
    "negated": lambda x: (MEAN - tf.reshape(x, [-1, 6])) * (1 / DEVIATION),
}


def converted(name, build):
    toco_py.convert(freeze(f"{name}.pb", build), f"{name}.tflite")


def assert_tells_apart(source):
    assert toco_py.verify(source, "right.tflite", reference="numpy")
    result = toco_py.verify(source, "ruined.tflite", reference="numpy")
    assert not result and not result.outputs[0].passed


@pytest.mark.usefixtures("toco")
@pytest.mark.parametrize("head", [tf.nn.softmax, tf.identity])
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_a_leading_normalization_tells_the_range(normalization, head):
    for name, weights in (("right", WEIGHTS), ("ruined", RUINED)):
        normalized = lambda: NORMALIZATIONS[normalization](v1.placeholder("float32", [None, 6], "x"))
        converted(name, lambda: head(normalized() @ weights, name="y"))  # noqa: B023
    assert_tells_apart("right.pb")


@pytest.mark.usefixtures("toco")
def test_a_normalization_that_was_folded_into_the_first_layer():
    def build(weights):
        x = v1.placeholder("float32", [1, 6], "x")
        tf.nn.softmax(x @ (weights / DEVIATION[:, None]) - (MEAN / DEVIATION) @ weights, name="y")

    converted("right", lambda: build(WEIGHTS))
    converted("ruined", lambda: build(RUINED))
    assert_tells_apart("right.tflite")


@pytest.mark.usefixtures("toco")
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_pixels_are_tried(dtype):
    def build(level):
        tf.greater(v1.placeholder(dtype, [1, 8, 8, 3], "x"), level, "y")

    converted("right", lambda: build(100))
    converted("ruined", lambda: build(200))
    assert_tells_apart("right.pb")


def test_outputs_that_never_vary_show_nothing(toco):
    converted("m", lambda: tf.greater(v1.placeholder("float32", [4], "x"), 1e6, "y"))
    status, report, _ = toco("verify", "m.pb", "m.tflite")
    assert status == 1 and "not shown  'y'" in report and "nothing was shown" in report and report.endswith("FAIL\n")
    assert "--samples" in toco.refuses("convert", "m.pb", "-o", "m.tflite", "--verify")
    np.save("samples.npy", np.float32([[0, 1, 2e6, 3e6]]))
    toco.succeeds("verify", "m.pb", "m.tflite", "--samples", "samples.npy")


def test_one_output_that_never_varies_is_only_marked(toco):
    def build():
        x = v1.placeholder("float32", [4], "x")
        return tf.greater(x, 1e6, "alarm"), tf.sin(x, "y")

    toco_py.convert(freeze("m.pb", build), "m.tflite", outputs=["alarm", "y"])
    result = toco_py.verify("m.pb", "m.tflite", runs=1)
    assert result and [output.is_shown for output in result.outputs] == [False, True]
    assert result.inputs.startswith("1 call")


CONSTANT = {
    "no inputs": lambda: tf.sin(tf.constant([1.0, 2.0]), "y"),
    "a shape": lambda: tf.add(tf.shape(v1.placeholder("float32", [None, 2], "x"))[1], 1, "y"),
    "zeros": lambda: tf.multiply(v1.placeholder("float32", [3], "x"), 0.0, "y"),
    "one class": lambda: tf.nn.softmax(v1.placeholder("float32", [None, 1], "x"), name="y"),
    "nothing": lambda: tf.sin(v1.placeholder("float32", [0, 2], "x"), "y"),
    "nearly": lambda: tf.add(tf.sin(v1.placeholder("float32", [8], "x")), 5000.0, "y"),
}


@pytest.mark.parametrize("kind", CONSTANT)
def test_outputs_that_are_rightly_constant_pass(toco, kind):
    assert "verified" in toco.succeeds("convert", freeze("m.pb", CONSTANT[kind]), "-o", "m.tflite", "--verify")
