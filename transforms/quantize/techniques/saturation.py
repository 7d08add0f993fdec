"""Finds the values beyond which a tensor's readers see no difference, so that no steps are spent on them.

This keeps attention masks out of ranges, and the long negative tails that activations flatten.
"""

import math
from collections.abc import Collection

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.kernels import Use, reals

Bounds = tuple[float, float]
_ALL: Bounds = (-math.inf, math.inf)
# e to the minus these is well under a step of a result between 0 and 1.
_EXTENT_FOR_8_BITS, _EXTENT_FOR_16_BITS = 7.1, 12.7


def without_saturated(
    model: Model, profiles: dict[Array, Profile], precise: Collection[Operator]
) -> tuple[dict[Array, Profile], dict[Use, np.ndarray]]:
    """The profiles clipped to what matters, and the values that masking constants take in integer operators.

    The `precise` operators have 16 bits, and the others 8.
    """
    useful: dict[Array, Bounds] = {}
    clipped, constants = dict(profiles), {}
    for graph in model.graphs:
        useful |= dict.fromkeys(graph.outputs, _ALL)
        for op in reversed(list(graph)):
            extent = _EXTENT_FOR_16_BITS if op in precise else _EXTENT_FOR_8_BITS
            for position, x in enumerate(op.inputs):
                if x.dtype != FLOAT32:
                    continue
                low, high = _needed(op, position, useful, profiles, extent)
                if not x.is_constant:
                    before = useful.get(x, (low, high))
                    useful[x] = min(low, before[0]), max(high, before[1])
                elif (mask := _mask_factor(op, position, useful, profiles)) is not None:
                    constants[op, position] = mask
                elif low > -math.inf and not isinstance(op.kind, ops.Mover) and x.data.min(initial=0) < low:
                    constants[op, position] = np.maximum(x.data, np.float32(low))
    for x, (low, high) in useful.items():
        if profile := profiles.get(x):
            if profile.low < low or profile.high > high:
                profile = _clipped(profile, low, high)
            least, most = clamped_to(x)
            clipped[x] = profile._replace(
                limits=(max(low, least, profile.limits[0]), min(high, most, profile.limits[1]))
            )
    return clipped, constants


def _clipped(profile: Profile, low: float, high: float) -> Profile:
    values = profile.lows, profile.highs, profile.rows, profile.few_rows
    lows, highs, rows, few_rows = (np.clip(each, low, high) for each in values)
    return profile._replace(lows=lows, highs=highs, rows=rows, few_rows=few_rows)


def clamped_to(x: Array) -> Bounds:
    kind = x.producer.kind if x.producer else None
    if isinstance(kind, ops.Activated):
        return ops.ACTIVATION_RANGES[kind.fused_activation_function]
    return kind.bounds if isinstance(kind, ops.Clamp) else _ALL


def _needed(
    op: Operator, position: int, useful: dict[Array, Bounds], profiles: dict[Array, Profile], extent: float
) -> Bounds:
    kind, x = op.kind, op.inputs[position]
    if isinstance(kind, ops.Measuring):
        return 0.0, 0.0
    if not op.outputs or (isinstance(kind, ops.Activated) and kind.fused_activation_function):
        return _ALL
    low, high = useful.get(op.output, _ALL)
    other = op.inputs[1 - position] if len(op.inputs) == 2 else x
    match kind:
        case ops.Softmax() if x in profiles and profiles[x].least_peak < math.inf and kind.beta > 0:
            return profiles[x].least_peak - (extent + math.log(profiles[x].rows.shape[1] + 1) / 2) / kind.beta, math.inf
        case ops.Clamp():
            return kind.bounds
        case ops.HardSwish():
            return -3.0, math.inf
        case ops.Gelu():
            return -extent / 2 - 0.5, math.inf
        case ops.Elu():
            return -extent, math.inf
        case ops.Logistic():
            return -extent, extent
        case ops.Tanh():
            return -extent / 2, extent / 2
        case ops.Mul() if other.producer and isinstance(other.producer.kind, ops.Logistic):
            return (-extent, math.inf) if other.producer.inputs[0] is x else _ALL
        case ops.Mul() if 0 < (factor := other.scalar() or 0) < math.inf:
            return low / factor, high / factor
        case ops.Add() if low > -math.inf and (other.is_constant or other in profiles):
            most = float(other.data.max(initial=-math.inf)) if other.is_constant else profiles[other].high
            return min(low - most, 0), math.inf
        case ops.MaxPool() | ops.ReduceMax() if op.output in profiles:
            return max(profiles[op.output].low, low), high
        case ops.Mover() | ops.SelectV2() | ops.Select() if len(reals(op.outputs)) == 1:
            return low, high
    return _ALL


def _mask_factor(
    op: Operator, position: int, useful: dict[Array, Bounds], profiles: dict[Array, Profile]
) -> np.ndarray | None:
    """A smaller constant for a product that turns flags into 0 and a huge negative number."""
    if not isinstance(op.kind, ops.Mul) or (low := useful.get(op.output, _ALL)[0]) == -math.inf:
        return None
    flags, factor = profiles.get(op.inputs[1 - position]), op.inputs[position].scalar()
    if flags is None or factor is None or len(raised := {flags.low, flags.high} - {0}) != 1:
        return None
    (flag,) = raised
    if flag * factor >= low or not np.isin(flags.rows, (0, flag)).all():
        return None
    return np.full(op.inputs[position].base.shape, low / flag, FLOAT32)
