"""Chooses the grid of each activation: the one that is forced on it, or else the one that errs least."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32, INT16, UINT8, DType
from toco_py.transforms.partition import Partition
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import Grid, covering, fixed_grid, step_count, trained_grid
from toco_py.transforms.quantize.kernels import Use, activations, reals, ties
from toco_py.transforms.quantize.profiles import Profile
from toco_py.transforms.quantize.saturation import clamped_to

# A range ends at one of these multiples of the extreme that was seen, from 1/8 to 8, but not below 1/4.
_PER_OCTAVE = 12
_EXTREME, _CLIPPABLE = 3 * _PER_OCTAVE, 2 * _PER_OCTAVE
_FRACTIONS = 2.0 ** (np.arange(-_EXTREME, _EXTREME + 1) / _PER_OCTAVE)
_DRIFT = 0.08  # the scale of the logarithm of how much further unseen values go
# Clipping errs one way and in neighbouring elements at once, so it harms more than noise of its size.
_CLIPPING_HARM = 4.0
_ROW_ELEMENTS = 1 << 14
_SPARE_ERROR = 0.7  # times the squared error, spent on room
_LEAST_ROOM, _ROOM_PER_VARIETY = 1.3, 6.0


class Family(NamedTuple):
    """Activations that share a grid."""

    members: list[Array]
    pinned: Grid | None
    is_trained: bool


class Families:
    def __init__(self, model: Model, integer: Collection[Operator], goal: Goal) -> None:
        self._sets = sets = Partition()
        self._pins: dict[Hashable, Grid] = {x: grid.as_dtype(goal.dtype) for x, grid in goal.input_grids.items()}
        self.tied: dict[Use, Hashable] = {}  # the family whose grid an operand must have
        chosen = [op for graph in model.graphs for op in graph if op in integer]
        trained = [op for op in chosen if isinstance(op.kind, ops.FakeQuant)]
        for op in chosen:
            if pin := _pin(op, goal.dtype):
                self._pins[op.output] = pin
        all_ties = [tie for op in chosen for tie in ties(op)]
        for tie in all_ties:
            sets.join(*tie.made)
            self.tied |= dict.fromkeys(tie.read, tie.made[0])
        for made, read in all_ties:
            operands = [op.inputs[position] for op, position in read]
            pins = [self._pins.get(sets.root(x)) for x in operands]
            # Whole numbers have a grid that is too coarse for what is computed from them.
            is_cast = any(x.producer and isinstance(x.producer.kind, ops.Cast) for x in operands)
            is_forced = (len(made) == 1 or len(operands) == 1) and not is_cast
            if is_forced and pins and pins[0] and pins.count(pins[0]) == len(pins):
                if sets.root(made[0]) not in self._pins:
                    sets.join(operands[0], made[0])
            elif sets.root(made[0]) not in self._pins:
                sets.join(made[0], *(x for x, pin in zip(operands, pins, strict=True) if not pin and not x.is_constant))
        interface = [x for each in model.signatures for x in reals([*each.graph.inputs, *each.graph.outputs])]
        arrays = dict.fromkeys([*(x for op in chosen for x in activations(op)), *interface])
        arrays |= dict.fromkeys(x for tie in all_ties for x in tie.made if isinstance(x, Array))
        arrays |= dict.fromkeys(op.inputs[position] for op, position in self.tied)
        shared = {sets.root(x) for x in arrays if len(x.uses) > 1}
        for op in trained:  # what only feeds a trained range is computed on its grid
            self.tied[op, 0] = op.output
            source = sets.root(op.inputs[0])
            if source not in self._pins and source not in shared and not op.inputs[0].is_constant:
                sets.join(op.output, source)
        trained_roots = {sets.root(op.output) for op in trained}
        self.by_root: dict[Hashable, Family] = {}
        for x in arrays:
            if not x.is_constant:
                root = sets.root(x)
                family = self.by_root.setdefault(root, Family([], self._pins.get(root), root in trained_roots))
                family.members.append(x)

    def root(self, x: Hashable) -> Hashable:
        return self._sets.root(x)


def _pin(op: Operator, dtype: DType) -> Grid | None:
    match op.kind:
        case ops.FakeQuant():
            return trained_grid(op.kind, dtype)
        case ops.Cast():
            return Grid(UINT8 if op.inputs[0].dtype == UINT8 and dtype != INT16 else dtype, 1.0, 0)
        case ops.Builtin(scaling=ops.Scaling.FIXED):
            return fixed_grid(op.kind, dtype)
    return None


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
    variety: float
    rounding: float  # the squared relative output error expected from rounding
    clipping: float  # and from clipping


def choose_grids(
    families: Families,
    profiles: Mapping[Array, Profile],
    divisors: Mapping[Array, np.ndarray],
    goal: Goal,
    clips: bool,
    has_room: bool,
) -> dict[Hashable, tuple[Grid, float]]:
    """Each family's grid, if any is known, and the squared relative output error that it is expected to cause."""
    chosen, ranges, symmetric = {}, {}, set()
    for root, family in families.by_root.items():
        seen = {x: scaled(profiles[x], divisors.get(x)) for x in family.members if x in profiles}
        # Members that merely repeat another's values are rounded only once.
        sources = [each for x, each in seen.items() if not _repeats_another(x, seen)]
        rounding = float(sum(rounding_weights(each).sum() for each in sources))
        if any(
            isinstance(user.kind, ops.BatchMatMul) and position for x in family.members for user, position in x.uses
        ):
            symmetric.add(root)  # or XNNPACK leaves the product to a slow kernel
        if family.pinned:
            chosen[root] = family.pinned, 0.0 if family.is_trained else rounding * family.pinned.scale**2
        elif seen:
            ranges[root] = _best_range(list(seen.values()), sources, rounding, goal.dtype, clips, has_room)
        elif bounds := _implied_bounds(family.members) or goal.default_range:
            chosen[root] = covering(goal.dtype, *bounds), 0.0
    # Most tensors add next to nothing to the error. They can afford room for inputs unlike the samples.
    total = sum(each.rounding for each in ranges.values())
    for root, (low, high, (least, most), variety, rounding, clipping) in ranges.items():
        room = (
            min(math.sqrt(1 + _SPARE_ERROR * total / len(ranges) / rounding), 1 + _ROOM_PER_VARIETY * variety**2)
            if rounding
            else 1
        )
        room = 1 + _ROOM_PER_VARIETY * variety if goal.dtype == INT16 else room if room > _LEAST_ROOM else 1
        grid = covering(
            goal.dtype, max(low * room, min(least, low)), min(high * room, max(most, high)), root in symmetric
        )
        chosen[root] = grid, rounding * room**2 + clipping
    return chosen


