import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tf_keras

import toco_py
from tests.support import RUNTIMES, assert_close, floats
from tests.support import invoke as invoke_litert
from tests.transforms.control_flow.test_rnns import save
from tests.transforms.targets.micro.running import file_of, invoke, load, real_answers, reported_activations
from toco_py.importers.tflite.source import read_tflite
from toco_py.model import Graph
from toco_py.ops.fused_lstm import CELL, CODE, LstmOperands, lstm_kind
from toco_py.runtimes import micro
from toco_py.runtimes.evaluation import Evaluator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.recurrent import LstmGates, gru_update, lstm_step, recur, sigmoid, tanh

STEPS, FEATURES, UNITS = 12, 3, 8
INTEGERS = {
    "int8": {"quantize": "int8", "input_type": "int8", "output_type": "int8", "integer_only": True},
    "int16x8": {"quantize": "int16x8", "input_type": "int16", "output_type": "int16", "integer_only": True},
}
MOST_ERROR = {"int8": 0.03, "int16x8": 0.012}


def weights(*shape, seed=0):
    return floats(*shape, low=-0.6, high=0.6, seed=seed)


def lstm_graph(batch=1, result="all", is_reversed=False, first=0.0, spelling="projected", **step_options):
    """A batch-major LSTM as a loop."""
    g = Builder(Graph())
    x = g.transpose(g.graph.add_input(FLOAT32, (batch, STEPS, FEATURES)), [1, 0, 2])
    of_input, of_state, bias = weights(4 * UNITS, FEATURES), weights(4 * UNITS, UNITS), weights(4 * UNITS)

    def cell(inner, rows, states, _):
        (row,), (hidden, memory) = rows, states
        if spelling == "joined":
            logits = inner.dense(inner.concat([hidden, row], 1), inner.constant(np.hstack([of_state, of_input])))
        else:
            logits = inner.plus(row, inner.dense(hidden, inner.constant(of_state)))
        output, candidate, write, forget = inner.split(inner.plus(logits, bias), 4, 1)
        step = lstm_step(inner, LstmGates(write, inner.plus(forget, 1), candidate, output), memory, **step_options)
        return [step.hidden, step.cell], [step.hidden]

    sequence = x if spelling == "joined" else g.dense(x, g.constant(of_input))
    states = [g.constant(first * weights(batch, UNITS, seed=seed)) for seed in (1, 2)]
    history = g.zeros([STEPS, batch, UNITS], FLOAT32)
    (hidden, memory), (history,) = recur(g, cell, [sequence], states, [history], is_reversed=is_reversed)
    g.graph.outputs = [{"all": g.transpose(history, [1, 0, 2]), "last": hidden, "cell": memory}[result]]
    g.graph.sort()
    return g.graph


def gru_graph(steps, has_history=False):
    g = Builder(Graph())
    x = g.graph.add_input(FLOAT32, (steps, 1, FEATURES))

    def cell(inner, rows, states, _):
        keep, reset, new = inner.split(rows[0], 3, 1)
        old = inner.split(inner.dense(states[0], inner.constant(weights(3 * UNITS, UNITS))), 3, 1)
        candidate = tanh(inner, inner.plus(new, inner.mul(sigmoid(inner, inner.plus(reset, old[1])), old[2])))
        hidden = gru_update(inner, sigmoid(inner, inner.plus(keep, old[0])), states[0], candidate)
        return [hidden], [hidden] if has_history else []

    projected = g.plus(g.dense(x, g.constant(weights(3 * UNITS, FEATURES))), weights(3 * UNITS))
    histories = [g.zeros([steps, 1, UNITS], FLOAT32)] if has_history else []
    last, histories = recur(g, cell, [projected], [g.zeros([1, UNITS], FLOAT32)], histories)
    g.graph.outputs = histories or last
    g.graph.sort()
    return g.graph


def calls(graph, count=3):
    return [floats(*graph.inputs[0].shape, seed=seed) for seed in range(count)]


