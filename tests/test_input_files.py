"""A source may not change while it is read, and is let go of afterwards."""

import gc
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.cli.support import WEIGHTS, dense_graph, in_new_process
from tests.support import DIGITS, ROOT
from toco_py.transforms.options import Observer

MAPS = Path("/proc/self/maps")
SHARD = "digits/variables/variables.data-00000-of-00001"
SAMPLES = np.load(ROOT / "examples" / "digits_samples.npz")["image"][:8]
needs_linux = pytest.mark.skipif(not MAPS.exists(), reason="no list of mappings")

writes_mapped_files = pytest.mark.skipif(sys.platform == "win32", reason="Windows locks a mapped file")


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DIGITS, "digits")
    toco_py.convert(DIGITS, "digits.tflite")
    np.save("samples.npy", SAMPLES)


def refusal(function, *arguments, **keywords):
    with pytest.raises(toco_py.ConversionError) as caught:
        function(*arguments, **keywords)
    return caught.value


def used_converter(**options):
    converter = toco_py.TFLiteConverter.from_saved_model("digits")
    converter.options, converter.dump_graphviz_dir = options, "drawings"
    converter.get_input_arrays()
    with suppress(toco_py.ConversionError):
        converter.convert()
    return converter


def with_state():
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])
    add = tf.function(lambda x: module.total.assign_add(x))
    tf.saved_model.save(module, "counter", add.get_concrete_function(tf.TensorSpec([2])))
    return "counter"


CALLS = {
    "a written variable": lambda: toco_py.convert(with_state()),
    "convert": lambda: toco_py.convert("digits"),
    "convert a .tflite file": lambda: toco_py.convert("digits.tflite", "again.tflite"),
    "quantize": lambda: toco_py.convert("digits", quantize="int8", calibration="samples.npy"),
    "verify": lambda: toco_py.verify("digits", "digits.tflite", reference="numpy"),
    "inspect": lambda: toco_py.inspect("digits"),
    "inspect a .tflite file": lambda: toco_py.inspect("digits.tflite", partitions=True),
    "export_c": lambda: (
        toco_py.convert("digits", "micro.tflite", target="micro") and toco_py.export_c("micro.tflite", "c")
    ),
    "TFLiteConverter": used_converter,
    "TFLiteConverter, refused": lambda: used_converter(quantize="int8"),
    "refused early": lambda: refusal(toco_py.convert, "digits.tflite", outputs="nothing"),
    "refused late": lambda: refusal(toco_py.convert, "digits", quantize="int8", calibration=SAMPLES[..., :3, :]),
    "verify, refused": lambda: refusal(toco_py.verify, dense_graph(), "digits.tflite"),
}


@needs_linux
@pytest.mark.parametrize("call", CALLS)
def test_nothing_stays_mapped_while_the_result_is_kept(call, tmp_path):
    gc.disable()
    try:
        result = CALLS[call]()
        assert str(tmp_path) not in MAPS.read_text(), result
    finally:
        gc.enable()


def during(activity, action):
    return Observer(progress=lambda now: action() if now == activity else None)


def overwrite_in_place(path):
    """Keeps the size and the time of modification."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"other bytes")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("activity", ["reading", "simplifying", "writing"])
@pytest.mark.parametrize(
    ("model", "changed"),
    [("digits", "digits/saved_model.pb"), ("digits", "digits/variables/variables.index"), ("digits.tflite",) * 2],
)
@writes_mapped_files
def test_a_source_that_is_rewritten_gives_no_output(model, changed, activity):
    Path("out.tflite").write_bytes(b"old")
    observer = during(activity, lambda: overwrite_in_place(changed))
    assert f"{changed} changed while" in str(refusal(toco_py.convert, model, "out.tflite", observer=observer))
    assert Path("out.tflite").read_bytes() == b"old"


@writes_mapped_files
def test_weights_that_are_rewritten_after_their_checksum_was_read():
    converter = toco_py.TFLiteConverter.from_saved_model("digits")
    observer = during("writing", lambda: overwrite_in_place(SHARD))
    assert f"{SHARD} changed while" in str(refusal(converter.write, "out.tflite", observer))
    assert not Path("out.tflite").exists()


@writes_mapped_files
def test_a_source_that_is_replaced_by_another_file():
    observer = during("writing", lambda: os.replace(dense_graph("new.pb", WEIGHTS * 2), "m.pb"))
    assert "m.pb changed while" in str(refusal(toco_py.convert, dense_graph(), observer=observer))


@needs_linux
def test_a_source_that_is_deleted_once_it_is_read_still_converts():
    observer = during("writing", lambda: shutil.rmtree("digits"))
    assert toco_py.convert("digits", observer=observer).contents == toco_py.convert(DIGITS).contents


@needs_linux
def test_a_source_that_is_truncated_does_not_kill_the_process():
    code = """
import os, shutil, toco_py
from toco_py.transforms.options import Observer
for model, path in (("digits", sys.argv[1]), ("digits.tflite", "digits.tflite")):
    shutil.copy(path, "whole")
    for activity in ("simplifying", "writing"):
        for output in (None, "out.tflite"):
            shutil.copy("whole", path)
            try:
                observer = Observer(progress=lambda now: now == activity and os.truncate(path, 0))
                toco_py.convert(model, output, observer=observer)
            except toco_py.ConversionError as error:
                print(error)
"""
    finished = in_new_process(code, SHARD)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.count("changed while it was being read") == 8
    assert not Path("out.tflite").exists()


@needs_linux
@pytest.mark.parametrize("when", ["convert(observer=Observer(progress=fault))", "convert(); fault('writing')"])
def test_other_bus_errors_reach_the_programs_own_handler(when):
    code = f"""
import faulthandler, functools, mmap, toco_py
from toco_py.transforms.options import Observer
faulthandler.enable()
def fault(activity):
    if activity == "writing":
        with open("samples.npy", "r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        mapping[0]
convert = functools.partial(toco_py.convert, "digits")
{when}
"""
    finished = in_new_process(code)
    assert finished.returncode == -signal.SIGBUS and "Bus error" in finished.stderr
