"""Special functions, and the gradients of activations."""

from collections.abc import Callable

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import special
from toco_py.transforms.compose.complex_numbers import conjugate
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_FUNCTIONS: dict[str, Callable[[Builder, Array], Array]] = {
    "Log1p": special.log1p, "Expm1": special.expm1, "Softplus": special.softplus, "Softsign": special.softsign,
    "Selu": special.selu, "Tan": special.tangent, "Atan": special.inverse_tangent, "Asin": special.inverse_sine,
    "Acos": special.inverse_cosine, "Cosh": special.cosh, "Sinh": special.sinh, "Asinh": special.inverse_sinh,
    "Acosh": special.inverse_cosh, "Atanh": special.inverse_tanh, "Lgamma": special.log_gamma,
    "Digamma": special.digamma, "Erfinv": special.erfinv, "Ndtri": special.normal_quantile,
    "IsInf": special.is_infinite, "IsFinite": special.is_finite,
}  # fmt: skip


@lowers(*_FUNCTIONS)
@in_float32
def function_of(g: Lowering, x: Array) -> Array:
    return _FUNCTIONS[g.op](g, x)


@lowers("BesselI0", "BesselI0e", "BesselI1", "BesselI1e")
@in_float32
def bessel(g: Lowering, x: Array) -> Array:
    return special.bessel(g, x, order=int("I1" in g.op), is_scaled=g.op.endswith("e"))


@lowers("IsNan")
def is_nan(g: Lowering, x: Array) -> Array:
    return g.add(ops.NotEqual(), x, x)


@lowers("Xlogy", "Xlog1py", "Xdivy")
@in_float32
def zero_where_first_is(g: Lowering, x: Array, y: Array) -> Array:
    if g.op == "Xdivy":
        return g.where(g.equal(x, 0), 0, g.div(x, y))
    return g.where(g.equal(x, 0), 0, g.mul(x, g.add(ops.Log(), y) if g.op == "Xlogy" else special.log1p(g, y)))


@lowers("MulNoNan")
def mul_no_nan(g: Lowering, x: Array, y: Array) -> Array:
    return g.where(g.equal(y, 0), 0, g.mul(x, y))


@lowers("ApproximateEqual")
def approximate_equal(g: Lowering, x: Array, y: Array, *, tolerance: float) -> Array:
    return g.less(g.add(ops.Abs(), g.sub(x, y)), tolerance)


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