def check_float(graph, folder):
    """Every call must be right with no reset, in Micro and in LiteRT."""
    result = toco_py.convert(file_of(graph, folder), target="micro")
    interpreter, litert = load(result.contents), RUNTIMES["LiteRT with XNNPACK"](result.contents)
    for x in calls(graph):
        (want,) = Evaluator().run(graph, [x])
        assert_close(invoke(interpreter, [x])[0], want)
        assert_close(invoke_litert(litert, [x])[0], want)
    return result


def check_integers(source, inputs, wanted, mode, folder):
    result = toco_py.convert(source, folder / "integers.tflite", target="micro", calibration=inputs, **INTEGERS[mode])
    got = real_answers(folder / "integers.tflite", [*inputs, inputs[0]])
    np.testing.assert_array_equal(got[0], got[-1])
    assert np.linalg.norm(got[:-1] - wanted) < MOST_ERROR[mode] * np.linalg.norm(wanted)
    return result


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"result": "last"},
        {"batch": 3},
        {"batch": 2, "result": "last", "is_reversed": True},
        {"is_reversed": True, "spelling": "joined"},
        {"cell_clip": 2},
    ],
    ids=str,
)
def test_a_loop_that_computes_an_lstm_is_fused(options, tmp_path):
    operators = check_float(lstm_graph(**options), tmp_path).operators
    assert operators[CODE] == 1
    assert not operators.keys() & {"WHILE", "FULLY_CONNECTED", "TRANSPOSE"}


