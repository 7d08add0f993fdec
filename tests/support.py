"""Differential testing: TensorFlow computes the answer, and every runtime must agree with it on our file."""

import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import interpreter as litert
from tensorflow.python.ops import control_flow_util

import toco_py
from toco_py.exporters.text import dump
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.schema.protos import message
from toco_py.transforms.invariants import check_invariants
from toco_py.transforms.options import Observer

v1 = tf.compat.v1
ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "examples" / "digits"


def _interpreter(module, kernels):
    def load(contents):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # TensorFlow's is deprecated
            return module[0](model_content=contents, num_threads=1, experimental_op_resolver_type=module[1][kernels])

    return load


RUNTIMES = {
    f"{name} {label}": _interpreter(module, kernels)
    for name, module in {
        "LiteRT": (litert.Interpreter, litert.OpResolverType.__members__),
        "TensorFlow": (tf.lite.Interpreter, tf.lite.experimental.OpResolverType.__members__),
    }.items()
    for label, kernels in {"with XNNPACK": "AUTO", "plain": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}.items()
}


def floats(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def ints(*shape, low=-9, high=10, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def assert_close(got, want, tolerance=1e-5, label="", least_rms=0.0):
    """Floats may differ by `tolerance` times (the element + the tensor's RMS). All else must be equal."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{label}: shape {got.shape}, expected {want.shape}"
    if want.dtype.kind in "OS":
        assert got.tolist() == want.tolist(), label
        return
    assert got.dtype == want.dtype, f"{label}: dtype {got.dtype}, expected {want.dtype}"
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    finite = np.abs(want[np.isfinite(want)]).astype(np.float64)
    rms = np.sqrt(np.mean(finite**2)) if finite.size else 0.0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * max(rms, least_rms), err_msg=label)


def invoke(interpreter, inputs):
    """Runs the first subgraph on inputs given by position."""
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != np.shape(value):
            interpreter.resize_tensor_input(detail["index"], np.shape(value))
    interpreter.allocate_tensors()
    for detail, value in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], np.asarray(value, "S" if detail["dtype"] == np.bytes_ else None))
    interpreter.invoke()
    return [
        np.empty(each["shape"], each["dtype"]) if 0 in each["shape"] else interpreter.get_tensor(each["index"])
        for each in interpreter.get_output_details()
    ]


class Converted(NamedTuple):
    result: toco_py.Conversion
    dumps: dict  # the text form after each phase
    applied: Counter  # how often each transformation fired

    @property
    def contents(self):
        return self.result.contents

    @property
    def operators(self):
        return dict(self.result.operators)

    @property
    def text(self):
        return self.dumps["legalize"]


def convert(model, **arguments):
    """Converts a path, a tf.Graph or a GraphDef, and keeps a record of what happened."""
    model = model.as_graph_def() if isinstance(model, tf.Graph) else model
    if isinstance(model, v1.GraphDef):
        model = TensorFlowSource(Path("test.pb"), message("GraphDef").FromString(model.SerializeToString()))
    dumps, applied = {}, Counter()

    def after_phase(phase, model):
        check_invariants(model, f"the phase {phase}")
        dumps[phase] = dump(model)

    observer = Observer(log=lambda line: applied.update([line.partition(":")[0]]), after_phase=after_phase)
    return Converted(toco_py.convert(model, observer=observer, **arguments), dumps, applied)


def trace(function, inputs, shapes=None, v1_control_flow=False):
    """A graph of `function` over placeholders like `inputs`, with the placeholders and the outputs."""
    with tf.Graph().as_default() as graph, pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", not v1_control_flow)
        placeholders = [
            v1.placeholder(tf.string if x.dtype.kind in "SO" else x.dtype, shape, name=f"in{index}")
            for index, (x, shape) in enumerate(zip(inputs, shapes or [x.shape for x in inputs], strict=True))
        ]
        results = tf.nest.flatten(function(*placeholders))
        outputs = [tf.identity(result, name=f"out{index}") for index, result in enumerate(results)]
    return graph, placeholders, outputs


def session(graph):
    """Without graph rewrites, so that TensorFlow's kernels are the oracle and not its optimizer."""
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def check(
    function,
    *inputs,
    shapes=None,
    more=(),
    tolerance=1e-5,
    v1_control_flow=False,
    runtimes=RUNTIMES,
    least_rms=0.0,
    **options,
):
    """Converts `function` and compares each runtime with TensorFlow, on `inputs` and then on each of `more`.

    `shapes` are the placeholders' (by default the inputs'), with None for an unknown size.
    """
    runs = [[np.asarray(x) for x in run] for run in (inputs, *more)]
    graph, placeholders, outputs = trace(function, runs[0], shapes, v1_control_flow)
    with graph.as_default(), session(graph) as running:
        if graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS):
            running.run(v1.tables_initializer())
        expected = [running.run(outputs, dict(zip(placeholders, run, strict=True))) for run in runs]
    converted = convert(graph, inputs=[x.name for x in placeholders], outputs=[y.name for y in outputs], **options)
    (declared,) = converted.result.signatures.values()
    for name in runtimes:
        interpreter = RUNTIMES[name](converted.contents)
        for run, wanted in zip(runs, expected, strict=True):
            for got, want, info in zip(invoke(interpreter, run), wanted, declared.outputs, strict=True):
                assert_close(got, want, tolerance, f"{info.name} on {name}\n{converted.text}", least_rms)
                assert tf.TensorShape(info.shape).is_compatible_with(np.shape(want)), f"{info} is declared wrongly"
    return converted


def check_saved_model(folder, runs, signature="serving_default", tolerance=1e-5, **options):
    """Compares each runtime with TensorFlow on several calls in a row. Each run is a dict of inputs."""
    loaded = tf.saved_model.load(str(folder))
    expected = [loaded.signatures[signature](**{key: tf.constant(x) for key, x in run.items()}) for run in runs]
    converted = convert(folder, **options)
    for name, load in RUNTIMES.items():
        runner = load(converted.contents).get_signature_runner(signature)
        for run, wanted in zip(runs, expected, strict=True):
            got = runner(**run)
            for key, want in wanted.items():
                assert_close(got[key], want.numpy(), tolerance, f"{key} on {name}")
    return converted


def refusal(function, *inputs, shapes=None, v1_control_flow=False, **options):
    """The message with which `function` is refused."""
    graph, placeholders, outputs = trace(function, [np.asarray(x) for x in inputs], shapes, v1_control_flow)
    with pytest.raises(toco_py.ConversionError) as caught:
        convert(graph, inputs=[x.name for x in placeholders], outputs=[y.name for y in outputs], **options)
    return caught.value.with_flags


BOTH_CONTROL_FLOWS = pytest.mark.parametrize("v1_control_flow", [True, False], ids=["tf1", "tf2"])
