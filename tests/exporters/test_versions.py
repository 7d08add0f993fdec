"""Operator versions follow TensorFlow's own, and no file claims a runtime that would get it wrong."""

import copy

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tests import native
from tests.ops.samples import builtins, sample, single_operator
from tests.support import check, convert, floats, trace
from tests.transforms.quantize.helpers import normal, quantized, uniform, weights
from tests.transforms.quantize.test_kernels import CASES
from toco_py import ops
from toco_py.ops.defects import DEFECTS
from toco_py.schema.dtypes import BFLOAT16, FLOAT32, STRING
from toco_py.schema.litert import OPERATOR_CODES
from toco_py.schema.runtime_versions import least_runtime_version

NAMES = {code: name for name, code in OPERATOR_CODES.items()}
# Each operator and version that may be above TensorFlow's, and why.
HIGHER = {
    ("CONV_2D", 6): "a depth that is only known at run time may make groups: its rule takes the declared one",
    ("DEPTHWISE_CONV_2D", 5): "16x8: TensorFlow's rule looks for int16 filters, which no kernel takes",
    ("FULLY_CONNECTED", 6): "no bias: its rule counts the operands, and so misses one that is left out as -1",
    ("FULLY_CONNECTED", 10): "a scale for each channel: its rule has no case, and before 2.10 they are ignored",
    ("FULLY_CONNECTED", 14): "weights in blocks, or 16 bits on more than a matrix: older kernels misread them",
    ("SELECT", 2): "int8: its rule looks at the condition's dtype",
    ("SELECT", 3): "rank 5 and above: its rule looks for exactly 5",
    ("SELECT", 4): "uint32: its rule looks at the condition's dtype",
    ("SELECT_V2", 2): "uint32: its rule looks at the condition's dtype",
    ("SUB", 3): "sizes that are only known at run time may broadcast: its rule compares the declared ones",
    ("TOPK_V2", 2): "the GPU accelerator then leaves it to the CPU: its own kernel gives wrong results",
}
# TensorFlow's rule takes an absent `quantized_bias_type` for a given one. Its older releases wrote these versions.
LOWER = {("CONV_2D", 4, 8), ("CONV_2D", 6, 8), ("FULLY_CONNECTED", 7, 11), ("FULLY_CONNECTED", 10, 11)}


def versions(contents):
    """The name of each operator, with our version and TensorFlow's."""
    model = schema.ModelT.InitFromPackedBuf(contents, 0)
    operators = [op for graph in model.subgraphs for op in graph.operators]
    ours = [model.operatorCodes[op.opcodeIndex] for op in operators]
    model.operatorCodes = list(map(copy.copy, ours))
    for index, op in enumerate(operators):  # the update only raises a version, and only one that is stored
        op.opcodeIndex, model.operatorCodes[index].version = index, 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    theirs = schema.ModelT.InitFromPackedBuf(native.with_updated_versions(bytes(builder.Output())), 0).operatorCodes
    return [(NAMES[a.builtinCode], a.version, b.version) for a, b in zip(ours, theirs, strict=True)]


def assert_follows_tensorflow(contents):
    """Returns our version of each operator."""
    found = versions(contents)
    for name, ours, theirs in found:
        assert theirs >= 1
        is_explained = (name, ours) in HIGHER if ours > theirs else (name, ours, theirs) in LOWER
        assert ours == theirs or is_explained, f"{name} is {ours}, not {theirs}"
    return {name: ours for name, ours, _ in found}


def claimed_runtime(contents):
    model = schema.ModelT.InitFromPackedBuf(contents, 0)
    (entry,) = (each for each in model.metadata if each.name == b"min_runtime_version")
    return bytes(model.buffers[entry.buffer].data).rstrip(b"\0").decode()


@pytest.mark.parametrize("cls", builtins(), ids=lambda cls: cls.__name__)
def test_each_builtin_at_each_dtype_and_rank(cls):
    dtypes = [each for each in cls.dtypes if each.names is None or each == BFLOAT16]
    cases = [(dtype, 1 if cls is ops.Gather and dtype == STRING else 3) for dtype in dtypes]
    cases += [(FLOAT32, rank) for rank in range(4, min(cls.max_rank, 8) + 1) if FLOAT32 in dtypes]
    for dtype, rank in cases:
        assert_follows_tensorflow(single_operator(*sample(cls, dtype, rank))[2])


