"""The error is measured where it matters, reported honestly, and refused where it ruins the model."""

import re

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES
from tests.transforms.quantize.helpers import normal, quantized, relative_error, run_on_reals, uniform, weights
from toco_py import ConversionError
from toco_py.runtimes.differences import Difference, Tolerance

nn = tf.nn
INTEGERS = {"integer_only": True, "input_type": "int8", "output_type": "int8"}


def error_of(want, got):
    difference = Difference(Tolerance(0.1, is_overall=True))
    for pair in zip(got, want, strict=True):
        difference.add(*pair)
    return difference


def scaled(sizes, rows=40):
    return np.abs(normal(rows, 1, len(sizes))) * np.float32(sizes)


@pytest.mark.parametrize(
    ("values", "place"),
    [
        (scaled([300] * 4 + [0.3] * 10), "4:14 of the last axis"),
        (scaled([300] * 4 + [0.1] * 80), "4:84 of the last axis"),
        (scaled([100, 100, 0.3] * 17), "2, 5, 8 and so on of the last axis"),
        (scaled([1e5, 0.5]), "1 of the last axis"),
        (scaled([300] * 4 + [0.3] * 3, 200).reshape(2, 1, 100, 7).swapaxes(2, 3), "4:7 of axis -2"),
    ],
)
def test_a_part_that_is_lost_counts(values, place):
    difference = error_of(values, np.where(values < 2, 0, values))
    assert difference.error > 0.9 and place in str(difference)


@pytest.mark.parametrize(
    "values",
    [
        scaled([0.2, 0.2, 1e-4, 0.2]),  # a rare class
        np.maximum(normal(200, 1, 16) - np.float32([0] * 15 + [2.5]), 0),  # an idle unit
        scaled([3] * 20 + [0.001] + [3] * 43),  # one of many features
        scaled(np.geomspace(100, 0.001, 257)),  # a spectrum
        normal(40, 1, 4) / 100 + np.float32([5, 0, -7, 3]),  # a logit that happens to be near zero
    ],
)
def test_one_quantity_is_judged_whole(values):
    assert error_of(values, values + values.std() / 100).error < 0.02


def detector(x):
    return tf.concat([320 * tf.sigmoid(x @ weights(16, 4)), nn.softmax(x @ weights(16, 6))], 1)


@pytest.mark.parametrize("options", [{}, {"integer_only": True}])
def test_float_outputs_keep_scores_beside_boxes(options):
    result = quantized(detector, uniform((4, 16)), **options)
    interpreter, x = RUNTIMES["LiteRT plain"](result.contents), normal(4, 16).clip(-2, 2)
    (got,) = run_on_reals(interpreter, [x])
    assert relative_error([got[:, 4:]], [detector(x)[:, 4:]]) < 0.05
    assert "top class: " in result.notes


def test_an_integer_output_that_loses_its_scores_is_refused():
    with pytest.raises(ConversionError, match=r"would ruin .* 4:10 of the last axis .* separate outputs.*float32"):
        quantized(detector, uniform((4, 16)), **INTEGERS)
    assert quantized(detector, uniform((4, 16)), max_error=2, **INTEGERS).converted.result.quantization_error > 0.3


def test_an_input_that_one_scale_cannot_hold_is_named():
    sizes = np.geomspace(0.01, 1000, 12, dtype=np.float32)
    function, draw = lambda x: (x / sizes) @ weights(12, 4), lambda rng: [uniform((1, 12))(rng)[0] * sizes]
    with pytest.raises(ConversionError, match=r"would ruin .* rounding input '.*input_type='float32'"):
        quantized(function, draw, **INTEGERS)
    assert quantized(function, draw).error < 0.03


def test_the_reported_error_is_seldom_below_that_on_new_inputs(tmp_path):
    function = tf.function(lambda x: nn.softmax(nn.relu(x @ weights(16, 32)) @ (8 * weights(32, 5))))
    module = tf.Module()
    module.function = function
    tf.saved_model.save(module, str(tmp_path), function.get_concrete_function(tf.TensorSpec([None, 16])))
    fresh, ratios = normal(4000, 16), []
    for seed in range(6):
        result = toco_py.convert(tmp_path, quantize="int8", calibration=normal(100, 16, seed=seed + 1), **INTEGERS)
        got = run_on_reals(RUNTIMES["LiteRT plain"](result.contents), [fresh])
        ratios.append(relative_error(got, [function(fresh)]) / result.quantization_error)
    assert sum(ratio > 1 for ratio in ratios) <= 2 and np.median(ratios) > 0.5


