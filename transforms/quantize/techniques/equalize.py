"""Evens out the channels of integer activations, by moving a factor for each into the weights on either side.

Between two layers that is free. Next to an operator that stays in float, it takes one multiplication.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32, DType
from toco_py.transforms.partition import Partition
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import step_count
from toco_py.transforms.quantize.kernels import activations, is_grouped, reals
from toco_py.transforms.quantize.techniques.ranges import rounding_weights
from toco_py.transforms.quantize.techniques.rounding import weight_error
from toco_py.transforms.quantize.techniques.tails import dispersion_of, tails_of


class _Choice(NamedTuple):
    divisors: np.ndarray
    error_before: float  # squared, as it is expected without them
    error_after: float


class Equalizer:
    """`shared` weights must not change. Each group of tensors is worked out once, for all the plans that have it."""

    def __init__(
        self, model: Model, profiles: Mapping[Array, Profile], goal: Goal, shared: set[Array], caution: tuning.Caution
    ) -> None:
        self._model, self._profiles, self._goal, self._shared, self._caution = model, profiles, goal, shared, caution
        self._choices: dict[Hashable, _Choice] = {}

    def divisors(self, integer: Collection[Operator]) -> dict[Array, np.ndarray]:
        """What each channel of a tensor is divided by before it is quantized."""
        model, goal = self._model, self._goal
        sets, fixed, arrays = Partition(), list(goal.input_grids), dict[Array, None]()
        for op in (op for graph in model.graphs for op in graph if op in integer):
            arrays |= dict.fromkeys(activations(op))
            if isinstance(op.kind, ops.Layer):
                if op.inputs[1] in self._shared or op in goal.per_tensor:
                    fixed += activations(op)
                elif not reads_channels(op):
                    fixed.append(op.inputs[op.kind.data_input])
            else:
                carried = _carried(op)
                sets.join(op, *carried)
                fixed += [x for x in activations(op) if x not in carried]
        fixed += goal.integer_interface(model)
        borders = [x for x in arrays if x.producer not in integer or any(user not in integer for user in x.users)]
        fixed += [x for x in arrays if x not in self._profiles]
        if not goal.may_promote:
            fixed += borders
        blocked, bordering = set(map(sets.root, fixed)), set(map(sets.root, borders))
        groups = sets.groups(arrays)
        choices = {root: self._choice(group, integer) for root, group in groups.items() if root not in blocked}
        gain_for_a_mul = tuning.LEAST_GAIN_FOR_A_MUL * sum(choice.error_after for choice in choices.values())
        found: dict[Array, np.ndarray] = {}
        for root, (divisors, before, after) in choices.items():
            least_gain = max(tuning.EQUALIZATION_LEAST_GAIN * before, gain_for_a_mul if root in bordering else 0)
            if before - after > least_gain:
                found |= dict.fromkeys(groups[root], divisors)
        return found

    def _choice(self, group: list[Array], integer: Collection[Operator]) -> _Choice:
        readers = [op for x in group for op in x.users if op in integer and _mixes_channels(op)]
        may_change = all(_is_homogeneous(x.producer) for x in group if x.producer and x.producer in integer)
        key = (*group, *readers, may_change)
        if key not in self._choices:
            profiles = [self._profiles[x] for x in group]
            weight_errors = [weight_error(op, self._profiles) for op in readers]
            self._choices[key] = _best(profiles, weight_errors, may_change, self._goal.dtype, self._caution)
        return self._choices[key]


def _mixes_channels(op: Operator) -> bool:
    return isinstance(op.kind, ops.Layer) and not isinstance(op.kind, ops.DepthwiseConv2D)


def depth_of(x: Array) -> int:
    last = x.known_shape[-1] if x.known_shape else 0
    return last if isinstance(last, int) else 0


def reads_channels(layer: Operator) -> bool:
    if isinstance(layer.kind, ops.FullyConnected):
        return depth_of(layer.inputs[0]) == layer.inputs[1].shape[1]
    return not is_grouped(layer)


def _is_homogeneous(op: Operator) -> bool:
    return getattr(op.kind, "fused_activation_function", 0) in (ops.Activation.NONE, ops.Activation.RELU)


def _carried(op: Operator) -> list[Array]:
    """The operands and the result, if dividing those operands' channels divides the result's alike."""
    if len(op.outputs) != 1 or not depth_of(op.output) or not _is_homogeneous(op) or not reals(op.inputs):
        return []
    x, result = op.inputs[0], op.output
    indices = (
        op.inputs[1].ints()
        if len(op.inputs) > 1 and op.inputs[1].is_constant and op.inputs[1].dtype.kind == "i"
        else None
    )
    operands = [x]
    match op.kind:
        case ops.Relu() | ops.LeakyRelu() | ops.Prelu() | ops.Pool() | ops.Resize() | ops.Reshaping():
            pass
        case ops.Pad() if len(op.inputs) == 2 and indices and not any(indices[-2:]):
            pass
        case ops.Transpose() if indices and indices[-1] == len(indices) - 1:
            pass
        case ops.Mean() | ops.Sum() if indices and x.known_shape and all((at + 1) % x.rank for at in indices):
            pass
        case ops.Additive():
            operands = [each for each in op.inputs if not each.is_constant]
        case ops.Mul() if x is not op.inputs[1]:
            whole = [each for each in op.inputs if not each.is_constant and each.known_shape == result.known_shape]
            operands = whole[:1]
        case _:
            return []
    fits = operands and all(depth_of(each) == depth_of(result) and not each.is_constant for each in operands)
    return [result, *operands] if fits else []


def _likely_ends(extremes: np.ndarray, limit: float, caution: tuning.Caution) -> np.ndarray:
    """A channel whose peaks vary much needs a range well beyond them."""
    peaks, lengths = tails_of(extremes[: math.ceil(len(extremes) * caution.equalized_share)])
    return np.asarray(np.minimum(peaks + caution.peak_margin * lengths, np.maximum(peaks, limit)))


def _best(
    profiles: list[Profile],
    weight_errors: list[Callable[[np.ndarray], float]],
    may_change: bool,
    dtype: DType,
    caution: tuning.Caution,
) -> _Choice:
    """For tensors that share their divisors, and the layers that read them."""
    ends = [
        (-_likely_ends(-each.lows, -each.limits[0], caution), _likely_ends(each.highs, each.limits[1], caution))
        for each in profiles
    ]
    peaks = np.max([np.maximum(high, -low) / max(high.max(), -low.min(), 1e-30) for low, high in ends], 0)
    dispersion = max(dispersion_of(np.maximum(each.highs, -each.lows)) for each in profiles)
    typical = max(float(np.median(peaks)), float(peaks.mean()) / 4)
    peaks = peaks + caution.equalization_floor * dispersion**2 * typical + 1e-4
    powers = (0, *tuning.EQUALIZATION_POWERS) if may_change else (0,)
    candidates = np.array([(peaks / peaks.max()) ** power for power in powers], float)
    errors = tuning.COMPENSATED_SHARE * np.array([sum(error(each) for error in weight_errors) for each in candidates])
    for profile, (low, high) in zip(profiles, ends, strict=True):
        steps = ((high / candidates).max(1) - (low / candidates).min(1)) / step_count(dtype)
        errors += candidates**2 @ rounding_weights(profile) * steps**2
    best = int(errors.argmin())
    return _Choice(candidates[best].astype(FLOAT32), float(errors[0]), float(errors[best]))
