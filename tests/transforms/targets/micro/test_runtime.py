"""Micro as the runtime in which files are measured and verified."""

import numpy as np
import pytest

import toco_py
from tests.support import floats
from tests.transforms.targets.micro.running import file_of
from tests.transforms.targets.micro.samples import Sample, scaled
from toco_py import ops
from toco_py.exporters.tflite import write_model
from toco_py.importers.tflite.source import read_tflite
from toco_py.runtimes import micro
from toco_py.transforms.legalize import integer_quirks
from toco_py.transforms.targets.micro import rewrites
from toco_py.transforms.targets.micro.plan import embed_plan, plan_memory


def test_an_abort_is_a_refusal(tmp_path):
    s = Sample("q8")
    s.add(ops.Softmax(), s.x((1, 1000)))
    session = micro.MicroSession(file_of(s.graph, tmp_path).read_bytes())
    with pytest.raises(toco_py.ConversionError, match="TFLite Micro cannot run the model: it aborted"):
        session.run([np.zeros((1, 1000), np.int8)])


def test_a_missing_kernel_is_named(tmp_path):
    s = Sample("f32")
    s.add(ops.Gelu(), s.x())
    with pytest.raises(toco_py.ConversionError, match=r"TFLite Micro cannot run the model: .*GELU"):
        micro.MicroSession(file_of(s.graph, tmp_path).read_bytes())


def test_verify_runs_a_planned_file_in_micro_or_says_that_it_does_not(tmp_path, monkeypatch):
    """LiteRT rescales in RELU6, and Micro does not."""
    s = Sample("q8")
    s.add(ops.Relu6(), s.x()).quantization = scaled(6 / 255, -128)
    source, planned = file_of(s.graph, tmp_path), tmp_path / "planned.tflite"
    model = read_tflite(source)
    embed_plan(model, plan_memory(model.graphs[0], list(model.graphs[0])).offsets)
    with planned.open("wb") as file:
        write_model(model, file)
    in_micro = toco_py.verify(source, planned)
    assert (in_micro.passed, in_micro.runtime) == (False, "TFLite Micro")
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    in_litert = toco_py.verify(source, planned)
    assert in_litert.passed
    assert "runtime:   LiteRT, not TFLite Micro, as tflite-micro is not installed" in str(in_litert)


def test_the_reported_error_is_micros(tmp_path, monkeypatch):
    s = Sample("f32")
    x = s.x(low=-9, high=9)
    s.add(ops.Add(), s.add(ops.Relu6(), x), x)
    samples = [floats(*x.shape, low=-9, high=9, seed=seed) for seed in range(40)]
    path, options = file_of(s.graph, tmp_path), {"target": "micro", "quantize": "int8", "calibration": samples}
    right = toco_py.convert(path, **options)
    assert right.quantization_error < 0.02
    assert "measured:  in TFLite Micro" in right.notes
    without_workaround = [rule for rule in rewrites.RULES if rule is not integer_quirks.rescale_before_relu6]
    monkeypatch.setattr(rewrites, "RULES", without_workaround)
    monkeypatch.setattr(integer_quirks, "RULES", [])
    assert toco_py.convert(path, max_error=9, **options).quantization_error > 0.1
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    blind = toco_py.convert(path, **options)
    assert blind.quantization_error < 0.02
    assert "measured:  in LiteRT, not TFLite Micro, as tflite-micro is not installed" in blind.notes


def test_a_missing_kernel_is_not_blamed_on_quantizing(tmp_path):
    s = Sample("f32")
    s.add(ops.ReduceProd(), s.x(), [3])
    with pytest.raises(toco_py.ConversionError, match=r"^node .* has no REDUCE_PROD kernel"):
        toco_py.convert(file_of(s.graph, tmp_path), target="micro", quantize="int8", calibration=[s.feeds])
