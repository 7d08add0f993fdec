"""Chooses the grid of each activation: the one that is forced on it, or else the one that errs least."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT16, DType
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import Grid, covering, step_count
from toco_py.transforms.quantize.scale_groups import ScaleGroups
from toco_py.transforms.quantize.techniques.saturation import clamped_to

# A range ends at one of these multiples of the extreme that was seen, from 1/8 to 8, but not below 1/4.
_PER_OCTAVE = 12
_EXTREME, _CLIPPABLE = 3 * _PER_OCTAVE, 2 * _PER_OCTAVE
_FRACTIONS = 2.0 ** (np.arange(-_EXTREME, _EXTREME + 1) / _PER_OCTAVE)
_ROW_ELEMENTS = 1 << 14


def scaled(profile: Profile, divisors: np.ndarray | None) -> Profile:
    """The profile of a tensor whose channels are divided so, with few enough rows to weigh many ranges."""
    rows = profile.rows[:: max(profile.rows.size // _ROW_ELEMENTS, 1)]
    if divisors is None:
        return profile._replace(rows=rows)
    limits = (0.0 if profile.limits[0] == 0 else -np.inf, np.inf)
    lows, highs, rows = (each / divisors for each in (profile.lows, profile.highs, rows))
    return profile._replace(lows=lows, highs=highs, rows=rows, weights=profile.weights * divisors**2, limits=limits)


def rounding_weights(profile: Profile) -> np.ndarray:
    """Each channel's squared output error, for each squared step. Zeros are exact."""
    rows = profile.rows[:: max(profile.rows.size // _ROW_ELEMENTS, 1)]
    return np.asarray(profile.weights * (np.count_nonzero(rows, 0) + 1) / (len(rows) + 1) / 12)


class _Range(NamedTuple):
    low: float
    high: float
    limits: tuple[float, float]
    dispersion: float
    rounding: float  # the squared relative output error expected from rounding
    clipping: float  # and from clipping


def choose_grids(
    groups: ScaleGroups,
    profiles: Mapping[Array, Profile],
    divisors: Mapping[Array, np.ndarray],
    goal: Goal,
    clips: bool,
    has_headroom: bool,
) -> dict[Hashable, tuple[Grid, float]]:
    """Each group's grid, if any is known, and the squared relative output error that it is expected to cause."""
    chosen, ranges, symmetric = {}, {}, set()
    for root, group in groups.by_root.items():
        seen = {x: scaled(profiles[x], divisors.get(x)) for x in group.members if x in profiles}
        # Members that merely repeat another's values are rounded only once.
        sources = [each for x, each in seen.items() if not _repeats_another(x, seen)]
        rounding = float(sum(rounding_weights(each).sum() for each in sources))
        if any(isinstance(user.kind, ops.BatchMatMul) and position for x in group.members for user, position in x.uses):
            symmetric.add(root)  # or XNNPACK leaves the product to a slow kernel
        if group.fixed:
            chosen[root] = group.fixed, 0.0 if group.is_trained else rounding * group.fixed.scale**2
        elif seen:
            ranges[root] = _best_range(list(seen.values()), sources, rounding, goal.dtype, clips, has_headroom)
        elif bounds := _implied_bounds(group.members) or goal.default_range:
            chosen[root] = covering(goal.dtype, *bounds), 0.0
    # Most tensors add next to nothing to the error. They can afford headroom for inputs unlike the samples.
    total = sum(each.rounding for each in ranges.values())
    for root, found in ranges.items():
        headroom = _headroom(found, total / len(ranges), goal.dtype)
        least, most = found.limits
        low = max(found.low * headroom, min(least, found.low))
        high = min(found.high * headroom, max(most, found.high))
        chosen[root] = covering(goal.dtype, low, high, root in symmetric), found.rounding * headroom**2 + found.clipping
    return chosen


def _headroom(found: _Range, mean_rounding: float, dtype: DType) -> float:
    """The factor by which a range is widened."""
    if dtype == INT16:
        return 1 + tuning.HEADROOM_PER_DISPERSION * found.dispersion
    if not found.rounding:
        return 1
    affordable = math.sqrt(1 + tuning.HEADROOM_BUDGET * mean_rounding / found.rounding)
    headroom = min(affordable, 1 + tuning.HEADROOM_PER_DISPERSION * found.dispersion**2)
    return headroom if headroom > tuning.LEAST_HEADROOM else 1


def _best_range(
    seen: list[Profile], sources: list[Profile], weight: float, dtype: DType, clips: bool, has_headroom: bool
) -> _Range:
    low, high = min(0, *(each.low for each in seen)), max(0, *(each.high for each in seen))
    least, most = limits = min(each.limits[0] for each in seen), max(each.limits[1] for each in seen)
    dispersion = max(dispersion_of(np.maximum(each.highs, -each.lows)) for each in seen) * has_headroom
    if dtype == INT16 or not weight or not (clips or has_headroom):
        return _Range(low, high, limits, dispersion, weight * ((high - low) / step_count(dtype)) ** 2, 0)
    allowed = slice(_EXTREME - _CLIPPABLE * clips, None)
    lows = np.maximum(low * _FRACTIONS[allowed], min(least, low))
    highs = np.minimum(high * _FRACTIONS[allowed], max(most, high))
    below = sum(_clipping(-each.lows, -each.rows, each, -low, has_headroom)[allowed] for each in sources) * (
        lows > least
    )
    above = sum(_clipping(each.highs, each.rows, each, high, has_headroom)[allowed] for each in sources) * (
        highs < most
    )
    rounding = weight * ((highs - lows[:, None]) / step_count(dtype)) ** 2
    clipping = np.add.outer(below, above)
    best = lower, upper = np.unravel_index((rounding + clipping).argmin(), rounding.shape)
    return _Range(
        float(lows[lower]), float(highs[upper]), limits, dispersion, float(rounding[best]), float(clipping[best])
    )


def _repeats_another(x: Array, seen: Collection[Array]) -> bool:
    op = x.producer
    if op is None or getattr(op.kind, "scaling", None) is not ops.Scaling.SAME:
        return False
    return all(each in seen for each in op.inputs if each.dtype == FLOAT32)


def _clipping(extremes: np.ndarray, rows: np.ndarray, profile: Profile, limit: float, has_headroom: bool) -> np.ndarray:
    """The squared output error from ending the range at each fraction of `limit`.

    The rows speak for the bulk of the values, and the extremes for the tail that so few rows miss.
    """
    ends, errors = limit * _FRACTIONS, np.zeros(len(_FRACTIONS))
    for values, share in ((extremes, 1 / (profile.visits * profile.row_count)), (rows, 1 / len(rows))):
        at = np.flatnonzero(values > ends[0])
        beyond = values.reshape(-1)[at].astype(float)
        weights = profile.weights[at % values.shape[1]] * share
        moments = weights * beyond
        bins = np.clip(np.log2(beyond / ends[0]) * _PER_OCTAVE, 0, _EXTREME).astype(int)
        count, total, squares = (
            np.bincount(bins, each, len(ends))[::-1].cumsum()[::-1] for each in (weights, moments, moments * beyond)
        )
        errors = np.maximum(errors, squares - 2 * ends * total + ends**2 * count)
    errors *= min(math.sqrt(profile.row_count), tuning.CLIPPING_HARM)
    # Unseen inputs reach further than the samples did: the more so, the fewer and the more varied those were.
    tail = (
        tuning.TAIL_SCALE
        * math.sqrt(dispersion_of(extremes))
        * (tuning.TAIL_SAMPLES / profile.visits) ** tuning.TAIL_DECAY
    )
    tail = (tail if has_headroom else 0) + 1e-9
    growths = _FRACTIONS[_EXTREME:]
    chances = growths ** (-1 / tail)
    padded = np.concatenate([np.full(_EXTREME, errors[0]), errors])
    return np.convolve(padded, growths**2 * chances / chances.sum(), "valid")


def dispersion_of(extremes: np.ndarray) -> float:
    """The coefficient of variation of the channels' peaks: from 0, if each is the same in every sample, to 1."""
    peaks = np.maximum(extremes, 0).astype(float)
    return min(float(peaks.std(0).sum() / (peaks.mean(0).sum() + 1e-30)), 1) if len(peaks) > 1 else 0.5


def _implied_bounds(members: list[Array]) -> tuple[float, float] | None:
    """The range of results that are all clamped on both sides."""
    bounds = [clamped_to(x) for x in members if not _repeats_another(x, members)]
    return (np.min(bounds), np.max(bounds)) if bounds and np.isfinite(bounds).all() else None
