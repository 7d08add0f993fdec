"""A rule with a bug is named, and writes no file."""

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import check, convert, floats, trace
from toco_py import ops
from toco_py.errors import InternalError
from toco_py.model import Graph, Model, Signature
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.invariants import check_invariants

X = floats(2, 4)
BUGS = {
    "Softmax has no option 'betta'. Did you mean 'beta'": lambda graph, x: graph.add(ops.Softmax(betta=0.1), x),
    "LeakyRelu needs the options 'alpha'": lambda graph, x: graph.add(ops.LeakyRelu(), x),
    "AttributeError": lambda graph, x: x.shaep,
    "ZeroDivisionError": lambda graph, x: 1 // 0,
    "do not broadcast": lambda graph, x: graph.add(ops.Add(), x, graph.constant(floats(3))),
    r"int32\[2,4\] in the place of float32\[2,4\]": lambda graph, x: graph.add(ops.Cast(to=INT32), x),
    r"float32\[8\] in the place of": lambda graph, x: graph.add(ops.Reshape(), x, graph.constant([8], INT32)),
    "which nothing computes": lambda graph, x: graph.add(ops.Add(), x, graph.new_array(FLOAT32, ())),
    "whose operator is not in the graph": lambda graph, x: graph.add(ops.Add(), x, Graph().add(ops.Abs(), x)),
    "has a bias of shape": lambda graph, x: graph.add(
        ops.FullyConnected(), x, graph.constant(floats(4, 4)), graph.constant(floats(3))
    ),
    "different dtypes": lambda graph, x: graph.add(ops.FullyConnected(), x, graph.constant(np.eye(4)), graph.absent()),
    "indices of dtype float32": lambda graph, x: graph.add(ops.Gather(), x, graph.constant(floats(2))),
}


@pytest.mark.parametrize("message", BUGS)
def test_a_users_rule_with_a_bug(message):
    @toco_py.transformation(ops.Sin)
    def my_rule(graph, op_index):
        return graph.replace(op_index, BUGS[message](graph, graph[op_index].inputs[0]))

    with pytest.raises(InternalError, match=f"the rule MyRule has a bug.*{message}"):
        convert(trace(tf.sin, [X])[0], outputs="out0", rules=[my_rule])


def test_a_users_lowering_with_a_bug():
    def my_sine(g, x):
        return [][0]

    with pytest.raises(InternalError, match=r"the lowering my_sine has a bug.*IndexError"):
        convert(trace(tf.sin, [X])[0], outputs="out0", lowerings={"Sin": my_sine})


def test_a_rule_holds_for_one_conversion():
    @toco_py.transformation(ops.Square)
    def by_power(graph, op_index):
        (x,) = graph[op_index].inputs
        return graph.replace(op_index, graph.add(ops.Pow(), graph.add(ops.Abs(), x), graph.constant(2.000001, x.dtype)))

    assert check(tf.square, X, rules=[by_power]).operators == {"ABS": 1, "POW": 1}
    assert check(tf.square, X).operators == {"SQUARE": 1}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda op: op.inputs[0].uses.clear(), "is not among the uses"),
        (lambda op: setattr(op.output, "known_shape", (5,)), r"gives float32\[4\], but its result is declared"),
        (lambda op: setattr(op.output, "producer", None), "is not the producer"),
    ],
)
def test_a_phase_that_breaks_the_graph_is_named(damage, message):
    graph = Graph()
    graph.outputs = [graph.add(ops.Sin(), graph.add_input(FLOAT32, (4,)))]
    model = Model([Signature("", graph, ["x"], ["y"])])
    check_invariants(model, "the phase simplify")
    damage(graph[0])
    with pytest.raises(InternalError, match=f"the phase simplify has a bug.*{message}"):
        check_invariants(model, "the phase simplify")
