"""From raw values, such as pixels, to the numbers that a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import Array

BRIGHTEST = 255
COMMON_SCALINGS = "--mean 127.5 --std 127.5 for -1 to 1, --mean 0 --std 255 for 0 to 1, --mean 0 --std 1 for raw pixels"
_CHANNEL_COUNTS = (1, 3, 4)
_LARGEST_SCALED_VALUE = 16  # of any usual scaling that divides pixels
_RMS_OF_SCALED_VALUES = (0.02, 3.0)
_MOST_SPANS_OUTSIDE = 4  # noise and augmentation may leave the range of real images, but not by this much


class Normalization(NamedTuple):
    """real = (raw - mean) / std. Both have one value, or both have one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @staticmethod
    def of(mean: float | Sequence[float], std: float | Sequence[float]) -> Normalization:
        means, deviations = np.broadcast_arrays(np.ravel(mean).astype(float), np.ravel(std).astype(float))
        return Normalization(tuple(means.tolist()), tuple(deviations.tolist()))

    @property
    def is_uniform(self) -> bool:
        return len(set(self.mean)) == len(set(self.std)) == 1

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the real values of pixels."""
        return float(self.apply(np.zeros(1)).min()), float(self.apply(np.full(1, BRIGHTEST)).max())

    def for_channels_of(self, x: Array | None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation, in a shape that broadcasts along an input's channels."""
        shape = (-1, 1, 1) if x and channel_axis(x) == -3 else (-1,)
        return np.reshape(self.mean, shape), np.reshape(self.std, shape)

    def apply(self, raw: np.ndarray, x: Array | None = None) -> np.ndarray:
        mean, std = self.for_channels_of(x)
        return np.asarray((raw - mean) / std, np.float32)

    def undo(self, real: np.ndarray, x: Array) -> np.ndarray:
        mean, std = self.for_channels_of(x)
        return np.asarray(real * std + mean, np.float32)

    def check_against(self, name: str, x: Array) -> None:
        channels = x.shape[channel_axis(x) or -1] if x.known_shape else None
        if isinstance(channels, int) and len(self.mean) not in (1, channels):
            raise ConversionError(
                f"--mean and --std have {len(self.mean)} values, but input {name!r} has {channels} along its axis"
                " of channels. Give one value, or one for each channel"
            )
        if channel_axis(x) and max(self.std) < 1:
            mean, std = (_joined([BRIGHTEST * value for value in values]) for values in self)
            raise ConversionError(
                f"--mean and --std apply to pixels from 0 to {BRIGHTEST}, and these look made for 0 to 1."
                f" Give --mean {mean} --std {std}"
            )

    def __str__(self) -> str:
        return f"mean {_joined(self.mean)} and std {_joined(self.std)}"


RAW = Normalization((0.0,), (1.0,))


def _joined(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def channel_axis(x: Array) -> int | None:
    """Counted from the end, or None if the input is not a batch of images."""
    if x.known_shape is None or x.rank != 4:
        return None
    return next((axis for axis in (-1, -3) if x.shape[axis] in _CHANNEL_COUNTS), None)


def is_image(x: Array) -> bool:
    """Grey images may lack the axis of channels, and are then known by being square."""
    match x.known_shape:
        case (_, int(height), int(width)):
            return height == width > max(_CHANNEL_COUNTS)
    return channel_axis(x) is not None


def takes_reals(x: Array) -> bool:
    return x.dtype.kind == "f" or bool(x.quantization)


def are_pixels(values: np.ndarray, normalization: Normalization, label: str) -> bool:
    """Whether floats for an image input have yet to be scaled. Refuses those that are neither raw nor scaled."""
    least, most = float(values.min()), float(values.max())
    low, high = normalization.bounds
    if least >= 0 and max(high + 1, _LARGEST_SCALED_VALUE) < most <= BRIGHTEST + 1:
        return True
    reach = _MOST_SPANS_OUTSIDE * (high - low)
    is_too_wide = least < low - reach or most > high + reach
    is_too_narrow = high - low >= BRIGHTEST and 0 < most - least < _LARGEST_SCALED_VALUE and np.any(values % 1)
    if is_too_wide or is_too_narrow:
        raise ConversionError(
            f"{label} has values from {least:.3g} to {most:.3g}, but {normalization} scale pixels to between"
            f" {low:.3g} and {high:.3g}. Correct --mean and --std, or give the pixels as uint8"
        )
    return False


def check_unscaled(values: np.ndarray, normalization: Normalization, label: str) -> None:
    """Refuses floats that have the size of scaled ones now, and would not after scaling."""

    def look_scaled(numbers: np.ndarray) -> bool:
        least, most = _RMS_OF_SCALED_VALUES
        return bool(least < np.sqrt(np.mean(np.square(numbers, dtype=float))) < most)

    if look_scaled(values) and not look_scaled(normalization.apply(values)):
        raise ConversionError(
            f"{label} looks scaled already, and {normalization} would be applied to it."
            " Give the raw values, or leave out --mean and --std"
        )
