import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, convert, floats, ints, trace

X = floats(2, 3)
raw = tf.raw_ops


def test_relu_of_a_constant(golden):
    converted = check(lambda x: x[0, :2] + tf.nn.relu(tf.constant([-3.14, 3.14])), X)
    assert "float32[2]{0 3.14}" in converted.text
    golden("rules/constant_relu", converted.dumps["import"] + converted.text)


SIGNED, HALVES = np.array([-7, 7, -6, 0]), np.array([-2.5, -0.5, 0.5, 1.5, 2.7])
FOLDED = {
    "floor division": lambda: [
        raw.FloorDiv(x=SIGNED.astype(dtype), y=dtype(-2)) for dtype in (np.int32, np.int64, np.float32)
    ],
    "truncating division": lambda: raw.Div(x=SIGNED, y=np.int64(2)),
    "modulo": lambda: raw.FloorMod(x=SIGNED, y=np.int64(-4)),
    "wrapping": lambda: [raw.Mul(x=np.int32(2**30), y=np.int32(6)), raw.AddV2(x=np.uint8(200), y=np.uint8(99))],
    "rounding": lambda: [
        raw.Round(x=HALVES),
        tf.cast(tf.constant(HALVES), tf.int32),
        tf.cast(tf.constant(HALVES), tf.bool),
    ],
    "float64": lambda: tf.cast(tf.exp(tf.constant(HALVES)) - 1, tf.float32),
    "integer mean": lambda: tf.reduce_mean(SIGNED[:3] + 1),
    "reductions of nothing": lambda: [
        each(tf.zeros([2, 0]), 1)
        for each in (tf.reduce_sum, tf.reduce_prod, tf.reduce_max, tf.reduce_min, tf.reduce_mean)
    ],
    "division by zero": lambda: tf.constant([1.0, -1.0, 0.0]) / 0.0,
    "scalars": lambda: [
        tf.reduce_sum(tf.constant(3.0), []),
        tf.reshape(tf.constant([4]), []),
        tf.stack([tf.constant(1), 2])[1],
    ],
    "strings": lambda: tf.gather(tf.concat([["a", "bc"], [""]], 0), [2, 1]),
    "high rank": lambda: tf.reshape(tf.transpose(tf.constant(floats(*[2] * 8)) ** 2), [-1]),
    "slices": lambda: tf.constant(floats(4, 5, 6))[-1:0:-2, ..., None, 3],
}


@pytest.mark.parametrize("case", FOLDED)
def test_folding_has_tensorflows_semantics(case):
    assert not check(lambda x: FOLDED[case](), X).operators


def test_random_ops_are_neither_folded_nor_merged():
    graph = trace(lambda x: x + tf.random.uniform([3]) - tf.random.uniform([3]), [X])[0]
    assert convert(graph).operators["RANDOM_UNIFORM"] == 2


@pytest.mark.parametrize(
    "large",
    [
        lambda: tf.fill([1000, 1000], 0.5),
        lambda: tf.ones([1000, 1]) * floats(1000),
        lambda: tf.tile(floats(10, 10), [100, 100]),
        lambda: tf.constant(floats(1000, 1)) * floats(1000),
    ],
)
def test_folding_does_not_grow_the_file(large):
    assert check(lambda x: tf.reduce_sum(x) + large(), X).result.size < 10_000


def test_packed_weights_stay_packed():
    packed = ints(64, 256, low=0, high=256, dtype=np.uint8)

    def model(x):
        whole = tf.cast(packed, tf.int32)
        return x @ tf.cast(tf.concat([whole // 16, whole % 16], 1), tf.float32)

    assert check(model, floats(1, 64)).result.size < 1.2 * packed.nbytes


def test_equal_constants_and_operators_are_stored_once():
    weights = floats(64, 64)
    converted = check(lambda x: (tf.sin(x @ weights) + x @ weights.copy(), tf.cos(x) @ weights.copy()), floats(1, 64))
    assert converted.operators["FULLY_CONNECTED"] == 2
    assert converted.result.size < 1.2 * weights.nbytes


@pytest.mark.parametrize("name", ["Sum", "Mean", "Prod", "Max", "Min", "Any", "All"])
@pytest.mark.parametrize("keep_dims", [False, True])
def test_reductions_take_one_form(name, keep_dims):
    x = floats(2, 3, 4) > 0 if name in ("Any", "All") else floats(2, 3, 4)
    reduce = lambda *spellings: (
        lambda x: [getattr(raw, name)(input=x, axis=axes, keep_dims=keep_dims) for axes in spellings]
    )
    for spellings, axes in [((2, -1, [2], np.int64([-1])), "{2}"), (([2, 0], np.int64([-3, -1])), "{0 2}")]:
        lines = [
            line for line in check(reduce(*spellings), x).text.splitlines() if "=" in line and "Reshape" not in line
        ]
        assert len(lines) == 2
        assert lines[1].endswith(axes + ")")
    assert set(check(reduce(np.int32([])), x).operators) == {"RESHAPE"}
