"""Chooses the grid of each activation: the one that is forced on it, or else the one that errs least."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32, INT16, UINT8, DType
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import Grid, covering, fixed_grid, step_count, trained_grid
from toco_py.transforms.quantize.kernels import Partition, Use, activations, reals, ties
from toco_py.transforms.quantize.profiles import Profile

_FRACTIONS = np.geomspace(1 / 8, 1, 37)  # of an extreme, at which a range may end
# Clipping errs one way and in neighbouring elements at once, so it harms more than noise of its size.
_CLIPPING_HARM = 8.0
_ROW_ELEMENTS = 1 << 15
_HEADROOM_16_BITS = 2.0  # there are steps to spare for what calibration did not see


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
            # Padding and the like bring constants, which a pinned grid may not hold.
            is_forced = len(made) == 1 or len(operands) == 1
            if is_forced and pins and pins[0] and pins[0].dtype == goal.dtype and pins.count(pins[0]) == len(pins):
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
    lows, highs, rows = (each / divisors for each in (profile.lows, profile.highs, rows))
    return profile._replace(lows=lows, highs=highs, rows=rows, weights=profile.weights * divisors**2)


def rounding_weights(profile: Profile) -> np.ndarray:
    """Each channel's squared output error, for each squared step. Zeros are exact."""
    rows = profile.rows[:: max(profile.rows.size // _ROW_ELEMENTS, 1)]
    return np.asarray(profile.weights * (np.count_nonzero(rows, 0) + 1) / (len(rows) + 1) / 12)


def choose_grid(
    family: Family, profiles: Mapping[Array, Profile], divisors: Mapping[Array, np.ndarray], goal: Goal, clips: bool
) -> tuple[Grid | None, float]:
    """The grid, if any is known, and the squared relative output error that it is expected to cause."""
    seen = {x: scaled(profiles[x], divisors.get(x)) for x in family.members if x in profiles}
    # Members that merely repeat another's values are rounded only once.
    sources = [each for x, each in seen.items() if not _repeats_another(x, seen)]
    rounding = float(sum(rounding_weights(each).sum() for each in sources))
    if family.pinned:
        return family.pinned, 0.0 if family.is_trained else rounding * family.pinned.scale**2
    if not seen:
        bounds = _implied_bounds(family.members) or goal.default_range
        return bounds and covering(goal.dtype, *bounds), 0.0
    low, high = min(0, *(each.low for each in seen.values())), max(0, *(each.high for each in seen.values()))
    if goal.dtype == INT16:
        low, high = low * _HEADROOM_16_BITS, high * _HEADROOM_16_BITS
    elif clips and rounding:
        below = sum(_clipping(-each.lows, -each.rows, each, -low) for each in sources)
        above = sum(_clipping(each.highs, each.rows, each, high) for each in sources)
        steps = (high * _FRACTIONS - low * _FRACTIONS[:, None]) / step_count(goal.dtype)
        errors = rounding * steps**2 + _CLIPPING_HARM * np.add.outer(below, above)
        lower, upper = np.unravel_index(errors.argmin(), errors.shape)
        return covering(goal.dtype, low * _FRACTIONS[lower], high * _FRACTIONS[upper]), float(errors.min())
    grid = covering(goal.dtype, low, high)
    return grid, rounding * grid.scale**2 if low < high else 0.0


def _repeats_another(x: Array, seen: Collection[Array]) -> bool:
    op = x.producer
    if op is None or getattr(op.kind, "scaling", None) is not ops.Scaling.SAME:
        return False
    return all(each in seen for each in op.inputs if each.dtype == FLOAT32)


def _clipping(extremes: np.ndarray, rows: np.ndarray, profile: Profile, limit: float) -> np.ndarray:
    """The squared output error from ending the range at each fraction of `limit`.

    The rows speak for the bulk of the values, and the extremes for the tail that so few rows miss.
    """
    ends, errors = limit * _FRACTIONS, np.zeros(len(_FRACTIONS))
    for values, share in ((extremes, 1 / (profile.visits * profile.row_count)), (rows, 1 / len(rows))):
        at, channels = np.nonzero(values > ends[0])
        beyond, weights = values[at, channels].astype(float), profile.weights[channels] * share
        bins = np.searchsorted(ends, beyond) - 1
        count, total, squares = (
            np.bincount(np.maximum(bins, 0), weights * beyond**power, len(ends))[::-1].cumsum()[::-1]
            for power in range(3)
        )
        errors += np.maximum(squares - 2 * ends * total + ends**2 * count, 0)
    return errors


def _implied_bounds(members: list[Array]) -> tuple[float, float] | None:
    """The range of results that are all clamped on both sides."""
    bounds = []
    for x in members:
        kind = x.producer and x.producer.kind
        if isinstance(kind, ops.Clamp):
            bounds.append(kind.bounds)
        elif isinstance(kind, ops.Activated) and kind.fused_activation_function:
            bounds.append(ops.ACTIVATION_RANGES[kind.fused_activation_function])
        elif not _repeats_another(x, members):
            return None
    return (np.min(bounds), np.max(bounds)) if bounds and np.isfinite(bounds).all() else None
