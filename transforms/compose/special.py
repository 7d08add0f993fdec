"""Elementary and special functions that have no builtin. Each keeps its relative accuracy near zero."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_LARGEST_FLOAT32 = 3.4028234663852886e38
_SMALL = 1 / 32
_BESSEL_NODES = 20
_SHIFT = 4  # Stirling's series is good to float32 from here on
# A least-squares fit of t * erfinv(x) / x in 4t - 1.36, where t = 1 / sqrt(3 - log(1 - x^2)). Highest power first.
_INVERSE_ERF = (
    0.0414320237, -0.0447952833, -0.168002708, 0.183614129, 0.293485909, -0.328663428, -0.298688871, 0.347015275,
    0.215571389, -0.252564291, -0.148549979, 0.138529838, 0.158767905, -0.0545534098, -0.330410471, 0.753371522,
)  # fmt: skip


def log1p(g: Builder, x: Array, is_positive: bool = False) -> Array:
    """Padé's approximant for as much of x as is small, plus the logarithm of the factor that remains."""
    small = g.minimum(x if is_positive else g.maximum(x, -_SMALL), _SMALL)
    approximant = g.mul(small, g.plus(g.div(1.125, g.plus(small, 1.5)), 0.25))
    return g.plus(approximant, g.add(ops.Log(), g.div(g.plus(x, 1), g.plus(small, 1))))


def expm1(g: Builder, x: Array) -> Array:
    return g.mul(g.add(ops.Tanh(), g.mul(x, 0.5)), g.plus(g.add(ops.Exp(), x), 1))


def log_add_exp(g: Builder, a: Array, b: Array) -> Array:
    high = g.maximum(a, b)
    gap = g.where(g.equal(a, b), 0, g.sub(g.minimum(a, b), high))  # equal infinities have no difference
    return g.where(g.equal(high, -math.inf), high, g.plus(high, log1p(g, g.add(ops.Exp(), gap), is_positive=True)))


def softplus(g: Builder, x: Array) -> Array:
    tail = g.add(ops.Exp(), g.add(ops.Neg(), g.add(ops.Abs(), x)))
    # Integers would round away what `log1p` saves, and have no kernel for its divisions.
    rest = g.add(ops.Log(), g.plus(tail, 1)) if g.is_for_integers else log1p(g, tail, is_positive=True)
    return g.plus(g.add(ops.Relu(), x), rest)


def softsign(g: Builder, x: Array) -> Array:
    return g.div(x, g.plus(g.add(ops.Abs(), x), 1))


def selu(g: Builder, x: Array) -> Array:
    return g.mul(g.add(ops.LeakyRelu(alpha=SELU_ALPHA), g.add(ops.Elu(), x)), SELU_SCALE)


def tangent(g: Builder, x: Array) -> Array:
    return g.div(g.add(ops.Sin(), x), g.add(ops.Cos(), x))


def inverse_sinh(g: Builder, x: Array) -> Array:
    size = g.add(ops.Abs(), x)
    safe = g.minimum(size, 1e9)
    ratio = g.div(safe, g.plus(g.add(ops.Sqrt(), g.plus(g.add(ops.Square(), safe), 1)), 1))
    return g.mul(g.add(ops.Sign(), x), log1p(g, g.plus(size, g.mul(size, ratio))))


def inverse_cosh(g: Builder, x: Array) -> Array:
    excess = g.sub(x, 1)
    return log1p(g, g.plus(excess, g.mul(g.add(ops.Sqrt(), excess), g.add(ops.Sqrt(), g.plus(x, 1)))))


def inverse_tanh(g: Builder, x: Array) -> Array:
    inside = g.mul(g.sub(log1p(g, x), log1p(g, g.add(ops.Neg(), x))), 0.5)
    return _infinite_at_ends(g, x, inside)


def _infinite_at_ends(g: Builder, x: Array, inside: Array) -> Array:
    """Plain arithmetic kernels clamp infinities, so they are selected."""
    return g.where(g.equal(x, 1), math.inf, g.where(g.equal(x, -1), -math.inf, inside))


def inverse_erf(g: Builder, x: Array, complement: Array | None = None) -> Array:
    """`complement` is 1 - x^2, where the caller knows it to more digits."""
    complement = complement or g.mul(g.sub(1, x), g.plus(x, 1))
    root = g.add(ops.Sqrt(), g.sub(3, g.add(ops.Log(), complement)))
    return g.mul(g.mul(x, root), g.polynomial(g.sub(g.div(4, root), 1.36), _INVERSE_ERF))


def erfinv(g: Builder, x: Array) -> Array:
    return _infinite_at_ends(g, x, inverse_erf(g, x))


