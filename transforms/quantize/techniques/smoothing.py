"""Moves outliers from the inputs of dynamic-range layers into their weights, or the other way, by a factor a channel.

Where a dense layer is wide enough to pay for it, a rotation spreads each outlier over a block of channels instead.
Without samples, each channel's peak is estimated from the weights and biases that make it.
"""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Model, Operator, weights
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.float_weights import every_nth, part_of
from toco_py.transforms.quantize.kernels import has_bias, has_stored_weights
from toco_py.transforms.quantize.storage import has_hybrid_kernel
from toco_py.transforms.quantize.techniques.equalize import depth_of, reads_channels
from toco_py.transforms.quantize.techniques.rounding import as_rows

_SAMPLED, _SAMPLED_INPUTS = 128, 512
# A Hadamard matrix, which is its own inverse.
_ROTATION: np.ndarray = (reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5) / 32**0.5).astype(FLOAT32)
_LEAST_UNITS_TO_ROTATE = 1024


def smoothings(
    model: Model, storage: Mapping[Operator, str], profiles: Mapping[Array, Profile], shared: set[Array]
) -> dict[Operator, np.ndarray]:
    """For each layer that gains from it, a divisor for each channel of its input, or a rotation for each block."""
    dense: dict[Array, list[Operator]] = {}
    convolutions: dict[Array, list[Operator]] = {}
    for op, mode in storage.items():
        if mode == "dynamic" and has_hybrid_kernel(op) and reads_channels(op) and op.inputs[1] not in shared:
            readers = dense if isinstance(op.kind, ops.FullyConnected) else convolutions
            readers.setdefault(op.inputs[0], []).append(op)
    estimates: dict[Array, np.ndarray] = {}
    if convolutions and not profiles:
        estimates = {x: peak for graph in model.graphs for x, peak in _estimated_peaks(graph).items()}
    choices = [(layers, _for_dense_layers(x, layers, profiles.get(x))) for x, layers in dense.items()]
    for x, layers in convolutions.items():
        choices.append((layers, _for_convolutions(layers, profiles.get(x), estimates.get(x))))
    return {op: smoothing for layers, smoothing in choices if smoothing is not None for op in layers}


def _for_dense_layers(x: Array, layers: list[Operator], profile: Profile | None) -> np.ndarray | None:
    """They quantize each row of their input on its own."""
    evening = _evening_columns(layers)
    if evening is not None and _can_afford_rotation(x, layers):
        return _ROTATION
    if profile is None:
        return _normalized(evening)
    rows = _sampled_rows(profile)
    return _normalized(_best(np.abs(rows), np.square(rows).mean(0), layers, tuning.SMOOTHING_GAIN))


def _for_convolutions(
    layers: list[Operator], profile: Profile | None, estimate: np.ndarray | None
) -> np.ndarray | None:
    """They quantize each image on its own. `estimate` has each channel's peak."""
    if profile:
        peaks, powers = np.maximum(profile.highs, -profile.lows), np.square(_sampled_rows(profile)).mean(0)
        return _normalized(_best(peaks, powers, layers, tuning.SMOOTHING_GAIN))
    if estimate is None:
        return None
    peak = estimate.astype(float) + tuning.SMOOTHING_FLOOR * float(estimate.mean())
    if not _is_borne_out(peak, layers):
        return None
    return _normalized(_best(peak[None], np.square(peak / tuning.PEAK_TO_RMS), layers, tuning.ESTIMATED_SMOOTHING_GAIN))


def _sampled_rows(profile: Profile) -> np.ndarray:
    return profile.rows[every_nth(len(profile.rows), _SAMPLED)].astype(float)


def _normalized(divisors: np.ndarray | None) -> np.ndarray | None:
    if divisors is None or not np.isfinite(divisors).all() or not divisors.all():
        return None
    return np.asarray(divisors / np.median(divisors), FLOAT32)


def _can_afford_rotation(x: Array, layers: list[Operator]) -> bool:
    return depth_of(x) % len(_ROTATION) == 0 and _unit_count(layers) >= _LEAST_UNITS_TO_ROTATE


def _unit_count(layers: list[Operator]) -> int:
    return sum(len(op.inputs[1].base) for op in layers)


def _sampled_units(layer: Operator) -> np.ndarray:
    filters = layer.inputs[1]
    return part_of(filters, every_nth(len(filters.base), _SAMPLED))


