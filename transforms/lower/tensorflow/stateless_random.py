"""Random numbers that are a function of a seed. These are TensorFlow's very numbers: Philox 4x32 in integer kernels."""

import math
from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32, INT64, UINT32, UINT64, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import count_of, known
from toco_py.transforms.compose.loops import repeat
from toco_py.transforms.compose.special import is_finite
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import values_of, write_variable

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's numbers for its algorithms
_ROUNDS = 10
_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57], INT64)
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], UINT32).view(INT32)
_SEEDING_KEY = np.array([0x3EC8F720, 0x02461E29], INT32)
_FRACTIONS = 1 << 23
_UPPER_FRACTIONS = 1 << 20  # a float64 takes the other 32 bits of its fraction from a second word
_WORDS_IN_BLOCK = 4
_RESERVED_BLOCKS = 256  # how far TensorFlow moves on where it cannot know how much a draw will use
_BLOCKS_TRIED = 4  # fewer than four of their numbers are below 2 once in 1e15 times


def _bits(g: Builder, x: Array, dtype: DType) -> Array:
    return g.add(ops.Bitcast(to=dtype), x)


def _unsigned(g: Builder, words: Array) -> Array:
    return g.cast(_bits(g, words, UINT32), INT64)


def _round(g: Builder, _: Array, even: Array, odd: Array, key: Array) -> list[Array]:
    products = _bits(g, g.add(ops.Reverse(), g.mul(_unsigned(g, even), _MULTIPLIERS), [1]), INT32)
    mixed = g.add(ops.BitwiseXor(), g.add(ops.BitwiseXor(), g.take(products, 2, 1), odd), key)
    return [mixed, g.take(products, 2, 0), g.plus(key, _KEY_STEPS)]


def _philox(g: Lowering, counters: Array, key: Array) -> Array:
    """From int64 [blocks, 2] and int32 [2] to int32 [blocks, 2, 2]."""
    words = _bits(g, counters, INT32)
    return g.stack(repeat(g, _ROUNDS, _round, [g.take(words, 2, 0), g.take(words, 2, 1), key])[:2], 2)


@lowers("StatelessRandomGetAlg")
def algorithm(g: Lowering) -> Array:
    return g.constant(_PHILOX, INT32)


