"""Complex numbers and Fourier transforms."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.compose.complex_numbers import complex_of
from toco_py.transforms.compose.fourier import complex_fft, inverse_real_fft, real_fft
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("complex")
def from_parts(g: Lowering, real: Array, imag: Array) -> Array:
    return complex_of(g, real, imag)


@lowers("real")
def real_part(g: Lowering, z: Array) -> Array:
    return g.add(ops.Real(), z) if z.dtype.kind == "c" else z


@lowers("imag")
def imaginary_part(g: Lowering, z: Array) -> Array:
    return g.add(ops.Imag(), z) if z.dtype.kind == "c" else g.zeros(g.shape(z), z.dtype)


@lowers("fft")
def fft(g: Lowering, x: Array, *, fft_type: str, fft_length: list[int]) -> Array:
    if fft_type == "RFFT":
        return real_fft(g, x, fft_length)
    if fft_type == "IRFFT":
        return inverse_real_fft(g, x, fft_length)
    return complex_fft(g, x, dict(enumerate(fft_length, -len(fft_length))), is_inverse=fft_type == "IFFT")
