"""Whole conversions under --integer-only, and the forms that are chosen for older releases."""

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import convert, floats, session, trace
from tests.transforms.targets.micro.networks import Network
from tests.transforms.targets.micro.running import file_of, invoke, load, real_answers
from tests.transforms.targets.micro.samples import Sample, scaled
from tests.transforms.targets.micro.test_kernels import agrees_with_numpy
from tests.transforms.targets.micro.test_recurrent import INTEGERS
from toco_py import ops
from toco_py.importers.tflite.source import read_tflite
from toco_py.model import Quantization
from toco_py.schema.dtypes import FLOAT32

SLOPES, TABLE = floats(8, low=0, high=0.5), floats(9, 4)


def layer_norm(x):
    """As Keras 2 spells it."""
    channels_first = tf.reshape(x, [1, 16, 8, 1])
    ones, zeros = tf.ones([16]), tf.zeros([16])
    y = tf.compat.v1.nn.fused_batch_norm(channels_first, ones, zeros, data_format="NCHW")[0]
    return tf.reshape(y, x.shape)


FUNCTIONS = {
    "gelu": tf.nn.gelu,
    "approximate gelu": lambda x: tf.nn.gelu(x, approximate=True),
    "layer norm": lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [3], keepdims=True), None, None, 1e-3),
    "Keras layer norm": layer_norm,
    "hard-swish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "prelu": lambda x: tf.nn.relu(x) - SLOPES * tf.nn.relu(-x),
    "depth to space": lambda x: tf.nn.depth_to_space(x, 2),
    "space to depth": lambda x: tf.nn.space_to_depth(x, 2),
    "global max": lambda x: tf.reduce_max(x, [1, 2]),
    "max along time": lambda x: tf.reduce_max(x, 2),
    "last row first": lambda x: tf.reverse(x, [1]),
}


@pytest.mark.parametrize(("mode", "most_error"), [("int8", 0.03), ("int16x8", 0.002)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_integer_only(name, mode, most_error, tmp_path):
    inputs = [floats(1, 4, 4, 8, low=-4, high=4, seed=seed) for seed in range(8)]
    graph, (x,), (y,) = trace(FUNCTIONS[name], inputs[:1])
    with session(graph) as running:
        wanted = np.array([running.run(y, {x: each}) for each in inputs])
    result = convert(graph, outputs="out0", target="micro", calibration=inputs, **INTEGERS[mode]).result
    (path := tmp_path / "m.tflite").write_bytes(result.contents)
    assert all(x.dtype != FLOAT32 for x in read_tflite(path).graphs[0].arrays.values())
    assert np.linalg.norm(real_answers(path, inputs) - wanted) < most_error * np.linalg.norm(wanted)


def test_trained_ranges_need_no_samples():
    graph, _, _ = trace(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -4.0, 4.0), [floats(1, 8)])
    result = convert(graph, outputs="out0", target="micro", quantize="int8").result
    assert result.operators == {"QUANTIZE": 1, "DEQUANTIZE": 1}


def test_a_layer_norm_loses_its_last_axis_of_one(tmp_path):
    graph, _, _ = trace(layer_norm, [floats(1, 16, 8)])
    assert "RESHAPE" not in convert(graph, outputs="out0", target="vela").result.operators


def test_a_16_bit_table_is_looked_up_in_8_bits(tmp_path):
    s = Sample("q16")
    s.add(ops.Gather(), s.constant(TABLE / s.scale.scale), s.x([5], np.dtype("int32"), 0, 9))
    assert agrees_with_numpy(s, tmp_path)[0].operators == {"GATHER": 1, "QUANTIZE": 1}


def dense_scales(contents, folder):
    (path := folder / "dense.tflite").write_bytes(contents)
    (layer,) = read_tflite(path).graphs[0]
    return layer.inputs[1].quantization.scale.size


def test_dense_layers_have_one_scale_unless_the_user_asks_otherwise(tmp_path):
    s = Sample("f32")
    s.add(ops.FullyConnected(), s.x((1, 16)), *s.weights(5, 16))
    path, options = file_of(s.graph, tmp_path), {"calibration": [s.feeds], **INTEGERS["int8"]}
    default = toco_py.convert(path, target="micro", **options)
    asked = toco_py.convert(path, target="micro", per_tensor="none", **options)
    assert (dense_scales(default.contents, tmp_path), dense_scales(asked.contents, tmp_path)) == (1, 5)
    assert not any(note.startswith("older:") for note in default.notes)
    assert asked.notes[-1].endswith("miscomputes FULLY_CONNECTED with a scale for each channel")


@pytest.mark.parametrize("type_name", ["q8", "q16"])
def test_a_files_dense_layer_with_channel_scales_becomes_a_convolution(type_name, tmp_path):
    s = Sample(type_name)
    matrix, _ = s.weights(3, 4)
    matrix.quantization = Quantization(np.float32([0.001, 0.002, 0.004]), np.zeros(3, np.int64))
    s.add(ops.FullyConnected(keep_num_dims=True), s.x(), matrix, s.graph.absent())
    result, interpreter = agrees_with_numpy(s, tmp_path)
    assert result.operators.keys() == {"RESHAPE", "CONV_2D"}
    before = load(file_of(s.graph, tmp_path).read_bytes())
    np.testing.assert_array_equal(invoke(interpreter, s.feeds), invoke(before, s.feeds))


@pytest.mark.parametrize(("size", "pools"), [(2, 1), (3, 12)])
def test_a_batch_is_pooled_as_one_image_or_image_by_image(size, pools, tmp_path):
    net = Network()
    net.pool(net.x((12, 4, 4, 2)), ops.AveragePool, size)
    assert agrees_with_numpy(net, tmp_path)[0].operators["AVERAGE_POOL_2D"] == pools


def test_a_sum_saturates_by_way_of_a_mean(tmp_path):
    s = Sample("q8")
    s.add(ops.Sum(), s.x(), [1, 3]).quantization = scaled(0.03, -7)
    assert agrees_with_numpy(s, tmp_path)[0].operators == {"MEAN": 1, "MUL": 1}


def test_the_summary_names_what_older_releases_lack(tmp_path):
    s = Sample("i32")
    s.add(ops.Add(), s.x(), s.x())
    assert agrees_with_numpy(s, tmp_path)[0].notes[-1].endswith("(Micro as of 2023) lacks int32 ADD")


def test_a_dense_layer_flattens_its_own_input(tmp_path):
    s = Sample("q8")
    s.add(ops.FullyConnected(), s.add(ops.Reshape(), s.x((2, 2, 2, 4)), [2, 16]), *s.weights(3, 16))
    path = file_of(s.graph, tmp_path)
    result = toco_py.convert(path, target="micro", verify=True)
    assert result.operators == {"FULLY_CONNECTED": 1}
    np.testing.assert_array_equal(*(invoke(load(each), s.feeds) for each in (result.contents, path.read_bytes())))
