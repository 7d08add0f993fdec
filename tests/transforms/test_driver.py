from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import DIGITS, convert, floats, trace
from toco_py import ops
from toco_py.exporters.text import dump
from toco_py.model import Graph
from toco_py.transforms import driver
from toco_py.transforms.options import Observer


def sines(count):
    graph = Graph()
    x = graph.add_input(np.dtype("float32"), (2,), "x")
    for _ in range(count):
        x = graph.add(ops.Sin(), x)
    graph.outputs = [x]
    return graph


def test_a_rule_that_never_settles_is_named():
    @driver.transformation(ops.Sin)
    def rewrite_for_ever(graph, op_index):
        return graph.replace(op_index, graph.add(ops.Sin(), *graph[op_index].inputs))

    with pytest.raises(toco_py.ConversionError, match=r"RewriteForEver has a bug.*keeps rewriting"):
        driver.run(sines(1), [rewrite_for_ever])


def test_a_rule_that_declines_leaves_nothing_behind():
    @driver.transformation(ops.Sin)
    def think_again(graph, op_index):
        graph.add(ops.Cos(), graph.add(ops.Neg(), *graph[op_index].inputs))
        return False

    graph = sines(2)
    assert not driver.run(graph, [think_again])
    assert [op.kind.name for op in graph] == ["Sin", "Sin"]


def test_slots_stay_until_the_graph_is_sorted():
    graph = sines(3)
    last = graph[2]
    graph.replace(1, graph.add(ops.Cos(), graph[0].output))
    assert [op and op.kind.name for op in graph.operators] == ["Sin", None, "Sin", "Cos"]
    graph.sort()
    assert [op.kind.name for op in graph] == ["Sin", "Cos", "Sin"]
    assert last.index == 2
    assert set(graph.arrays.values()) == {graph.inputs[0], *(op.output for op in graph)}


def chain(x, count):
    for k in range(count):
        x = tf.identity(tf.nn.relu(x @ floats(2, 2, seed=k) * 2 + 1))
    return x


def conds(x, count):
    for k in range(count):
        x = tf.cond(x[0, 0] > k, lambda x=x: tf.sin(x), lambda x=x: x + 1)
    return x


def constant_conds(x, count):
    for _ in range(count):
        x = tf.cond(tf.constant(False), lambda x=x: tf.sin(x), lambda x=x: x + 1)
    return x


def unrolled(x, count):
    state = x
    for row in tf.unstack(tf.stack([x] * count)):
        state = tf.tanh(row @ floats(2, 2) + state @ floats(2, 2, seed=1) + floats(2))
    return state


SHAPES = {
    "chain": chain,
    "fan-out": lambda x, count: tf.add_n([tf.sin(x * float(k)) for k in range(count)]),
    "concat": lambda x, count: tf.concat([tf.transpose(tf.identity(x + float(k))) for k in range(count)], 0),
    "conds": conds,
    "constant conds": constant_conds,
    "unrolled": unrolled,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_rule_calls_grow_linearly(shape, monkeypatch):
    visits, visit = Counter(), driver._Driver._visit
    for count in (20, 200):
        monkeypatch.setattr(
            driver._Driver, "_visit", lambda self, op, count=count: (visits.update([count]), visit(self, op))
        )
        convert(
            trace(lambda x, count=count: SHAPES[shape](x, count), [floats(2, 2)], v1_control_flow=True)[0],
            outputs="out0",
        )
    assert visits[200] <= 11 * visits[20]


def summed_parts(x, count):
    return tf.add_n(tf.split(x, count))


def rejoined_parts_and_the_last(x, count):
    parts = tf.split(x, count)
    return tf.sin(tf.concat(parts, 0)) + parts[-1]


@pytest.mark.parametrize("model", [summed_parts, rejoined_parts_and_the_last])
def test_the_parts_of_a_split_are_looked_at_linearly_often(model, monkeypatch):
    looks = Counter()
    for count in (20, 200):
        monkeypatch.setattr("toco_py.model.graph._uses", lambda x, count=count: looks.update([count]) or x.uses)
        convert(trace(lambda x, count=count: model(x, count), [floats(count, 2)])[0], outputs="out0")
    assert 0 < looks[200] <= 11 * looks[20]


def test_an_observer_keeps_a_whole_model():
    kept = []
    toco_py.convert(DIGITS, observer=Observer(after_phase=lambda phase, model: kept.append(model)))
    assert dump(kept[-1]) == convert(DIGITS).text
