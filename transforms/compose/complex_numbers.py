"""Complex arrays as pairs of real ones."""

from collections.abc import Callable
from typing import TypeAlias

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.schema.dtypes import COMPLEX64, COMPLEX128, FLOAT32
from toco_py.transforms.builder import Builder

Parts: TypeAlias = tuple[Array, Array]


def parts_of(g: Builder, z: Array) -> Parts:
    match z.producer:
        case Operator(ops.Bitcast(), [Array(producer=Operator(ops.Pack(axis=axis), [real, imag]))]):
            if axis == real.rank and real.dtype.kind == "f":
                return real, imag
    return g.add(ops.Real(), z), g.add(ops.Imag(), z)


def complex_of(g: Builder, real: Array, imag: Array) -> Array:
    """A complex number is stored as its two parts side by side."""
    if real.known_shape != imag.known_shape:
        shape = g.add(ops.BroadcastArgs(), g.shape(real), g.shape(imag))
        real, imag = g.broadcast_to(real, shape), g.broadcast_to(imag, shape)
    return g.add(ops.Bitcast(to=COMPLEX64 if real.dtype == FLOAT32 else COMPLEX128), g.stack([real, imag], -1))


def conjugate(g: Builder, z: Array) -> Array:
    if z.dtype.kind != "c":
        return z
    real, imag = parts_of(g, z)
    return complex_of(g, real, g.add(ops.Neg(), imag))


def complex_product(g: Builder, a: Parts, b: Parts, times: Callable[[Array, Array], Array]) -> Parts:
    return g.sub(times(a[0], b[0]), times(a[1], b[1])), g.plus(times(a[0], b[1]), times(a[1], b[0]))


def angle_of(g: Builder, z: Array) -> Array:
    return g.add(ops.Atan2(), *parts_of(g, z)[::-1])
