"""The forms that the GPU accelerator gets wrong are not written, and their replacements are right on the CPU."""

import re

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, check, convert, floats, ints, invoke
from tests.transforms.quantize.helpers import quantized, uniform, weights
from tests.transforms.targets.gpu.running import check_on_gpu, require_driver
from tests.transforms.targets.micro.samples import Sample, model_of
from toco_py import ops
from toco_py.exporters.tflite import write_model
from toco_py.model import Graph, Model, Signature
from toco_py.model.quantized import real_values
from toco_py.runtimes.gpu import GpuSession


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
    ("shape", "constant"), [((6,), (6,)), ((4, 3), (4, 1)), ((2, 4, 3), (2, 1, 1)), ((1, 2, 4, 3), (2, 1, 1, 3))]
)
def test_a_constant_that_varies_along_the_batch_is_hidden(shape, constant):
    converted = check(lambda x: floats(*constant, seed=1) - x, floats(*shape))
    assert converted.operators == {"RESHAPE": 1, "SUB": 1} and re.search(r"Sub\(%\d+, %0\)", converted.text)


@pytest.mark.parametrize(("shape", "constant", "rank"), [((4, 3), (1, 1, 3), 3), ((3,), (2, 4, 1), 4), ((), (3,), 2)])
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


def bordered(x, value=0.0):
    return tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=value)


def convolved(x, channels=4):
    return tf.nn.conv2d(x, floats(2, 2, 5, channels), 1, "VALID")


def windowed_attention(x):
    distance = np.subtract.outer(range(12), range(12))
    mask = np.where((distance >= 0) & (distance < 3), 0, -np.inf).astype(np.float32)
    rows = tf.reshape(x, [2, 12, 5])
    return tf.nn.softmax(tf.matmul(rows, tf.tanh(rows), transpose_b=True) + mask)


def whole(x):
    return tf.cast(tf.round(x * 4), tf.int32)


def with_result_of(reader, y):
    return [y, reader(y)]


def layer_norm_and(step, x):
    mean = tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(deviation := x - mean), -1, keepdims=True)
    scale = tf.math.rsqrt(variance + 1e-3)
    return [deviation * scale, {"mean": mean, "deviation": deviation, "variance": variance, "scale": scale}[step]]


