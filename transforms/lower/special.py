"""Elementary and special functions that have no builtin. Each keeps its relative accuracy near zero."""

import math
from collections.abc import Callable

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.complex_parts import conjugate
from toco_py.transforms.lower.common import in_float32, is_for_integers
from toco_py.transforms.lower.registry import Lowering, lowers

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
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


@lowers("Log1p", "Expm1")
@in_float32
def near_zero(g: Lowering, x: Array) -> Array:
    return log1p(g, x) if g.op == "Log1p" else expm1(g, x)


@lowers("Softplus")
@in_float32
def softplus(g: Lowering, x: Array) -> Array:
    tail = g.add(ops.Exp(), g.add(ops.Neg(), g.add(ops.Abs(), x)))
    # Integers would round away what `log1p` saves, and have no kernel for its divisions.
    rest = g.add(ops.Log(), g.plus(tail, 1)) if is_for_integers(g) else log1p(g, tail, is_positive=True)
    return g.plus(g.add(ops.Relu(), x), rest)


@lowers("Softsign")
@in_float32
def softsign(g: Lowering, x: Array) -> Array:
    return g.div(x, g.plus(g.add(ops.Abs(), x), 1))


@lowers("Selu")
@in_float32
def selu(g: Lowering, x: Array) -> Array:
    return g.mul(g.add(ops.LeakyRelu(alpha=_SELU_ALPHA), g.add(ops.Elu(), x)), _SELU_SCALE)


@lowers("Tan")
@in_float32
def tangent(g: Lowering, x: Array) -> Array:
    return g.div(g.add(ops.Sin(), x), g.add(ops.Cos(), x))


@lowers("Atan", "Asin", "Acos")
@in_float32
def inverse_trigonometric(g: Lowering, x: Array) -> Array:
    if g.op == "Atan":
        return g.add(ops.Atan2(), x, 1)
    other = g.add(ops.Sqrt(), g.mul(g.sub(1, x), g.plus(x, 1)))
    return g.add(ops.Atan2(), *((x, other) if g.op == "Asin" else (other, x)))


@lowers("Cosh", "Sinh")
@in_float32
def hyperbolic(g: Lowering, x: Array) -> Array:
    root = g.add(ops.Exp(), g.mul(g.add(ops.Abs(), x), 0.5))  # exp(|x|) overflows before its half does
    cosh = g.plus(g.mul(g.mul(root, 0.5), root), g.div(0.5, g.add(ops.Square(), root)))
    return cosh if g.op == "Cosh" else g.mul(cosh, g.add(ops.Tanh(), x))


@lowers("Asinh")
@in_float32
def inverse_sinh(g: Lowering, x: Array) -> Array:
    size = g.add(ops.Abs(), x)
    safe = g.minimum(size, 1e9)
    ratio = g.div(safe, g.plus(g.add(ops.Sqrt(), g.plus(g.add(ops.Square(), safe), 1)), 1))
    return g.mul(g.add(ops.Sign(), x), log1p(g, g.plus(size, g.mul(size, ratio))))


@lowers("Acosh")
@in_float32
def inverse_cosh(g: Lowering, x: Array) -> Array:
    excess = g.sub(x, 1)
    return log1p(g, g.plus(excess, g.mul(g.add(ops.Sqrt(), excess), g.add(ops.Sqrt(), g.plus(x, 1)))))


@lowers("Atanh")
@in_float32
def inverse_tanh(g: Lowering, x: Array) -> Array:
    inside = g.mul(g.sub(log1p(g, x), log1p(g, g.add(ops.Neg(), x))), 0.5)
    return _infinite_at_ends(g, x, inside)


def _infinite_at_ends(g: Builder, x: Array, inside: Array) -> Array:
    """Plain arithmetic kernels clamp infinities, so they are selected."""
    return g.where(g.equal(x, 1), math.inf, g.where(g.equal(x, -1), -math.inf, inside))


@lowers("IsNan")
def is_nan(g: Lowering, x: Array) -> Array:
    return g.add(ops.NotEqual(), x, x)


@lowers("IsInf", "IsFinite")
@in_float32
def is_finite(g: Lowering, x: Array) -> Array:
    """Without the delegate, an arithmetic kernel gives the largest float32 for an infinity."""
    is_clamped = x.dtype == FLOAT32 and x.producer and isinstance(x.producer.kind, ops.Activated)
    size, limit = g.add(ops.Abs(), x), _LARGEST_FLOAT32 if is_clamped else math.inf
    return g.less(size, limit) if g.op == "IsFinite" else g.at_most(limit, size)


@lowers("Xlogy", "Xlog1py", "Xdivy")
@in_float32
def zero_where_first_is(g: Lowering, x: Array, y: Array) -> Array:
    if g.op == "Xdivy":
        return g.where(g.equal(x, 0), 0, g.div(x, y))
    return g.where(g.equal(x, 0), 0, g.mul(x, g.add(ops.Log(), y) if g.op == "Xlogy" else log1p(g, y)))


