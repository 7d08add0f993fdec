"""`--target gpu` as a user meets it: the summary, refusals, and quantized files."""

import re

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.exporters.test_versions import versions
from tests.support import DIGITS, RUNTIMES, check, convert, floats, ints, invoke, refusal, trace
from tests.transforms.quantize.helpers import normal, quantized, relative_error, run_on_reals, uniform, weights
from tests.transforms.targets.gpu.running import check_on_gpu, is_whole, require_driver, summary
from toco_py import ops
from toco_py.exporters.tflite import write_model
from toco_py.model import Graph, Model, Quantization, Signature
from toco_py.model.quantized import real_values
from toco_py.runtimes.gpu import GpuSession
from toco_py.transforms.builder import Builder

CLASSIC_VERSIONS = {"FULLY_CONNECTED": 9, "DEQUANTIZE": 3, "GATHER": 1, "SLICE": 2, "PAD": 2, "TRANSPOSE_CONV": 3}


def test_a_float16_constant_of_five_axes():
    model = lambda x: tf.reshape(floats(1, 3, 1, 8, 16) - tf.reshape(x, [2, 1, 2, 8, 16]), [-1])
    check_on_gpu(model, floats(4, 128), quantize="float16", tolerance=2e-3)


def test_a_comparison_is_not_quantized_unless_all_must_be():
    """Rounded, -1 lies just above -1. The integer kernel does not see that, and the accelerator would."""
    limits = np.array([-1, 0.875], np.float32)
    model = lambda x: tf.where(x > limits, x, 0.0) @ floats(2, 3)
    samples = [[np.array([[-1, 0.875], [index / 5 - 2, 2.3]], np.float32)] for index in range(12)]
    graph, _, _ = trace(model, samples[0])
    options = {"inputs": ["in0"], "outputs": ["out0"], "target": "gpu", "quantize": "int8", "calibration": samples}
    assert "Greater(%0, float32" in convert(graph, **options).text
    assert re.search(r"Greater\(%\d+, int8", convert(graph, integer_only=True, **options).text)


def test_an_open_batch_becomes_1():
    converted = check(tf.tanh, floats(1, 3), shapes=[(None, 3)], target="gpu")
    assert converted.result.notes == [
        "batch:     set to 1 for 'in0', as the GPU accelerator needs static shapes",
        "GPU:       all 1 operators",
    ]


def spectrum(x, name):
    return tf.abs(tf.signal.rfft(x, name=name))


def test_what_stays_on_the_cpu_is_named_with_its_place():
    model = lambda x: tf.math.top_k(tf.tanh(tf.exp(spectrum(tf.sin(x), "inner"))), 2, name="best")[0]
    text = summary(check(model, floats(2, 8), target="gpu"))
    assert "RFFT2D in the middle: the accelerator has no kernel for it ('inner')" in text
    assert "TOPK_V2 at the end: the accelerator's kernel gives wrong results ('best')" in text
    assert "which those cut off from the largest partition" in text


def test_what_can_come_first_does_not_cut_the_rest():
    model = lambda x, ids: tf.tanh(tf.exp(x)) + tf.gather(floats(5, 3), ids)
    gpu = check_on_gpu(model, floats(2, 3), ints(2, low=0, high=5, dtype=np.int64), whole=False)
    assert gpu.delegation.delegated == gpu.delegation.operators - 1


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: tf.where(x > 0, name="found"), {}, "node 'found' (Where): the size of its result depends on values"),
        (tf.tanh, {"shapes": [(None, None)]}, "the GPU accelerator needs static shapes"),
        (tf.tanh, {"quantize": "int16x8"}, "has no kernels for --quantize int16x8"),
    ],
)
def test_refusals(function, options, message):
    assert message in refusal(function, floats(1, 3), target="gpu", **options)


def network(ids, image):
    words = tf.gather(normal(40, 32), ids)
    words = tf.nn.relu(words @ weights(32, 48) + normal(48)) @ weights(48, 32)
    pixels = tf.nn.depthwise_conv2d(image, weights(6, 6, 32, 1), [1] * 4, "SAME")
    pixels = tf.nn.relu(tf.nn.conv2d_transpose(pixels, weights(2, 2, 32, 32), [1, 4, 6, 32], 2))
    return tf.reverse(words, [1]) + tf.reduce_mean(pixels, 1) + normal(6, 32)


def draw(rng):
    return [rng.integers(40, size=(1, 6), dtype=np.int32), rng.uniform(-2, 2, (1, 2, 3, 32)).astype(np.float32)]


@pytest.mark.parametrize(
    ("mode", "options"), [("float16", {}), ("float16", {"runtime_version": "2.14"}), ("dynamic", {}), ("int8", {})]
)
def test_quantized_files_suit_both_delegates(mode, options):
    result = quantized(network, draw, mode, target="gpu", **options)
    assert result.error < 0.03 and "GPU:       all" in result.notes
    for name, version, _ in versions(result.contents):
        assert version <= CLASSIC_VERSIONS.get(name, version), name
    require_driver()
    gpu, inputs = GpuSession(result.contents), draw(np.random.default_rng(1))
    on_cpu = run_on_reals(RUNTIMES["LiteRT plain"](result.contents), inputs)
    assert is_whole(gpu) and relative_error(gpu.run(inputs), on_cpu) < 0.03


def test_the_default_target_loads_at_an_open_batch():
    def model(x):
        y = tf.nn.conv2d(x, floats(1, 1, 3, 8), 1, "SAME")
        boxes, scores = tf.split(y[:, 1:-1, 1:-1], [3, 5], -1)
        return tf.tanh(boxes), tf.sigmoid(tf.slice(scores, [0, 0, 0, 1], [-1, -1, -1, 2])), x[..., ::2, ::2, :]

    check_on_gpu(model, floats(3, 6, 6, 3), shapes=[(None, 6, 6, 3)], target="litert")


