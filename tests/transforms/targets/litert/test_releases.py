"""`--runtime-version`. OLD_TFLITE_PYTHON names a Python with an old wheel, from 2.10 on, that also runs the files."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.exporters.test_versions import claimed_runtime
from tests.support import DIGITS, RUNTIMES, check, floats, ints, invoke, refusal
from tests.transforms.quantize.helpers import normal, quantized, relative_error, uniform, weights
from toco_py.cli import main
from toco_py.schema.runtime_versions import Release
from toco_py.transforms.targets.litert.releases import chosen_release


def assert_runs_on_oldest(contents, inputs, folder, error):
    """The old wheel must agree with the newest one."""
    assert Release.parse(claimed_runtime(contents)) <= Release(2, 10)
    if not (python := os.environ.get("OLD_TFLITE_PYTHON")):
        pytest.skip("OLD_TFLITE_PYTHON is not set")
    (folder / "model.tflite").write_bytes(contents)
    np.savez(folder / "inputs.npz", *inputs)
    subprocess.run([python, "-I", Path(__file__).with_name("old_runtime.py"), folder], check=True)
    newest = invoke(RUNTIMES["LiteRT plain"](contents), inputs)
    for got, want in zip(np.load(folder / "outputs.npz").values(), newest, strict=True):
        assert got.shape == want.shape and relative_error([got], [want]) <= error


def test_compositions(tmp_path):
    def model(x, n):
        blocks = tf.reshape(x, [-1, 2, 1, 2, 3, 2])
        return [
            tf.sign(x),
            tf.abs(n),
            tf.bitwise.right_shift(n, 2),
            tf.transpose(blocks, [0, 3, 1, 5, 2, 4]),
            tf.transpose(x, [-1, 0]),
            blocks * floats(2, 1, 1, 3, 1),
            tf.math.unsorted_segment_min(x, tf.abs(n[:, 0]) % 2, 3),
            tf.math.unsorted_segment_sum(x[:, :4], tf.abs(n) % 3, 3),
            tf.pad(n > 0, [(1, 0), (0, 1)]),
            *tf.split(tf.cast(n, tf.int64), 2, 1),
            tf.tanh(tf.tanh(x)[:, 3:9]),
        ]

    inputs = [floats(3, 24), ints(3, 4)]
    converted = check(model, *inputs, shapes=[(None, 24), (None, 4)], runtime_version="2.10")
    assert_runs_on_oldest(converted.contents, inputs, tmp_path, 1e-6)


def network(x):
    hidden = tf.nn.relu(x @ (weights(32, 48) * np.geomspace(0.1, 3, 48, dtype=np.float32)) + normal(48))
    hidden = tf.exp(tf.nn.gelu(hidden @ weights(48, 64)) / 4)
    return hidden, tf.reshape(hidden, [-1, 16 * 64]) @ weights(1024, 1)


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8", "int16x8"])
def test_quantized_files_are_as_accurate(mode, tmp_path):
    draw, shapes = uniform((2, 16, 32)), [(None, 16, 32)]
    newest = quantized(network, draw, mode, shapes=shapes)
    oldest = quantized(network, draw, mode, shapes=shapes, runtime_version="2.10")
    assert oldest.error <= 1.2 * newest.error
    assert len(oldest.contents) < len(newest.contents) + 6000
    assert_runs_on_oldest(oldest.contents, draw(np.random.default_rng(1)), tmp_path, 0.02)


def test_a_kernel_that_came_later_is_left_in_float_unless_that_is_forbidden():
    result = quantized(tf.nn.gelu, uniform((2, 8)), "int16x8", runtime_version="2.14")
    assert "float:     GELU, for lack of integer kernels in TensorFlow Lite 2.14" in result.notes
    with pytest.raises(toco_py.ConversionError, match=r"GELU \(int16\), which needs TensorFlow Lite 2\.20"):
        quantized(tf.nn.gelu, uniform((2, 8)), "int16x8", runtime_version="2.14", integer_only=True)


def test_a_refusal_names_each_operator_and_the_release_that_takes_all():
    model = lambda n, x: [tf.bitwise.bitwise_xor(n, 5, name="mix"), tf.sign(x)]
    inputs = ints(3), floats(3).astype(np.float64)
    message = refusal(model, *inputs, runtime_version="2.10")
    assert "node 'mix' (BitwiseXor): TensorFlow Lite 2.10 cannot run BITWISE_XOR" in message
    assert "SIGN (float64), which needs TensorFlow Lite 2.11" in message
    assert message.count("--runtime-version 2.13") == 2
    check(model, *inputs, runtime_version="2.13")


def test_a_file_that_is_old_enough_stays_the_same():
    assert toco_py.convert(DIGITS, runtime_version="2.10").contents == toco_py.convert(DIGITS).contents


@pytest.mark.parametrize(
    ("text", "release"), [("2.14", "2.14"), ("2.16.1", "2.16.1"), ("litert-1.0.1", "2.17"), ("LiteRT 2.0.2", "2.20")]
)
def test_names_of_releases(text, release):
    assert str(chosen_release(text)) == release


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime_version": "2.1"}, "If you mean LiteRT, write litert-2.1"),
        ({"runtime_version": "latest"}, "Write 2.14 for TensorFlow Lite"),
        ({"runtime_version": "litert-0.9"}, "there is no LiteRT 0.9"),
        ({"runtime_version": 2.10}, "must be a text"),
        ({"runtime_version": "2.14", "target": "micro"}, "is for TensorFlow Lite and LiteRT"),
    ],
)
def test_bad_releases(options, message):
    with pytest.raises(toco_py.ConversionError, match=message):
        toco_py.convert(DIGITS, **options)


def test_the_summary_gives_the_least_release(tmp_path, capsys):
    main(["convert", str(DIGITS), "-o", str(tmp_path / "digits.tflite"), "--quantize", "dynamic"])
    assert "runtime:   TensorFlow Lite 2.4 or LiteRT 1.0, and later" in capsys.readouterr().out
