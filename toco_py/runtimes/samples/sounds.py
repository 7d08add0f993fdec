"""WAV files, cut into clips of an input's length."""

import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import Array, dims
from toco_py.runtimes.samples.scaling import Normalization

FULL_SCALE = Normalization((0.0,), (32768.0,))  # from 16 bits to between -1 and 1
_MOST_CHANNELS = 2


class Sound(NamedTuple):
    frames: np.ndarray  # [time, channel], on the scale of 16 bits
    rate: int


def read_sound(path: Path) -> Sound:
    try:
        with wave.open(str(path)) as file:
            width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
            data = file.readframes(file.getnframes())
    except (wave.Error, EOFError, RuntimeError) as error:
        raise ConversionError(
            f"{path} is damaged, or is not plain PCM ({str(error) or 'it is cut short'}). Save it as a 16-bit WAV file"
        ) from None
    count = len(data) // (width * channels)
    if not count:
        raise ConversionError(f"{path} holds no sound. Remove it")
    octets = np.frombuffer(data, np.uint8, count * channels * width).reshape(count, channels, width)
    if width == 1:  # the only width that is unsigned
        return Sound((octets[..., 0] - 128.0) * 256, rate)
    values = octets[..., -1].view(np.int8) * 256.0
    for position in range(width - 1):
        values += octets[..., position] * 256.0 ** (position + 2 - width)
    return Sound(values, rate)


def clips(sound: Sound, x: Array, path: Path) -> list[np.ndarray]:
    """Consecutive pieces in the input's shape, without a batch axis. A sound shorter than one is padded."""
    sizes = dims.with_wildcards(x.known_shape or ())
    if len(sizes) > 1 and any(size != 1 for size in sizes[1:]):
        sizes = sizes[1:]
    long_axes = [axis for axis, size in enumerate(sizes) if not 0 < size <= _MOST_CHANNELS]
    others = [size for axis, size in enumerate(sizes) if axis not in long_axes]
    channels = int(np.prod(others))
    if len(long_axes) != 1 or channels > _MOST_CHANNELS:
        raise ConversionError(
            f"{path} is a waveform, but the model takes {dims.show(x.known_shape)}."
            " Compute its features as in training, and give those as arrays"
        )
    (time_axis,) = long_axes
    frames = sound.frames
    if frames.shape[1] != channels:
        frames = frames.mean(1, keepdims=True).repeat(channels, 1)
    length = len(frames) if sizes[time_axis] < 0 else sizes[time_axis]
    frames = np.pad(frames, [(0, max(length - len(frames), 0)), (0, 0)])
    pieces = frames[: len(frames) // length * length].reshape(-1, length, *others)
    return list(np.moveaxis(pieces, 1, 1 + time_axis))
