import io
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tflite

import toco_py
from tests import native
from tests.support import DIGITS, ROOT, RUNTIMES, check, floats, trace
from toco_py import ops
from toco_py.exporters import streaming
from toco_py.exporters.tflite import write_model
from toco_py.model import Graph, Model, Signature
from toco_py.schema import litert
from toco_py.schema.dtypes import FLOAT32


def test_an_outside_reader_finds_signatures_shapes_and_aligned_weights():
    contents = toco_py.convert(DIGITS).contents
    model = tflite.Model.GetRootAs(contents)
    graph, signature = model.Subgraphs(0), model.SignatureDefs(0)
    image = graph.Tensors(graph.Inputs(0))
    assert (signature.SignatureKey(), signature.Inputs(0).Name(), image.Name()) == (
        b"serving_default",
        b"image",
        b"image",
    )
    assert (image.ShapeAsNumpy().tolist(), image.ShapeSignatureAsNumpy().tolist()) == ([1, 8, 8, 1], [-1, 8, 8, 1])
    start = np.frombuffer(contents, np.uint8).ctypes.data
    places = [model.Buffers(index).DataAsNumpy().ctypes.data - start for index in range(1, model.BuffersLength())]
    assert {place % 16 for place in places} == {0}


def test_operator_versions():
    def model(x):
        grouped = tf.nn.conv2d(x, floats(1, 1, 2, 4), 1, "SAME")
        return tf.nn.depthwise_conv2d(grouped, floats(2, 2, 4, 1), [1] * 4, "SAME", dilations=[2, 2]) @ floats(4, 2)

    read = tflite.Model.GetRootAs(check(model, floats(1, 4, 4, 4)).contents)
    codes = map(read.OperatorCodes, range(read.OperatorCodesLength()))
    versions = {tflite.opcode2name(code.BuiltinCode()): code.Version() for code in codes}
    assert versions == {"CONV_2D": 6, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 6}


def test_an_empty_constant_passes_the_strict_verifier_and_a_round_trip(tmp_path):
    converted = check(lambda x: tf.reshape(x, []) * 2, floats(1))
    assert "int32[0]" in converted.text and native.is_valid(converted.contents)
    (tmp_path / "model.tflite").write_bytes(converted.contents)
    assert native.is_valid(toco_py.convert(tmp_path / "model.tflite").contents)


def test_an_empty_constant_can_be_fetched_as_an_output():
    def model(x):
        no_sizes = tf.constant([], tf.int32)
        return tf.reshape(x, no_sizes) * 2, no_sizes, tf.zeros([0, 2])

    contents = check(model, floats(1)).contents
    for load in RUNTIMES.values():
        outputs = load(contents).get_signature_runner()(in0=floats(1))
        assert (outputs["out1"].shape, outputs["out2"].shape) == ((0,), (0, 2))


def test_the_strict_verifier_sees_each_file_that_a_test_writes():
    graph = Graph()
    graph.outputs = [graph.add(ops.Tanh(), graph.new_array(FLOAT32, (2,)))]
    with pytest.raises(AssertionError, match="Verify rejects"):
        write_model(Model([Signature("", graph, [], [])]), io.BytesIO())


def test_weights_go_behind_the_flatbuffer_when_it_would_be_too_large(monkeypatch):
    monkeypatch.setattr(litert, "MAX_FLATBUFFER_BYTES", 0)
    model = tflite.Model.GetRootAs(check(lambda x: x @ floats(50, 30) + floats(30), floats(2, 50)).contents)
    assert model.Buffers(1).Size() == 50 * 30 * 4
    assert b"buffer_location" in {model.Metadata(index).Name() for index in range(model.MetadataLength())}


def test_another_process_writes_the_same_bytes_without_tensorflow():
    script = "import sys, toco_py as t; sys.stdout.buffer.write(t.convert(sys.argv[1]).contents)"
    script += "; assert not {'tensorflow', 'ai_edge_litert'} & set(sys.modules)"
    written = subprocess.run([sys.executable, "-c", script, DIGITS], capture_output=True, check=True, cwd=ROOT).stdout
    assert written == toco_py.convert(DIGITS).contents


def test_a_failed_write_reaches_the_caller():
    class FullDisk(io.BytesIO):
        def writelines(self, pieces):
            raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        streaming.write_pieces(FullDisk(), (bytes(1 << 20) for _ in range(99)))


@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        (lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME", name="culprit"), "ksize"),
        (lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME", name="culprit"), "strides"),
        (lambda x: tf.nn.conv2d(x, floats(3, 3, 4, 2), 1, "SAME", name="culprit"), "strides"),
    ],
)
def test_a_setting_beyond_32_bits_is_refused_at_its_node(model, attribute, tmp_path):
    graph_def = trace(model, [floats(1, 8, 8, 4)], [(None, None, None, 4)])[0].as_graph_def()
    (node,) = [each for each in graph_def.node if each.name == "culprit"]
    node.attr[attribute].list.i[1] = 2**40
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    with pytest.raises(toco_py.ConversionError, match=r"^node 'culprit'.*(larger than TFLite allows|fit 32 bits)"):
        toco_py.convert(tmp_path / "graph.pb", outputs=["out0"])
