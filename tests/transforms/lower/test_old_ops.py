"""Ops that only old files or TensorFlow's own tools contain. Each is made by editing a graph."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats, ints, v1
from tests.transforms.lower.cases import case, differential, raw, renaming, same_as

X = floats(2, 3, 3, 4)
STATISTICS = [floats(4, low=0.5, seed=seed) for seed in range(4)]
ALIASES = {
    "HostConst": "Const", "PlaceholderV2": "Placeholder", "RefIdentity": "Identity", "Copy": "Snapshot",
    "CopyHost": "Snapshot", "DebugIdentity": "Snapshot", "DebugIdentityV3": "Snapshot", "XlaEinsum": "Einsum",
    "XlaSharding": "Snapshot",
    "DisableCopyOnRead": "L2Loss", "ResourceGather": "Gather", "ResourceGatherNd": "GatherNd",
}  # fmt: skip
EDITED = [*ALIASES, "TopK", "BatchNormWithGlobalNormalization"]


@pytest.mark.parametrize("alias", ALIASES)
def test_alias(alias):
    def function(x):
        with tf.control_dependencies([raw.L2Loss(t=x)]):
            y = tf.einsum("abcd,d->abc", raw.Snapshot(input=x), STATISTICS[0])
        return raw.Gather(params=raw.GatherNd(params=y, indices=[1]), indices=[2, 0])

    def edit(graph_def):
        renaming(ALIASES[alias], alias)(graph_def)
        for node in graph_def.node:
            if node.op == "XlaEinsum":  # it always has two operands
                del node.attr["N"]

    same_as(function, function, X, edit=edit)


def test_top_k_with_k_as_an_attribute():
    def edit(graph_def):
        renaming("TopKV2", "TopK", k=v1.AttrValue(i=2))(graph_def)
        next(node for node in graph_def.node if node.op == "TopK").input.pop()

    same_as(lambda x: tf.math.top_k(x, 2), lambda x: tf.math.top_k(x, 2), X, edit=edit)


def test_batch_norm_with_global_normalization():
    attributes = {"variance_epsilon": v1.AttrValue(f=0.1), "scale_after_normalization": v1.AttrValue(b=True)}
    same_as(
        lambda x: raw.IdentityN(input=[x, *STATISTICS])[0],
        lambda x: tf.nn.batch_normalization(x, *STATISTICS, 0.1),
        X,
        edit=renaming("IdentityN", "BatchNormWithGlobalNormalization", **attributes),
    )


def stored(values, dtype):
    return tf.constant(values.astype(dtype.as_numpy_dtype), dtype)


BYTES = ints(3, 4, low=0, high=256, dtype=np.uint8)
CASES = [
    *(
        case(
            mode,
            lambda x, m=mode, t=dtype: raw.Dequantize(input=tf.bitcast(x, t), min_range=-1.3, max_range=2.1, mode=m),
            BYTES,
        )
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for dtype in (tf.quint8, tf.qint8)
    ),
    case(
        "by axis",
        lambda x: tf.quantization.dequantize(tf.bitcast(x, tf.qint8), [-1, -2, 0.0], [1, 3, 9.0], "SCALED", axis=0),
        BYTES,
    ),
]

test_agrees_with_tensorflow = differential(CASES)


@pytest.mark.parametrize(("mode", "stays_small"), [("MIN_FIRST", True), ("MIN_COMBINED", False)])
def test_packed_weights_stay_small_where_that_is_exact(mode, stays_small):
    packed = ints(3, 3, 4, 512, low=0, high=256, dtype=np.uint8)

    def function(x):
        return tf.nn.conv2d(x, tf.quantization.dequantize(stored(packed, tf.quint8), -1.3, 2.1, mode), 1, "SAME")

    converted = check(function, X)
    assert converted.operators == {"CONV_2D": 1, **({"DEQUANTIZE": 1} if stays_small else {})}
    assert (len(converted.contents) < 2 * packed.size) == stays_small
