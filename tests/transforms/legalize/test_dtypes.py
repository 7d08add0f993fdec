import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats, ints, refusal
from tests.transforms.lower.cases import complexes, i32, i64

COPYING = {
    "joins": lambda x: [tf.stack([x, x], 1), tf.concat([x, x], 0), tf.tile(x, [2, 1]), tf.broadcast_to(x, [2, 3, 4])],
    "cuts": lambda x: [
        tf.unstack(x),
        tf.split(x, 2, 1),
        tf.split(x, [1, 3], 1),
        x[1:, ::2],
        tf.slice(x, [1, 0], [1, 2]),
    ],
    "moves": lambda x: [tf.transpose(x), tf.reverse(x, [1]), tf.gather(x, [2, 0], axis=1), tf.gather_nd(x, [[1, 2]])],
    "selects": lambda x: [tf.where([True, False, True, True], x, x[:1]), tf.fill([2], x[0, 0])],
}
ARITHMETIC = {
    "sums": lambda a, b: [a + b, a - b, a * b, tf.square(a), tf.reduce_sum(a, 0), tf.cumsum(a), tf.add_n([a, b])],
    "orders": lambda a, b: [a < b, tf.equal(a, b), tf.not_equal(a, b), tf.maximum(a, b), tf.reduce_min(a, 1)],
    "searches": lambda a, b: [tf.argmax(a), tf.argmin(a, 1), tf.nn.relu(a), tf.nn.relu6(a), tf.math.top_k(a, 2)],
    "divides": lambda a, b: [a // b, a % b, tf.truncatediv(a, b)],
    "segments": lambda a, b: [
        f(a, [2, -1, 2], 3) for f in (tf.math.unsorted_segment_sum, tf.math.unsorted_segment_max)
    ],
}


def values(dtype, seed=0):
    if dtype is bytes:
        return np.array([b"s" * count for count in range(12)], object).reshape(3, 4)
    if dtype == np.complex64:
        return complexes(3, 4, seed=seed)
    if np.dtype(dtype).kind in "fb":
        return floats(3, 4, seed=seed).astype(dtype) if dtype is not bool else floats(3, 4) > 0
    return np.random.default_rng(seed).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (3, 4), dtype) | 1


@pytest.mark.parametrize("name", COPYING)
@pytest.mark.parametrize("dtype", [bool, bytes, np.int16, np.uint32, np.int64, np.float16, np.float64, np.complex64])
def test_copying(name, dtype):
    check(COPYING[name], values(dtype))


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32, np.int32, np.int64])
def test_integers_wrap_as_in_tensorflow(name, dtype):
    check(ARITHMETIC[name], values(dtype), values(dtype, seed=1))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_signed_integers(dtype):
    def function(a, b):
        return [abs(a), tf.sign(a), -a, tf.math.squared_difference(a, b), a**3, tf.matmul(a, b, transpose_b=True)]

    check(function, ints(3, 4, dtype=dtype) * 99, ints(3, 4, dtype=dtype, seed=1))


def test_64_bit_division_is_exact():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-(2**63), 2**63 - 1, 4000) >> rng.integers(0, 63, 4000) for _ in range(2))
    edges = i64(2**63 - 1, -(2**63) + 1, 0, -1)
    a, b = np.concatenate([a, edges, edges, edges]), np.concatenate([b, i64(*[1] * 4, *[-3] * 4), edges[[1, 0, 0, 1]]])
    check(ARITHMETIC["divides"], a, np.where(b == 0, 7, b))


@pytest.mark.parametrize("half", [tf.float16, tf.bfloat16])
def test_halves_round_after_each_op(half):
    weights = floats(4, 1024)

    def function(x):
        x = tf.cast(x, half)
        return [tf.cast(y, tf.float32) for y in (x * x + x, tf.exp(x), tf.matmul(x, tf.constant(weights, half)))]

    check(function, floats(3, 4), tolerance=1e-2)


def test_an_empty_segment_of_halves_holds_their_lowest():
    check(lambda x: tf.math.unsorted_segment_max(x, [2, 0, 2], 3), values(np.float16))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_label_maps_are_resized(dtype):
    check(lambda x: tf.image.resize(x, [5, 3], "nearest"), values(dtype).reshape(1, 2, 3, 2))


def test_complex_arithmetic():
    def function(a, b):
        return [
            a + b, a - 2j, a * b, a / b, -a, tf.square(a), tf.exp(a), tf.math.log(a), tf.sqrt(a), tf.sign(a),
            a**2, tf.math.squared_difference(a, b),
            tf.reduce_mean(a, 0), tf.cumsum(a), tf.equal(a, b), tf.not_equal(a, a), tf.pad(a, [[1, 0], [0, 2]]),
        ]  # fmt: skip

    check(function, complexes(3, 4), complexes(4, seed=1))


def test_strings_from_constants_are_selected_and_joined():
    def function(ids):
        words = tf.gather([b"a", b"bc", b""], ids)
        return [tf.where(ids > 0, words, b"none"), tf.concat([[b"start"], words], 0), tf.pad(words, [[1, 1]])]

    check(function, i32(2, 0, 1))


def test_joining_two_string_inputs_is_refused():
    assert "string" in refusal(lambda a, b: tf.concat([a, b], 0), values(bytes), values(bytes))


@pytest.mark.parametrize(
    ("function", "x"), [(lambda x: tf.sin(x * x) + 1, floats(3).astype(np.float64)), (lambda x: x**x, i64(1, 2, 5))]
)
def test_64_bits_are_narrowed_only_on_request(function, x):
    assert "--narrow-64-bit" in refusal(function, x)
    assert check(function, x, narrow_64_bit=True).operators["CAST"] == 2


def test_unsigned_64_bit_casts():
    check(lambda x: [tf.cast(x, tf.int32), tf.cast(tf.cast(x, tf.int8), tf.uint64)], values(np.uint64))


@pytest.mark.parametrize("rounding", [tf.identity, tf.floor, tf.math.ceil])
@pytest.mark.parametrize("dtype", [tf.int32, tf.int64, tf.float32])
def test_a_true_quotient_of_integers_needs_no_float64(rounding, dtype):
    a = np.array([7, -7, 6, -6, 0, 2**31 - 1, -(2**31), 2**24 + 1], np.int32)
    check(lambda a: tf.cast(rounding(a / -3), dtype), a)
    if dtype.is_integer or rounding is tf.identity:
        b = np.array([2, 2, -3, -4, 5, 2**31 - 2, 3, 2**24 + 2], np.int32)
        check(lambda a, b: tf.cast(rounding(a / b), dtype), a, b)


def test_half_of_an_unknown_size():
    def first_half(x):
        return x[: tf.cast(tf.math.ceil(tf.shape(x)[0] / 2), tf.int32)]

    check(first_half, floats(5), shapes=[[None]], more=[[floats(4)]])
    assert "float64" in refusal(lambda n: tf.cast(tf.cast(n, tf.float64) / 0.7, tf.int32), ints(3))
