"""Random numbers that are a function of a seed. These are TensorFlow's very numbers: Philox 4x32 in integer kernels."""

import math

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32, INT64, UINT32, UINT64, DType
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.loops import repeat
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's numbers for its algorithms
_ROUNDS = 10
_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57], INT64)
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], UINT32).view(INT32)
_SEEDING_KEY = np.array([0x3EC8F720, 0x02461E29], INT32)
_FRACTIONS = 1 << 23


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


def _words(g: Lowering, count: Size, state: tuple[Array, ...]) -> Array:
    """At least `count` random int32, in pairs. The state is a seed, or a key, a counter and an algorithm."""
    key, counter, chosen = state if len(state) == 3 else key_and_counter(g, *state)
    if chosen.ints()[0] not in (_PHILOX, _AUTOMATIC):
        raise NodeError("only the Philox generator has a TFLite form. Export the model with alg='philox'")
    blocks = g.cast(g.range(known(g.add(ops.FloorDiv(), g.plus(count, 3), 4))), INT64)
    counters = g.plus(g.slice(_bits(g, counter, INT64), 0, None, 2), g.pad(g.expand(blocks, 1), [(0, 0), (0, 1)]))
    return g.reshape(_philox(g, counters, g.reshape(_bits(g, key, INT32), [2])), [-1, 2])


def _arranged(g: Builder, numbers: Array, sizes: list[Size]) -> Array:
    return g.reshape(g.slice(g.reshape(numbers, [-1]), 0, None, g.product(sizes)), sizes)


def _require(dtype: DType, wanted: DType) -> None:
    if dtype != wanted:
        raise NodeError(f"only its {wanted} numbers have a TFLite form. Draw those and cast them")


@lowers(*(f"StatelessRandom{name}{version}" for name in ("Uniform", "Normal") for version in ("", "V2")))
def real_numbers(g: Lowering, shape: Array, *state: Array, dtype: DType) -> Array:
    _require(dtype, FLOAT32)
    sizes = g.elements(shape)
    uniform = g.div(g.cast(g.add(ops.FloorMod(), _words(g, g.product(sizes), state), _FRACTIONS), FLOAT32), _FRACTIONS)
    if "Uniform" in g.op:
        return _arranged(g, uniform, sizes)
    first, second = g.split(uniform, 2, 1)  # Box and Muller's transform
    radius = g.add(ops.Sqrt(), g.mul(g.add(ops.Log(), g.maximum(first, 1e-7)), -2))
    angle = g.mul(second, 2 * math.pi)
    return _arranged(g, g.mul(g.concat([g.add(ops.Sin(), angle), g.add(ops.Cos(), angle)], 1), radius), sizes)


@lowers("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def integers(g: Lowering, shape: Array, *rest: Array) -> Array:
    *state, low, high = rest
    _require(low.dtype, INT32)
    sizes = g.elements(shape)
    words = _unsigned(g, _words(g, g.product(sizes), tuple(state)))
    offsets = g.add(ops.FloorMod(), words, _unsigned(g, g.sub(high, low)))
    return _arranged(g, g.plus(g.cast(offsets, INT32), low), sizes)
