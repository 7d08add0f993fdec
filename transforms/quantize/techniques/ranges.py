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
from toco_py.transforms.quantize.grids import ROUNDING_VARIANCE, Grid, covering, step_count
from toco_py.transforms.quantize.scale_groups import ScaleGroup, ScaleGroups
from toco_py.transforms.quantize.techniques import tails
from toco_py.transforms.quantize.techniques.saturation import clamped_to

_CLIPPABLE = 2 * tails.PER_OCTAVE  # a range ends no lower than a quarter of the extreme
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
    return np.asarray(profile.weights * (np.count_nonzero(rows, 0) + 1) / (len(rows) + 1) * ROUNDING_VARIANCE)


class RangePolicy(NamedTuple):
    clips: bool
    has_headroom: bool  # for inputs that go further than the samples
    caution: tuning.Caution


class Choice(NamedTuple):
    """A grid, with the squared relative output errors that it is expected to cause."""

    grid: Grid
    noise: float = 0.0
    unseen_clipping: float = 0.0  # which no measurement on the samples shows


class _Range(NamedTuple):
    low: float
    high: float
    limits: tuple[float, float]
    dispersion: float
    rounding: float  # the squared relative output error expected from rounding
    clipping: float  # and from clipping
    sources: list[Profile]


def choose_grids(
    groups: ScaleGroups,
    profiles: Mapping[Array, Profile],
    divisors: Mapping[Array, np.ndarray],
    goal: Goal,
    policy: RangePolicy,
) -> dict[Hashable, Choice]:
    """By the root of each group for which any range is known."""
    chosen, ranges = {}, {}
    for root, group in groups.by_root.items():
        seen = {x: scaled(profiles[x], divisors.get(x)) for x in group.members if x in profiles}
        # Members that merely repeat another's values are rounded only once.
        sources = [each for x, each in seen.items() if not _repeats_another(x, seen)]
        rounding = float(sum(rounding_weights(each).sum() for each in sources))
        if group.fixed:
            chosen[root] = Choice(group.fixed, 0.0 if group.is_trained else rounding * group.fixed.scale**2)
        elif seen:
            ranges[root] = _best_range(list(seen.values()), sources, rounding, group.dtype, policy)
        elif bounds := _implied_bounds(group.members) or goal.default_range:
            chosen[root] = Choice(covering(group.dtype, *bounds))
    roundings = [found.rounding for root, found in ranges.items() if groups.by_root[root].is_used]
    budget = policy.caution.headroom_budget * sum(roundings) / (len(roundings) or 1)
    for root, found in ranges.items():
        group = groups.by_root[root]
        headroom = _headroom(found, budget, group.dtype)
        least, most = found.limits
        low = max(found.low * headroom, min(least, found.low))
        high = min(found.high * headroom, max(most, found.high))
        unseen = sum(
            tails.unseen_clipping(side, np.array([end])).item()
            for each in found.sources
            for side, end in ((each, high), (tails.mirrored(each), -low))
        )
        grid = covering(group.dtype, low, high, _must_be_symmetric(group))
        chosen[root] = Choice(
            grid, found.rounding * headroom**2 + found.clipping, unseen * policy.caution.clipping_weight
        )
    return chosen


def _must_be_symmetric(group: ScaleGroup) -> bool:
    """Or XNNPACK leaves a product of activations to a slow kernel."""
    return any(isinstance(user.kind, ops.BatchMatMul) and position for x in group.members for user, position in x.uses)


def _headroom(found: _Range, budget: float, dtype: DType) -> float:
    """The factor by which a range is widened. Most tensors add next to nothing to the error, and can afford one."""
    if dtype == INT16:
        return 1 + tuning.HEADROOM_PER_DISPERSION * found.dispersion
    if not found.rounding:
        return 1
    affordable = math.sqrt(1 + budget / found.rounding)
    headroom = min(affordable, 1 + tuning.HEADROOM_PER_DISPERSION * found.dispersion**2)
    return headroom if headroom > tuning.LEAST_HEADROOM else 1


def _best_range(
    seen: list[Profile], sources: list[Profile], weight: float, dtype: DType, policy: RangePolicy
) -> _Range:
    low, high = min(0, *(each.low for each in seen)), max(0, *(each.high for each in seen))
    least, most = limits = min(each.limits[0] for each in seen), max(each.limits[1] for each in seen)
    dispersion = 0.0
    if policy.has_headroom:
        dispersion = max(tails.dispersion_of(np.maximum(each.highs, -each.lows)) for each in seen)
    if dtype == INT16 or not weight or not (policy.clips or policy.has_headroom):
        return _Range(low, high, limits, dispersion, weight * ((high - low) / step_count(dtype)) ** 2, 0, sources)
    depths, below = _ends(list(map(tails.mirrored, sources)), -low, -least, policy)
    highs, above = _ends(sources, high, most, policy)
    rounding = weight * (np.add.outer(depths, highs) / step_count(dtype)) ** 2
    clipping = np.add.outer(below, above)
    best = lower, upper = np.unravel_index((rounding + clipping).argmin(), rounding.shape)
    low, high = -float(depths[lower]), float(highs[upper])
    return _Range(low, high, limits, dispersion, float(rounding[best]), float(clipping[best]), sources)


def _ends(sources: list[Profile], extreme: float, limit: float, policy: RangePolicy) -> tuple[np.ndarray, np.ndarray]:
    """The upper ends that a range may have, and the error from clipping at each."""
    allowed = slice(tails.AT_EXTREME - (_CLIPPABLE if policy.clips else 0), None)
    ends = np.minimum(extreme * tails.FRACTIONS[allowed], max(limit, extreme))
    drift = policy.caution.drift if policy.has_headroom else None
    errors = sum(tails.clipping(each, extreme, drift)[allowed] for each in sources)
    return ends, errors * policy.caution.clipping_weight * (ends < limit)


def _repeats_another(x: Array, seen: Collection[Array]) -> bool:
    op = x.producer
    if op is None or getattr(op.kind, "scaling", None) is not ops.Scaling.SAME:
        return False
    return all(each in seen for each in op.inputs if each.dtype == FLOAT32)


def _implied_bounds(members: list[Array]) -> tuple[float, float] | None:
    """The range of results that are all clamped on both sides."""
    bounds = [clamped_to(x) for x in members if not _repeats_another(x, members)]
    return (np.min(bounds), np.max(bounds)) if bounds and np.isfinite(bounds).all() else None
