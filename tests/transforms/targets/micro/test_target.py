import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import DIGITS, ROOT, assert_close, convert, floats, refusal, session, trace
from tests.transforms.targets.micro.running import invoke, load
from toco_py.api import export_c
from toco_py.importers.tflite.source import read_tflite

SAMPLES = ROOT / "examples" / "digits_samples.npz"
INT8 = {"quantize": "int8", "calibration": SAMPLES, "input_type": "int8", "output_type": "int8"}


def check(function, *inputs, shapes=None):
    graph, placeholders, outputs = trace(function, inputs, shapes)
    with session(graph) as running:
        wanted = running.run(outputs, dict(zip(placeholders, inputs, strict=True)))
    names = {"inputs": [x.name for x in placeholders], "outputs": [y.name for y in outputs]}
    result = convert(graph, target="micro", **names).result
    for got, want in zip(invoke(load(result.contents), inputs, len(wanted)), wanted, strict=True):
        assert_close(got, want)
    return result


def test_an_unknown_batch_becomes_one_and_the_summary_says_so():
    result = check(lambda x: tf.reshape(tf.tanh(x), [tf.shape(x)[0], -1]), floats(1, 3, 4), shapes=[(None, 3, 4)])
    assert "SHAPE" not in result.operators
    assert result.notes[0].startswith("batch:     set to 1 for 'in0'")


def test_the_batch_of_a_tflite_file_becomes_one(tmp_path):
    toco_py.convert(DIGITS, tmp_path / "any.tflite")
    result = toco_py.convert(tmp_path / "any.tflite", target="micro")
    assert all(None not in info.shape for each in result.signatures.values() for info in (*each.inputs, *each.outputs))


def test_a_loop_runs_without_a_plan():
    def loop(x):
        return tf.while_loop(lambda i, y: tf.reduce_sum(y) < 99, lambda i, y: (i + 1, y * y + 1), [0, x])

    result = check(loop, floats(8))
    assert "WHILE" in result.operators
    assert b"OfflineMemoryAllocation" not in result.contents
    assert "loops or branches" in refusal(loop, floats(8), target="micro", activation_limit=999)


def test_state_keeps_its_order_and_carries_over(tmp_path):
    class Stream(tf.Module):
        history = None

        @tf.function(input_signature=[tf.TensorSpec([1, 1024])])
        def step(self, x):
            window = tf.concat([self.history, tf.tanh(x)], 0)
            self.history.assign(window[1:])
            return tf.reduce_sum(window * window, 0) + self.history[0]

    stream = Stream()
    stream.history = tf.Variable(tf.zeros([3, 1024]))
    tf.saved_model.save(stream, str(tmp_path), signatures=stream.step)
    result = toco_py.convert(tmp_path, target="micro")
    assert b"OfflineMemoryAllocation" in result.contents
    interpreter = load(result.contents)
    for seed in range(5):
        assert_close(invoke(interpreter, [floats(1, 1024, seed=seed)])[0], stream.step(floats(1, 1024, seed=seed)))


def test_several_signatures_are_refused(tmp_path):
    module = tf.Module()
    functions = {name: tf.function(getattr(tf, name), input_signature=[tf.TensorSpec([2])]) for name in ("sin", "cos")}
    tf.saved_model.save(module, str(tmp_path), signatures=functions)
    with pytest.raises(toco_py.ConversionError, match=r"one signature.*'cos', 'sin'.*signatures="):
        toco_py.convert(tmp_path, target="micro")
    assert toco_py.convert(tmp_path, target="micro", signatures="sin").operators == {"SIN": 1}


@pytest.mark.parametrize(
    ("function", "shape", "options", "message"),
    [
        (tf.tanh, (None, None), {}, r"input 'in0' is \[\?,\?\].*--input NAME=1,96"),
        (lambda x: x[: tf.cast(x[0, 0], tf.int32)], (2, 2), {}, "needs static shapes"),
        (lambda x: tf.nn.top_k(x).values, (2, 2), {}, "node 'TopKV2'.*no TOPK_V2 kernel"),
        (lambda x: tf.constant("a"), (2, 2), {}, "'out0' is a string"),
        (tf.tanh, (2, 2), {"quantize": "float16"}, "no kernels for --quantize float16"),
        (tf.tanh, (2, 2), {"activation_limit": 0}, "a number of bytes"),
        (tf.tanh, (2, 2), {"activation_limit": 99, "target": "litert"}, "Use --target micro"),
        (tf.tanh, (2, 2), {"target": "mikro"}, "no target 'mikro'"),
    ],
)
def test_refusals(function, shape, options, message):
    assert re.search(message, refusal(function, floats(2, 2), shapes=[shape], **{"target": "micro", **options}))


def test_a_quantized_operator_without_an_integer_kernel_runs_in_float_or_is_looked_up():
    samples = [floats(1, 32, seed=seed) for seed in range(200)]
    x, options = samples[0], {"target": "micro", "quantize": "int8", "calibration": samples}
    graph, _, _ = trace(tf.exp, [x])
    result = convert(graph, outputs="out0", **options).result
    assert_close(invoke(load(result.contents), [x])[0], np.exp(x), tolerance=0.02)
    assert any(note.startswith("float:     Exp") for note in result.notes)
    result = convert(graph, outputs="out0", integer_only=True, **options).result
    assert_close(invoke(load(result.contents), [x])[0], np.exp(x), tolerance=0.02)
    assert "GATHER" in result.operators
    options["quantize"] = "int16x8"
    assert "EXP does not take quantized int16" in refusal(tf.exp, x, integer_only=True, **options)


def test_a_plain_conversion_loads_nothing_of_this_target():
    code = f"import sys, toco_py; toco_py.convert({str(DIGITS)!r}); print([m for m in sys.modules if '.micro' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"


def test_vela_takes_every_operator_and_writes_its_own_plan(tmp_path):
    pytest.importorskip("ethosu.vela")
    toco_py.convert(DIGITS, tmp_path / "digits.tflite", target="vela", **INT8)
    command = [sys.executable, "-m", "ethosu.vela", "digits.tflite", "--output-dir", os.curdir]
    assert "CPU operators = 0 " in subprocess.check_output(command, cwd=tmp_path, text=True)
    compiled = tmp_path / "digits_vela.tflite"
    plan = np.frombuffer(read_tflite(compiled).stale_metadata["OfflineMemoryAllocation"], "<i4")
    assert plan[2] < 10
    with pytest.raises(toco_py.ConversionError, match="Vela has compiled"):
        toco_py.convert(compiled, target="vela")
    assert "resolver.AddEthosU()" in export_c(compiled, tmp_path).files[2].read_text()
