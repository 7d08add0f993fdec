"""Each technique rescues a model that is built to need it."""

import io
import re

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tests.support import session, trace
from tests.transforms.quantize.helpers import normal, quantized, uniform, weights
from toco_py import ConversionError, convert, ops
from toco_py.exporters.tflite import write_model
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.model import Graph, Model, Quantization, Signature
from toco_py.runtimes.runner import Runner, computed_arrays
from toco_py.schema.protos import message
from toco_py.transforms.options import Observer
from toco_py.transforms.quantize.calibrate.gradients import OutputScales, squared_gradients
from toco_py.transforms.quantize.techniques.rounding import round_to_8_bits

nn = tf.nn
UNEVEN = np.geomspace(0.01, 10, 32, dtype=np.float32)


def error_at_first(result):
    return float(re.search(r"; (\S+) with plain", result.notes)[1])


def test_uneven_channels_are_equalized():
    def function(x):
        x = nn.relu(nn.conv2d(x, weights(1, 1, 8, 32) * UNEVEN, 1, "SAME"))
        return nn.depthwise_conv2d(x, normal(3, 3, 32, 1) / UNEVEN[:, None], [1] * 4, "SAME")

    result = quantized(function, uniform((1, 8, 8, 8)), integer_only=True)
    assert result.error < 0.04 < error_at_first(result) / 4


@pytest.mark.parametrize(("mode", "samples"), [("int8", 30), ("dynamic", 30), ("dynamic", 0)])
def test_outliers_move_into_weights(mode, samples):
    sizes = np.where(np.arange(64) == 5, 40, 1).astype(np.float32)
    draw = lambda rng: [(rng.normal(size=(32, 64)) * sizes).astype(np.float32)]
    assert quantized(lambda x: x @ (weights(64, 48) / sizes[:, None]), draw, mode, samples).error < 0.035


def test_wide_layers_rotate_their_outliers_away(monkeypatch):
    sizes = np.where(np.arange(64) == 5, 40, 1).astype(np.float32)
    draw = lambda rng: [(rng.normal(size=(2, 8, 64)) * sizes).astype(np.float32)]
    matrix = weights(64, 1024) / np.sqrt(sizes[:, None])
    result = quantized(lambda x: x @ matrix, draw, "dynamic", shapes=[(None, None, 64)])
    assert result.operators["FULLY_CONNECTED"] == 2
    monkeypatch.setattr("toco_py.transforms.quantize.plan.planner.smoothings", lambda *_: {})
    assert result.error < 0.7 * quantized(lambda x: x @ matrix, draw, "dynamic").error


@pytest.mark.parametrize("mask", [-1e4, -1e9, float(np.finfo(np.float32).min)])
@pytest.mark.parametrize("style", ["product", "constant", "select"])
def test_attention_masks_stay_out_of_ranges(style, mask):
    def attend(x, keep):
        scores = tf.matmul(x, x @ weights(8, 8), transpose_b=True) / 3
        if style == "select":
            return nn.softmax(tf.where(keep > 0, scores, mask)) @ x
        offsets = (1 - tf.cast(keep, tf.float32)) * mask if style == "product" else np.triu(np.full((6, 6), mask), 1)
        return nn.softmax(scores + offsets) @ x

    draw = lambda rng: [*uniform((1, 6, 8))(rng), (np.arange(6) < rng.integers(2, 7)).astype(np.int32)[None, None]]
    assert quantized(attend, draw, integer_only=True).error < 0.06


def test_tails_that_an_activation_flattens_take_no_steps():
    function = lambda x: nn.silu(x @ weights(8, 8) - np.float32([200] + [0] * 7))
    assert quantized(function, uniform((16, 8)), integer_only=True).error < 0.03


def damaged_by_one_step(x):
    x = tf.tanh(x @ weights(64, 128))
    x = tf.sqrt(tf.sqrt(tf.exp(9 * x)))
    return nn.relu(x @ weights(128, 128)) @ weights(128, 128, seed=1)


def test_the_operators_that_do_the_damage_stay_in_float():
    result = quantized(damaged_by_one_step, uniform((8, 64)))
    assert result.error < 0.05 < error_at_first(result) / 2
    assert "100% of the multiply-adds" in result.notes and "EXP" in result.notes


