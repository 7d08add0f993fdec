"""The public functions are typed, check their arguments at once, and speak of keywords."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

import toco_py
from tests.support import DIGITS, ROOT
from toco_py import ops
from toco_py.keywords import in_keywords
from toco_py.transforms.builder import Builder
from toco_py.transforms.options import Options

SCRIPT = """import toco_py
toco_py.convert("m", quantize="int8", calibration="samples.npz", target="micro").quantization_error
toco_py.inspect("m")["quantization"]["mode"].upper()
toco_py.convert("m", quantise="int8")
toco_py.convert("m", target=3)
toco_py.convrt("m")
toco_py.convert("m", quantize="int7")
toco_py.inspect("m")["operatrs"]
"""


def test_a_type_checker_finds_mistakes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "script.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert re.findall(r"script.py:(\d+): error", done.stdout) == ["4", "5", "6", "7", "8"]


def test_every_option_is_a_keyword_with_its_default():
    parameters = inspect.signature(toco_py.convert).parameters
    assert {name: parameters[name].default for name in Options._fields} == Options._field_defaults


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"quantise": "int8"}, "Did you mean 'quantize'"),
        ({"target": 3}, "`target` must be a target's name, and cannot be 3"),
        ({"target": "mikro"}, "Did you mean 'micro'"),
        ({"quantize": True}, "`quantize` must be one of float16"),
        ({"flex_ops": "no"}, "must be True or False"),
        ({"verify": "yes"}, "must be True or False"),
        ({"quantize": "int8", "calibration": 5}, "`calibration` must be"),
        ({"quantize": "int8", "calibration": "s.npz", "max_error": "0.1"}, "`max_error` must be a number"),
        ({"quantize": "int8", "default_range": 6}, "`default_range` must be"),
        ({"quantize": "int8", "input_stats": {"x": 1}}, "`input_stats` must be"),
        ({"quantize": "dynamic", "keep_float": [1]}, "`keep_float` must be"),
        ({"target": "micro", "activation_limit": 1.5}, "`activation_limit` must be"),
        ({"inputs": 3}, "`inputs` takes a name"),
        ({"outputs": [None]}, "`outputs` takes a name"),
        ({"shapes": [1, 2]}, "shapes must be a dict"),
        ({"bind": "x=1"}, "bind must be a dict"),
        ({"observer": print}, "must be an Observer"),
        ({"rules": [print]}, "`rules` must be"),
        ({"lowerings": {"Op": 3}}, "`lowerings` must be"),
        ({"output": 3}, "the output must be a path"),
        ({"per_tensor": "dense"}, "`per_tensor` needs integer weights, as with quantize='int8'"),
        ({"per_tensor": "all", "quantize": "float16"}, "`per_tensor` needs integer weights"),
        ({"activation_limit": 1000}, "Use target='micro'"),
    ],
)
def test_options_are_checked_before_the_model_is_opened(arguments, message):
    with pytest.raises(toco_py.ConversionError, match=re.escape(message)):
        toco_py.convert("there is no such model", **arguments)


def test_tags_of_a_file_that_has_none(tmp_path):
    toco_py.convert(DIGITS, tmp_path / "m.tflite")
    with pytest.raises(toco_py.ConversionError, match="`tags` has no effect"):
        toco_py.convert(tmp_path / "m.tflite", tags=["serve"])


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Give shapes with --input NAME=1,224,224,3", "Give shapes with inputs={NAME: [1, 224, 224, 3]}"),
        ("Give it with --input-stats x=MEAN,STD.", "Give it with input_stats={'x': [MEAN, STD]}."),
        ("Keep it with --flex-ops, or --output NAME", "Keep it with flex_ops=True, or outputs=NAME"),
        ("pass --activation-limit 4096, or --quantize int8", "pass activation_limit=4096, or quantize='int8'"),
        ("the model's node '--input x' isn't a/--b", "the model's node '--input x' isn't a/--b"),
        ("Run `toco-py convert --target micro`", "Run `toco-py convert --target micro`"),
    ],
)
def test_flags_become_keywords(flags, keywords):
    assert in_keywords(flags) == keywords


def test_the_quantization_error_is_a_number():
    images = np.load(DIGITS.with_name("digits_samples.npz"))["image"]
    result = toco_py.convert(DIGITS, quantize="int8", calibration=images)
    assert 0 < result.quantization_error < 0.1
    assert toco_py.convert(DIGITS, quantize="dynamic").quantization_error is None


def test_ops_exports_only_its_own():
    public = {name: value for name, value in vars(ops).items() if not name.startswith("_")}
    homes = {
        getattr(value, "__module__", None) or value.__name__
        for value in public.values()
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)
    }
    assert all(home.startswith("toco_py.ops") for home in homes)
    modules = [value for value in public.values() if inspect.ismodule(value) and hasattr(value, "__all__")]
    classes = {
        name
        for module in modules
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__ and inspect.isclass(value)
    }
    assert classes <= public.keys()


def test_the_builder_is_documented():
    assert [
        name for name, method in vars(Builder).items() if callable(method) and name[0] != "_" and not method.__doc__
    ] == []
