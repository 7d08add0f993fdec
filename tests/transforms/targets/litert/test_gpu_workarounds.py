"""The forms that the GPU accelerator gets wrong are not written, and their replacements are right on the CPU."""

import re

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, check, floats, ints, invoke
from tests.transforms.quantize.helpers import quantized, uniform, weights
from tests.transforms.targets.micro.samples import Sample, model_of
from toco_py import ops
from toco_py.exporters.tflite import write_model
from toco_py.model.quantized import real_values


def slopes(converted):
    return [float(alpha) for alpha in re.findall(r"LeakyRelu\{alpha=(.*?)\}", converted.text)]


def update_ranks(converted):
    """Of the updates whose start is computed."""
    shapes = re.findall(r"\[([^\]]*)\] = DynamicUpdateSlice\(.*, %\d+\)", converted.text)
    return {len(shape.split(",")) for shape in shapes}


@pytest.mark.parametrize("shape", [(2, 5), (None, None), None])
@pytest.mark.parametrize("function", [tf.nn.selu, *(lambda x, a=a: tf.nn.leaky_relu(x, a) for a in (-0.5, 3.0))])
def test_no_leaky_slope_is_outside_0_to_1(function, shape):
    assert not slopes(check(function, floats(2, 5), shapes=[shape]))


def test_an_ordinary_slope_stays():
    assert slopes(check(tf.nn.leaky_relu, floats(2, 5))) == [0.2]


def test_selu_takes_no_more_operators():
    converted = check(lambda x: tf.nn.selu(x @ floats(5, 4)) @ floats(4, 3), floats(2, 5))
    assert converted.operators["PRELU"] == 1 and sum(converted.operators.values()) <= 5


@pytest.mark.parametrize("mode", ["int8", "int16x8", "uint8"])
def test_selu_in_integers_keeps_to_kernels_that_xnnpack_takes(mode):
    result = quantized(lambda x: tf.nn.selu(x @ weights(8, 8)), uniform((4, 8)), mode)
    assert result.error < 0.04
    assert "PRELU" not in result.operators and all(0 < slope < 1 for slope in slopes(result.converted))


@pytest.mark.parametrize("slope", [-0.5, 1.5])
@pytest.mark.parametrize("type_name", ["f32", "q8", "qu8"])
def test_a_slope_in_a_tflite_file(type_name, slope, tmp_path):
    s = Sample(type_name)
    y = s.add(ops.LeakyRelu(alpha=slope), x := s.x())
    with (tmp_path / "source.tflite").open("wb") as file:
        write_model(model_of(s.graph), file)
    result = toco_py.convert(tmp_path / "source.tflite")
    assert result.operators == {"PRELU": 1}
    want = ops.LeakyRelu(alpha=slope).evaluate(real_values(x, s.feeds[0]))
    for load in RUNTIMES.values():
        (got,) = invoke(load(result.contents), s.feeds)
        assert_close(real_values(y, got), want, 0.03 if y.quantization else 1e-6)


@pytest.mark.parametrize("steps", [5, 300])
@pytest.mark.parametrize("row", [(), (40,), (2, 20)])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_loop_writes_its_rows_at_rank_4_without_reshaping_the_list(row, steps, is_open):
    x = floats(steps, *row)
    scan = lambda x: tf.scan(lambda state, item: tf.tanh(state + item), x)
    converted = check(scan, x, shapes=[(None, *row) if is_open else x.shape])
    assert update_ranks(converted) == {4}
    for graph in converted.text.split("\ngraph ")[2:]:
        parameters = re.findall(r"%\d+", graph.partition("\n")[0])
        assert set(re.findall(r"DynamicUpdateSlice\((%\d+)", graph)) <= set(parameters)


@pytest.mark.parametrize(("shape", "declared"), [((6,), (6,)), ((6, 3), (None, 3)), ((6, 2, 3), (None, None, 3))])
def test_an_update_at_a_computed_row_has_rank_4(shape, declared):
    def update(x, row, index):
        return tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=shape[1:]).unstack(x).write(index, row).stack()

    converted = check(update, floats(*shape), floats(*shape[1:]), np.int32(4), shapes=[declared, shape[1:], ()])
    assert update_ranks(converted) == {4}


@pytest.mark.parametrize(
    ("shape", "constant", "rank"),
    [
        ((6,), (6,), 2),
        ((4, 3), (4, 1), 3),
        ((4, 3), (1, 1, 3), 3),
        ((2, 4, 3), (2, 1, 1), 4),
        ((1, 2, 4, 3), (2, 1, 1, 3), 5),
        ((), (3,), 2),
    ],
)
def test_a_constant_of_reals_stays_out_of_the_batch(shape, constant, rank):
    converted = check(lambda x: floats(*constant, seed=1) - x, floats(*shape))
    pattern = r"= Sub\(float32\[([^\]]*)\]"
    (sizes,) = [each.split(",") for each in re.findall(pattern, converted.text)]
    assert sizes[0] == "1" and len(sizes) == rank and converted.operators["RESHAPE"] <= 2


@pytest.mark.parametrize(
    ("shape", "constant"), [((4, 3), (3,)), ((4, 3), (1, 3)), ((2, 4, 3), (4, 3)), ((2, 2, 4, 3), (2, 2, 4, 3))]
)
def test_ordinary_broadcasts_stay(shape, constant):
    assert check(lambda x: x + floats(*constant, seed=1), floats(*shape)).operators == {"ADD": 1}


@pytest.mark.parametrize(
    ("channels", "after", "divides"),
    [
        (6, lambda y: tf.clip_by_value(y, -3, 3) @ floats(6, 2), False),
        (8, lambda y: tf.clip_by_value(y, -3, 3) @ floats(8, 2), True),
        (6, lambda y: tf.floor(y) @ floats(6, 2), True),
    ],
)
def test_no_layer_reads_a_quotient_of_padded_channels(channels, after, divides):
    converted = check(lambda x: after(x / floats(channels, low=0.5)), floats(3, channels))
    assert ("DIV" in converted.operators) == divides


def test_a_chain_is_reshaped_once():
    chain = lambda x: tf.maximum(x * floats(4, 3, seed=1), floats(4, 1)) - floats(4, 3, seed=2)
    assert check(chain, floats(4, 3)).operators["RESHAPE"] == 2


def test_an_integer_constant_has_the_rank_of_the_result_and_never_comes_first():
    assert "int32[1,3]" in check(lambda x: x + ints(3), ints(4, 3)).text
    assert re.search(r"Sub\(%\d+, %0\)", check(lambda x: ints(4, 3, seed=1) - x, ints(4, 3)).text)


def test_a_condition_has_the_rank_of_the_result():
    band = lambda x, below, above: tf.linalg.band_part(x, below, above)
    converted = check(band, floats(3, 4, 5), np.int32(1), np.int32(2))
    assert "bool[1,4,5]" in converted.text


def test_a_microcontroller_gets_none_of_this():
    converted = check(lambda x: tf.nn.leaky_relu(x + floats(4, 1), 3.0), floats(4, 3), target="micro")
    assert converted.operators == {"ADD": 1, "LEAKY_RELU": 1}
