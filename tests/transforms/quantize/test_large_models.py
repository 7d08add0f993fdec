"""What saves time and memory on large models must not change their files."""

import errno
import io
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import toco_py
from tests.cli.support import freeze
from tests.support import v1
from tests.transforms.quantize.helpers import normal, quantized, tensors, uniform, weights
from toco_py import ops
from toco_py.model import Graph
from toco_py.runtimes.evaluation import Evaluator
from toco_py.runtimes.runner import Runner

CALIBRATE = "toco_py.transforms.quantize.calibrate"
IMAGES = uniform((1, 16, 16, 32))


def convolutions(x):
    x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 32, 64), 1, "SAME") * (normal(64) / 4 + 1) + normal(64) / 8)
    return tf.nn.conv2d(x, weights(1, 1, 64, 64), 1, "SAME") + normal(64, seed=1) / 8


def test_screening_drops_only_the_plans_that_lose(monkeypatch):
    monkeypatch.setattr("toco_py.transforms.quantize.tuning.TOLERABLE_ERROR", 0)  # so that each technique is doubted
    calls, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments: calls.append(1) or run(*arguments))
    whole, whole_calls = quantized(convolutions, IMAGES, samples=12), len(calls)
    monkeypatch.setattr(f"{CALIBRATE}.calibration._LEAST_SCREENED_WORK", 0)
    screened = quantized(convolutions, IMAGES, samples=12)
    assert len(calls) - whole_calls < 0.9 * whole_calls
    assert (screened.contents, screened.notes) == (whole.contents, whole.notes)


def test_weights_in_a_mapped_file_give_the_same_model(monkeypatch):
    mapped = quantized(convolutions, IMAGES, samples=12)
    monkeypatch.setattr("toco_py.transforms.quantize.float_weights._LEAST_MAPPED_BYTES", np.inf)
    assert quantized(convolutions, IMAGES, samples=12).contents == mapped.contents


def test_fast_kernels_measure_what_the_16_bit_file_computes(monkeypatch):
    fast = quantized(convolutions, IMAGES, "int16x8", samples=12)
    dtypes = [tensor.type for tensor in tensors(fast.contents) if tensor.quantization]
    assert dtypes.count(schema.TensorType.INT64) == 2 and schema.TensorType.INT32 not in dtypes
    monkeypatch.setattr(f"{CALIBRATE}.fast_kernels._LEAST_MULTIPLY_ADDS", np.inf)
    slow = quantized(convolutions, IMAGES, "int16x8", samples=12)
    errors = [each.converted.result.quantization_error for each in (fast, slow)]
    assert errors[0] != errors[1] and errors[0] == pytest.approx(errors[1], rel=0.01)


@pytest.mark.parametrize("samples", [0, 12])
@pytest.mark.parametrize("order", [1, -1])
def test_a_dense_layer_and_a_convolution_may_read_one_tensor(samples, order):
    def branches(x):
        x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 32, 64), 1, "SAME"))
        layers = [lambda: x @ weights(64, 32), lambda: tf.nn.conv2d(x, weights(3, 3, 64, 32), 1, "SAME")]
        return tf.concat([layer() for layer in layers[::order]], -1)

    result = quantized(branches, IMAGES, "dynamic", samples)
    assert "FULLY_CONNECTED" in result.operators and result.error < 0.02


@pytest.mark.parametrize("model", [convolutions, tf.nn.tanh], ids=["weights", "samples"])
def test_a_full_disk_is_named(monkeypatch, model):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

        writelines = write

        def close(self):
            super().close()
            self.write(b"what was buffered")

    monkeypatch.setattr("tempfile.TemporaryFile", Full)
    with pytest.raises(toco_py.ConversionError, match=r"no space left for temporary files.*TMPDIR"):
        quantized(model, IMAGES)


def peak_bytes(function, *arguments, **keywords):
    tracemalloc.start()
    try:
        function(*arguments, **keywords)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_samples(tmp_path):
    def build():
        x = v1.placeholder("float32", [1, 128, 128, 4], "x")
        tf.reduce_mean(tf.nn.conv2d(x, weights(1, 1, 4, 4), 4, "SAME"), [1, 2], name="y")

    source, converted, image = freeze(tmp_path / "m.pb", build), tmp_path / "m.tflite", normal(1, 128, 128, 4)

    def convert_and_verify(count):
        toco_py.convert(source, converted, quantize="int8", calibration=(image + at % 3 for at in range(count)))
        assert toco_py.verify(source, converted, samples=(image + at % 3 for at in range(count)), reference="numpy")

    convert_and_verify(2)  # the imports
    few, many = (peak_bytes(convert_and_verify, count) for count in (20, 80))
    assert many - few < 10 * image.nbytes


def test_evaluation_keeps_only_the_values_that_it_still_needs():
    graph, ones = Graph(), np.ones(100_000, np.float32)
    x = first = graph.add_input(ones.dtype, ones.shape)
    for _ in range(30):
        x = graph.add(ops.Add(), x, first)
    graph.outputs = [x]
    assert (Evaluator().run(graph, [ones])[0] == 31).all()
    assert peak_bytes(Evaluator().run, graph, [ones]) < 5 * ones.nbytes
