import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.cli.support import WEIGHTS, dense_graph, freeze, toco_in_new_process
from tests.support import DIGITS, ROOT, floats, v1
from toco_py import ops
from toco_py.runtimes.differences import Difference, Tolerance

SAMPLES = ROOT / "examples" / "digits_samples.npz"
each_reference = pytest.mark.parametrize("reference", ["tensorflow", "numpy"])


def test_the_report_names_its_reference(toco):
    toco.succeeds("convert", DIGITS, "-o", "m.tflite")
    report = toco.succeeds("verify", DIGITS, "m.tflite", "--samples", SAMPLES, "--runs", "5")
    assert f"TensorFlow {tf.__version__}" in report and "5 calls on the given samples" in report
    finished = toco_in_new_process("verify", DIGITS, "m.tflite", hidden=["tensorflow"])
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "evaluated in NumPy" in finished.stdout and finished.stdout.endswith("PASS\n")


@each_reference
def test_a_mismatch_names_the_first_tensor_that_diverges(toco, reference):
    def build(bias):
        x = v1.placeholder("float32", [None, 64], "x")
        first = tf.tanh(x @ WEIGHTS / 8, "first")
        tf.sin(tf.add(tf.cos(first, "second"), bias, "third"), "y")

    toco.succeeds("convert", freeze("old.pb", lambda: build(0.5)), "-o", "m.tflite")
    status, report, _ = toco("verify", freeze("new.pb", lambda: build(0.51)), "m.tflite", "--reference", reference)
    assert status == 1 and report.endswith("FAIL\n")
    assert "diverges is 'third', in call 1" in report and "agrees is 'second'" in report
    toco.succeeds("verify", "new.pb", "m.tflite", "--reference", reference, "--tolerance", "0.1")


@each_reference
def test_cuts_bindings_and_shapes(toco, reference):
    toco.succeeds("convert", dense_graph(), "-o", "cut.tflite", "--input", "hidden=5,32", "--output", "squashed")
    toco.succeeds("verify", "m.pb", "cut.tflite", "--reference", reference)
    toco.succeeds("convert", "m.pb", "-o", "bound.tflite", "--bind", "scale=2")
    toco.succeeds("verify", "m.pb", "bound.tflite", "--reference", reference, "--bind", "scale=2", "--input", "x=7,64")
    assert toco("verify", "m.pb", "bound.tflite", "--reference", reference, "--bind", "scale=3").status == 1
    assert "--bind" in toco.refuses("verify", "m.pb", "bound.tflite", "--reference", reference)


class Machine(tf.Module):
    """Has a variable that two signatures share, a loop that ends only for positive inputs, a branch and a table."""

    def __init__(self, decay):
        self.total, self.decay = tf.Variable([0.0, 0.0]), decay
        words = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([5, 6], tf.int64))
        self.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def step(self, x):
        while tf.reduce_min(x) < 2:
            x *= 1.5
        return self.total.assign(self.total * self.decay + (x if x[0] > x[1] else -x))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look(self, words):
        return self.table.lookup(words), self.total + 1


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines")
    for decay in (0.5, 0.6):
        machine = Machine(decay)
        tf.saved_model.save(machine, folder / str(decay), {"step": machine.step, "look": machine.look})
    toco_py.convert(folder / "0.5", folder / "m.tflite")
    return folder


@each_reference
def test_state_carries_over_between_calls_and_signatures(machines, reference):
    result = toco_py.verify(machines / "0.5", machines / "m.tflite", reference=reference)
    assert result and {output.signature for output in result.outputs} == {"step", "look"}
    other = machines / "0.6", machines / "m.tflite"
    assert toco_py.verify(*other, reference=reference, runs=1)
    assert not toco_py.verify(*other, reference=reference, runs=2)


def test_tensorflows_graph_rewrites_are_not_the_reference(toco):
    """One of them drops the axis that this bias adds."""
    freeze("m.pb", lambda: tf.add(v1.placeholder("float32", [4, 64], "x") @ WEIGHTS, floats(1, 1, 32), "y"))
    toco.succeeds("convert", "m.pb", "-o", "m.tflite", "--verify")


@each_reference
def test_a_scalar_string_input(toco, reference):
    toco_py.convert(freeze("m.pb", lambda: tf.fill([2], v1.placeholder("string", [], "x"), "y")), "m.tflite")
    assert toco_py.verify("m.pb", "m.tflite", reference=reference)


def test_numpy_is_the_way_out_where_tensorflow_has_no_kernel(toco):
    def build():
        tf.nn.avg_pool2d(v1.placeholder("float32", [1, 3, 4, 4], "x"), 2, 2, "VALID", "NCHW")

    toco.succeeds("convert", freeze("m.pb", build), "-o", "m.tflite")
    assert "--reference numpy" in toco.refuses("verify", "m.pb", "m.tflite")
    toco.succeeds("verify", "m.pb", "m.tflite", "--reference", "numpy")


