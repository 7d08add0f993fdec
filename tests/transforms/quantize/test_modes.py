import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.schema_py_generated import TensorType

import toco_py
from tests.support import DIGITS, ROOT, RUNTIMES, invoke
from tests.transforms.quantize.helpers import (
    has_floats,
    normal,
    quantized,
    relative_error,
    run_on_reals,
    tensors,
    uniform,
    weights,
)
from toco_py import ConversionError, cli

nn = tf.nn
SAMPLES = ROOT / "examples" / "digits_samples.npz"
LITERT = [name for name in RUNTIMES if name.startswith("LiteRT")]


def network(x):
    with tf.name_scope("stem"):
        x = nn.relu(nn.conv2d(x, weights(3, 3, 8, 128), 1, "SAME") + normal(128) / 4)
    x = nn.depthwise_conv2d(x, weights(3, 3, 128, 1) * 10, [1, 2, 2, 1], "SAME")
    x = nn.conv2d_transpose(x, weights(2, 2, 16, 128), [1, 4, 4, 16], 2)
    with tf.name_scope("head"):
        return tf.reshape(x, [1, 256]) @ weights(256, 192)


IMAGES = uniform((1, 4, 4, 8))
FLOAT_BYTES = 4 * (9 * 8 * 128 + 9 * 128 + 4 * 16 * 128 + 256 * 192)


@pytest.mark.parametrize(
    ("mode", "error", "size"),
    [
        ("float16", 0.001, 0.52),
        ("dynamic", 0.02, 0.3),
        ("int4", 0.1, 0.22),
        ("int8", 0.03, 0.3),
        ("int16x8", 0.015, 0.31),
        ("uint8", 0.04, 0.28),
    ],
)
def test_mode_is_small_and_near(mode, error, size):
    result = quantized(network, IMAGES, mode)
    assert result.error < error
    assert len(result.contents) < size * FLOAT_BYTES


@pytest.mark.parametrize(("mode", "error", "size"), [("dynamic", 0.01, 0.3), ("int4", 0.1, 0.17), ("int8", 0.02, 0.3)])
def test_embeddings_shrink(mode, error, size):
    table = normal(500, 64)
    draw = lambda rng: [rng.integers(500, size=(2, 7), dtype=np.int32)]
    result = quantized(lambda ids: tf.gather(table, ids), draw, mode, shapes=[(None, None)], runtimes=LITERT)
    assert result.error < error
    assert len(result.contents) < size * table.nbytes


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_shared_weights_are_stored_once(mode):
    matrix = weights(128, 128)
    result = quantized(lambda x: nn.relu(nn.relu(x @ matrix) @ matrix) @ matrix, uniform((4, 128)), mode)
    assert result.error < 0.05
    assert len(result.contents) < 1.5 * matrix.size


def test_float16_leaves_what_it_cannot_hold():
    huge, tiny = weights(16, 16) * 1e6, weights(16, 16, seed=1) * 1e-8
    assert quantized(lambda x: [x @ huge, x @ tiny], uniform((2, 16)), "float16").error < 1e-5


@pytest.mark.parametrize(("inputs", "outputs"), [("int8", "uint8"), ("uint8", "float32"), ("float32", "int8")])
def test_interface_types(inputs, outputs):
    result = quantized(network, IMAGES, input_type=inputs, output_type=outputs)
    ((x,), (y,)) = result.converted.result.signatures["serving_default"]
    assert (x.dtype, y.dtype) == (inputs, outputs)
    assert result.error < 0.03


def test_integer_only_lists_what_has_no_kernel():
    function = lambda x: tf.sin(tf.cos(x @ weights(8, 8)))
    with pytest.raises(ConversionError, match=r"no int8 kernel: COS .*, SIN "):
        quantized(function, uniform((2, 8)), integer_only=True)


def test_operators_without_kernels_stay_in_float():
    result = quantized(lambda x: tf.sin(x @ weights(8, 8)) @ weights(8, 4), uniform((2, 8)))
    assert result.error < 0.03
    assert "in float:  1 SIN" in result.notes


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_keep_float_by_name(mode):
    result = quantized(network, IMAGES, mode, keep_float=["he*"])
    types = {tuple(tensor.shape): tensor.type for tensor in tensors(result.contents)}
    assert (types[192, 256], types[128, 3, 3, 8]) == (TensorType.FLOAT32, TensorType.INT8)


