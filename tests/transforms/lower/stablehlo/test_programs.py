"""Programs that cannot be read or converted, and the ways in which they are called."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import toco_py
from tests.support import convert, floats
from tests.transforms.lower.stablehlo.jax_cases import check_jax, exported, jax
from toco_py.importers.request import Request
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.schema.protos import message

jnp, lax = jax.numpy, jax.lax
X = floats(4, 4)


def refusal(function, open_shapes=None, edit=lambda artifact: artifact, **options):
    graph, names = exported(function, [X], open_shapes)
    graph_def = graph.as_graph_def()
    for node in (node for each in graph_def.library.function for node in each.node_def):
        if node.op == "XlaCallModule":
            node.attr["module"].s = edit(node.attr["module"].s)
    with pytest.raises(toco_py.ConversionError) as caught:
        convert(graph_def, **names | options)
    assert "flex" not in str(caught.value)
    return caught.value.with_flags


def test_a_program_for_several_platforms():
    def function(x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    assert check_jax(function, X, native_serialization_platforms=["cuda", "cpu", "tpu"]).operators == {"SIN": 1}


def test_without_jaxlib_the_refusal_names_the_extra(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "jaxlib" else find_spec(name))
    assert "pip install jaxlib" in refusal(jnp.sin, flex_ops=True)


@pytest.mark.parametrize("edit", [lambda data: data[: len(data) // 2], lambda data: data[:40] + bytes(len(data))])
def test_a_damaged_program_is_refused(edit):
    assert "damaged" in refusal(jnp.sin, edit=edit)


def test_an_op_without_a_lowering_is_named():
    assert "count_leading_zeros (node 'jit(<lambda>)/clz')" in refusal(lambda x: lax.clz(x.astype(np.int32)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: lax.reduce(x, 0.0, jnp.hypot, [0]), "only by a sum"),
        (lambda x: lax.reduce((x, x), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), [0]), "argmax"),
        (lambda x: x.astype(jnp.float8_e4m3fn).astype(np.float32), "f8E4M3FN"),
        (lambda x: lax.dot(x, x, precision="BF16_BF16_F32"), "'algorithm'"),
    ],
)
def test_what_is_not_understood_is_refused(function, cause):
    assert cause in refusal(function)


def test_input_shapes_must_be_those_that_jax_allowed():
    assert "export the model with the size" in refusal(jnp.sin, inputs={"in0": [2, 4]})
    assert "remainder 1" in refusal(jnp.sin, ["2 * b, 4"], inputs={"in0": [3, 4]})


@pytest.mark.parametrize(
    ("function", "is_safe"),
    [
        (jnp.sin, True),
        (lambda x: lax.cond(x[0, 0] > 0, jnp.linalg.cholesky, jnp.sin, x), False),
    ],
    ids=["plain", "native code"],
)
def test_only_a_program_that_cannot_call_out_is_safe_to_run(function, is_safe):
    graph = exported(function, [X])[0].as_graph_def()
    source = TensorFlowSource(Path("test.pb"), message("GraphDef").FromString(graph.SerializeToString()))
    assert source.is_safe_to_run(Request(outputs=["out0"])) == is_safe
