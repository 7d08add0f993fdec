"""Estimates the error from clipping a tensor: on the samples, and on new inputs, which go further."""

import math
from typing import NamedTuple

import numpy as np

from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile

# A range ends at one of these multiples of the extreme that was seen, from 1/8 to 8.
PER_OCTAVE = 12
AT_EXTREME = 3 * PER_OCTAVE
FRACTIONS = 2.0 ** (np.arange(-AT_EXTREME, AT_EXTREME + 1) / PER_OCTAVE)
_TAIL_SAMPLES = 6  # the highest, whose spacing gives a tail's length
_LEAST_EXPONENT = -200  # results that underflow are slow


class Tails(NamedTuple):
    """A new sample exceeds the peak of n others with chance 1 / (n + 1), and then by an exponential amount."""

    peaks: np.ndarray  # [channels]
    lengths: np.ndarray  # [channels]: the mean of that amount


def tails_of(extremes: np.ndarray) -> Tails:
    """`extremes` has each channel's highest value in each sample."""
    count = min(_TAIL_SAMPLES, len(extremes) // 2)
    highest = np.maximum(np.sort(extremes, 0)[-count - 1 :], 0, dtype=float)
    lengths = (highest[1:] - highest[0]).sum(0) / count if count else highest[-1] / 4
    return Tails(highest[-1].copy(), tuning.TAIL_SHORTENING * lengths)


def dispersion_of(extremes: np.ndarray) -> float:
    """The coefficient of variation of the channels' peaks: from 0, if each is the same in every sample, to 1."""
    count = len(extremes)
    if count == 1:
        return 0.5
    peaks = np.maximum(extremes, 0, dtype=float)
    means = peaks.sum(0) / count
    deviations = np.sqrt(np.square(peaks - means).sum(0) / count)
    return min(float(deviations.sum() / (means.sum() + 1e-30)), 1)


def mirrored(profile: Profile) -> Profile:
    """Of the negated tensor, so that its lower end can be treated as an upper one."""
    low, high = profile.limits
    rows = -profile.few_rows
    return profile._replace(lows=-profile.highs, highs=-profile.lows, rows=rows, few_rows=rows, limits=(-high, -low))


class UnseenClipping:
    """The squared output error from an upper end, on new samples like the others that set a new peak."""

    def __init__(self, profile: Profile) -> None:
        self._peaks, self._lengths = tails_of(profile.highs)
        self._weights = (
            2 * self._lengths * profile.weights * _harm(profile) / ((profile.visits + 1) * profile.row_count)
        )
        self._limit = profile.limits[1]

    def at(self, ends: np.ndarray) -> np.ndarray:
        margins = ends[:, None] - self._peaks
        above = np.maximum(margins, 0)
        chances = np.exp(np.maximum(above / (-1e-30 - self._lengths), _LEAST_EXPONENT))
        errors = (self._lengths * chances + (above - margins)) @ self._weights
        return np.asarray(errors * (ends < self._limit))


def seen_clipping(profile: Profile, extreme: float) -> np.ndarray:
    """The squared output error on the samples, from an upper end at each fraction of `extreme`, which is positive.

    The rows speak for the bulk of the values, and the samples' peaks for the tail that so few rows miss.
    """
    ends, errors = extreme * FRACTIONS, np.zeros(len(FRACTIONS))
    shares = 1 / (profile.visits * profile.row_count), 1 / len(profile.few_rows)
    for values, share in zip((profile.highs, profile.few_rows), shares, strict=True):
        at = np.flatnonzero(values > ends[0])
        beyond = values.reshape(-1)[at].astype(float)
        weights = profile.weights[at % values.shape[1]] * share
        moments = weights * beyond
        bins = np.minimum(np.log2(beyond / ends[0]) * PER_OCTAVE, AT_EXTREME).astype(int)
        histograms = np.array([np.bincount(bins, each, len(ends)) for each in (weights, moments, moments * beyond)])
        count, total, squares = histograms[:, ::-1].cumsum(1)[:, ::-1]
        errors = np.maximum(errors, squares - 2 * ends * total + ends**2 * count)
    return errors * _harm(profile)


def _harm(profile: Profile) -> float:
    """Clipping errs one way and in neighbouring elements at once, so it harms more than noise of its size."""
    return min(math.sqrt(profile.row_count), tuning.CLIPPING_HARM)


def with_drift(errors: np.ndarray, profile: Profile, drift: float) -> np.ndarray:
    """Real inputs may be larger than the samples: the more so, the fewer and the more varied those were."""
    scarcity = (tuning.DRIFT_SAMPLES / profile.visits) ** tuning.DRIFT_DECAY
    drift = drift * math.sqrt(dispersion_of(profile.highs)) * scarcity + 1e-9
    growths = FRACTIONS[AT_EXTREME:]
    chances = growths ** (-1 / drift)
    padded = np.concatenate([np.full(AT_EXTREME, errors[0]), errors])
    return np.convolve(padded, growths**2 * chances / chances.sum(), "valid")
