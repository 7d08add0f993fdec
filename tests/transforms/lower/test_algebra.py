import numpy as np
import tensorflow as tf

from tests.support import check, floats, refusal
from tests.transforms.lower.cases import case, complexes, differential, f32, op, raw


def square(size):
    """Well conditioned, and in need of pivoting."""
    return floats(2, size, size) + 5 * np.eye(size, dtype=np.float32)[::-1]


def definite(size):
    return square(size) @ square(size).mT


CASES = [
    op("MatMul", floats(3, 4), floats(5, 4), transpose_b=True),
    op("MatMul", floats(3, 0), floats(0, 2), static=True),
    op("SparseMatMul", floats(3, 4), floats(4, 2)),
    *(op(name, floats(2, 4, 3), floats(2, 4, 5), adj_x=True) for name in ("BatchMatMul", "BatchMatMulV2")),
    op("BatchMatMulV2", complexes(2, 4, 3), complexes(5, 4), adj_x=True, adj_y=True),
    op("BatchMatMulV3", floats(3, 4), floats(2, 4, 5), Tout=tf.float32),
    case("Einsum", lambda a, b: tf.einsum("ab,cb->ca", a, b), floats(2, 3), floats(4, 3)),
    *(op("MatrixInverse", square(size), adjoint=size == 3) for size in (1, 3, 7)),
    *(op(name, square(size)) for name in ("MatrixDeterminant", "LogMatrixDeterminant") for size in (2, 6)),
    op("MatrixDeterminant", f32([0, 1, 2], [0, 3, 4], [0, 5, 7])),
    op("MatrixSolve", square(5), floats(2, 5, 3), adjoint=True),
    case("solve by a constant", lambda x: tf.linalg.solve(square(5), x), floats(2, 5, 3)),
    *(op("MatrixTriangularSolve", definite(4)[0], floats(2, 4, 3), lower=flag, adjoint=flag) for flag in (False, True)),
    *(op("MatrixSolveLs", floats(rows, 4), floats(rows, 2), 0.5, static=True) for rows in (3, 7)),
    *(op("Cholesky", definite(size)) for size in (3, 6)),
    *(op("RFFT", floats(2, 12), [length]) for length in (1, 2, 7, 8, 12)),
    *(case("padded RFFT", lambda x, n=n: tf.signal.rfft(x, [n]), floats(20)) for n in (32, 30, 1000)),
    *(op("RFFT2D", floats(2, 6, 8), lengths) for lengths in ([4, 8], [6, 5], [4, 1])),
    op("RFFT3D", floats(4, 3, 8), [4, 3, 8]),
    *(op("IRFFT", complexes(2, 9), [length]) for length in (2, 9, 12, 16)),
    op("IRFFT2D", complexes(2, 4, 5), [4, 8]),
    op("IRFFT3D", complexes(3, 4, 5), [3, 2, 7]),
    *(op(name, complexes(2, length), static=True) for name in ("FFT", "IFFT") for length in (1, 6, 16, 520)),
    *(op(name, complexes(2, 3, 4), static=True) for name in ("FFT2D", "IFFT2D", "FFT3D", "IFFT3D")),
    case("inverse STFT", lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 16, 4), 16, 4), floats(2, 64), static=True),
    case("DCT", lambda x: tf.signal.dct(x, norm="ortho"), floats(2, 10), static=True),
]

test_agrees_with_tensorflow = differential(CASES)


def test_a_small_inverse_needs_no_loop():
    assert "WHILE" not in check(tf.linalg.inv, square(3)).operators


def test_a_transform_of_unknown_length_is_refused():
    assert "--input" in refusal(lambda z: raw.FFT(input=z), complexes(8), shapes=[[None]])