def slow_cell(state, x):
    keep = tf.sigmoid(x @ weights(4, 16) + state @ weights(16, 16) + 5)
    return keep * state + (1 - keep) * tf.tanh(x @ weights(4, 16, seed=1) + 1)


@pytest.mark.parametrize("options", [{}, INTEGERS, {**INTEGERS, "target": "micro"}])
@pytest.mark.parametrize("is_unrolled", [False, True])
def test_a_state_that_changes_by_less_than_an_8_bit_step(is_unrolled, options):
    def function(x):
        if not is_unrolled:
            return tf.foldl(slow_cell, x, tf.zeros([1, 16])) @ weights(16, 4)
        state = x[-1] @ weights(4, 16, seed=2) / 50
        for row in tf.unstack(x[:12]):
            state = slow_cell(state, row)
        return state @ weights(16, 4)

    runtimes = ["LiteRT plain"] if "target" in options else RUNTIMES
    result = quantized(function, uniform((150, 1, 4)), samples=12, runtimes=runtimes, **options)
    assert result.error < 0.03 and not re.search(r"int8\S*( \S+)? = Logistic", result.converted.text)


class Streaming(tf.Module):
    def __init__(self):
        self.state = tf.Variable(tf.zeros([1, 16]))

    @tf.function(input_signature=[tf.TensorSpec([1, 4])])
    def step(self, x):
        return self.state.assign(slow_cell(self.state.read_value(), x)) @ weights(16, 4)


@pytest.mark.parametrize("options", [{}, INTEGERS])
def test_a_streaming_cell_is_measured_on_consecutive_calls(tmp_path, options):
    module = Streaming()
    tf.saved_model.save(module, str(tmp_path), module.step)
    result = toco_py.convert(tmp_path, quantize="int8", calibration=normal(500, 1, 4), **options)
    inputs = normal(500, 1, 4, seed=1)
    expected = [module.step(x) for x in inputs]
    for load in RUNTIMES.values():
        interpreter = load(result.contents)
        error = relative_error([run_on_reals(interpreter, [x])[0] for x in inputs], expected)
        assert error < min(0.02, 1.5 * result.quantization_error)


@pytest.mark.parametrize("form", ["combined", "padded"])
def test_only_the_suppression_stays_in_float(form):
    def function(x):
        x = nn.relu(nn.conv2d(nn.relu(nn.conv2d(x, weights(3, 3, 3, 64), 2, "SAME")), weights(3, 3, 64, 64), 1, "SAME"))
        corners = tf.sigmoid(tf.reshape(nn.conv2d(x, weights(1, 1, 64, 4), 1, "SAME"), [1, 16, 4]))
        boxes = corners / 2 + np.float32([0, 0, 0.5, 0.5])
        scores = tf.sigmoid(tf.reshape(nn.conv2d(x, weights(1, 1, 64, 3), 1, "SAME"), [1, 16, 3]))
        if form == "combined":
            return list(tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 4, 8)[:2])
        best = tf.reduce_max(scores[0], 1)
        chosen, _ = tf.image.non_max_suppression_padded(boxes[0], best, 8, 0.5, 0.1, True, tile_size=16)
        return [tf.gather(boxes[0], chosen), tf.gather(best, chosen)]

    result = quantized(function, uniform((1, 8, 8, 3)), runtimes=["LiteRT plain"])
    assert int(re.search(r"(\d+)% of the multiply-adds", result.notes)[1]) > 95
    assert "before its results are ranked" in result.notes
    assert result.converted.result.quantization_error < 0.05
    assert len(result.contents) < 0.6 * 4 * 9 * 64 * 64


def test_verify_judges_a_detector_before_it_ranks(tmp_path):
    def detect(x):
        boxes = tf.sigmoid(x @ weights(32, 4)) / 2 + np.float32([0, 0, 0.5, 0.5])
        return tf.image.combined_non_max_suppression(boxes[:, :, None], tf.sigmoid(x @ weights(32, 3)), 20, 40)[0]

    module, samples = tf.Module(), normal(12, 60, 32)
    module.detect = tf.function(detect, input_signature=[tf.TensorSpec([1, 60, 32])])
    tf.saved_model.save(module, str(tmp_path / "source"), module.detect)
    toco_py.convert(tmp_path / "source", tmp_path / "good.tflite", quantize="int8", calibration=samples)
    toco_py.convert(tmp_path / "source", tmp_path / "clipped.tflite", quantize="int8", calibration=samples / 20)
    good, clipped = (
        toco_py.verify(tmp_path / "source", tmp_path / f"{name}.tflite", samples=samples)
        for name in ("good", "clipped")
    )
    assert good and "before ranking" in str(good) and not clipped
