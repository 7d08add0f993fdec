import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats

raw = tf.raw_ops
LOWS, HIGHS = np.float32([-1, 0, 0.3, -2]), np.float32([1.1, 1.7, 1.5, -0.5])


@pytest.mark.parametrize("narrow_range", [False, True])
@pytest.mark.parametrize("num_bits", [4, 8])
def test_fake_quant_matches_tensorflow(num_bits, narrow_range):
    options = {"num_bits": num_bits, "narrow_range": narrow_range}

    def function(x, low, high):
        return [
            *(raw.FakeQuantWithMinMaxArgs(inputs=x, min=a, max=b, **options) for a, b in zip(LOWS, HIGHS, strict=True)),
            raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=0.0, **options),
            raw.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high, **options),
            raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=LOWS, max=HIGHS, **options),
        ]

    check(function, floats(9, 4), np.float32(-0.7), np.float32(1.2))


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("range_given", [False, True])
@pytest.mark.parametrize(("signed_input", "narrow_range"), [(True, False), (True, True), (False, False)])
def test_quantize_and_dequantize_matches_tensorflow(signed_input, narrow_range, range_given, axis):
    options = {"signed_input": signed_input, "range_given": range_given}
    low, high = (LOWS, np.abs(HIGHS)) if axis == 0 else (-1.3, 0.9)
    options["narrow_range"] = narrow_range

    def function(x):
        return [
            raw.QuantizeAndDequantizeV2(input=x, input_min=-1.3, input_max=0.9, round_mode="HALF_UP", **options),
            raw.QuantizeAndDequantizeV3(input=x, input_min=low, input_max=high, num_bits=5, axis=axis, **options),
            raw.QuantizeAndDequantizeV4(input=x, input_min=-0.4, input_max=1.9, **options),
        ]

    check(function, floats(4, 9))


def test_fake_quantized_weights_fold():
    weights = floats(64, 48)
    converted = check(lambda x: x @ raw.FakeQuantWithMinMaxArgs(inputs=weights, narrow_range=True), floats(2, 64))
    assert converted.operators == {"FULLY_CONNECTED": 1}
