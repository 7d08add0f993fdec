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


class Tails(NamedTuple):
    """A new sample exceeds the peak of n others with chance 1 / (n + 1), and then by an exponential amount."""

    peaks: np.ndarray  # [channels]
    lengths: np.ndarray  # [channels]: the mean of that amount


def tails_of(extremes: np.ndarray) -> Tails:
    """`extremes` has each channel's highest value in each sample."""
    count = min(_TAIL_SAMPLES, len(extremes) // 2)
    highest = np.sort(np.maximum(extremes, 0), 0)[-count - 1 :].astype(float)
    lengths = (highest[1:] - highest[0]).mean(0) if count else highest[-1] / 4
    return Tails(highest[-1], tuning.TAIL_SHORTENING * lengths)


def dispersion_of(extremes: np.ndarray) -> float:
    """The coefficient of variation of the channels' peaks: from 0, if each is the same in every sample, to 1."""
    peaks = np.maximum(extremes, 0).astype(float)
    return min(float(peaks.std(0).sum() / (peaks.mean(0).sum() + 1e-30)), 1) if len(peaks) > 1 else 0.5


def mirrored(profile: Profile) -> Profile:
    """Of the negated tensor, so that its lower end can be treated as an upper one."""
    low, high = profile.limits
    return profile._replace(lows=-profile.highs, highs=-profile.lows, rows=-profile.rows, limits=(-high, -low))


def unseen_clipping(profile: Profile, ends: np.ndarray) -> np.ndarray:
    """The squared output error from each upper end, on new samples like the others that set a new peak."""
    peaks, lengths = tails_of(profile.highs)
    margins = ends[:, None] - peaks
    beyond = 2 * lengths**2 * np.exp(-np.maximum(margins, 0) / (lengths + 1e-30))
    beyond -= 2 * lengths * np.minimum(margins, 0)
    errors = beyond @ profile.weights / ((profile.visits + 1) * profile.row_count)
    return np.asarray(errors * _harm(profile) * (ends < profile.limits[1]))


def clipping(profile: Profile, extreme: float, drift: float | None) -> np.ndarray:
    """The squared output error from an upper end at each fraction of `extreme`.

    The rows speak for the bulk of the values, and the samples' peaks for the tail that so few rows miss.
    Without a `drift`, nothing is allowed for inputs that go further than the samples.
    """
    ends, errors = extreme * FRACTIONS, np.zeros(len(FRACTIONS))
    if extreme <= 0:
        return errors
    shares = 1 / (profile.visits * profile.row_count), 1 / len(profile.rows)
    for values, share in zip((profile.highs, profile.rows), shares, strict=True):
        at = np.flatnonzero(values > ends[0])
        beyond = values.reshape(-1)[at].astype(float)
        weights = profile.weights[at % values.shape[1]] * share
        moments = weights * beyond
        bins = np.clip(np.log2(beyond / ends[0]) * PER_OCTAVE, 0, AT_EXTREME).astype(int)
        count, total, squares = (
            np.bincount(bins, each, len(ends))[::-1].cumsum()[::-1] for each in (weights, moments, moments * beyond)
        )
        errors = np.maximum(errors, squares - 2 * ends * total + ends**2 * count)
    errors *= _harm(profile)
    if drift is None:
        return errors
    return np.asarray(np.maximum(_with_drift(errors, profile, drift), errors + unseen_clipping(profile, ends)))


def _harm(profile: Profile) -> float:
    """Clipping errs one way and in neighbouring elements at once, so it harms more than noise of its size."""
    return min(math.sqrt(profile.row_count), tuning.CLIPPING_HARM)


def _with_drift(errors: np.ndarray, profile: Profile, drift: float) -> np.ndarray:
    """Real inputs may be larger than the samples: the more so, the fewer and the more varied those were."""
    scarcity = (tuning.DRIFT_SAMPLES / profile.visits) ** tuning.DRIFT_DECAY
    drift = drift * math.sqrt(dispersion_of(profile.highs)) * scarcity + 1e-9
    growths = FRACTIONS[AT_EXTREME:]
    chances = growths ** (-1 / drift)
    padded = np.concatenate([np.full(AT_EXTREME, errors[0]), errors])
    return np.convolve(padded, growths**2 * chances / chances.sum(), "valid")
