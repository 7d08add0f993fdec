"""WAV files, cut into clips of an input's length."""

import io
import struct
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import Array, dims
from toco_py.runtimes.samples.scaling import Normalization

FULL_SCALE = Normalization((0.0,), (32768.0,))  # from 16 bits to between -1 and 1
_MOST_CHANNELS = 2
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE  # the format's tags


class Sound(NamedTuple):
    frames: np.ndarray  # [time, channel], on the scale of 16 bits
    rate: int


def read_sound(path: Path) -> Sound:
    contents = bytearray(path.read_bytes())
    try:
        encoding = _present_as_pcm(contents)
        with wave.open(io.BytesIO(contents)) as file:
            width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
            data = file.readframes(file.getnframes())
    except (wave.Error, EOFError, RuntimeError, ValueError, struct.error):
        raise ConversionError(f"{path} is damaged, or is not a WAV file. Remove or replace it") from None
    if encoding != _PCM and (encoding != _FLOAT or width not in (4, 8)):
        raise ConversionError(f"{path} is compressed. Save it as a 16-bit WAV file")
    count = len(data) // (width * channels)
    if not count:
        raise ConversionError(f"{path} holds no sound. Remove it")
    octets = np.frombuffer(data, np.uint8, count * channels * width).reshape(count, channels, width)
    if encoding == _FLOAT:
        return Sound(octets.view(f"<f{width}")[..., 0] * FULL_SCALE.std[0], rate)
    if width == 1:  # the only width that is unsigned
        return Sound((octets[..., 0] - 128.0) * 256, rate)
    values = octets[..., -1].view(np.int8) * 256.0
    for position in range(width - 1):
        values += octets[..., position] * 256.0 ** (position + 2 - width)
    return Sound(values, rate)


def _present_as_pcm(contents: bytearray) -> int:
    """Returns the true encoding. `wave` opens only plain PCM, though the others are laid out alike."""
    start = contents.index(b"fmt ") + 8
    encoding, extended = struct.unpack_from("<H22xH", contents, start)
    struct.pack_into("<H", contents, start, _PCM)
    return int(extended if encoding == _EXTENSIBLE else encoding)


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
