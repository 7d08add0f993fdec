"""Spectrograms."""

from __future__ import annotations

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import merge_leading
from toco_py.transforms.compose.convolutions import convolve
from toco_py.transforms.compose.fourier import real_fft
from toco_py.transforms.compose.patches import window_taps
from toco_py.transforms.lower.keras.convolutions import window_of
from toco_py.transforms.lower.keras.dialect import EPSILON, choose, is_channels_first, lowers, require

_WINDOW_OFFSETS = {"hann": 0.5, "hamming": 0.54, None: 1.0}


@lowers("STFTSpectrogram", also_reads=["frame_length", "fft_length", "window", "periodic", "scaling"])
def stft_spectrogram(
    g: Builder,
    x: Array,
    *,
    real_kernel: Array | None = None,
    imag_kernel: Array | None = None,
    mode: str,
    frame_step: int | None,
    padding: str,
    expand_dims: bool,
    data_format: str,
) -> Array:
    """Its transform is a convolution of each channel, which may have been trained."""
    require("mode", mode, "real", "imag", "angle", "stft", "psd", "magnitude", "log")
    signals = x if is_channels_first(data_format) else g.transpose(x, (0, 2, 1))
    kernels = list(filter(None, (real_kernel, imag_kernel)))
    length = kernels[0].base.shape[0]
    window = window_of(g, [length], frame_step or length // 2, padding)
    parts = [convolve(window, g.expand(merge_leading(g, signals, 2), -1), kernel) for kernel in kernels]
    y = _spectrum(g, parts, mode)
    y = g.reshape(y, [*g.sizes(signals)[:2], *g.sizes(y)[1:]])  # batch, channel, frame, frequency
    if expand_dims:
        return y if is_channels_first(data_format) else g.transpose(y, (0, 2, 3, 1))
    batch, channels, frames, frequencies = g.sizes(y)
    y = g.reshape(g.transpose(y, (0, 2, 1, 3)), [batch, frames, g.product([channels, frequencies])])
    return g.transpose(y, (0, 2, 1)) if is_channels_first(data_format) else y


def _spectrum(g: Builder, parts: list[Array], mode: str) -> Array:
    if mode in ("real", "imag", "stft"):
        return g.concat(parts, -1)
    real, imag = parts
    if mode == "angle":
        return g.add(ops.Atan2(), imag, real)
    power = g.plus(g.add(ops.Square(), real), g.add(ops.Square(), imag))
    if mode == "psd":  # each frequency but the first and the last has a mirror image
        return g.mul(power, g.pad(g.fill([g.sub(g.dim(power, -1), 2)], 2, FLOAT32), [(1, 1)], 1))
    magnitude = g.add(ops.Sqrt(), g.maximum(power, EPSILON))
    return g.add(ops.Log(), magnitude) if mode == "log" else magnitude


@lowers("MelSpectrogram")
def mel_spectrogram(
    g: Builder,
    x: Array,
    *,
    fft_length: int,
    sequence_stride: int,
    sequence_length: int,
    window: str | None,
    sampling_rate: float,
    num_mel_bins: int,
    min_freq: float,
    max_freq: float,
    mag_exp: float,
    power_to_db: bool,
    top_db: float,
    min_power: float,
    ref_power: float,
) -> Array:
    margins = [[0, 0]] * (x.rank - 1) + [[fft_length // 2] * 2]
    x = g.add(ops.MirrorPad(mode=0), g.cast(x, FLOAT32), margins)
    taps = window_taps(g, window_of(g, [fft_length], sequence_stride, "valid"), g.dim(x, -1), fft_length, 0)
    frames = g.mul(g.gather(x, taps, -1), _taper(window, sequence_length, fft_length))
    magnitude = g.add(ops.ComplexAbs(), real_fft(g, frames, [fft_length]))
    power = g.add(ops.Pow(), magnitude, mag_exp)
    y = g.dense(power, g.constant(_mel_filters(num_mel_bins, fft_length, sampling_rate, min_freq, max_freq), FLOAT32))
    if power_to_db:
        y = g.mul(g.add(ops.Log(), g.maximum(y, min_power)), 10 / math.log(10))
        y = g.sub(y, 10 * math.log10(max(abs(ref_power), min_power)))
        y = g.maximum(y, g.sub(g.reduce(ops.ReduceMax, y, range(y.rank)), top_db))
    return g.move_axis(y, -1, -2)


def _taper(window: str | None, length: int, frame_length: int) -> np.ndarray:
    """A raised cosine in the middle of a frame. TensorFlow's is periodic only if its length is even."""
    offset = choose(_WINDOW_OFFSETS, "window", window)
    if window is None:
        return np.ones(frame_length, FLOAT32)
    cosine = np.cos(2 * np.pi * np.arange(length) / (length - length % 2))
    before = (frame_length - length) // 2
    return np.asarray(np.pad(offset - (1 - offset) * cosine, (before, frame_length - length - before)), FLOAT32)


def _mel_filters(count: int, fft_length: int, rate: float, lowest: float, highest: float) -> np.ndarray:
    """A triangle for each band, evenly spaced on the mel scale, over the frequencies of the transform."""

    def pitch(hertz: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.log1p(hertz / 700))

    pitches = pitch(np.linspace(0, rate / 2, fft_length // 2 + 1))
    centres, spacing = np.linspace(pitch(lowest), pitch(highest), count + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(pitches - centres[1:-1, None]) / spacing))