def test_the_report_names_the_worst_layer():
    notes = quantized(damaged_by_one_step, uniform((8, 64)), integer_only=True).notes
    assert re.search(r"by estimate:\n +\d+% Exp\b", notes)


@pytest.mark.parametrize(("mode", "budget"), [("int8", 0.012), ("int4", 0.06), ("dynamic", 0.008)])
def test_max_error_is_met_with_some_layers_still_quantized(mode, budget):
    loose = quantized(damaged_by_one_step, uniform((8, 64)), mode, 60)
    result = quantized(damaged_by_one_step, uniform((8, 64)), mode, 60, max_error=budget)
    assert float(re.search(r"error: +(\S+)", result.notes)[1]) <= budget < loose.error
    assert len(result.contents) < 4 * (64 * 128 + 2 * 128 * 128)


@pytest.mark.parametrize("integer_only", [False, True])
def test_an_impossible_budget_says_what_was_reached(integer_only):
    with pytest.raises(ConversionError, match=r"within 1e-06: .* reached is 0\.\d+"):
        quantized(damaged_by_one_step, uniform((8, 64)), max_error=1e-6, integer_only=integer_only)


def test_the_rounding_of_a_constant_channel_is_made_up_for(monkeypatch):
    matrix = weights(8, 4) * np.float32([30] + [1] * 7)[:, None]
    draw = lambda rng: [np.float32(np.c_[np.full(64, 0.023), rng.uniform(-2, 2, (64, 7))])]
    result = quantized(lambda x: x @ matrix + 1, draw, input_type="int8", output_type="int8")
    monkeypatch.setattr("toco_py.transforms.quantize.apply.rewrite._Rewriter._input_mean_error", lambda *_: 0)
    monkeypatch.setattr("toco_py.transforms.quantize.plan.search.with_tuned_biases", lambda plan, *_: plan)
    assert result.error < quantized(lambda x: x @ matrix + 1, draw, input_type="int8", output_type="int8").error


def test_dead_channels_and_huge_biases():
    matrix = weights(8, 4) * np.float32([0, 1e-12, 1, 1])
    assert quantized(lambda x: x @ matrix + np.float32([3, -2, 0, 1]), uniform((4, 8))).error < 0.02


def test_rounding_errors_cancel_on_correlated_inputs():
    rows, mixing = normal(16, 1, 96), normal(6, 96)
    seen, unseen = (normal(2000, 6, seed=seed) @ mixing + normal(2000, 96, seed=seed) / 4 for seed in (1, 2))

    def error(inputs):
        steps, scales = round_to_8_bits(rows, "layer", inputs=inputs)
        return np.linalg.norm(unseen @ (steps[:, 0] * scales[:, None] - rows[:, 0]).T)

    assert error(seen) < 0.5 * error(None)


def test_gradients_match_tensorflow(tmp_path):
    def function(x):
        x = nn.relu(nn.conv2d(x, weights(3, 3, 4, 8), 2, "SAME"))
        x = nn.depthwise_conv2d(tf.tanh(x), normal(2, 2, 8, 2), [1] * 4, "VALID")
        x = nn.conv2d_transpose(nn.avg_pool2d(x, 2, 1, "VALID"), weights(2, 2, 4, 16), [1, 4, 4, 4], 2)
        x = tf.concat([nn.max_pool2d(x, 2, 2, "SAME"), x[:, ::2, 1:3]], 1)
        x = tf.matmul(nn.softmax(x), tf.transpose(x - tf.reduce_mean(x, 1, True), [0, 1, 3, 2]))
        return tf.reshape(x * x, [1, -1]) @ weights(16, 1)

    value = normal(1, 8, 8, 4)
    graph, (x,), (y,) = trace(function, [value])
    with graph.as_default(), session(graph) as running:
        result, (gradient,) = running.run([y, tf.gradients(y, x)], {x: value})
    models = {}
    source = TensorFlowSource(tmp_path, message("GraphDef").FromString(graph.as_graph_def().SerializeToString()))
    convert(source, outputs=y.name, observer=Observer(after_phase=models.__setitem__))
    (ours,) = models["legalize"].graphs
    values = Runner(ours, computed_arrays(ours)).run([value])
    scales = OutputScales({y: [values[y]] for y in ours.outputs}, dict.fromkeys(ours.outputs, ()))
    squares = dict(squared_gradients(ours, values, scales, np.random.default_rng(0)))[ours.inputs[0]]
    assert np.linalg.norm(squares - (gradient / result) ** 2) < 0.01 * np.linalg.norm(squares)