def test_per_tensor_weights():
    result = quantized(network, IMAGES, per_tensor="all")
    assert {len(x.quantization.scale) for x in tensors(result.contents) if x.quantization} == {1}
    assert result.error < 0.04


def recurrence(x):
    def step(index, state):
        return index + 1, tf.tanh(x[index] @ weights(8, 32) + state @ weights(32, 32))

    state = tf.while_loop(lambda index, _: index < tf.shape(x)[0], step, [0, tf.zeros([1, 32])])[1]
    return tf.cond(tf.shape(x)[0] > 3, lambda: state @ weights(32, 40), lambda: state @ weights(32, 40, seed=1))


@pytest.mark.parametrize("options", [{}, {"integer_only": True, "input_type": "int8", "output_type": "int8"}])
def test_loops_and_branches(options):
    draw = lambda rng: uniform((rng.integers(2, 6), 1, 8))(rng)
    result = quantized(recurrence, draw, shapes=[(None, 1, 8)], **options)
    assert {"WHILE", "IF"} <= set(result.operators)
    matrices = [x for x in tensors(result.contents) if len(x.shape) == 2 and x.shape[0] > 1]
    assert [x.type for x in matrices].count(TensorType.INT8) == (4 if options else 2)  # or the cell is in float
    assert has_floats(result.contents) != bool(options)
    assert result.error < 0.04


def test_a_branch_that_no_sample_takes_stays_in_float():
    function = lambda x: tf.cond(x[0, 0] > 99, lambda: x @ weights(8, 8), lambda: x @ weights(8, 8, seed=1))
    interpreter = RUNTIMES["LiteRT plain"](quantized(function, uniform((1, 8))).contents)
    rare = normal(1, 8) + 200
    assert relative_error(invoke(interpreter, [rare]), [rare @ weights(8, 8)]) < 1e-5
    with pytest.raises(ConversionError, match="Add samples that reach them"):
        quantized(function, uniform((1, 8)), integer_only=True)


class Streaming(tf.Module):
    def __init__(self):
        self.state = tf.Variable(tf.zeros([1, 8]))

    @tf.function(input_signature=[tf.TensorSpec([1, 8], name="x")])
    def step(self, x):
        self.state.assign(tf.tanh(x @ weights(8, 8) + self.state))
        return {"y": self.state @ weights(8, 4)}

    @tf.function(input_signature=[tf.TensorSpec([1, 4], name="z")])
    def other(self, z):
        return {"y": z @ weights(4, 4)}


@pytest.mark.parametrize("integer_only", [False, True])
def test_variables_and_signatures(tmp_path, integer_only):
    module = Streaming()
    tf.saved_model.save(module, str(tmp_path), signatures={"step": module.step, "other": module.other})
    samples = [{"x": x} for x in normal(300, 1, 8)] + [("other", {"z": z}) for z in normal(60, 1, 4)]
    contents = toco_py.convert(tmp_path, quantize="int8", calibration=samples, integer_only=integer_only).contents
    inputs = normal(40, 1, 8)
    expected = [module.step(x)["y"] for x in inputs]
    for load in RUNTIMES.values():
        interpreter = load(contents)
        assert relative_error([interpreter.get_signature_runner("step")(x=x)["y"] for x in inputs], expected) < 0.04
        got = interpreter.get_signature_runner("other")(z=normal(1, 4))["y"]
        assert relative_error([got], [normal(1, 4) @ weights(4, 4)]) < 0.04


@pytest.mark.parametrize("first", [None, "float16", "dynamic"])
def test_a_tflite_file_is_quantized(tmp_path, first):
    toco_py.convert(DIGITS, tmp_path / "in.tflite", quantize=first)
    options = {"quantize": "int8", "calibration": SAMPLES, "input_type": "int8", "output_type": "int8"}
    contents = toco_py.convert(tmp_path / "in.tflite", integer_only=True, **options).contents
    (scores,) = run_on_reals(RUNTIMES["LiteRT plain"](contents), [np.load(SAMPLES)["image"]])
    assert not has_floats(contents)
    assert np.mean(scores.argmax(1) == np.load(ROOT / "examples" / "digits_labels.npy")) > 0.97


def test_the_same_request_gives_the_same_bytes():
    assert quantized(network, IMAGES).contents == quantized(network, IMAGES).contents