# Each takes an array of shape [2, 3, 4, 5].
MISCOMPUTED = {
    "pad of a batch of sequences": lambda x: tf.pad(tf.reshape(x, [2, 12, 5]), [(0, 0), (2, 0), (0, 0)]),
    "pad of the first of three axes": lambda x: tf.pad(tf.reshape(x, [1, 24, 5]), [(1, 1), (0, 0), (0, 0)]),
    "pad of sequences and channels": lambda x: tf.pad(tf.reshape(x, [2, 12, 5]), [(0, 0), (2, 0), (1, 1)]),
    "a constant for each row": lambda x: tf.tanh(tf.tanh(tf.reshape(x, [8, 15])) * floats(8, 1)),
    "least of a sum": lambda x: tf.reduce_min(tf.abs(x) + tf.sigmoid(x), -1),
    "split with an empty piece": lambda x: tf.split(x, [1, 0, 2], 1)[::2],
    "mirrored sequences": lambda x: tf.pad(tf.reshape(x, [2, 12, 5]), [(0, 0), (2, 1), (0, 0)], "REFLECT"),
    "pad of integers": lambda x: bordered(whole(x), 0),
    "pad of flags": lambda x: bordered(x > 0, False),
    "pad with an infinity": lambda x: tf.tanh(bordered(x, -np.inf)),
    "pad with a value before a dense layer": lambda x: bordered(x, 0.5) @ floats(5, 3),
    "pad with a value before a sum": lambda x: (
        tf.pad(x, [(0, 0)] * 3 + [(0, 5)], constant_values=2) + tf.tile(x, [1, 1, 1, 2])
    ),
    "softmax of a vector": lambda x: tf.nn.softmax(tf.reshape(x, [-1])),
    "softmax of rows that start with minus infinity": windowed_attention,
    "running sum of the last axis": lambda x: tf.cumsum(tf.reshape(x, [8, 15]), -1),
    "running sum of the first axis": lambda x: tf.cumsum(tf.reshape(x, [8, 15]), 0),
    "running sum backwards": lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True),
    "reversed channels": lambda x: tf.reverse(x, [3]),
    "arg max of negative scores": lambda x: tf.argmax(x - 9, -1, tf.int32),
    "ranking of several rows": lambda x: tf.math.top_k(x, 2),
    "power of negative numbers": lambda x: [x**5, (x - 3) ** -2],
    "several 1x1 filters for each channel": lambda x: tf.nn.depthwise_conv2d(x, floats(1, 1, 5, 2), [1] * 4, "SAME"),
    "the same with strides": lambda x: [
        tf.nn.depthwise_conv2d(x, floats(1, 1, 5, 2), [1, stride, stride, 1], "VALID") for stride in (2, 3)
    ],
    "unstacked and joined backwards": lambda x: tf.concat(tf.unstack(x, axis=1)[::-1], 1),
    "split and stacked backwards": lambda x: tf.stack(tf.unstack(tf.reshape(x, [3, 8, 5]), axis=1)[::-1], 1),
    "one channel spread by a constant": lambda x: convolved(x, 1) * floats(3),
    "an integer beyond float32": lambda x: whole(x) + (2**24 + 1),
    "an output between a layer and its scale": lambda x: with_result_of(lambda y: y * 3, convolved(x)),
    "an output that is doubled": lambda x: with_result_of(lambda y: y + y, convolved(x)),
    "an output between a scale and a layer": lambda x: with_result_of(convolved, x * floats(5)),
    "an output between a pad and a layer": lambda x: with_result_of(convolved, bordered(x)),
    "a layer norm's mean as an output": lambda x: layer_norm_and("mean", x),
    "its deviation": lambda x: layer_norm_and("deviation", x),
    "its variance": lambda x: layer_norm_and("variance", x),
    "its scale": lambda x: layer_norm_and("scale", x),
    "a layer on a logarithm": lambda x: convolved(tf.math.log(tf.abs(x))),
    "a sum of logarithms": lambda x: tf.reduce_sum(tf.math.log(tf.abs(x) + floats(5, low=0.5)), -1),
    "a layer on a quotient": lambda x: convolved(x / tf.reduce_mean(x * x, [1, 2], keepdims=True)),
    "a layer on a remainder": lambda x: convolved(x % floats(5, low=3, high=4)),
}


def test_the_forms_that_the_accelerator_miscomputes_are_right_on_it():
    """They lie side by side, so that each is in the one partition that is delegated."""
    inputs = [floats(2, 3, 4, 5, seed=seed) for seed in range(len(MISCOMPUTED))]
    model = lambda *xs: [form(tf.tanh(x) * 2) for form, x in zip(MISCOMPUTED.values(), xs, strict=True)]
    check_on_gpu(model, *inputs, target="litert", whole=False)


def test_an_input_that_is_also_an_output_is_right_on_the_accelerator(tmp_path):
    step = tf.function(lambda x, state: {"y": x + state, "state": state})
    specs = [tf.TensorSpec((2, 4), name=name) for name in ("x", "state")]
    tf.saved_model.save(tf.Module(), str(tmp_path), step.get_concrete_function(*specs))
    result = toco_py.convert(tmp_path)
    assert result.operators == {"ADD": 1, "RESHAPE": 1}
    require_driver()
    x, state = floats(2, 4), floats(2, 4, seed=1)
    got = GpuSession(result.contents, in_float32=True).run_signature("serving_default", {"x": x, "state": state})
    assert_close(got["y"], x + state)
    assert_close(got["state"], state)