def _column_energies(x: Array) -> np.ndarray:
    matrix = part_of(x, slice(None)) if x.factors else x.base
    energies = np.einsum("ij,ij->j", matrix, matrix)
    weights.release(x.base)
    return np.asarray(energies)


def _evening_columns(layers: list[Operator]) -> np.ndarray | None:
    """Training leaves small weights on large inputs. They tell outliers better than the gains before them do."""
    columns = np.sqrt(sum(_column_energies(op.inputs[1]) for op in layers))
    columns = np.maximum(columns / np.median(columns), tuning.SMOOTHING_FLOOR)
    by_chance = 3 / np.sqrt(_unit_count(layers))
    return columns**-0.5 if np.abs(np.log(columns)).max() > tuning.UNEVEN_COLUMNS + by_chance else None


def _is_borne_out(peak: np.ndarray, layers: list[Operator]) -> bool:
    """A channel that ReLU silences may be estimated large. Truly large ones have learnt small weights."""
    columns = sum(np.square(_sampled_units(op)).sum((0, 1, 2)) for op in layers)
    return len(peak) > 2 and bool(
        np.corrcoef(np.log(peak), np.log(columns + tuning.SMOOTHING_FLOOR**2 * float(np.mean(columns))))[0, 1]
        < tuning.OUTLIER_CORRELATION
    )


def _best(peaks: np.ndarray, powers: np.ndarray, layers: list[Operator], gain: float) -> np.ndarray | None:
    """`peaks` has a row for each part of the input that gets a scale; `powers` has each channel's mean square."""
    sizes = np.concatenate([np.abs(as_rows(_sampled_units(op), 0)).max(1) for op in layers]).astype(float)
    sizes /= np.sqrt(np.square(sizes) @ powers)[:, None] + 1e-30
    columns = np.sqrt(np.square(sizes).mean(0))

    def error(divisors: np.ndarray) -> float:
        from_inputs = np.square((peaks / divisors).max(1)).mean() * np.square(columns * divisors).sum()
        from_weights = np.square((sizes * divisors).max(1)).mean() * (powers / divisors**2).sum()
        return float(from_inputs + from_weights)

    peak, width = (each + tuning.SMOOTHING_FLOOR * float(each.mean()) for each in (peaks.mean(0), columns))
    best: np.ndarray = min((peak**a / width**b for a, b in tuning.SMOOTHING_POWERS), key=error)
    return best if error(best) < gain * error(np.ones_like(best)) else None


def _estimated_peaks(graph: Graph) -> dict[Array, np.ndarray]:
    """Takes each layer's inputs, and whatever else is not known, to be of about unit size."""
    estimates: dict[Array, np.ndarray] = {}
    for op in graph:
        if len(op.outputs) != 1 or op.output.dtype != FLOAT32 or not (depth := depth_of(op.output)):
            continue
        x, kind = op.output, op.kind
        known = [estimates[each] for each in op.inputs if each in estimates and depth_of(each) == depth]
        constants = [
            each.data.reshape(-1)
            for each in op.inputs
            if each.is_constant and each.base.size == depth_of(each) == depth
        ]
        if isinstance(kind, ops.Layer) and has_stored_weights(op):
            filters = op.inputs[1]
            inputs = slice(None) if kind.channel_axis else every_nth(filters.base.shape[-1], _SAMPLED_INPUTS)
            rows = as_rows(part_of(filters, (..., inputs)), kind.channel_axis)
            spread = tuning.PEAK_TO_RMS * (np.sqrt(np.einsum("ijk,ijk->i", rows, rows)) + np.abs(rows.sum((1, 2))))
            bias = op.inputs[-1].data if has_bias(op) else 0
            estimates[x] = spread + (np.maximum(bias, 0) if kind.fused_activation_function else np.abs(bias))
            if kind.fused_activation_function == ops.Activation.RELU6:
                estimates[x] = np.minimum(estimates[x], 6)
        elif isinstance(kind, ops.Mul) and constants:
            estimates[x] = (known[0] if known else tuning.PEAK_TO_RMS) * np.abs(constants[0])
        elif isinstance(kind, ops.Add) and known and len(known) + len(constants) == 2:
            estimates[x] = known[0] + np.abs(constants[0]) if constants else np.hypot(*known)
        elif known and isinstance(kind, ops.Pool | ops.Pad | ops.Reshaping | ops.Relu | ops.Gelu | ops.LeakyRelu):
            estimates[x] = known[0]
    return estimates