@pytest.mark.parametrize("mode", ["int8", "int16x8", "uint8"])
def test_each_integer_kernel(mode):
    model = lambda x, y: [case(x, y) for case in CASES.values()]
    graph, inputs, outputs = trace(model, [floats(1, 4, 4, 4)] * 2)
    names = {"inputs": [x.name for x in inputs], "outputs": [y.name for y in outputs]}
    converted = convert(graph, quantize=mode, default_range=(-4, 4), **names)
    assert len(assert_follows_tensorflow(converted.contents)) > 50


def test_options_and_unknown_sizes():
    def model(x, y):
        convolved = tf.nn.conv2d(x, floats(1, 1, 4, 2), 1, "SAME")
        return convolved, x[..., None, ::2], x[None] - y[None], tf.image.resize(x, [3, 3]), x @ floats(4, 2)

    converted = check(model, floats(1, 2, 2, 4), floats(1, 2, 2, 4), shapes=[(1, 2, 2, None)] * 2)
    assert assert_follows_tensorflow(converted.contents)["CONV_2D"] == 6


def dense(x):
    return tf.nn.relu(x @ weights(64, 32) + normal(32))


@pytest.mark.parametrize(
    ("mode", "options", "version", "runtime"),
    [
        ("float16", {}, 1, "1.15.0"),
        ("dynamic", {}, 12, "2.17.0"),
        ("int4", {}, 14, "2.21.0"),
        ("int8", {}, 10, "2.13.0"),
        ("int8", {"per_tensor": "dense"}, 4, "1.14.0"),
        ("int16x8", {}, 10, "2.13.0"),
    ],
)
def test_dense_layers_are_refused_by_runtimes_that_misread_them(mode, options, version, runtime):
    result = quantized(dense, uniform((2, 64)), mode, **options)
    assert result.error < 0.12
    assert assert_follows_tensorflow(result.contents)["FULLY_CONNECTED"] == version
    assert claimed_runtime(result.contents) == runtime


@pytest.mark.parametrize(("shape", "version"), [((2, 3, 64), 10), ((None, 3, 64), 10), ((None, None, 64), 14)])
def test_a_16_bit_dense_layer_gives_a_matrix_or_needs_a_new_runtime(shape, version):
    result = quantized(dense, uniform((2, 3, 64)), "int16x8", shapes=[shape])
    assert result.error < 0.02
    assert assert_follows_tensorflow(result.contents)["FULLY_CONNECTED"] == version
    assert ("keep_num_dims" in result.converted.text) == (version == 14)


@pytest.mark.parametrize(
    "layer", [lambda x: x @ weights(1024, 1), lambda x: tf.nn.conv2d(x, weights(1, 1, 1024, 1), 1, "SAME")]
)
def test_a_hybrid_layer_of_one_channel(layer):
    result = quantized(layer, uniform((1, 2, 2, 1024)), "dynamic")
    assert "int8[1," in result.converted.text
    assert_follows_tensorflow(result.contents)


def test_a_4_bit_table():
    draw = lambda rng: [rng.integers(50, size=7, dtype=np.int32)]
    result = quantized(lambda ids: tf.gather(normal(50, 64), ids), draw, "int4")
    assert {("GATHER", 7, 7), ("DEQUANTIZE", 6, 6)} <= set(versions(result.contents))


@pytest.mark.parametrize("function", [tf.nn.gelu, lambda x: tf.reduce_sum(x, 1)])
def test_the_claim_is_raised_where_no_version_tells_of_a_16_bit_kernel(function):
    result = quantized(function, uniform((2, 8)), "int16x8", integer_only=True)
    assert claimed_runtime(result.contents) == "2.20.0"


@pytest.mark.parametrize(
    ("function", "runtime"),
    [
        (lambda x: x * x, "1.5.0"),
        (lambda x: x * floats(3), "2.15.0"),
        (lambda x: tf.pad(x[0], np.ones((4, 2), np.int64)), "1.5.0"),
    ],
)
def test_the_claim_of_a_float_file(function, runtime):
    assert claimed_runtime(check(function, floats(1, 2, 2, 2, 3)).contents) == runtime


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect.form)
def test_a_raised_version_shuts_out_every_release_with_the_defect(defect):
    for code in defect.codes.split():
        assert code in OPERATOR_CODES
        if defect.version > 1:
            operators = [(code, defect.version)]
            assert least_runtime_version(operators) == least_runtime_version(operators, [defect.fixed_in])
