"""Differential testing of ONNX models: onnxruntime computes the answer, and every runtime must agree on our file."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import toco_py
from tests.support import RUNTIMES, assert_close, convert, floats, invoke

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
IR_VERSION = 10


class Open(NamedTuple):
    """An input with a value for each of two runs. The sizes in which they differ are left open."""

    first: np.ndarray
    second: np.ndarray


def opened(first, second, **bounds):
    return Open(floats(*first, **bounds), floats(*second, **bounds))


def fed(value):
    """An input that is the same in both runs."""
    return Open(np.asarray(value), np.asarray(value))


def longs(*values):
    return np.array(values, np.int64)


def parse(text, opset=21):
    """A model from a graph, and any functions, in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "own": 1]>\n{text}')


def node_model(op, *inputs, outputs=1, opset=21, is_open=True, **attributes):
    """An input is Open, a constant, or None if it is left out. Returns the model and the inputs of each run."""
    helper, declared, constants, names = onnx.helper, [], [], []
    for index, x in enumerate(inputs):
        names.append("" if x is None else f"in{index}")
        if isinstance(x, Open):
            pairs = zip(x.first.shape, x.second.shape, strict=True)
            shape = [f"{a}_or_{b}" if a != b and is_open else a for a, b in pairs]
            declared.append(
                helper.make_tensor_value_info(names[-1], helper.np_dtype_to_tensor_dtype(x.first.dtype), shape)
            )
        elif x is not None:
            constants.append(onnx.numpy_helper.from_array(np.asarray(x), names[-1]))
    results = [onnx.ValueInfoProto(name=f"out{index}") for index in range(outputs)]
    node = helper.make_node(op, names, [each.name for each in results], "node", **attributes)
    graph = helper.make_graph([node], "test", declared, results, constants)
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", opset)])
    return model, [[x[run] for x in inputs if isinstance(x, Open)] for run in range(1 + is_open)]


def in_onnxruntime(model, runs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [
        session.run(None, {x.name: value for x, value in zip(session.get_inputs(), run, strict=True)}) for run in runs
    ]


def in_reference(model, runs):
    """For what onnxruntime lacks."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return [evaluator.run(None, dict(zip(evaluator.input_names, run, strict=True))) for run in runs]


def convert_model(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        return convert(Path(folder, "model.onnx"), **options)


def check_model(model, *runs, tolerance=1e-5, oracle=in_onnxruntime, **options):
    runs = [[np.asarray(x) for x in run] for run in runs]
    expected, converted = oracle(model, runs), convert_model(model, **options)
    (declared,) = converted.result.signatures.values()
    for name, load in RUNTIMES.items():
        interpreter = load(converted.contents)
        for run, wanted in zip(runs, expected, strict=True):
            for got, want, info in zip(invoke(interpreter, run), wanted, declared.outputs, strict=True):
                assert_close(got, want, tolerance, f"{info.name} on {name}\n{converted.text}")
                sizes = zip(info.shape, np.shape(want), strict=True) if info.shape is not None else ()
                assert all(size in (None, real) for size, real in sizes), f"{info} is declared wrongly"
    return converted


def check_node(op, *inputs, tolerance=1e-5, oracle=in_onnxruntime, **attributes):
    """With open sizes, if an input has any, and with static ones. Returns the static conversion."""
    differs = any(x.first is not x.second for x in inputs if isinstance(x, Open))
    for is_open in [True, False] if differs else [False]:
        model, runs = node_model(op, *inputs, is_open=is_open, **attributes)
        converted = check_model(model, *runs, tolerance=tolerance, oracle=oracle)
    return converted


def refusal(model, **options):
    with pytest.raises(toco_py.ConversionError) as caught:
        convert_model(model, **options)
    assert type(caught.value).__name__ != "InternalError"
    return caught.value.with_flags


def case(op, *inputs, **attributes):
    """A row of a table of `check_node`'s arguments."""
    words = [f"{name}={value}" for name, value in attributes.items() if isinstance(value, int | float | str)]
    return pytest.param(op, inputs, attributes, id="-".join([op, *words]))


def each_case(*cases):
    return pytest.mark.parametrize(("op", "inputs", "attributes"), cases)
