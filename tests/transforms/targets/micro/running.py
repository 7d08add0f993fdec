"""Runs files in the real TFLite Micro."""

import io
import re

import numpy as np
import pytest

import toco_py
from tests.transforms.targets.micro.samples import model_of
from toco_py.exporters.tflite import write_model
from toco_py.importers.tflite.source import read_tflite
from toco_py.model.quantized import real_values, stored_values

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


def real_answers(path, inputs):
    """One call for each input, with no reset between them."""
    graph, interpreter = read_tflite(path).graphs[0], load(path.read_bytes())
    (x,), (y,) = graph.inputs, graph.outputs
    return np.array([real_values(y, invoke(interpreter, [stored_values(x, each)])[0]) for each in inputs])


def measured_activations(interpreter, capfd, part="head"):
    capfd.readouterr()
    interpreter.print_allocations()
    return int(re.search(rf"allocation {part} (\d+)", capfd.readouterr().err)[1])


def reported_activations(result):
    return int(re.search(r"memory: +([\d,]+)", "\n".join(result.notes))[1].replace(",", ""))


def reported_arena(result):
    return int(re.search(r"arena: +([\d,]+)", "\n".join(result.notes))[1].replace(",", ""))