def test_command_line_reports_the_error(tmp_path, capsys):
    words = ["convert", str(DIGITS), "-o", str(tmp_path / "out.tflite"), "--quantize", "int8", "--calibration"]
    assert (
        cli.main(
            [*words, str(SAMPLES), "--input-type", "uint8", "--input-stats", "image=0,255", "--default-range", "-6,6"]
        )
        == 0
    )
    summary = capsys.readouterr().out
    assert (
        "image uint8" in summary
        and "on 200 samples" in summary
        and "top class: " in summary
        and "dense/MatMul" in summary
    )


def test_calibration_needs_no_tensorflow():
    script = f"import sys, toco_py; toco_py.convert({str(DIGITS)!r}, quantize='int8', calibration={str(SAMPLES)!r})"
    subprocess.run([sys.executable, "-c", script + "; assert 'tensorflow' not in sys.modules"], check=True, cwd=ROOT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int88"}, "Did you mean 'int8'"),
        ({"quantize": "int8"}, "Give samples with `calibration`"),
        ({"calibration": SAMPLES}, "needs a mode"),
        ({"quantize": "dynamic", "integer_only": True}, "needs quantize='int8'"),
        ({"quantize": "dynamic", "input_type": "int8"}, "or else `input_stats`"),
        ({"quantize": "int16x8", "output_type": "int8"}, "Choose among float32, int16"),
        ({"quantize": "dynamic", "max_error": 0.1}, "Add `calibration`"),
        ({"quantize": "dynamic", "keep_float": ["dens"]}, "Did you mean 'dense'"),
        ({"quantize": "uint8", "input_stats": {"img": (0, 1)}}, "no float input 'img'"),
        ({"quantize": "uint8", "input_stats": {"image": (300, 1)}}, "a mean from 0 to 255"),
        ({"quantize": "uint8", "default_range": (6, 0)}, "minimum below its maximum"),
    ],
)
def test_senseless_requests_are_refused(options, message):
    with pytest.raises(ConversionError, match=message):
        toco_py.convert(DIGITS, **options)


@pytest.mark.parametrize("integer_only", [False, True])
def test_a_mask_that_is_computed_from_a_shared_constant(integer_only):
    def function(x):
        table = tf.constant(np.rint(normal(100, 100)))
        return tf.where(tf.not_equal(table, 0), x, table) + table

    assert quantized(function, uniform((100, 100)), integer_only=integer_only).error < 0.03


def fixed_point(x, **limit):
    def step(y, _):
        z = tf.tanh(y @ weights(64, 64) / 2 + x)
        return z, tf.reduce_max(tf.abs(z - y))

    return tf.while_loop(lambda _, change: change > 1e-5, step, (x, 1.0), **limit)[0] @ weights(64, 64, seed=1)


@pytest.mark.parametrize("mode", ["int8", "int16x8", "dynamic"])
def test_a_loop_that_waits_for_convergence_stays_in_float(mode):
    result = quantized(fixed_point, uniform((2, 64)), mode)
    layers = [line for line in result.converted.text.splitlines() if "FullyConnected" in line]
    assert ["int8[64,64]" in line for line in layers] == [True, False] and result.error < 0.03


def test_a_counter_is_followed_through_nested_loops():
    def function(x):
        return tf.scan(lambda state, row: tf.tanh(state @ weights(64, 64) / 2 + row), x, tf.zeros([1, 64]))

    result = quantized(function, uniform((5, 1, 64)), "dynamic", shapes=[[None, 1, 64]])
    assert result.operators["WHILE"] == 3 and "float16[64,64]" in result.converted.text


def test_only_a_bounded_loop_can_be_all_integers():
    with pytest.raises(ConversionError, match="might never end"):
        quantized(fixed_point, uniform((2, 64)), integer_only=True)
    result = quantized(lambda x: fixed_point(x, maximum_iterations=20), uniform((2, 64)), integer_only=True)
    assert "all operators" in result.notes and result.error < 0.05


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda ids: tf.gather(np.arange(1000, dtype=np.int32) * 37, ids), {"target": "micro"}),
        (lambda ids: tf.truncatediv(tf.cast(ids - 500, tf.int64) * 1001, 7), {}),
    ],
)
def test_integers_that_pass_through_floats_stay_exact(function, options):
    assert quantized(function, lambda rng: [rng.integers(1000, size=200, dtype=np.int32)], **options).error == 0
