"""Activations that take a parameter, or several builtins."""

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import special


def elu(g: Builder, x: Array, alpha: float = 1) -> Array:
    y = g.add(ops.Elu(), x)
    return y if alpha == 1 else g.add(ops.LeakyRelu(alpha=float(alpha)), y)


def celu(g: Builder, x: Array, alpha: float = 1) -> Array:
    if alpha == 1:
        return elu(g, x)
    if alpha > 0:
        return g.mul(elu(g, g.div(x, alpha)), alpha)
    return g.plus(g.add(ops.Relu(), x), g.minimum(g.mul(special.expm1(g, g.div(x, alpha)), alpha), 0))


def swish(g: Builder, x: Array, gain: float = 1) -> Array:
    return g.mul(x, g.add(ops.Logistic(), x if gain == 1 else g.mul(x, gain)))


def mish(g: Builder, x: Array) -> Array:
    return g.mul(x, g.add(ops.Tanh(), special.softplus(g, x)))


def soft_capped(g: Builder, logits: Array, cap: float) -> Array:
    """Squeezed between `-cap` and `cap`."""
    return g.mul(g.add(ops.Tanh(), g.div(logits, cap)), cap)