def _best_range(
    seen: list[Profile], sources: list[Profile], weight: float, dtype: DType, clips: bool, has_room: bool
) -> _Range:
    low, high = min(0, *(each.low for each in seen)), max(0, *(each.high for each in seen))
    least, most = limits = min(each.limits[0] for each in seen), max(each.limits[1] for each in seen)
    variety = max(variety_of(np.maximum(each.highs, -each.lows)) for each in seen) * has_room
    if dtype == INT16 or not weight or not (clips or has_room):
        return _Range(low, high, limits, variety, weight * ((high - low) / step_count(dtype)) ** 2, 0)
    allowed = slice(_EXTREME - _CLIPPABLE * clips, None)
    lows = np.maximum(low * _FRACTIONS[allowed], min(least, low))
    highs = np.minimum(high * _FRACTIONS[allowed], max(most, high))
    below = sum(_clipping(-each.lows, -each.rows, each, -low, has_room)[allowed] for each in sources) * (lows > least)
    above = sum(_clipping(each.highs, each.rows, each, high, has_room)[allowed] for each in sources) * (highs < most)
    rounding = weight * ((highs - lows[:, None]) / step_count(dtype)) ** 2
    clipping = np.add.outer(below, above)
    best = lower, upper = np.unravel_index((rounding + clipping).argmin(), rounding.shape)
    return _Range(
        float(lows[lower]), float(highs[upper]), limits, variety, float(rounding[best]), float(clipping[best])
    )


def _repeats_another(x: Array, seen: Collection[Array]) -> bool:
    op = x.producer
    if op is None or getattr(op.kind, "scaling", None) is not ops.Scaling.SAME:
        return False
    return all(each in seen for each in op.inputs if each.dtype == FLOAT32)


def _clipping(extremes: np.ndarray, rows: np.ndarray, profile: Profile, limit: float, has_room: bool) -> np.ndarray:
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
    errors *= min(math.sqrt(profile.row_count), _CLIPPING_HARM)
    # Unseen inputs reach further than the samples did: the more so, the fewer and the more varied those were.
    drift = has_room * _DRIFT * math.sqrt(variety_of(extremes)) * (64 / profile.visits) ** 0.2 + 1e-9
    growths = _FRACTIONS[_EXTREME:]
    chances = growths ** (-1 / drift)
    padded = np.concatenate([np.full(_EXTREME, errors[0]), errors])
    return np.convolve(padded, growths**2 * chances / chances.sum(), "valid")


def variety_of(extremes: np.ndarray) -> float:
    """From 0, if each channel reaches as far in every sample, to 1."""
    peaks = np.maximum(extremes, 0).astype(float)
    return min(float(peaks.std(0).sum() / (peaks.mean(0).sum() + 1e-30)), 1) if len(peaks) > 1 else 0.5


def _implied_bounds(members: list[Array]) -> tuple[float, float] | None:
    """The range of results that are all clamped on both sides."""
    bounds = [clamped_to(x) for x in members if not _repeats_another(x, members)]
    return (np.min(bounds), np.max(bounds)) if bounds and np.isfinite(bounds).all() else None