def normal_quantile(g: Builder, p: Array) -> Array:
    inside = g.mul(inverse_erf(g, g.sub(g.mul(p, 2), 1), g.mul(g.mul(p, 4), g.sub(1, p))), math.sqrt(2))
    return g.where(g.equal(p, 1), math.inf, g.where(g.equal(p, 0), -math.inf, inside))


def _gamma(g: Builder, x: Array, is_logarithm: bool) -> Array:
    """Stirling's series at a shifted argument, reflected for negative ones."""
    is_reflected = g.at_most(x, 0)
    positive = g.where(is_reflected, g.sub(1, x), x)
    steps, z = [positive, *(g.plus(positive, step) for step in range(1, _SHIFT))], g.plus(positive, _SHIFT)
    inverse, log = g.div(1, z), g.add(ops.Log(), z)
    square, angle = g.add(ops.Square(), inverse), g.mul(g.sub(x, g.add(ops.Round(), x)), math.pi)
    sine = g.add(ops.Sin(), angle)
    if is_logarithm:
        series = g.mul(inverse, g.polynomial(square, (1 / 1260, -1 / 360, 1 / 12)))
        result = g.plus(g.mul(g.sub(z, 0.5), g.sub(log, 1)), g.plus(series, (math.log(2 * math.pi) - 1) / 2))
        for step in steps:
            result = g.sub(result, g.add(ops.Log(), step))
        reflected = g.sub(g.sub(math.log(math.pi), g.add(ops.Log(), g.add(ops.Abs(), sine))), result)
    else:
        series = g.mul(square, g.polynomial(square, (1 / 252, -1 / 120, 1 / 12)))
        result = g.sub(g.sub(log, g.mul(inverse, 0.5)), series)
        for step in steps:
            result = g.sub(result, g.div(1, step))
        reflected = g.sub(result, g.div(g.mul(g.add(ops.Cos(), angle), math.pi), sine))
    is_pole = g.both(is_reflected, g.equal(angle, 0))
    return g.where(is_pole, math.inf if is_logarithm else math.nan, g.where(is_reflected, reflected, result))


def bessel(g: Builder, x: Array, order: int, is_scaled: bool) -> Array:
    """The midpoint rule on the integral over half a circle, and the asymptotic series for large arguments."""
    size = g.add(ops.Abs(), x)
    angles = (np.arange(_BESSEL_NODES) + 0.5) * math.pi / _BESSEL_NODES
    terms = g.add(ops.Exp(), g.mul(g.expand(size, -1), (np.cos(angles) - 1).astype(x.dtype)))
    near = g.reduce(ops.Sum, g.mul(terms, (np.sin(angles) ** (2 * order) / _BESSEL_NODES).astype(x.dtype)), [-1])
    series = (-105 / 1024, -15 / 128, -3 / 8, 1) if order else (75 / 1024, 9 / 128, 1 / 8, 1)
    far = g.div(g.polynomial(g.div(1, size), series), g.add(ops.Sqrt(), g.mul(size, 2 * math.pi)))
    near, far = (g.mul(near, x), g.mul(far, g.add(ops.Sign(), x))) if order else (near, far)
    scaled = g.where(g.less(size, 40), near, far)
    return scaled if is_scaled else g.mul(scaled, g.add(ops.Exp(), size))


log_gamma = partial(_gamma, is_logarithm=True)
digamma = partial(_gamma, is_logarithm=False)


def inverse_tangent(g: Builder, x: Array) -> Array:
    return g.add(ops.Atan2(), x, 1)


def inverse_sine(g: Builder, x: Array) -> Array:
    return g.add(ops.Atan2(), x, _other_leg(g, x))


def inverse_cosine(g: Builder, x: Array) -> Array:
    return g.add(ops.Atan2(), _other_leg(g, x), x)


def _other_leg(g: Builder, x: Array) -> Array:
    return g.add(ops.Sqrt(), g.mul(g.sub(1, x), g.plus(x, 1)))


def cosh(g: Builder, x: Array) -> Array:
    root = g.add(ops.Exp(), g.mul(g.add(ops.Abs(), x), 0.5))  # exp(|x|) overflows before its half does
    return g.plus(g.mul(g.mul(root, 0.5), root), g.div(0.5, g.add(ops.Square(), root)))


def sinh(g: Builder, x: Array) -> Array:
    return g.mul(cosh(g, x), g.add(ops.Tanh(), x))


def is_finite(g: Builder, x: Array) -> Array:
    return g.less(g.add(ops.Abs(), x), _infinity_in(x))


def is_infinite(g: Builder, x: Array) -> Array:
    return g.at_most(_infinity_in(x), g.add(ops.Abs(), x))


def _infinity_in(x: Array) -> float:
    """Without the delegate, an arithmetic kernel gives the largest float32 for an infinity."""
    is_clamped = x.dtype == FLOAT32 and x.producer and isinstance(x.producer.kind, ops.Activated)
    return _LARGEST_FLOAT32 if is_clamped else math.inf
