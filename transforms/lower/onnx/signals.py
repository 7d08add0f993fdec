"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array, dims
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.complex_numbers import complex_of, parts_of
from toco_py.transforms.compose.fourier import complex_fft, inverse_real_fft, real_fft
from toco_py.transforms.compose.sampling import as_float, float_range
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import opset_of, size_in
from toco_py.transforms.resolve.lowering import Lowering

_LONGEST_TRANSFORM = 1 << 24


def _transformed(g: Builder, x: Array, length: int, is_inverse: bool, is_one_sided: bool) -> Array:
    """Along the last axis but one. The last holds the real part, and the imaginary one if there is any."""
    if not 0 < length <= _LONGEST_TRANSFORM:
        raise NodeError(f"there is no transform of length {length}. Check that the source model runs")
    real, is_real = g.take(x, -1, 0), static_size(x.shape[-1], "whether the signal is complex") == 1
    if is_real and is_one_sided and not is_inverse:
        return g.stack(parts_of(g, real_fft(g, real, [length])), -1)
    z = complex_of(g, real, g.zeros(g.sizes(real), real.dtype) if is_real else g.take(x, -1, 1))
    if is_inverse and is_one_sided:
        return g.expand(inverse_real_fft(g, z, [length]), -1)
    spectrum = g.stack(parts_of(g, complex_fft(g, z, {-1: length}, is_inverse)), -1)
    return g.slice(spectrum, -2, None, length // 2 + 1) if is_one_sided else spectrum


@lowers("DFT")
def transform(
    g: Lowering,
    x: Array,
    length: Array | None = None,
    along: Array | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    if opset_of(g) >= 20:
        axis = along.ints()[0] if along else -2
    axis = dims.normal_axis(axis, x.rank)
    count = static_size(size_in(g, length) if length else x.shape[axis], "the length of the transform")
    count = 2 * (count - 1) if inverse and onesided and not length else count
    return g.move_axis(_transformed(g, g.move_axis(x, axis, -2), count, bool(inverse), bool(onesided)), -2, axis)


@lowers("STFT")
def short_time_transform(
    g: Lowering, x: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int = 1
) -> Array:
    x = g.expand(x, 2) if x.rank == 2 else x
    given = window.shape[0] if window else x.shape[1]
    count = static_size(size_in(g, length) if length and not window else given, "the length of a frame")
    if not 0 < count <= _LONGEST_TRANSFORM:
        raise NodeError(f"there are no frames of length {count}. Check that the source model runs")
    stride = size_in(g, step)
    frame_count = g.plus(g.add(ops.FloorDiv(), g.sub(g.dim(x, 1), count), stride), 1)
    frames = g.gather(x, g.plus(g.expand(g.mul(g.range(frame_count), stride), 1), g.range(count)), 1)
    frames = g.mul(frames, g.expand(window, 1)) if window else frames
    return _transformed(g, frames, count, is_inverse=False, is_one_sided=bool(onesided))


@lowers("HannWindow", "BlackmanWindow", "HammingWindow")
def cosine_window(
    g: Lowering,
    size: Array,
    *,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = 0.54,
    beta: float = 0.46,
) -> Array:
    hamming = (alpha, -beta) if opset_of(g) >= 29 else (25 / 46, -21 / 46)
    first, *others = {"HannWindow": (0.5, -0.5), "BlackmanWindow": (0.42, -0.5, 0.08), "HammingWindow": hamming}[g.op]
    count = size_in(g, size)
    angles = g.mul(float_range(g, count), g.div(2 * math.pi, g.sub(as_float(g, count), 0 if periodic else 1)))
    window = g.constant(first, angles.dtype)
    for harmonic, gain in enumerate(others, 1):
        window = g.plus(window, g.mul(g.add(ops.Cos(), g.mul(angles, harmonic)), gain))
    return g.cast(window, decode_dtype(output_datatype))


@lowers("MelWeightMatrix")
def mel_filters(g: Lowering, *operands: Array, output_datatype: int = 1) -> Array:
    """Triangles whose corners are on whole bins."""
    count, length, rate, lowest, highest = (x.data.item() for x in operands)
    if not 0 < count * length <= _LONGEST_TRANSFORM or min(count, rate) <= 0:
        raise NodeError(f"there are no {count} filters for a length of {length}. Check that the source model runs")
    low, high = math.log1p(lowest / 700), math.log1p(highest / 700)
    hertz = 700 * np.expm1(low + np.arange(count + 2) * (high - low) / (count + 2))
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    return g.constant(np.where(bins == peak, 1, np.maximum(slopes, 0)), decode_dtype(output_datatype))
