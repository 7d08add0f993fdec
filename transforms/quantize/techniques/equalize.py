"""Evens out the channels of integer activations, by moving a factor for each into the weights on either side.

Between two layers that is free. Next to an operator that stays in float, it takes one multiplication.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.partition import Partition
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import step_count
from toco_py.transforms.quantize.kernels import activations, is_grouped, reals
from toco_py.transforms.quantize.techniques.ranges import rounding_weights
from toco_py.transforms.quantize.techniques.rounding import weight_error
from toco_py.transforms.quantize.techniques.tails import dispersion_of, tails_of


def channel_divisors(
    model: Model,
    integer: Collection[Operator],
    profiles: Mapping[Array, Profile],
    goal: Goal,
    shared: set[Array],
    caution: tuning.Caution,
) -> dict[Array, np.ndarray]:
    """What each channel of a tensor is divided by before it is quantized. `shared` weights must not change."""
    sets, fixed, arrays = Partition(), list(goal.input_grids), dict[Array, None]()
    for op in (op for graph in model.graphs for op in graph if op in integer):
        arrays |= dict.fromkeys(activations(op))
        if isinstance(op.kind, ops.Layer):
            if op.inputs[1] in shared or op in goal.per_tensor:
                fixed += activations(op)
            elif not reads_channels(op):
                fixed.append(op.inputs[op.kind.data_input])
        else:
            carried = _carried(op)
            sets.join(op, *carried)
            fixed += [x for x in activations(op) if x not in carried]
    for signature in model.signatures:
        fixed += goal.integer_interface(signature.graph)
    borders = [x for x in arrays if x.producer not in integer or any(user not in integer for user in x.users)]
    fixed += [x for x in arrays if x not in profiles]
    if not goal.may_promote:
        fixed += borders
    blocked, bordering = set(map(sets.root, fixed)), set(map(sets.root, borders))
    groups = sets.groups(arrays)
    choices = {
        root: _best(group, integer, profiles, goal, caution) for root, group in groups.items() if root not in blocked
    }
    total = sum(after for _, _, after in choices.values())
    return {
        x: divisors
        for root, (divisors, before, after) in choices.items()
        if before - after
        > max(tuning.EQUALIZATION_LEAST_GAIN * before, tuning.LEAST_GAIN_FOR_A_MUL * total * (root in bordering))
        for x in groups[root]
    }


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
    return np.asarray(np.clip(peaks + caution.peak_margin * lengths, peaks, np.maximum(peaks, limit)))


def _best(
    group: list[Array],
    integer: Collection[Operator],
    profiles: Mapping[Array, Profile],
    goal: Goal,
    caution: tuning.Caution,
) -> tuple[np.ndarray, float, float]:
    """The divisors, and the expected squared error without and with them."""
    ends = [
        (
            -_likely_ends(-profiles[x].lows, -profiles[x].limits[0], caution),
            _likely_ends(profiles[x].highs, profiles[x].limits[1], caution),
        )
        for x in group
    ]
    roundings = [rounding_weights(profiles[x]) / step_count(goal.dtype) ** 2 for x in group]
    readers = [
        weight_error(op, profiles)
        for x in group
        for op in x.users
        if op in integer and isinstance(op.kind, ops.Layer) and not isinstance(op.kind, ops.DepthwiseConv2D)
    ]

    def error(divisors: np.ndarray) -> float:
        spans = [(high / divisors).max() - (low / divisors).min() for low, high in ends]
        own = sum(weights @ divisors**2 * float(span) ** 2 for weights, span in zip(roundings, spans, strict=True))
        return float(own + tuning.COMPENSATED_SHARE * sum(reader(divisors) for reader in readers))

    peaks = np.max([np.maximum(high, -low) / max(high.max(), -low.min(), 1e-30) for low, high in ends], 0)
    dispersion = max(dispersion_of(np.maximum(profiles[x].highs, -profiles[x].lows)) for x in group)
    peaks = (
        peaks
        + caution.equalization_floor * dispersion**2 * max(float(np.median(peaks)), float(peaks.mean()) / 4)
        + 1e-4
    )
    candidates = [np.ones_like(peaks), *((peaks / peaks.max()) ** strength for strength in tuning.EQUALIZATION_POWERS)]
    errors = list(map(error, candidates))
    writers = [x.producer for x in group if x.producer and x.producer in integer]
    best = int(np.argmin(errors)) if all(map(_is_homogeneous, writers)) else 0
    return candidates[best].astype(FLOAT32), errors[0], errors[best]
