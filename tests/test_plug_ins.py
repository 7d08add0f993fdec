"""A new source or target is a new folder and one row of a table."""

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, check, floats, invoke
from toco_py import ops
from toco_py.importers.sources import FORMATS
from toco_py.transforms.targets import TARGETS


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(FORMATS, rb"TOY\n", "tests.toy_source")
    (tmp_path / "model").write_text("TOY\nSin\nSoftplus\n")
    return tmp_path / "model"


def test_a_source_converts_verifies_quantizes_and_is_inspected(toy):
    x = floats(4) * 90
    (got,) = invoke(RUNTIMES["LiteRT with XNNPACK"](toco_py.convert(toy, verify=True).contents), [x])
    assert_close(got, np.logaddexp(np.sin(np.radians(x)), np.float32(0)))
    assert toco_py.convert(toy, quantize="int8", calibration=list(floats(20, 4) * 90)).quantization_error < 0.05
    report = toco_py.inspect(toy)
    assert (report["format"], report["source_operators"], report["converts"]) == (
        "Toy",
        {"Sin": 1, "Softplus": 1},
        True,
    )


def test_a_source_has_only_its_own_ops_and_the_callers(toy):
    toy.write_text("TOY\nTanh\n")
    with pytest.raises(toco_py.ConversionError, match=r"no TFLite builtins compute Tanh \(node 'line 2'\)"):
        toco_py.convert(toy)
    assert toco_py.convert(toy, lowerings={"Tanh": lambda g, x: g.add(ops.Tanh(), x)}).operators == {"TANH": 1}
    with pytest.raises(toco_py.ConversionError):
        toco_py.convert(toy)


def test_a_target(monkeypatch):
    monkeypatch.setitem(TARGETS, "toy", "tests.toy_target")
    converted = check(tf.tanh, floats(1, 4), shapes=[[None, 4]], target="toy")
    assert "TANH" not in converted.operators
    assert "metadata 'toy'" in converted.text
    assert converted.result.signatures["serving_default"].inputs[0].shape == (1, 4)
    with pytest.raises(toco_py.ConversionError, match="the toy has no kernels for quantize='dynamic'"):
        check(tf.tanh, floats(1, 4), target="toy", quantize="dynamic")


@pytest.mark.parametrize("target", ["micro", "vela"])
def test_what_is_done_for_xnnpack_stays_out_of_firmware(target, tmp_path):
    image, filters = floats(1, 4, 4, 2), floats(3, 3, 2, 2)
    plain = [name for name in RUNTIMES if "plain" in name]
    bounded = lambda x: tf.maximum(tf.nn.conv2d(x, filters, 1, "SAME"), 0.5)
    assert check(bounded, image, target=target, runtimes=plain, verify=True).operators == {"CONV_2D": 1, "MAXIMUM": 1}
    samples = floats(20, 4, 4, 2)
    assert check(bounded, image, target=target, runtimes=plain, tolerance=0.1, quantize="int8", calibration=samples)
    doubled = lambda x: tf.tanh(tf.image.resize(tf.tanh(x), [8, 8], "nearest"))
    (tmp_path / "m.tflite").write_bytes(check(doubled, image).contents)
    operators = toco_py.convert(tmp_path / "m.tflite", target=target, verify=True).operators
    assert operators == {"TANH": 2, "RESIZE_NEAREST_NEIGHBOR": 1}


def test_velas_errors_speak_of_vela():
    with pytest.raises(toco_py.ConversionError, match=r"^Vela needs static shapes"):
        check(tf.tanh, floats(1, 4), shapes=[[1, None]], target="vela")
