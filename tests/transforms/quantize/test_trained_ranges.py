import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES
from tests.transforms.quantize.helpers import has_floats, normal, quantized, run_on_reals, uniform, weights
from toco_py import ConversionError

nn, quantization = tf.nn, tf.quantization
INTEGERS = {"integer_only": True, "input_type": "int8", "output_type": "int8"}
IMAGES = uniform((1, 6, 6, 4), low=-1, high=1)


def fake(x, low, high, **options):
    return quantization.fake_quant_with_min_max_vars(x, low, high, **options)


def fake_weights(values, bits=8):
    reach = np.abs(values).reshape(-1, values.shape[-1]).max(0) * 1.1
    return quantization.fake_quant_with_min_max_vars_per_channel(values, -reach, reach, bits, narrow_range=True)


def grids(result):
    interpreter = RUNTIMES["LiteRT plain"](result.contents)
    return [each["quantization"] for each in (*interpreter.get_input_details(), *interpreter.get_output_details())]


@pytest.mark.parametrize("samples", [0, 20])
@pytest.mark.parametrize("weight_bits", [4, 8])
def test_a_trained_model_becomes_the_integer_model_that_it_simulates(weight_bits, samples):
    def function(x):
        x = nn.conv2d(fake(x, -1.0, 1.0), fake_weights(weights(3, 3, 4, 32), weight_bits), 1, "SAME")
        x = fake(nn.relu(x * (1 + normal(32) ** 2) + normal(32)), 0.0, 4.0)
        x = tf.reshape(nn.max_pool2d(x, 2, 2, "VALID"), [1, -1])
        return fake(x @ fake_weights(weights(288, 40), weight_bits), -3.0, 5.0)

    result = quantized(function, IMAGES, samples=samples, **INTEGERS)
    assert result.operators == {"CONV_2D": 1, "MAX_POOL_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}
    assert grids(result) == [(pytest.approx(2 / 255), pytest.approx(0, abs=1)), (pytest.approx(8 / 255), -32)]
    assert result.error < 0.006


@pytest.mark.parametrize(
    "simulate",
    [
        lambda x: fake(x, -1.0, 1.5, narrow_range=True),
        lambda x: fake(x, -1.0, 1.5, num_bits=7),
        lambda x: quantization.quantize_and_dequantize_v2(x, -1.0, 1.0, range_given=True),
        lambda x: quantization.quantize_and_dequantize_v2(x, -1.0, 1.0, range_given=True, narrow_range=True),
        lambda x: quantization.fake_quant_with_min_max_vars_per_channel(x, [-1.0, -0.5] * 2, [0.5, 1.0] * 2),
    ],
)
def test_other_simulations(simulate):
    result = quantized(lambda x: simulate(simulate(x) @ fake_weights(weights(4, 4))), IMAGES, samples=0, **INTEGERS)
    assert not has_floats(result.contents)
    assert result.error < 0.02


def test_two_trained_ranges_in_a_row_both_apply():
    function = lambda x: tf.concat([fake(fake(x, -0.5, 1.0), -1.0, 0.5), fake(x, -1.0, 1.0)], 3) @ weights(8, 4)
    assert quantized(function, IMAGES, input_type="int8", integer_only=True).error < 0.02


def test_layers_without_a_trained_range_stay_in_float():
    function = lambda x: tf.exp(fake(fake(x, -1.0, 1.0) @ fake_weights(weights(4, 4)), -2.0, 2.0)) @ weights(4, 3)
    result = quantized(function, IMAGES, samples=0)
    assert "in float:  1 EXP, 1 FULLY_CONNECTED" in result.notes
    assert result.error < 0.005


def test_ranges_that_another_converter_wrote_as_operators(tmp_path):
    function = tf.function(lambda x: fake(fake(x, -1.0, 1.0) @ fake_weights(weights(4, 6)), -2.0, 2.0))
    concrete = function.get_concrete_function(tf.TensorSpec([1, 4]))
    (tmp_path / "in.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert()
    )
    result = toco_py.convert(tmp_path / "in.tflite", quantize="int8", **INTEGERS)
    assert result.operators == {"FULLY_CONNECTED": 1}
    x = normal(1, 4) / 3
    np.testing.assert_allclose(run_on_reals(RUNTIMES["LiteRT plain"](result.contents), [x])[0], function(x), atol=0.02)


def unsigned_network(x):
    filters = weights(3, 3, 4, 8) + 0.05
    x = nn.relu6(nn.conv2d(x, fake(filters, filters.min(), filters.max()), 1, "SAME") + normal(8))
    return nn.softmax(tf.reduce_mean(x, [1, 2]) @ weights(8, 3))


def test_the_uint8_flow():
    result = quantized(unsigned_network, IMAGES, "uint8", 0, input_stats={"in0": (127.5, 127.5)}, default_range=(-6, 6))
    assert not has_floats(result.contents)
    assert grids(result) == [(pytest.approx(1 / 127.5), 128), (1 / 256, 0)]
    assert result.error < 0.03


def test_uint8_names_the_tensor_without_a_range():
    with pytest.raises(ConversionError, match=r"none is known for .*Mean.*default_range="):
        quantized(unsigned_network, IMAGES, "uint8", 0, input_stats={"in0": (127.5, 127.5)})


def test_an_integer_input_to_a_float_model():
    result = quantized(unsigned_network, IMAGES, None, input_type="uint8", input_stats={"in0": (128, 128)})
    assert grids(result) == [(1 / 128, 128), (0, 0)]
    assert result.error < 0.002