@lowers("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(g: Lowering, seed: Array) -> list[Array]:
    g.assume(seed, 2)
    mixed = g.reshape(_bits(g, _philox(g, g.expand(g.cast(seed, INT64), 0), g.constant(_SEEDING_KEY)), INT64), [2])
    key, counter = g.slice(mixed, 0, None, 1), g.mul(mixed, np.array([0, 1], INT64))
    return [_bits(g, key, UINT64), _bits(g, counter, UINT64), algorithm(g)]


def _require_philox(algorithm: Array) -> None:
    if algorithm.ints()[0] not in (_PHILOX, _AUTOMATIC):
        raise NodeError("only the Philox generator has a TFLite form. Export the model with alg='philox'")


def _advanced(g: Builder, counter: Array, steps: Array) -> Array:
    """A counter of 128 bits, as two int64 with the low one first, after each of these numbers of steps."""
    low, high = g.split(counter, 2, 0)
    total = g.plus(low, g.expand(steps, -1))
    carry = g.both(g.less(low, 0), g.at_most(0, total))
    return g.concat([total, g.plus(high, g.cast(carry, INT64))], -1)


def _blocks(g: Lowering, numbers: Array, state: Sequence[Array]) -> Array:
    """These blocks of the sequence, in pairs of int32. The state is a seed, or a key, a counter and an algorithm."""
    key, counter, chosen = state if len(state) == 3 else key_and_counter(g, *state)
    _require_philox(chosen)
    counters = _advanced(g, g.slice(_bits(g, counter, INT64), 0, None, 2), g.cast(numbers, INT64))
    return g.reshape(_philox(g, counters, g.reshape(_bits(g, key, INT32), [2])), [-1, 2])


def _block_count(g: Builder, count: Size) -> Size:
    return known(g.add(ops.FloorDiv(), g.plus(count, _WORDS_IN_BLOCK - 1), _WORDS_IN_BLOCK))


def _words(g: Lowering, count: Size, state: Sequence[Array]) -> Array:
    """At least `count` random int32, in pairs."""
    return _blocks(g, g.range(_block_count(g, count)), state)


def _arranged(g: Builder, numbers: Array, sizes: list[Size]) -> Array:
    return g.reshape(g.slice(g.reshape(numbers, [-1]), 0, None, g.product(sizes)), sizes)


def _require(dtype: DType, wanted: DType) -> None:
    if dtype != wanted:
        raise NodeError(f"only its {wanted} numbers have a TFLite form. Draw those and cast them")


def _uniform(g: Builder, words: Array) -> Array:
    return g.div(g.cast(g.add(ops.FloorMod(), words, _FRACTIONS), FLOAT32), _FRACTIONS)


def _normal(g: Builder, words: Array) -> Array:
    """Box and Muller's transform of each pair."""
    first, second = g.split(_uniform(g, words), 2, 1)
    radius = g.add(ops.Sqrt(), g.mul(g.add(ops.Log(), g.maximum(first, 1e-7)), -2))
    angle = g.mul(second, 2 * math.pi)
    return g.mul(g.concat([g.add(ops.Sin(), angle), g.add(ops.Cos(), angle)], 1), radius)


@lowers(*(f"StatelessRandom{name}{version}" for name in ("Uniform", "Normal") for version in ("", "V2")))
def real_numbers(g: Lowering, shape: Array, *state: Array, dtype: DType) -> Array:
    _require(dtype, FLOAT32)
    sizes = g.elements(shape)
    words = _words(g, g.product(sizes), state)
    return _arranged(g, _uniform(g, words) if "Uniform" in g.op else _normal(g, words), sizes)


@lowers("StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def truncated_normal(g: Lowering, shape: Array, *state: Array, dtype: DType) -> Array:
    """Each group of four results has its own stretch of the sequence, and takes its first four numbers below 2."""
    _require(dtype, FLOAT32)
    sizes = g.elements(shape)
    starts = g.mul(g.range(_block_count(g, g.product(sizes))), _RESERVED_BLOCKS)
    blocks = g.reshape(g.plus(g.expand(starts, 1), g.range(_BLOCKS_TRIED)), [-1])
    tried = g.reshape(_normal(g, _blocks(g, blocks, state)), [-1, _BLOCKS_TRIED * _WORDS_IN_BLOCK])
    is_taken = g.cast(g.less(g.add(ops.Abs(), tried), 2), INT32)
    places = g.add_all(ops.TopK(), is_taken, _WORDS_IN_BLOCK)[1]
    return _arranged(g, g.add(ops.Gather(axis=1, batch_dims=1), tried, places), sizes)


@lowers("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
def random_bits(g: Lowering, shape: Array, *state: Array, dtype: DType) -> Array:
    sizes = g.elements(shape)
    words = _words(g, g.product([*sizes, dtype.itemsize // INT32.itemsize]), state)
    return _arranged(g, words if dtype == INT32 else _bits(g, words, dtype), sizes)


@lowers("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def integers(g: Lowering, shape: Array, *rest: Array) -> Array:
    *state, low, high = rest
    sizes = g.elements(shape)
    words = _unsigned(g, _words(g, g.product([*sizes, low.dtype.itemsize // INT32.itemsize]), state))
    if low.dtype == INT64:
        offsets = _long_remainder(g, words, low, high)
    else:
        _require(low.dtype, INT32)
        offsets = g.cast(g.add(ops.FloorMod(), words, _unsigned(g, g.sub(high, low))), INT32)
    return _arranged(g, g.plus(offsets, low), sizes)


def _long_remainder(g: Builder, halves: Array, low: Array, high: Array) -> Array:
    """Of unsigned 64-bit numbers, by `high - low`. The kernel is signed, so it gets them without their last bit."""
    least, most = low.scalar(), high.scalar()
    if least is None or (least < 0 and (most is None or most - least >= 1 << 63)):
        raise NodeError("its int64 range may be 2^63 or wider, which no kernel divides by. Draw from 0 upwards")
    span, (lower, upper) = g.sub(high, low), g.split(halves, 2, 1)
    last_bit = g.add(ops.FloorMod(), lower, 2)
    halved = g.plus(g.mul(upper, 1 << 31), g.cast(g.add(ops.RightShift(), g.cast(lower, UINT32), 1), INT64))
    remainder = g.add(ops.FloorMod(), halved, span)
    excess = g.plus(g.sub(remainder, g.sub(span, remainder)), last_bit)
    return g.where(g.less(excess, 0), g.plus(excess, span), excess)


@lowers("StatelessMultinomial")
def multinomial(g: Lowering, logits: Array, count: Array, seed: Array, *, output_dtype: DType) -> Array:
    """TensorFlow's draws on one thread, except where its float64 sums fall on the other side of a draw."""
    g.assume(logits, None, None)
    logits, sizes = g.cast(logits, FLOAT32), [g.dim(logits, 0), count_of(g, count)]
    upper, lower = g.split(_unsigned(g, _words(g, g.product([*sizes, 2]), [seed])), 2, 1)
    upper = g.cast(g.add(ops.FloorMod(), upper, _UPPER_FRACTIONS), FLOAT32)
    uniform = g.div(g.plus(upper, g.div(g.cast(lower, FLOAT32), 1 << 32)), _UPPER_FRACTIONS)
    logits = g.where(is_finite(g, logits), logits, np.finfo(FLOAT32).min)
    totals = g.add(ops.Cumsum(), g.add(ops.Softmax(), logits), 1)
    draws = g.mul(g.minimum(_arranged(g, uniform, sizes), 1 - 1 / _FRACTIONS), g.slice(totals, 1, -1, None))
    is_past = g.at_most(g.expand(totals, 1), g.expand(draws, 2))
    return g.cast(g.reduce(ops.Sum, g.cast(is_past, INT32), [2]), output_dtype)


@lowers("RngReadAndSkip", "RngSkip", takes_handles=True)
def read_and_skip(g: Lowering, handle: Array, *operands: Array) -> Array:
    """The state of a tf.random.Generator is its counter, and then its key."""
    state, chosen, count = values_of(g, handle, *operands)
    _require_philox(chosen)
    steps = g.mul(g.cast(count, INT64), _RESERVED_BLOCKS)
    write_variable(
        g, handle, g.concat([_advanced(g, g.slice(state, 0, None, 2), steps), g.slice(state, 0, 2, None)], 0)
    )
    return state