@lowers("MulNoNan")
def mul_no_nan(g: Lowering, x: Array, y: Array) -> Array:
    return g.where(g.equal(y, 0), 0, g.mul(x, y))


@lowers("ApproximateEqual")
def approximate_equal(g: Lowering, x: Array, y: Array, *, tolerance: float) -> Array:
    return g.less(g.add(ops.Abs(), g.sub(x, y)), tolerance)


@lowers("Lgamma", "Digamma")
@in_float32
def gamma(g: Lowering, x: Array) -> Array:
    """Stirling's series at a shifted argument, reflected for negative ones."""
    is_reflected = g.at_most(x, 0)
    positive = g.where(is_reflected, g.sub(1, x), x)
    steps, z = [positive, *(g.plus(positive, step) for step in range(1, _SHIFT))], g.plus(positive, _SHIFT)
    inverse, log = g.div(1, z), g.add(ops.Log(), z)
    square, angle = g.add(ops.Square(), inverse), g.mul(g.sub(x, g.add(ops.Round(), x)), math.pi)
    sine = g.add(ops.Sin(), angle)
    if g.op == "Lgamma":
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
    return g.where(is_pole, math.inf if g.op == "Lgamma" else math.nan, g.where(is_reflected, reflected, result))


@lowers("BesselI0", "BesselI0e", "BesselI1", "BesselI1e")
@in_float32
def bessel(g: Lowering, x: Array) -> Array:
    """The midpoint rule on the integral over half a circle, and the asymptotic series for large arguments."""
    order, size = int(g.op[7]), g.add(ops.Abs(), x)
    angles = (np.arange(_BESSEL_NODES) + 0.5) * math.pi / _BESSEL_NODES
    terms = g.add(ops.Exp(), g.mul(g.expand(size, -1), (np.cos(angles) - 1).astype(x.dtype)))
    near = g.reduce(ops.Sum, g.mul(terms, (np.sin(angles) ** (2 * order) / _BESSEL_NODES).astype(x.dtype)), [-1])
    series = (-105 / 1024, -15 / 128, -3 / 8, 1) if order else (75 / 1024, 9 / 128, 1 / 8, 1)
    far = g.div(g.polynomial(g.div(1, size), series), g.add(ops.Sqrt(), g.mul(size, 2 * math.pi)))
    near, far = (g.mul(near, x), g.mul(far, g.add(ops.Sign(), x))) if order else (near, far)
    scaled = g.where(g.less(size, 40), near, far)
    return scaled if g.op.endswith("e") else g.mul(scaled, g.add(ops.Exp(), size))


def inverse_erf(g: Builder, x: Array, complement: Array | None = None) -> Array:
    """`complement` is 1 - x^2, where the caller knows it to more digits."""
    complement = complement or g.mul(g.sub(1, x), g.plus(x, 1))
    root = g.add(ops.Sqrt(), g.sub(3, g.add(ops.Log(), complement)))
    return g.mul(g.mul(x, root), g.polynomial(g.sub(g.div(4, root), 1.36), _INVERSE_ERF))


@lowers("Erfinv")
def erfinv(g: Lowering, x: Array) -> Array:
    return _infinite_at_ends(g, x, inverse_erf(g, x))


@lowers("Ndtri")
def normal_quantile(g: Lowering, p: Array) -> Array:
    inside = g.mul(inverse_erf(g, g.sub(g.mul(p, 2), 1), g.mul(g.mul(p, 4), g.sub(1, p))), math.sqrt(2))
    return g.where(g.equal(p, 1), math.inf, g.where(g.equal(p, 0), -math.inf, inside))


# The slope of a function, in terms of its result.
_SLOPES: dict[str, Callable[[Builder, Array], Array]] = {
    "SigmoidGrad": lambda g, y: g.mul(y, g.sub(1, y)),
    "TanhGrad": lambda g, y: g.sub(1, g.mul(y, y)),
    "SqrtGrad": lambda g, y: g.div(0.5, y),
    "RsqrtGrad": lambda g, y: g.mul(g.mul(y, y), g.mul(y, -0.5)),
    "ReciprocalGrad": lambda g, y: g.mul(y, g.add(ops.Neg(), y)),
}


@lowers(*_SLOPES)
@in_float32
def gradient_from_result(g: Lowering, y: Array, gradient: Array) -> Array:
    return g.mul(gradient, _SLOPES[g.op](g, conjugate(g, y)))


@lowers("ReluGrad", "Relu6Grad", "LeakyReluGrad")
def clamp_gradient(g: Lowering, gradient: Array, x: Array, *, alpha: float = 0) -> Array:
    passes = g.both(g.less(0, x), g.less(x, 6)) if g.op == "Relu6Grad" else g.less(0, x)
    return g.where(passes, gradient, g.mul(gradient, alpha) if alpha else 0)
