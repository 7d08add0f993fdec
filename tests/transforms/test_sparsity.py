"""Sparse weights are only another way to store the same numbers."""

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, convert, floats, invoke, trace

IMAGE = floats(2, 6, 6, 16)


def pruned(*shape, block=(1, 1), kept=0.15):
    """Zeros in blocks over the last two axes."""
    coarse = floats(*shape[:-2], shape[-2] // block[0], shape[-1] // block[1], low=0, high=1, seed=1) < kept
    return floats(*shape) * coarse.repeat(block[0], -2).repeat(block[1], -1) / 4


def network(x, block=(1, 1), kept=0.15):
    x = tf.nn.relu(tf.nn.conv2d(x, pruned(3, 3, 16, 32, block=block, kept=kept), 1, "SAME") + floats(32))
    x = tf.nn.conv2d_transpose(x, pruned(3, 3, 16, 32, block=block, kept=kept), [2, 6, 6, 16], 1)
    x = tf.nn.depthwise_conv2d(x, pruned(6, 6, 16, 4, block=block, kept=kept), [1] * 4, "SAME")
    return tf.reshape(x, [2, -1]) @ pruned(6 * 6 * 64, 272, block=block, kept=kept)


def dense_and_sparse(function, **options):
    graph = trace(function, [IMAGE])[0]
    return [convert(graph, outputs="out0", sparse_weights=is_sparse, **options) for is_sparse in (False, True)]


def delegated(contents):
    interpreter = RUNTIMES["LiteRT with XNNPACK"](contents)
    interpreter.allocate_tensors()
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


@pytest.mark.parametrize(
    ("block", "quantize", "layers"),
    [
        ((1, 1), None, 4),
        ((4, 1), None, 4),
        ((1, 4), None, 4),
        ((4, 1), "float16", 4),
        ((4, 1), "dynamic", 2),
        ((4, 1), "int8", 3),
    ],
)
def test_the_file_is_smaller_and_computes_the_same(block, quantize, layers):
    samples = (
        {"calibration": [{"in0": floats(*IMAGE.shape, seed=seed)} for seed in range(4)]} if quantize == "int8" else {}
    )
    dense, sparse = dense_and_sparse(lambda x: network(x, block), quantize=quantize, **samples)
    assert sparse.operators["DENSIFY"] == layers
    assert len(sparse.contents) < len(dense.contents) * (0.25 if layers == 4 else 1)
    assert delegated(sparse.contents) == delegated(dense.contents)
    for name, load in RUNTIMES.items():
        interpreter = load(sparse.contents)
        for x in (IMAGE, -IMAGE):
            assert_close(invoke(interpreter, [x])[0], invoke(load(dense.contents), [x])[0], label=name)


def test_weights_with_few_zeros_stay_dense():
    dense, sparse = dense_and_sparse(lambda x: network(x, kept=0.9))
    assert sparse.contents == dense.contents
    assert "enough zeros" in sparse.result.notes[-1]


@pytest.mark.parametrize("target", ["micro", "gpu"])
def test_a_target_without_the_encoding_says_so(target):
    dense, sparse = dense_and_sparse(lambda x: tf.reshape(x, [2, -1]) @ pruned(576, 16), target=target)
    assert sparse.contents == dense.contents
    assert any("written dense" in note for note in sparse.result.notes)


def test_weights_in_a_loop_and_weights_that_are_all_zeros():
    def function(x):
        step = lambda i, y: (i + 1, tf.tanh(y @ pruned(576, 576)) + y @ np.zeros((576, 576), np.float32))
        return tf.while_loop(lambda i, y: i < 3, step, (0, tf.reshape(x, [2, -1])))[1]

    dense, sparse = dense_and_sparse(function)
    assert sparse.operators["DENSIFY"] == 2
    for name, load in RUNTIMES.items():
        assert_close(invoke(load(sparse.contents), [IMAGE])[0], invoke(load(dense.contents), [IMAGE])[0], label=name)


def test_the_converters_setting_does_not_quantize():
    function = tf.function(lambda x: x @ pruned(64, 64)).get_concrete_function(tf.TensorSpec([1, 64]))
    converter = toco_py.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    contents, x = converter.convert(), floats(1, 64)
    assert len(contents) < 64 * 64 * 4 / 3
    assert_close(invoke(RUNTIMES["LiteRT with XNNPACK"](contents), [x])[0], x @ pruned(64, 64))