@pytest.mark.parametrize(
    "options",
    [
        {"result": "cell"},
        {"peepholes": [weights(UNITS)] * 3},
        {"activations": (sigmoid, tanh, sigmoid)},
        {"activations": (tanh, tanh, tanh)},
        {"cell_clip": 0.5},
        {"first": 1.0},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_look_alike_stays_a_loop(options, tmp_path):
    assert CODE not in check_float(lstm_graph(**options), tmp_path).operators


@pytest.mark.parametrize("mode", INTEGERS)
@pytest.mark.parametrize("options", [{}, {"batch": 2, "is_reversed": True}], ids=str)
def test_integer_lstm(mode, options, tmp_path):
    graph = lstm_graph(**options)
    inputs = calls(graph, 20)
    wanted = np.array([Evaluator().run(graph, [x])[0] for x in inputs])
    assert check_integers(file_of(graph, tmp_path), inputs, wanted, mode, tmp_path).operators[CODE] == 1
    (lstm,) = (op for op in read_tflite(tmp_path / "integers.tflite").graphs[0] if op.kind.code == CODE)
    assert lstm.kind.options()["cell_clip"] >= 8  # CMSIS-NN always clips
    assert lstm.inputs[CELL].quantization.scale >= 2**-12  # the Arduino library spoils a finer state


def test_without_tflite_micro_a_16_bit_lstm_is_measured_and_verified_all_the_same(tmp_path, monkeypatch):
    graph = lstm_graph()
    options = {"target": "micro", "calibration": calls(graph, 20), "verify": True, **INTEGERS["int16x8"]}
    in_micro = toco_py.convert(file_of(graph, tmp_path), **options)
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    in_litert = toco_py.convert(file_of(graph, tmp_path), **options)
    assert in_litert.contents == in_micro.contents
    assert in_litert.quantization_error == pytest.approx(in_micro.quantization_error, rel=0.1)
    assert in_micro.notes[-1].startswith("verified:  in TFLite Micro,")
    assert "tflite-micro is not installed" in in_litert.notes[-1]


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_a_bidirectional_keras_stack_leaves_nothing_to_the_cpu_under_vela(library, tmp_path):
    layers, x = library.layers, library.Input((6, FEATURES), batch_size=1)
    code = layers.LSTM(5)(layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x))
    model = library.Model(x, layers.LSTM(3)(layers.RepeatVector(4)(code)))
    source, inputs = save(model, tmp_path / "model"), [floats(1, 6, FEATURES, seed=seed) for seed in range(20)]
    wanted = np.array(model(np.concatenate(inputs)))[:, None]
    assert check_integers(source, inputs, wanted, "int8", tmp_path).operators[CODE] == 4
    pytest.importorskip("ethosu.vela")
    toco_py.convert(source, tmp_path / "npu.tflite", target="vela", calibration=inputs, **INTEGERS["int8"])
    command = [sys.executable, "-m", "ethosu.vela", "npu.tflite", "--accelerator-config", "ethos-u55-128"]
    assert "CPU operators = 0 " in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_an_onnx_lstm_is_fused_in_both_directions(tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    shapes = {"W": (2, 4 * UNITS, FEATURES), "R": (2, 4 * UNITS, UNITS), "B": (2, 8 * UNITS)}
    constants = [onnx.numpy_helper.from_array(weights(*shape), name) for name, shape in shapes.items()]
    node = onnx.helper.make_node("LSTM", ["x", *shapes], ["y"], hidden_size=UNITS, direction="bidirectional")
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (STEPS, 2, FEATURES))
    y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph([node], "lstm", [x], [y], constants)
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.OperatorSetIdProto(version=14)]),
        tmp_path / "m.onnx",
    )
    result, inputs = toco_py.convert(tmp_path / "m.onnx", target="micro"), floats(STEPS, 2, FEATURES)
    assert result.operators[CODE] == 2
    (want,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": inputs})
    assert_close(invoke(load(result.contents), [inputs])[0], want)


def file_with_lasting_state(steps, folder):
    """As TensorFlow's converter writes it."""
    graph = Graph()
    states = [graph.new_array(FLOAT32, (1, UNITS)) for _ in range(2)]
    for state in states:
        state.is_variable = True
    shapes = (UNITS, FEATURES), (UNITS, UNITS), (UNITS,)
    parameters = [[graph.constant(weights(*shape, seed=gate)) for gate in range(4)] for shape in shapes]
    operands = LstmOperands(graph.add_input(FLOAT32, (1, steps, FEATURES)), *parameters, *states)
    graph.outputs = [graph.add(lstm_kind(graph, operands, False, 10.0), *operands.in_order(graph))]
    return file_of(graph, folder)


def test_the_lstm_of_a_float_file_is_cleared_and_can_be_quantized(tmp_path):
    source, inputs = file_with_lasting_state(STEPS, tmp_path), [floats(1, STEPS, FEATURES, seed=s) for s in range(20)]
    wanted = np.array([invoke_litert(RUNTIMES["LiteRT plain"](source.read_bytes()), [x])[0] for x in inputs])
    result = toco_py.convert(source, tmp_path / "cleared.tflite", target="micro", verify=True)
    assert any(re.match("state: .* starts from zeros on every call", note) for note in result.notes)
    assert_close(real_answers(tmp_path / "cleared.tflite", inputs), wanted)
    for mode in INTEGERS:
        check_integers(source, inputs, wanted, mode, tmp_path)
    toco_py.convert(tmp_path / "integers.tflite", tmp_path / "again.tflite", target="micro")
    first, again = (real_answers(tmp_path / name, inputs) for name in ("integers.tflite", "again.tflite"))
    np.testing.assert_array_equal(first, again)


def test_an_lstm_of_one_step_keeps_its_state(tmp_path):
    result = toco_py.convert(file_with_lasting_state(1, tmp_path), target="micro", verify=True)
    assert any("keeps its state between calls" in note for note in result.notes)
    assert "SQUEEZE" not in result.operators


def test_a_gru_projects_one_step_at_a_time(tmp_path):
    result = check_float(gru_graph(200), tmp_path)
    one_projection = 200 * 3 * UNITS * FLOAT32.itemsize
    assert reported_activations(result) < 0.6 * one_projection


@pytest.mark.parametrize("mode", INTEGERS)
@pytest.mark.parametrize("has_history", [False, True])
def test_integer_gru(mode, has_history, tmp_path):
    graph = gru_graph(STEPS, has_history)
    inputs = calls(graph, 20)
    wanted = np.array([Evaluator().run(graph, [x])[0] for x in inputs])
    operators = check_integers(file_of(graph, tmp_path), inputs, wanted, mode, tmp_path).operators
    assert "WHILE" in operators
    assert "CAST" not in operators
