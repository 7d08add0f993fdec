"""Small files that ask for a great deal. Each is converted in a process with little memory and time."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.support import ROOT, convert, v1
from toco_py import ConversionError

resource = pytest.importorskip("resource")
FLOAT = tf.float32.as_datatype_enum
CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
runpy.run_module("toco_py", run_name="__main__")
"""


def convert_capped(graph_def, tmp_path):
    (tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    command = [sys.executable, "-c", CAPPED, "convert", tmp_path / "model.pb", "-o", tmp_path / "out.tflite"]
    command += ["--output", "y"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert done.returncode in (0, 1)
    assert len(done.stderr.splitlines()) <= 6
    return done.stderr


def with_functions(count, calls_in):
    """`calls_in(k)` lists the nodes of function k as (op, attributes); the main graph calls the last function."""
    graph_def = v1.GraphDef()
    for number in range(count):
        function = graph_def.library.function.add(signature={"name": f"f{number}"}, ret={"r": "a"})
        function.signature.input_arg.add(name="a", type=FLOAT)
        function.signature.output_arg.add(name="r", type=FLOAT)
        for position, (op, callees) in enumerate(calls_in(number)):
            node = function.node_def.add(
                name=f"n{position}", op=op, input=[function.ret["r"]] * (2 if op == "If" else 1)
            )
            for attribute, callee in callees.items():
                node.attr[attribute].func.name = f"f{callee}"
            node.attr["Tout"].list.type.append(FLOAT)
            function.ret["r"] = f"n{position}:output:0"
    placeholder = graph_def.node.add(name="x", op="Placeholder")
    placeholder.attr["dtype"].type = FLOAT
    placeholder.attr["shape"].shape.SetInParent()
    graph_def.versions.producer = 1000
    graph_def.node.add(name="y", op=f"f{count - 1}", input=["x"])
    return graph_def


def call(number):
    return "PartitionedCall", {"f": number}


def test_recursion(tmp_path):
    assert "calls itself" in convert_capped(with_functions(3, lambda k: [call((k + 1) % 3)]), tmp_path)


def test_calls_that_double_at_each_level(tmp_path):
    graph_def = with_functions(60, lambda k: [call(k - 1)] * 2 if k else [("Sin", {})])
    assert "over 2,000,000 nodes once its calls are inlined" in convert_capped(graph_def, tmp_path)


@pytest.mark.parametrize(("depth", "message"), [(3000, ""), (20_100, "nest deeper than 20000")])
def test_deep_calls(depth, message, tmp_path):
    errors = convert_capped(with_functions(depth, lambda k: [call(k - 1) if k else ("Sin", {})]), tmp_path)
    assert message in errors if message else not errors


@pytest.mark.parametrize(("depth", "message"), [(60, ""), (500, "nest deeper than 64 levels")])
def test_deep_branches(depth, message, tmp_path):
    nested = lambda k: [("If", {"then_branch": k - 1, "else_branch": 0}) if k else ("Sin", {})]
    errors = convert_capped(with_functions(depth, nested), tmp_path)
    assert message in errors if message else not errors


def growing_loops(depth):
    """Each loop's body runs the next loop, and appends its result to the variable."""
    graph_def = with_functions(depth, lambda k: [])
    test = graph_def.library.function.add(signature={"name": "test"}, ret={"r": "a"})
    test.signature.input_arg.add(name="a", type=FLOAT)
    test.signature.output_arg.add(name="r", type=FLOAT)
    for number, function in enumerate(graph_def.library.function[:depth]):
        for name, value in (("axis", 0), ("start", [1.0])):
            function.node_def.add(name=name, op="Const").attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
        tail = "start:output:0"
        if number:
            loop = function.node_def.add(name="loop", op="While", input=[tail])
            loop.attr["cond"].func.name, loop.attr["body"].func.name, tail = "test", f"f{number - 1}", "loop:output:0"
            loop.attr["T"].list.type.append(FLOAT)
        function.node_def.add(name="joined", op="ConcatV2", input=["a", tail, "axis:output:0"])
        function.ret["r"] = "joined:output:0"
    return graph_def


@pytest.mark.parametrize(("depth", "message"), [(8, ""), (40, "too many loops inside each other")])
def test_nested_loops_that_all_grow(depth, message, tmp_path):
    errors = convert_capped(growing_loops(depth), tmp_path)
    assert message in errors if message else not errors


def test_all_lowered_nodes_are_counted(monkeypatch):
    monkeypatch.setattr("toco_py.transforms.resolve.phase.MAX_LOWERED_NODES", 100)
    with pytest.raises(ConversionError, match="over 100 nodes"):
        convert(growing_loops(8), outputs="y")


def test_a_terabyte_constant_that_lists_two_values(tmp_path):
    graph_def = v1.GraphDef()
    tensor = graph_def.node.add(name="y", op="Const").attr["value"].tensor
    tensor.MergeFrom(tf.make_tensor_proto([1.0, 2.0], shape=[3]))
    tensor.tensor_content, tensor.float_val[:], tensor.tensor_shape.dim[0].size = b"", [1, 2], 1 << 38
    assert "lists only 2 values" in convert_capped(graph_def, tmp_path)


TERABYTE = [1 << 19, 1 << 19]
USES = {
    "elementwise": lambda x, big: x + tf.exp(big) * 2,
    "reduced": lambda x, big: x + tf.reduce_sum(big),
    "weights": lambda x, big: (tf.broadcast_to(x, [1, 1 << 19]) @ big) * 3 + 1,
    "rearranged": lambda x, big: x + tf.concat([tf.transpose(big)[::2], big], 0),
    "cast and gathered": lambda x, big: tf.gather(x[None], tf.cast(big, tf.int32)),
    "padded": lambda x, big: x + tf.reshape(tf.pad(big, [[1, 0], [0, 0]]), [1 << 19, -1]),
}


@pytest.mark.parametrize("use", USES)
def test_a_terabyte_constant_allocates_nothing(use, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.identity(USES[use](v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.float32, TERABYTE, "big")), "y")
    graph_def = graph.as_graph_def()
    big = graph_def.node[1]
    big.op = "Const"
    big.attr["value"].tensor.MergeFrom(tf.make_tensor_proto(0.5))
    big.attr["value"].tensor.tensor_shape.CopyFrom(big.attr["shape"].shape)
    assert not convert_capped(graph_def, tmp_path)
    assert (tmp_path / "out.tflite").stat().st_size < 4096


def test_many_generated_tables(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        ranges = [
            tf.raw_ops.Range(start=np.float32(k), limit=np.float32(k + 32000), delta=np.float32(1)) for k in range(2300)
        ]
        tf.add(x, tf.add_n(ranges), "y")
    assert "constant expressions have grown by over 256 MiB" in convert_capped(graph.as_graph_def(), tmp_path)
