"""Tables of differential tests. Each case runs with static shapes, and again with every size unknown."""

import inspect
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from tests.support import RUNTIMES, assert_close, check, convert, invoke, session, trace
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.schema.protos import message

raw = tf.raw_ops


class Case(NamedTuple):
    name: str
    function: object
    inputs: list
    options: dict


def case(name, function, *inputs, **options):
    """`static=True` skips the second run. Other options are those of `check`."""
    return Case(name, function, [np.asarray(x) for x in inputs], options)


class Fixed(NamedTuple):
    """An operand that is a constant of the graph."""

    value: object


def op(name, *operands, static=False, tolerance=1e-5, results=slice(None), **attributes):
    """A case of one raw op. NumPy operands are fed, in the op's order; any other is a constant."""
    names = list(inspect.signature(getattr(raw, name)).parameters)[: len(operands)]
    is_fed = [isinstance(x, np.ndarray | np.generic) for x in operands]

    def function(*fed):
        remaining = iter(fed)
        values = [next(remaining) if is_input else x for x, is_input in zip(operands, is_fed, strict=True)]
        values = [x.value if isinstance(x, Fixed) else x for x in values]
        return tf.nest.flatten(getattr(raw, name)(**dict(zip(names, values, strict=True)), **attributes))[results]

    fed = [x for x, is_input in zip(operands, is_fed, strict=True) if is_input]
    return case(name, function, *fed, static=static, tolerance=tolerance)


def _is_index_list(x):
    return x.dtype.kind == "i" and x.size <= 10 and x.ndim <= 2


def differential(cases):
    """The test function of a table."""
    forms = [
        pytest.param(each, form, id=f"{each.name}-{form}")
        for each in cases
        for form in ("static", "dynamic")[: 1 if each.options.get("static") or "shapes" in each.options else 2]
    ]

    @pytest.mark.parametrize(("each", "form"), forms)
    def test(each, form):
        options = {name: value for name, value in each.options.items() if name != "static"}
        if form == "dynamic":  # the length of a list of sizes or axes decides a rank, so it stays known
            options["shapes"] = [x.shape if _is_index_list(x) else [None] * x.ndim for x in each.inputs]
        check(each.function, *each.inputs, **options)

    return test


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def complexes(*shape, seed=0):
    return (
        np.random.default_rng([seed, *shape]).uniform(-2, 2, (*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]
    )


def same_as(function, reference, *inputs, edit=lambda graph_def: None, **options):
    """Converts `function`, which TensorFlow cannot run here, and compares it with what `reference` computes."""
    graph, placeholders, outputs = trace(reference, inputs)
    with session(graph) as running:
        wanted = running.run(outputs, dict(zip(placeholders, inputs, strict=True)))
    converted = converted_from(function, *inputs, edit=edit, **options)
    for name, load in RUNTIMES.items():
        for got, want in zip(invoke(load(converted.contents), inputs), wanted, strict=True):
            assert_close(got, want, label=name)
    return converted


def converted_from(function, *inputs, edit=lambda graph_def: None, **options):
    """`edit` changes the GraphDef first, into something that today's TensorFlow does not write."""
    graph, placeholders, outputs = trace(function, inputs)
    graph_def = graph.as_graph_def()
    edit(graph_def)
    source = TensorFlowSource(Path("test.pb"), message("GraphDef").FromString(graph_def.SerializeToString()))
    return convert(source, inputs=[x.name for x in placeholders], outputs=[y.name for y in outputs], **options)


def renaming(old, new, **attributes):
    """An edit that turns each node of one op into another."""

    def edit(graph_def):
        for node in graph_def.node:
            if node.op == old:
                node.op = new
                for name, value in attributes.items():
                    node.attr[name].CopyFrom(value)

    return edit
