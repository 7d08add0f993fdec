"""Chooses the grid of each activation: the one that is forced on it, or else the one that errs least."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT16, DType
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.grids import ROUNDING_VARIANCE, Grid, covering, step_count
from toco_py.transforms.quantize.scale_groups import ScaleGroup, ScaleGroups
from toco_py.transforms.quantize.techniques import tails
from toco_py.transforms.quantize.techniques.saturation import clamped_to

_CLIPPABLE = 2 * tails.PER_OCTAVE  # a range ends no lower than a quarter of the extreme


def _scaled(profile: Profile, divisors: np.ndarray | None) -> Profile:
    """What ranges are chosen by, for a tensor whose channels are divided so."""
    if divisors is None:
        return profile
    limits = (0.0 if profile.limits[0] == 0 else -np.inf, np.inf)
    lows, highs, rows = (each / divisors for each in (profile.lows, profile.highs, profile.few_rows))
    weights = profile.weights * divisors**2
    return profile._replace(lows=lows, highs=highs, rows=rows, few_rows=rows, weights=weights, limits=limits)


def rounding_weights(profile: Profile) -> np.ndarray:
    """Each channel's squared output error, for each squared step. Zeros are exact."""
    nonzero_shares = (np.count_nonzero(profile.few_rows, 0) + 1) / (len(profile.few_rows) + 1)
    return np.asarray(profile.weights * nonzero_shares * ROUNDING_VARIANCE)


class RangePolicy(NamedTuple):
    clips: bool
    has_headroom: bool  # for inputs that go further than the samples


class Choice(NamedTuple):
    """A grid, with the squared relative output errors that it is expected to cause."""

    grid: Grid
    noise: float = 0.0
    unseen_clipping: float = 0.0  # which no measurement on the samples shows


class _End:
    """The upper end of a range, or the lower one mirrored. `profiles` gives those of the values that it may clip."""

    def __init__(
        self, profiles: Callable[[], list[Profile]], extreme: float, limit: float, caution: tuning.Caution
    ) -> None:
        self.extreme, self.limit = extreme, limit
        self._profiles, self._caution = profiles, caution
        self._unseen_by_end: dict[float, float] = {}  # most plans choose the same

    @cached_property
    def _unseen(self) -> list[tails.UnseenClipping]:
        return list(map(tails.UnseenClipping, self._profiles()))

    @cached_property
    def _errors(self) -> np.ndarray:
        """From clipping at each fraction of the extreme: on the samples, and on inputs that go further."""
        errors = np.zeros((2, len(tails.FRACTIONS)))
        if self.extreme > 0:
            for profile, unseen in zip(self._profiles(), self._unseen, strict=True):
                seen = tails.seen_clipping(profile, self.extreme)
                drifted = tails.with_drift(seen, profile, self._caution.drift)
                errors += seen, np.maximum(drifted, seen + unseen.at(self.extreme * tails.FRACTIONS))
        return errors

    def options(self, policy: RangePolicy) -> tuple[np.ndarray, np.ndarray]:
        """Where it may lie, and the error from clipping there."""
        if not self.extreme:
            return np.zeros(1), np.zeros(1)
        allowed = slice(tails.AT_EXTREME - (_CLIPPABLE if policy.clips else 0), None)
        ends = np.minimum(self.extreme * tails.FRACTIONS[allowed], max(self.limit, self.extreme))
        on_samples, on_new_inputs = self._errors[:, allowed]
        errors = on_new_inputs if policy.has_headroom else on_samples
        return ends, errors * self._caution.clipping_weight * (ends < self.limit)

    def widened(self, end: float, headroom: float) -> float:
        return min(end * headroom, max(self.limit, end))

    def unseen_clipping(self, end: float) -> float:
        if not self.extreme or end >= self.limit:
            return 0.0
        if end not in self._unseen_by_end:
            self._unseen_by_end[end] = sum(each.at(np.array([end])).item() for each in self._unseen)
        return self._caution.clipping_weight * self._unseen_by_end[end]


class _Spread(NamedTuple):
    """What the samples say of a group of tensors, whatever the policy."""

    lower: _End
    upper: _End
    dispersion: float
    rounding_weight: float  # the squared relative output error, for each squared step


class _Range(NamedTuple):
    spread: _Spread
    depth: float  # of the lower end below zero
    height: float
    rounding: float  # the squared relative output error expected from rounding
    clipping: float  # and from clipping