def test_the_writer_refuses_scales_that_a_kernel_would_ignore():
    graph = Graph()
    x = graph.add_input(np.dtype("int8"), (4,))
    graph.outputs = [graph.add(ops.Reshape(), x, graph.constant([2, 2], np.int32))]
    x.quantization, graph.outputs[0].quantization = (Quantization(np.float32([each]), np.int64([0])) for each in (1, 2))
    with pytest.raises(ConversionError, match="must share one scale"):
        write_model(Model([Signature("", graph, ["x"], ["y"])]), io.BytesIO())


def test_no_bias_is_added_where_a_norm_would_blow_it_up():
    def function(x):
        padded = tf.pad(tf.nn.relu(x), [[0, 2], [0, 0]]) @ weights(64, 64)
        mean, variance = tf.nn.moments(padded, [1], keepdims=True)
        ruined_by_plain_ranges = tf.sin(tf.exp(x * 4))
        return (padded - mean) * tf.math.rsqrt(variance + 1e-12), ruined_by_plain_ranges

    assert quantized(function, uniform((6, 64))).error < 0.05


def test_noise_finds_the_layers_that_are_unsafe_to_round():
    matrix = weights(64, 64)

    def function(x):
        x = nn.relu(x @ weights(64, 64, seed=1))
        return (nn.relu(x @ (matrix + weights(64, 64, seed=2) / 50)) - nn.relu(x @ matrix)) @ weights(64, 64, seed=3)

    result = quantized(function, uniform((4, 64)), "dynamic")
    assert result.error < 0.05 and "in float16: " in result.notes and "int8[64,64]" in result.converted.text


def test_noise_shows_how_to_cancel_rounding_errors(monkeypatch):
    function = lambda x: nn.relu(x @ weights(4, 256)) @ weights(256, 64)
    result = quantized(function, uniform((16, 4)), "dynamic")
    monkeypatch.setattr("toco_py.transforms.quantize.plan.without_samples.profiles_on_noise", lambda _: {})
    assert result.error < 0.8 * quantized(function, uniform((16, 4)), "dynamic").error


def test_logits_take_steps_only_where_classes_compete(monkeypatch):
    matrix = 4 * weights(16, 10) + 12 * normal(16, 1)
    function, draw = lambda x: nn.softmax(x @ matrix), uniform((32, 16), low=-0.5, high=0.5)
    result = quantized(function, draw, integer_only=True)
    monkeypatch.setattr("toco_py.transforms.quantize.quantizer.center_logits", lambda *_: None)
    assert result.error < 0.3 * quantized(function, draw, integer_only=True).error


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
@pytest.mark.parametrize("style", ["clustered", "pruned"])
def test_compressible_weights_stay_so(style, mode):
    def stored(*shape):
        values = weights(*shape)
        if style == "pruned":
            return values * (normal(*shape, seed=1) > 0.5)
        return np.float32([-0.13, -0.05, 0.04, 0.11])[np.digitize(normal(*shape), [-0.7, 0, 0.7])]

    function = lambda x: nn.softmax(nn.relu(nn.conv2d(x, stored(3, 3, 16, 96), 1, "VALID"))[0, 0] @ stored(96, 32))
    result = quantized(function, uniform((1, 3, 8, 16)), mode)
    model = schema.ModelT.InitFromPackedBuf(result.contents, 0)
    large = [each.data for each in model.buffers if each.data is not None and len(each.data) > 3000]
    assert len(large) == 2 and result.error < 0.05
    for values in large:
        assert np.mean(values == 0) > 0.68 if style == "pruned" else len(set(values)) == 4
