"""What Micro's kernels accept and then get wrong, or fail to load."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import floats, refusal
from tests.transforms.quantize.helpers import quantized, relative_error, uniform
from tests.transforms.targets.micro.running import invoke, load
from tests.transforms.targets.micro.samples import Sample, operands, scaled
from tests.transforms.targets.micro.test_kernels import agrees_with_numpy
from tests.transforms.targets.micro.test_target import check
from toco_py import ops
from toco_py.exporters.text import dump
from toco_py.transforms.options import Observer

STEPS = {"q8": 0.05, "q16": 0.0003}


@pytest.mark.parametrize("kind", [ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1])
@pytest.mark.parametrize("ratio", [0.4, 1, 1.2])
@pytest.mark.parametrize("type_name", STEPS)
def test_a_clamp_rescales(type_name, ratio, kind, tmp_path):
    s = Sample(type_name)
    s.scale = scaled(STEPS[type_name], -40 if type_name == "q8" else 0)
    y = s.add(kind(), s.x(low=-4, high=8))
    y.quantization = scaled(STEPS[type_name] * ratio, -100 if type_name == "q8" else 0)
    agrees_with_numpy(s, tmp_path)


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_relu6_beside_a_skip_is_right_on_micro_for_either_target(target):
    result = quantized(lambda x: tf.nn.relu6(x) + x, uniform((4, 16), low=-9, high=9), target=target, integer_only=True)
    x = floats(4, 16, low=-8, high=8)
    assert relative_error(invoke(load(result.contents), [x]), [np.clip(x, 0, 6) + x]) < 0.02


@pytest.mark.parametrize("type_name", ["f32", "q8"])
@pytest.mark.parametrize("lengths", [[0, -1], [1, 0, -1]])
def test_no_empty_piece_is_computed(type_name, lengths, tmp_path):
    s = Sample(type_name)
    s.add(ops.SplitV(num_splits=len(lengths)), s.x(), lengths, 1)
    agrees_with_numpy(s, tmp_path)


@pytest.mark.parametrize("type_name", ["f32", "q8", "q16"])
def test_space_to_batch_pads_nothing_itself(type_name, tmp_path):
    s = Sample(type_name)
    s.add(ops.SpaceToBatch(), s.x(), [2, 1], [[1, 1], [0, 1]])
    assert agrees_with_numpy(s, tmp_path)[0].operators["PAD"] == 1


@pytest.mark.parametrize(
    ("activation", "grid", "added"),
    [
        (ops.Activation.RELU, scaled(0.02, -128), {}),
        (ops.Activation.RELU6, scaled(6 / 255, -128), {}),
        (ops.Activation.RELU, scaled(0.04, 3), {"RELU": 1}),
        (ops.Activation.RELU6, scaled(0.04, -128), {"RELU6": 1}),
    ],
)
def test_no_activation_is_fused_into_an_integer_transposed_convolution(activation, grid, added, tmp_path):
    s = Sample("q8")
    options, inputs = operands(ops.TransposeConv, s)
    s.add(ops.TransposeConv(fused_activation_function=activation, **options), *inputs).quantization = grid
    texts = []
    observer = Observer(after_phase=lambda phase, model: texts.append(dump(model)))
    result, _ = agrees_with_numpy(s, tmp_path, observer=observer)
    assert result.operators == {"TRANSPOSE_CONV": 1, **added} and "fused_activation" not in texts[-1]


@pytest.mark.parametrize("index", [0, 2, -1, -3])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x[..., i],
        lambda x, i: x[i, i, 1],
        lambda x, i: x[1:, None, i, ::-2],
        lambda x, i: x[::-1, i],
        lambda x, i: tf.cast(x * 9, tf.int32)[i],
        lambda x, i: tf.constant(floats(3))[i],
    ],
)
def test_an_index_that_is_computed(function, index):
    check(function, floats(3, 4, 5), np.array(index, np.int32))


def test_a_computed_index_into_integers():
    draw = lambda rng: [rng.uniform(-2, 2, (3, 4)).astype(np.float32), np.array(rng.integers(-3, 3), np.int32)]
    result = quantized(lambda x, i: tf.tanh(x)[i], draw, target="micro")
    x = floats(3, 4)
    assert relative_error(invoke(load(result.contents), [x, np.array(-2, np.int32)]), [np.tanh(x[1])]) < 0.02


def test_a_computed_range_is_refused():
    assert "TFLite Micro" in refusal(lambda x, i: x[i:], floats(3, 4), np.int32(1), target="micro")
