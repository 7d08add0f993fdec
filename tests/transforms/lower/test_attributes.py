import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import check, convert, floats, refusal, trace
from toco_py.schema.protos import op_definition
from toco_py.transforms.lower.tensorflow.attributes import accounted_for
from toco_py.transforms.lower.tensorflow.dialect import DIALECT

raw = tf.raw_ops
IGNORE = {"bad_indices_policy": "IGNORE"}
ROWS, POINTS = np.int32([[1], [4], [-1], [0]]), np.int64([[0, 2], [3, 1], [1, -1], [9, 0]])


def test_few_attributes_are_refused():
    unread = {
        f"{op}.{attribute.name}"
        for op, entry in DIALECT.entries().items()
        if op_definition(op) and entry.is_built_in
        for attribute in op_definition(op).attr
        if attribute.name not in accounted_for(op, entry.attributes + entry.also_reads)
    }
    assert unread == {
        "ApproxTopK.aggregate_to_topk",
        "XlaCallModule.dim_args_spec",
        "XlaCallModule.has_token_input_output",
    }


def test_an_unread_attribute_must_have_its_default():
    message = refusal(lambda x: raw.ApproxTopK(input=x, k=2, aggregate_to_topk=False), floats(3, 400))
    assert "'aggregate_to_topk'" in message


def test_an_attribute_from_a_later_tensorflow_must_be_off():
    graph = trace(tf.sin, [floats(3)])[0].as_graph_def()
    graph.node[1].attr["in_degrees"].b = False
    assert convert(graph, outputs="out0").operators == {"SIN": 1}
    graph.node[1].attr["in_degrees"].b = True
    with pytest.raises(toco_py.ConversionError, match="'in_degrees'"):
        convert(graph, outputs="out0")


@pytest.mark.parametrize(("indices", "updates"), [(ROWS, floats(4, 2)), (ROWS[1:2], floats(1, 2)), (POINTS, floats(4))])
@pytest.mark.parametrize("how", ["Update", "Add", "Sub", "Min", "Max"])
def test_scatters_can_ignore_bad_indices(how, indices, updates):
    scatter = getattr(raw, f"TensorScatter{how}")
    check(lambda x, i, u: scatter(tensor=x, indices=i, updates=u, **IGNORE), floats(4, 2, seed=1), indices, updates)


@pytest.mark.parametrize(("indices", "updates"), [(ROWS, floats(4, 2)), (POINTS, floats(4))])
def test_gathers_and_scatters_into_zeros_can_too(indices, updates):
    check(lambda x, i: raw.GatherNd(params=x, indices=i, **IGNORE), floats(4, 2), indices)
    shape = np.array([4, 2], indices.dtype)
    check(lambda i, u: raw.ScatterNd(indices=i, updates=u, shape=shape, **IGNORE), indices, updates)
