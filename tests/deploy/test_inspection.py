import json
from pathlib import Path

import pytest
import tensorflow as tf
import tflite

import toco_py
from tests.cli.support import WEIGHTS, dense_graph, freeze
from tests.support import DIGITS, convert, floats, trace, v1
from toco_py.schema.runtime_versions import least_runtime_version

SHARED = ("signatures", "operators", "parameters", "multiply_adds", "peak_activation_bytes", "least_runtime_version")


def test_a_source_and_its_file_tell_the_same_story(toco):
    toco.succeeds("convert", DIGITS, "-o", "m.tflite")
    source, file = (json.loads(toco.succeeds("inspect", path, "--json")) for path in (DIGITS, "m.tflite"))
    assert (source["format"], source["converts"], file["format"]) == ("SavedModel", True, "TFLite")
    assert {key: source[key] for key in SHARED} == {key: file[key] for key in SHARED}
    assert file["signatures"]["serve"]["inputs"] == [{"name": "image", "dtype": "float32", "shape": [None, 8, 8, 1]}]
    assert file["parameters"] == (9 + 1) * 16 + (9 * 16 + 1) * 24 + (96 + 1) * 10
    assert file["multiply_adds"] == 64 * 16 * 9 + 16 * 24 * 9 * 16 + 96 * 10
    assert file["peak_activation_bytes"] == 4 * (64 + 16) * 16
    assert file["largest_weights"][0]["shape"] == [24, 3, 3, 16]
    assert "parameters:       4,610 in 18.0 KiB" in toco.succeeds("inspect", DIGITS)


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda x: tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1] * 4, "SAME"), (1, 5, 5, 4), 25 * 8 * 9),
        (lambda x: tf.nn.conv2d(x, floats(3, 3, 2, 6), 1, "VALID"), (1, 5, 5, 4), 9 * 6 * 18),
        (lambda x: tf.nn.conv2d_transpose(x, floats(2, 2, 3, 4), [1, 10, 10, 3], 2), (1, 5, 5, 4), 100 * 12),
        (lambda x: tf.nn.conv3d(x, floats(2, 2, 2, 3, 5), [1] * 5, "VALID"), (1, 3, 3, 3, 3), 8 * 5 * 24),
        (lambda x: tf.matmul(x, x, transpose_a=True), (2, 5, 3), 2 * 9 * 5),
    ],
)
def test_multiply_adds(tmp_path, function, shape, expected):
    convert(trace(function, [floats(*shape)])[0], output=tmp_path / "m.tflite")
    assert toco_py.inspect(tmp_path / "m.tflite")["multiply_adds"] == expected


def test_a_graph_that_would_not_convert_is_still_described(toco):
    def build():
        x = v1.placeholder("float32", [None, 64], "x")
        tf.linalg.qr(tf.reshape(x @ WEIGHTS, [-1, 4, 4]), name="bad")
        tf.tanh(x, "good")

    report = toco_py.inspect(freeze("m.pb", build))
    assert (report["likely_inputs"], report["likely_outputs"]) == (["x"], ["bad", "good"])
    assert [(each["node"], each["op"]) for each in report["refusals"]] == [("bad", "Qr")]
    assert (report["source_operators"]["MatMul"], report["parameters"]) == (1, WEIGHTS.size)
    assert "Qr ('bad')" in toco.succeeds("inspect", "m.pb", "--html", "m.html")
    assert toco_py.inspect("m.pb", outputs="good")["converts"]
    assert "Did you mean 'good'" in toco.refuses("inspect", "m.pb", "--output", "goood")


def test_an_unfrozen_graph_is_described(toco):
    freeze("m.pb", lambda: tf.multiply(v1.placeholder("float32", [2], "x"), v1.Variable(2.0), "y"))
    assert "is not frozen" in toco.succeeds("inspect", "m.pb", "--html", "m.html")


def test_partitions_and_latency(toco):
    def build():
        x = v1.placeholder("float32", [1, 64], "x")
        tf.sigmoid(tf.cumsum(tf.tanh(x @ WEIGHTS), 1), "y")

    toco.succeeds("convert", freeze("m.pb", build), "-o", "m.tflite")
    report = toco_py.inspect("m.tflite", partitions=True, latency=True)
    assert report["xnnpack"] == {"partitions": 2, "delegated": 3, "left": {"CUMSUM": 1}}
    assert report["latency"]["runs"] >= 3 and report["latency"]["input_shapes"] == [[1, 64]]
    assert "Convert the model first" in toco.refuses("inspect", "m.pb", "--latency")


def test_a_quantized_embedding_is_not_an_integer_model(toco):
    freeze("m.pb", lambda: tf.tanh(tf.gather(floats(200, 64), v1.placeholder("int32", [3], "ids")) @ WEIGHTS, "y"))
    toco.succeeds("convert", "m.pb", "-o", "m.tflite", "--quantize", "dynamic")
    assert toco_py.inspect("m.tflite")["quantization"]["mode"] == "dynamic"


def test_errors_by_layer(toco):
    toco.succeeds("convert", dense_graph(), "-o", "m.tflite", "--bind", "scale=2", "--quantize", "dynamic")
    words = "--source", "m.pb", "--bind", "scale=2", "--json", "--html", "m.html"
    errors = json.loads(toco.succeeds("inspect", "m.tflite", *words))["tensor_errors"]
    assert 1e-4 < errors["hidden"] < 0.02
    assert f'"error":{errors["hidden"]}' in Path("m.html").read_text()


def test_least_runtime_version():
    assert least_runtime_version([]) == "1.5.0"
    assert least_runtime_version([("GELU", 1), ("FULLY_CONNECTED", 12), ("CUSTOM", 9)]) == "2.17.0"
    assert least_runtime_version([("TILE", 1), ("SUM", 1)]) == "1.10.1"


def test_dump_shows_a_change_of_one_weight_as_one_line(toco):
    toco.succeeds("convert", dense_graph(), "-o", "m.tflite", "--bind", "scale=2")
    before = toco.succeeds("dump", "m.pb", "--bind", "scale=2")
    assert toco.succeeds("dump", "m.tflite") == before
    changed = WEIGHTS.copy()
    changed[40, 7] += 1e-6
    after = toco.succeeds("dump", dense_graph("n.pb", changed), "--bind", "scale=2")
    (line,) = set(after.splitlines()) - set(before.splitlines())
    assert "FullyConnected" in line


def test_an_outside_reader_opens_our_file():
    model = tflite.Model.GetRootAs(toco_py.convert(DIGITS).contents)
    graph = model.Subgraphs(0)
    codes = [model.OperatorCodes(graph.Operators(index).OpcodeIndex()) for index in range(graph.OperatorsLength())]
    assert [tflite.opcode2name(code.BuiltinCode()) for code in codes][:2] == ["CONV_2D", "MAX_POOL_2D"]
    assert graph.Tensors(graph.Inputs(0)).Name() == b"image"
    filters = graph.Tensors(graph.Operators(0).Inputs(1))
    assert model.Buffers(filters.Buffer()).DataLength() == 4 * filters.ShapeAsNumpy().prod() == 4 * 16 * 9
