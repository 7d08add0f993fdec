"""Fourier transforms of any length. The one kernel, RFFT2D, takes real data and powers of two."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import known
from toco_py.transforms.compose.complex_numbers import Parts, complex_of, complex_product, parts_of

_LONGEST_MATRIX = 512  # longer transforms are factored
_LONGEST_PRIME = 4096


def _has_kernel(x: Array, *lengths: int) -> bool:
    return x.dtype == FLOAT32 and lengths[-1] > 1 and all(length.bit_count() == 1 for length in lengths)


def _roots(g: Builder, like: Array, rows: int, columns: int, length: int) -> Parts:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length * (-2 * math.pi / length)
    return g.constant(np.cos(turns), like.dtype), g.constant(np.sin(turns), like.dtype)


def _times(g: Builder, x: Array, matrix: Array) -> Array:
    product = g.add(ops.BatchMatMul(), x if x.rank > 1 else g.expand(x, 0), matrix)
    return product if x.rank > 1 else g.squeeze(product, 0)


def _resized(g: Builder, x: Array, axis: int, length: int) -> Array:
    """Cut off, or padded with zeros."""
    size = g.dim(x, axis)
    missing = known(g.maximum(g.sub(length, size), 0))
    x = g.pad(x, [(0, missing if at == axis % x.rank else 0) for at in range(x.rank)])
    if x.shape[axis] == length:
        return x
    return g.add(ops.Slice(), x, [0] * x.rank, [length if at == axis % x.rank else -1 for at in range(x.rank)])


def _real_transform(g: Builder, x: Array, length: int) -> Array:
    """The first half of the spectrum, along the last axis."""
    if _has_kernel(x, length):
        return g.squeeze(g.add(ops.Rfft2d(), g.expand(x, -2), [1, length]), -2)
    x, bins = _resized(g, x, -1, length), length // 2 + 1
    if length <= _LONGEST_MATRIX:
        return complex_of(g, *(_times(g, x, roots) for roots in _roots(g, x, length, bins, length)))
    spectrum = _transform(g, (x, g.zeros(g.shape(x), x.dtype)), length)
    return complex_of(g, *(g.slice(part, -1, None, bins) for part in spectrum))


def _mirror(length: int) -> tuple[list[int], np.ndarray]:
    """For each bin of a real signal: its place in the first half, and the sign of its imaginary part there."""
    bins = np.arange(length)
    return np.minimum(bins, length - bins).tolist(), np.sign(length - 2 * bins) * (bins > 0)


def _whole(g: Builder, half: Array, length: int) -> Parts:
    places, signs = _mirror(length)
    real, imag = (g.gather(part, places, -1) for part in parts_of(g, half))
    return real, g.mul(imag, signs.astype(imag.dtype))


def _transform(g: Builder, z: Parts, length: int) -> Parts:
    """The whole spectrum of complex data, along the last axis."""
    like = z[0]
    if length == 1:
        return z
    if _has_kernel(like, length):
        (a, b), (c, d) = (_whole(g, _real_transform(g, part, length), length) for part in z)
        return g.sub(a, d), g.plus(b, c)
    rows = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    if length <= _LONGEST_MATRIX or rows == 1:
        if length > _LONGEST_PRIME:
            raise NodeError(f"a transform of prime length {length} would take too many weights. Use a power of two")
        return complex_product(g, z, _roots(g, like, length, length, length), lambda x, m: _times(g, x, m))
    columns, batch = length // rows, g.sizes(like)[:-1]
    z = _swapped(g, (g.reshape(z[0], [-1, rows, columns]), g.reshape(z[1], [-1, rows, columns])), -2)
    z = complex_product(g, _transform(g, z, rows), _roots(g, like, columns, rows, length), g.mul)
    real, imag = _swapped(g, _transform(g, _swapped(g, z, -2), columns), -2)
    return g.reshape(real, [*batch, length]), g.reshape(imag, [*batch, length])


def _swapped(g: Builder, z: Parts, axis: int) -> Parts:
    """With an axis and the last one exchanged."""
    perm = list(range(z[0].rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return g.transpose(z[0], perm), g.transpose(z[1], perm)


def _along(g: Builder, z: Parts, lengths: dict[int, int], is_inverse: bool) -> Parts:
    """Transforms each axis. The inverse, which is not scaled here, exchanges the parts before and after."""
    z = (z[1], z[0]) if is_inverse else z
    for axis, length in lengths.items():
        z = _resized(g, z[0], axis, length), _resized(g, z[1], axis, length)
        z = _swapped(g, _transform(g, _swapped(g, z, axis), length), axis)
    return (z[1], z[0]) if is_inverse else z


def _outer(lengths: list[int]) -> dict[int, int]:
    return dict(enumerate(lengths[:-1], -len(lengths)))


def real_fft(g: Builder, x: Array, lengths: list[int]) -> Array:
    """Along as many last axes as there are lengths."""
    if len(lengths) == 2 and _has_kernel(x, *lengths):
        return g.add(ops.Rfft2d(), x, lengths)
    half = _real_transform(g, x, lengths[-1])
    return half if len(lengths) == 1 else complex_of(g, *_along(g, parts_of(g, half), _outer(lengths), False))


def inverse_real_fft(g: Builder, z: Array, lengths: list[int]) -> Array:
    """The sum of a spectrum's parts is its Hartley transform, which is its own inverse."""
    length, (places, signs) = lengths[-1], _mirror(lengths[-1])
    real, imag = (_resized(g, part, -1, length // 2 + 1) for part in parts_of(g, z))
    real, imag = (g.gather(part, places, -1) for part in _along(g, (real, imag), _outer(lengths), True))
    hartley = g.plus(real, g.mul(imag, signs.astype(imag.dtype)))
    return g.mul(g.plus(*_whole(g, _real_transform(g, hartley, length), length)), 1 / math.prod(lengths))


def complex_fft(g: Builder, z: Array, lengths: dict[int, int], is_inverse: bool) -> Array:
    """`lengths` has the length of the transform along each of its axes."""
    parts = _along(g, parts_of(g, z), lengths, is_inverse)
    return complex_of(g, *(g.mul(part, 1 / math.prod(lengths.values())) if is_inverse else part for part in parts))
