"""Runs files in the real TFLite Micro."""

import io
import re

import numpy as np
import pytest

import toco_py
from tests.transforms.targets.micro.samples import model_of
from toco_py.exporters.tflite import write_model

runtime = pytest.importorskip("tflite_micro").runtime


def file_of(graph, folder):
    path = folder / "source.tflite"
    contents = io.BytesIO()
    write_model(model_of(graph), contents)
    path.write_bytes(contents.getvalue())
    return path


def for_micro(graph, folder, **options):
    return toco_py.convert(file_of(graph, folder), target="micro", **options)


def load(contents):
    return runtime.Interpreter.from_bytes(contents, arena_size=8 << 20)


def invoke(interpreter, inputs, outputs=1):
    for index, value in enumerate(inputs):
        interpreter.set_input(np.asarray(value), index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(outputs)]


def measured_activations(interpreter, capfd):
    capfd.readouterr()
    interpreter.print_allocations()
    return int(re.search(r"allocation head (\d+)", capfd.readouterr().err)[1])


def reported_activations(result):
    return int(re.search(r"memory: +([\d,]+)", "\n".join(result.notes))[1].replace(",", ""))
