"""Complex numbers and Fourier transforms."""

from toco_py.model import Array
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.complex_numbers import angle_of, complex_of, conjugate
from toco_py.transforms.compose.fourier import complex_fft, inverse_real_fft, real_fft
from toco_py.transforms.lower.tensorflow.arrays import transpose
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("Complex")
def make_complex(g: Lowering, real: Array, imag: Array) -> Array:
    return complex_of(g, real, imag)


@lowers("Conj")
def conj(g: Lowering, z: Array) -> Array:
    return conjugate(g, z)


@lowers("ConjugateTranspose")
def conjugate_transpose(g: Lowering, z: Array, perm: Array) -> Array:
    return transpose(g, conjugate(g, z), perm)


@lowers("Angle")
def angle(g: Lowering, z: Array) -> Array:
    return angle_of(g, z)


@lowers(*(f"{direction}RFFT{axes}" for direction in ("", "I") for axes in ("", "2D", "3D")))
def real_transform(g: Lowering, x: Array, lengths: Array) -> Array:
    return (inverse_real_fft if g.op.startswith("I") else real_fft)(g, x, lengths.ints())


@lowers(*(f"{direction}FFT{axes}" for direction in ("", "I") for axes in ("", "2D", "3D")))
def complex_transform(g: Lowering, z: Array) -> Array:
    count = int(g.op[-2]) if g.op.endswith("D") else 1
    lengths = {axis: static_size(z.shape[axis], "the length of the transform") for axis in range(-count, 0)}
    return complex_fft(g, z, lengths, is_inverse=g.op.startswith("I"))