class RangeChooser:
    """Studies each group of tensors once, for all the plans that divide its channels alike."""

    def __init__(
        self, profiles: Mapping[Array, Profile], default_range: tuple[float, float] | None, caution: tuning.Caution
    ) -> None:
        self._profiles, self._default_range, self._caution = profiles, default_range, caution
        self._spreads: dict[Hashable, _Spread] = {}

    def choose(
        self, groups: ScaleGroups, divisors: Mapping[Array, np.ndarray], policy: RangePolicy
    ) -> dict[Hashable, Choice]:
        """By the root of each group for which any range is known."""
        chosen, ranges = {}, {}
        for root, group in groups.by_root.items():
            seen = {x: divisors.get(x) for x in group.members if x in self._profiles}
            if group.fixed:
                weight = self._spread(seen).rounding_weight if seen and not group.is_trained else 0.0
                chosen[root] = Choice(group.fixed, weight * group.fixed.scale**2)
            elif seen:
                ranges[root] = _best_range(self._spread(seen), group.dtype, policy)
            elif bounds := _implied_bounds(group.members) or self._default_range:
                chosen[root] = Choice(covering(group.dtype, *bounds))
        roundings = [found.rounding for root, found in ranges.items() if groups.by_root[root].is_used]
        budget = self._caution.headroom_budget * sum(roundings) / (len(roundings) or 1)
        for root, found in ranges.items():
            group, lower, upper = groups.by_root[root], found.spread.lower, found.spread.upper
            headroom = _headroom(found, budget, group.dtype) if policy.has_headroom else 1
            depth, height = lower.widened(found.depth, headroom), upper.widened(found.height, headroom)
            chosen[root] = Choice(
                covering(group.dtype, -depth, height, _must_be_symmetric(group)),
                found.rounding * headroom**2 + found.clipping,
                lower.unseen_clipping(depth) + upper.unseen_clipping(height),
            )
        return chosen

    def _spread(self, divisors: Mapping[Array, np.ndarray | None]) -> _Spread:
        key = tuple((x, None if each is None else each.tobytes()) for x, each in divisors.items())
        if key not in self._spreads:
            self._spreads[key] = _spread_of(self._profiles, divisors, self._caution)
        return self._spreads[key]


def _spread_of(
    profiles: Mapping[Array, Profile], divisors: Mapping[Array, np.ndarray | None], caution: tuning.Caution
) -> _Spread:
    """Of the arrays in `divisors`. Their divided profiles are made when needed, as they are too large to keep."""
    seen = {x: _scaled(profiles[x], each) for x, each in divisors.items()}
    sources = [x for x in seen if not _repeats_another(x, seen)]  # the others are not rounded again

    def upward() -> list[Profile]:
        return [_scaled(profiles[x], divisors[x]) for x in sources]

    def downward() -> list[Profile]:
        return list(map(tails.mirrored, upward()))

    every = seen.values()
    return _Spread(
        _End(downward, max(0, *(-each.low for each in every)), max(-each.limits[0] for each in every), caution),
        _End(upward, max(0, *(each.high for each in every)), max(each.limits[1] for each in every), caution),
        max(tails.dispersion_of(np.maximum(each.highs, -each.lows)) for each in every),
        float(sum(rounding_weights(seen[x]).sum() for x in sources)),
    )


def _must_be_symmetric(group: ScaleGroup) -> bool:
    """Or XNNPACK leaves a product of activations to a slow kernel."""
    return any(isinstance(user.kind, ops.BatchMatMul) and position for x in group.members for user, position in x.uses)


def _headroom(found: _Range, budget: float, dtype: DType) -> float:
    """The factor by which a range is widened. Most tensors add next to nothing to the error, and can afford one."""
    if dtype == INT16:
        return 1 + tuning.HEADROOM_PER_DISPERSION * found.spread.dispersion
    if not found.rounding:
        return 1
    affordable = math.sqrt(1 + budget / found.rounding)
    headroom = min(affordable, 1 + tuning.HEADROOM_PER_DISPERSION * found.spread.dispersion**2)
    return headroom if headroom > tuning.LEAST_HEADROOM else 1


def _best_range(spread: _Spread, dtype: DType, policy: RangePolicy) -> _Range:
    lower, upper, _, weight = spread
    if dtype == INT16 or not weight or not (policy.clips or policy.has_headroom):
        step = (lower.extreme + upper.extreme) / step_count(dtype)
        return _Range(spread, lower.extreme, upper.extreme, weight * step**2, 0)
    (depths, below), (heights, above) = lower.options(policy), upper.options(policy)
    rounding = weight * (np.add.outer(depths, heights) / step_count(dtype)) ** 2
    clipping = np.add.outer(below, above)
    best = row, column = divmod(int((rounding + clipping).argmin()), len(heights))
    return _Range(spread, float(depths[row]), float(heights[column]), float(rounding[best]), float(clipping[best]))


def _repeats_another(x: Array, seen: Collection[Array]) -> bool:
    op = x.producer
    if op is None or getattr(op.kind, "scaling", None) is not ops.Scaling.SAME:
        return False
    return all(each in seen for each in op.inputs if each.dtype == FLOAT32)


def _implied_bounds(members: list[Array]) -> tuple[float, float] | None:
    """The range of results that are all clamped on both sides."""
    bounds = [clamped_to(x) for x in members if not _repeats_another(x, members)]
    return (np.min(bounds), np.max(bounds)) if bounds and np.isfinite(bounds).all() else None