def test_a_checkpoint_as_the_source(toco):
    with v1.Graph().as_default(), v1.Session() as session:
        tf.matmul(v1.placeholder("float32", [1, 64], "x"), v1.Variable(WEIGHTS), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
    assert "against TensorFlow" in toco.succeeds("convert", "model.meta", "-o", "m.tflite", "--output", "y", "--verify")


def test_a_tflite_file_as_the_source(toco):
    toco.succeeds("convert", dense_graph(), "-o", "whole.tflite", "--bind", "scale=2")
    for part in ([], ["--output", "hidden"]):
        assert "in LiteRT" in toco.succeeds("convert", "whole.tflite", "-o", "again.tflite", "--verify", *part)
    toco.succeeds("convert", dense_graph("other.pb", WEIGHTS * 1.1), "-o", "other.tflite", "--bind", "scale=2")
    assert "diverges is 'hidden'" in toco("verify", "whole.tflite", "other.tflite").out


def test_a_file_from_tensorflows_converter(toco):
    converter = v1.lite.TFLiteConverter.from_frozen_graph(dense_graph(), ["x"], ["squashed"])
    Path("m.tflite").write_bytes(converter.convert())
    toco.succeeds("verify", "m.pb", "m.tflite")


def test_a_quantized_file_is_verified_on_its_samples(toco):
    np.save("few.npy", np.load(SAMPLES)["image"][:40])
    flags = "--quantize", "int8", "--calibration", "few.npy", "--input-type", "int8", "--verify"
    assert "on the given samples" in toco.succeeds("convert", DIGITS, "-o", "m.tflite", *flags)
    assert "relative RMS" in toco.succeeds("verify", DIGITS, "m.tflite", "--samples", "few.npy")
    assert toco("verify", DIGITS, "m.tflite", "--samples", "few.npy", "--tolerance", "1e-6").status == 1


def test_convert_writes_nothing_if_a_transformation_is_wrong(toco, monkeypatch):
    def faulty(model, log=None):
        for op in model.graphs[0]:
            op.kind = ops.Logistic() if isinstance(op.kind, ops.Tanh) else op.kind
        model.graphs[0].sort()

    monkeypatch.setattr("toco_py.transforms.pipeline.optimize", lambda model, *rest: faulty(model))
    Path("m.tflite").write_bytes(b"old")
    message = toco.refuses("convert", dense_graph(), "-o", "m.tflite", "--bind", "scale=2", "--verify")
    assert "nothing was written" in message and "diverges is 'squashed'" in message


@each_reference
def test_random_inputs_are_made_milder_until_the_model_takes_them(toco, reference):
    def build():
        picked = tf.gather(floats(2, 3), v1.placeholder("int32", [40], "ids"))
        tf.multiply(picked, tf.math.log(v1.placeholder("float32", [3], "x")), "y")

    toco_py.convert(freeze("m.pb", build), "m.tflite")
    assert toco_py.verify("m.pb", "m.tflite", reference=reference)


def test_what_cannot_be_verified_is_refused(toco):
    toco.succeeds("convert", dense_graph(), "-o", "m.tflite", "--input", "x", "--input", "scale=")
    shutil.copy("m.tflite", "cut.tflite")
    os.truncate("cut.tflite", 300)
    assert "Name the source first" in toco.refuses("verify", "m.tflite", "m.pb")
    assert "cut.tflite" in toco.refuses("verify", "m.pb", "cut.tflite")
    assert "has no output 'y'" in toco.refuses("verify", DIGITS, "m.tflite")
    assert "Did you mean 'scale'" in toco.refuses("verify", "m.pb", "m.tflite", "--input", "scal=1")
    assert "at least 1" in toco.refuses("verify", "m.pb", "m.tflite", "--runs", "0")
    freeze("noise.pb", lambda: tf.add(v1.placeholder("float32", [2], "x"), tf.random.normal([2]), "y"))
    assert "random numbers" in toco.refuses("convert", "noise.pb", "-o", "m.tflite", "--verify")


@pytest.mark.parametrize(
    ("got", "want", "passes"),
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], True),
        ([1.0, np.nan], [1.0, 2.0], False),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([np.inf], [-np.inf], False),
        ([[1.0]], [1.0], False),
        ([1e-9], [0.0], True),
        ([2**53 + 1], [2**53], False),
        ([*range(99999), 0], range(100000), False),
        ([], [], True),
    ],
)
def test_differences(got, want, passes):
    difference = Difference(Tolerance(1e-4))
    difference.add(np.array(got), np.array(want))
    assert difference.passed == passes


SIDE_EFFECTS = {
    "file": lambda: tf.io.write_file("written", "by the model"),
    "log": lambda: tf.print("by the model", output_stream="file://written"),
    "checkpoint": lambda: tf.raw_ops.Save(filename="written", tensor_names=["x"], data=[1.0]),
}


@pytest.mark.parametrize("effect", SIDE_EFFECTS)
@pytest.mark.parametrize("is_frozen", [True, False])
def test_tensorflow_runs_a_source_with_side_effects_only_on_request(toco, effect, is_frozen):
    def function(x):
        with tf.control_dependencies([SIDE_EFFECTS[effect]()]):
            return tf.sin(x, "y")

    def save(path, body):
        if is_frozen:
            freeze(path, lambda: body(v1.placeholder("float32", [2], "x")))
        else:
            tf.saved_model.save(tf.Module(), path, tf.function(body).get_concrete_function(tf.TensorSpec([2])))

    save("source", function)
    if effect == "log":
        assert "in NumPy" in toco.succeeds("convert", "source", "-o", "m.tflite", "--verify")
        assert "in NumPy" in toco.succeeds("verify", "source", "m.tflite")
    else:
        save("harmless", lambda x: tf.sin(x, "y"))
        toco.succeeds("convert", "harmless", "-o", "m.tflite")
        assert "acts outside the model" in toco.refuses("verify", "source", "m.tflite")
    assert not Path("written").exists()
    toco.succeeds("verify", "source", "m.tflite", "--reference", "tensorflow")
    assert Path("written").exists()