@pytest.mark.parametrize(
    ("form", "channels", "is_cleared"),
    [
        (lambda x: tf.math.log(tf.abs(x)), 5, True),
        (lambda x: tf.math.log(tf.abs(x)), 8, False),
        (lambda x: tf.math.log(tf.abs(x) + 1e-3), 5, False),
        (lambda x: tf.math.log(tf.sigmoid(x)), 5, False),
        (lambda x: x / tf.sqrt(x * x + 1e-3), 5, False),
        (lambda x: tf.abs(x) ** 0.3, 5, False),
    ],
)
def test_padded_channels_are_cleared_only_where_they_meet_a_pole(form, channels, is_cleared):
    converted = check(lambda x: form(x) @ floats(channels, 3), floats(2, channels), shapes=[(None, channels)])
    assert ("SELECT_V2" in converted.operators) == is_cleared


def test_quantized_operands_have_one_rank():
    result = quantized(lambda x: x * tf.reduce_mean(x, 0), uniform((4, 8)), "int8", integer_only=True)
    (row,) = re.findall(r"(%\d+): int8\[1,8\]<[^>]*> = Reshape", result.converted.text)
    assert re.search(rf"= Mul\([^)]*{row}\b", result.converted.text)


@pytest.mark.parametrize(("shape", "keeps_axes"), [((2, 2, 2, 5), False), ((20,), False), ((20,), True)])
def test_a_dense_layer_of_a_tflite_file_gets_rows(shape, keeps_axes, tmp_path):
    graph, x, matrix = Graph(), floats(*shape), floats(3, 20)
    kind = ops.FullyConnected(keep_num_dims=keeps_axes)
    y = graph.add(kind, graph.add_input(x.dtype, shape, "x"), graph.constant(matrix), graph.absent())
    graph.outputs = [y]
    with (tmp_path / "source.tflite").open("wb") as file:
        write_model(Model([Signature("", graph, ["x"], [y.name])]), file)
    converted = convert(tmp_path / "source.tflite")
    assert re.search(r"(%\d+): float32\[\d,20\] = Reshape.*FullyConnected\(\1,", converted.text, re.DOTALL)
    (got,) = invoke(RUNTIMES["LiteRT with XNNPACK"](converted.contents), [x])
    assert_close(got, (x.reshape(-1, 20) @ matrix.T).reshape(y.shape))


def test_arg_max_of_integers_keeps_an_axis_that_micro_takes():
    result = quantized(lambda x: tf.argmax(x @ weights(8, 5), -1, tf.int32), uniform((4, 8)), "int8")
    assert re.search(r"ArgMax.*\(%\d+, int32\[\]\{1\}\)", result.converted.text)
    assert result.operators["RESHAPE"] == 2


@pytest.mark.parametrize("mode", [None, "int8"])
def test_a_max_pool_needs_nothing_between_it_and_its_pad(mode):
    model = lambda x: tf.nn.max_pool2d(bordered(convolved(x), -np.inf), 3, 2, "VALID")
    result = quantized(model, uniform((1, 9, 9, 5)), mode) if mode else check(model, floats(1, 9, 9, 5))
    assert not {"RESHAPE", "LEAKY_RELU"} & set(result.operators) and result.operators.get("QUANTIZE", 0) <= 1


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda x: with_result_of(tf.nn.softmax, x @ floats(5, 3)), 2),
        (lambda x: tf.argmax(x @ floats(5, 3), -1, tf.int32), 2),
        (lambda x: tf.pad(x, [(0, 0), (2, 0), (0, 0)]), 1),
        (lambda x: tf.cumsum(x, -1), 1),
        (lambda x: tf.reverse(x, [2]), 1),
        (lambda x: tf.math.top_k(x, 2), 1),
    ],
)
def test_ordinary_models_get_no_more_operators(model, count):
    assert sum(check(model, floats(2, 4, 5), shapes=[(None, 4, 5)]).operators.values()) == count


def test_a_microcontroller_gets_none_of_this():
    converted = check(lambda x: tf.nn.leaky_relu(x + floats(4, 1), 3.0), floats(4, 3), target="micro")
    assert converted.operators == {"ADD": 1, "LEAKY_RELU": 1}