def test_the_default_target_avoids_what_is_misread():
    def model(x):
        return [
            tf.nn.relu(tf.nn.conv2d_transpose(x, floats(3, 3, 2, 4), [1, 6, 6, 2], 2)),
            tf.nn.avg_pool2d(tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 1, "VALID"),
            tf.matmul(x, x, transpose_b=True),
            tf.concat(tf.split(x, 2, 3)[::-1], 3),
        ]

    check_on_gpu(model, floats(1, 3, 3, 4), target="litert")


def test_verify_and_inspect_use_the_accelerator(tmp_path):
    require_driver()
    result = toco_py.convert(DIGITS, tmp_path / "digits.tflite", target="gpu", verify=True)
    assert "verified:  in the GPU accelerator (float16), against" in result.notes[-1]
    report = toco_py.inspect(tmp_path / "digits.tflite", partitions=True)
    assert report["gpu"] == {"loads": True, "delegated": result.operators.total(), "left": 0, "reasons": []}


def test_verify_finds_an_overflow_that_the_cpu_does_not_have(tmp_path):
    require_driver()
    graph, _, _ = trace(lambda x: tf.sqrt(tf.square(x * 1000) + 1), [floats(2, 3)])
    source, converted = tmp_path / "source.pb", tmp_path / "model.tflite"
    source.write_bytes(graph.as_graph_def().SerializeToString())
    toco_py.convert(source, converted, outputs=["out0"], target="gpu")
    assert toco_py.verify(source, converted, samples=[floats(2, 3)])
    assert "inf where" in str(toco_py.verify(source, converted, samples=[floats(2, 3)], target="gpu"))


def test_inspect_says_why_a_file_does_not_load(tmp_path):
    require_driver()
    (tmp_path / "model.tflite").write_bytes(check(lambda x: tf.where(tf.tanh(x) > 0), floats(2, 3)).contents)
    report = toco_py.inspect(tmp_path / "model.tflite", partitions=True)["gpu"]
    assert not report["loads"] and "dynamic-sized" in report["reasons"][0]


def test_without_a_driver_the_cpu_verifies(monkeypatch):
    monkeypatch.setattr("toco_py.runtimes.gpu.has_driver", lambda: False)
    assert "no GPU driver was found" in toco_py.convert(DIGITS, target="gpu", verify=True).notes[-1]


@pytest.mark.parametrize("target", ["litert", "gpu"])
def test_a_float_dense_layer_reads_no_integer_weights_through_dequantize(target, tmp_path):
    g, x = Builder(Graph()), floats(2, 8)
    stored = g.constant(ints(6, 8), np.dtype(np.int8))
    stored.quantization = Quantization(floats(6, low=0.1), np.zeros(6, np.int64))
    g.graph.outputs = [g.dense(g.graph.add_input(x.dtype, x.shape, "x"), g.add(ops.Dequantize(), stored))]
    with (tmp_path / "source.tflite").open("wb") as file:
        write_model(Model([Signature("", g.graph, [], [])]), file)
    result, want = toco_py.convert(tmp_path / "source.tflite", target=target), x @ real_values(stored, stored.data).T
    assert ("CONV_2D" in result.operators) == (target == "litert")
    for load in RUNTIMES.values():
        assert relative_error(invoke(load(result.contents), [x]), [want]) < 1e-3
    require_driver()
    gpu = GpuSession(result.contents)
    assert is_whole(gpu) and relative_error(gpu.run([x]), [want]) < 3e-3


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights_become_dense(block, tmp_path):
    pruned = floats(64, 48) * np.repeat(floats(64 // block, 48) > 1.5, block, 0)
    model, x = lambda x: x @ pruned, floats(2, 64)
    sparse = check(model, x, sparse_weights=True)
    assert "DENSIFY" in sparse.operators
    (tmp_path / "sparse.tflite").write_bytes(sparse.contents)
    result = toco_py.convert(tmp_path / "sparse.tflite", target="gpu", sparse_weights=True)
    assert result.operators == {"FULLY_CONNECTED": 1}
    assert relative_error(invoke(RUNTIMES["LiteRT plain"](result.contents), [x]), [x @ pruned]) < 1e-6


@pytest.mark.parametrize(("mode", "target"), [("int8", "litert"), ("uint8", "litert"), ("dynamic", "gpu")])
def test_a_quantized_shortcut_keeps_its_strides(mode, target):
    draw = uniform((1, 5, 4, 32))
    result = quantized(lambda x: tf.nn.conv2d(x, weights(1, 1, 32, 32), 2, "SAME"), draw, mode, target=target)
    assert result.error < 0.02
    require_driver()
    cpu = RUNTIMES["LiteRT plain"](result.contents)
    (detail,) = cpu.get_input_details()
    inputs = [floats(1, 5, 4, 32, low=0, high=255 if mode == "uint8" else 2).astype(detail["dtype"])]
    assert relative_error(GpuSession(result.contents).run(inputs), invoke(cpu, inputs)) < 0.02


def test_a_tiny_layer_that_integers_would_spoil_stays_in_float():
    sizes = np.float32([3000, *[1] * 63])
    draw = lambda rng: [rng.normal(size=(1, 64)).astype(np.float32) * sizes]
    rows = normal(64, 32) * np.float32([0, *[1] * 63])[:, None]
    result = quantized(lambda x: x @ rows, draw, target="gpu")
    assert result.error < 0.03 and "GPU:       all" in result.notes
