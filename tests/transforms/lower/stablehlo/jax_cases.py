"""Differential tests in which JAX computes the answer."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import RUNTIMES, assert_close, convert, invoke, trace

jax = pytest.importorskip("jax")
from jax.experimental import jax2tf  # noqa: E402

jax.config.update("jax_disable_most_optimizations", True)  # each function runs only once or twice


def exported(function, inputs, open_shapes=None, **settings):
    """A TensorFlow graph around a JAX function. `open_shapes` are jax2tf's `polymorphic_shapes`."""
    wrapped = jax2tf.convert(function, with_gradient=False, polymorphic_shapes=open_shapes, **settings)
    shapes = None
    if open_shapes:
        sizes = [jax.export.symbolic_shape(text, like=x.shape) for text, x in zip(open_shapes, inputs, strict=True)]
        shapes = [[size if isinstance(size, int) else None for size in shape] for shape in sizes]
    graph, placeholders, outputs = trace(tf.function(wrapped, autograph=False), inputs, shapes)
    return graph, {"inputs": [x.name for x in placeholders], "outputs": [y.name for y in outputs]}


def check_jax(function, *inputs, open_shapes=None, more=(), tolerance=1e-5, **settings):
    runs = [[np.asarray(x) for x in run] for run in (inputs, *more)]
    graph, names = exported(function, runs[0], open_shapes, **settings)
    converted = convert(graph, **names)
    expected = [jax.tree.leaves(jax.jit(function)(*run)) for run in runs]
    for name, load in RUNTIMES.items():
        interpreter = load(converted.contents)
        for run, wanted in zip(runs, expected, strict=True):
            for index, (got, want) in enumerate(zip(invoke(interpreter, run), wanted, strict=True)):
                assert_close(got, want, tolerance, f"output {index} on {name}\n{converted.text}")
    return converted


def partitions(converted):
    interpreter = RUNTIMES["LiteRT with XNNPACK"](converted.contents)
    interpreter.allocate_tensors()
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())
