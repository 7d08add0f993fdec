"""Random numbers. They have TensorFlow's distributions, but not always its sequences."""

import math

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32, INT64, DType
from toco_py.transforms.compose.special import inverse_erf
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_FRACTION_BITS = 23  # of one uniform float32


@lowers("RandomUniform", "RandomStandardNormal")
def draw(g: Lowering, shape: Array, *, seed: int, seed2: int, dtype: DType) -> Array:
    is_uniform = g.op == "RandomUniform"
    x = g.add((ops.RandomUniform if is_uniform else ops.RandomStandardNormal)(seed=seed, seed2=seed2), shape)
    if is_uniform and dtype.itemsize == 2:  # rounding must not reach 1
        steps = 1 << (10 if dtype.kind == "f" else 7)
        x = g.div(g.add(ops.Floor(), g.mul(x, steps)), steps)
    return g.cast(x, dtype)


@lowers("TruncatedNormal")
def truncated_normal(g: Lowering, shape: Array, *, seed: int, seed2: int, dtype: DType) -> Array:
    uniform = g.add(ops.RandomUniform(seed=seed, seed2=seed2), shape)
    within_two = g.mul(g.sub(uniform, 0.5), 2 * math.erf(math.sqrt(2)))
    return g.cast(g.mul(inverse_erf(g, within_two), math.sqrt(2)), dtype)


@lowers("RandomUniformInt")
def uniform_integers(g: Lowering, shape: Array, low: Array, high: Array, *, seed: int, seed2: int) -> Array:
    """Two draws give 46 bits, whose remainder is as good as unbiased for any int32 range."""
    pairs = g.add(ops.RandomUniform(seed=seed, seed2=seed2), g.concat([g.vector([2]), g.cast(shape, INT32)], 0))
    bits = g.cast(g.mul(pairs, 1 << _FRACTION_BITS), INT64)
    wide = g.plus(g.mul(g.take(bits, 0, 0), 1 << _FRACTION_BITS), g.take(bits, 0, 1))
    start = g.cast(low, INT64)
    return g.cast(g.plus(start, g.add(ops.FloorMod(), wide, g.sub(g.cast(high, INT64), start))), low.dtype)


@lowers("RandomShuffle")
def shuffle(g: Lowering, x: Array, *, seed: int, seed2: int) -> Array:
    if not x.rank:
        return x
    keys = g.add(ops.RandomUniform(seed=seed, seed2=seed2), g.vector([g.dim(x, 0)]))
    return g.gather(x, g.add_all(ops.TopK(), keys, g.dim(x, 0))[1])


@lowers("Multinomial")
def multinomial(g: Lowering, logits: Array, count: Array, *, seed: int, seed2: int, output_dtype: DType) -> Array:
    return g.add(ops.Multinomial(seed=seed, seed2=seed2, output_dtype=output_dtype), g.cast(logits, FLOAT32), count)
