"""Rounds a layer's weights to integers.

Each weight's rounding error can be passed on to the weights that are not rounded yet, in the measure in which their
inputs go together, so that the errors largely cancel in the layer's sums.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Operator
from toco_py.schema.dtypes import FLOAT16, FLOAT32, INT8, UINT8
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.float_weights import every_nth, part_of
from toco_py.transforms.quantize.grids import LARGEST_WEIGHT, WEIGHT_NOISE, Grid

BLOCK_SIZE = 32  # the least that XNNPACK takes
_MOST_COUPLED_CHANNELS = 768
_LEAST_4_BITS, _MOST_4_BITS = -8, 7
_WEIGHTS_AT_ONCE = 1 << 16
_RUN = 16  # columns whose errors are passed on together
_FEW_WEIGHTS = 64  # a channel with no more is worth trying several scales for
_LEAST_LARGEST_WEIGHT = 111  # in steps, at the coarsest of those scales
_PROBED_WEIGHTS, _CHANNELS_AT_ONCE = 24, 1024
_SAMPLED_VALUES = 256
_SAMPLED_CHANNELS = 64


class Rounded(NamedTuple):
    steps: np.ndarray  # int8 [outputs, taps, inputs]
    scales: np.ndarray  # [outputs], or [outputs, blocks]


def as_rows(values: np.ndarray, axis: int) -> np.ndarray:
    """Weights as [outputs, taps, inputs], where `axis` has the outputs."""
    return (
        values.reshape(len(values), -1, values.shape[-1])
        if axis == 0
        else np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1, 1)
    )


def from_rows(rows: np.ndarray, shape: tuple[int, ...], axis: int) -> np.ndarray:
    return np.moveaxis(rows.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)


def peaks_of(rows: np.ndarray, name: str) -> np.ndarray:
    flat = rows.reshape(len(rows), -1)
    peaks = np.maximum(flat.max(1), -flat.min(1))
    if not np.isfinite(peaks).all():
        raise ConversionError(f"the weights of {name!r} have NaN or infinite values. Leave it out with --keep-float")
    return np.where(peaks > 1e-30, peaks, peaks.max() or 1)


def round_to_8_bits(
    rows: np.ndarray,
    name: str,
    window: tuple[int, ...] = (),
    inputs: np.ndarray | None = None,
    compensates: bool = True,
    is_per_tensor: bool = False,
    doubt: float = 0.0,
) -> Rounded:
    """`inputs` are samples of the layer's input channels. Without them, only neighbouring taps compensate.

    `doubt` damps their moments, where they are not real ones.
    """
    peaks = peaks_of(rows, name)
    if is_per_tensor:
        peaks = np.full_like(peaks, peaks.max())
    scales = _trained_scales(rows, peaks)
    if is_per_tensor and scales is not None:
        scales = np.full_like(scales, scales.min())
    if scales is not None:
        return _nearest(rows, scales)
    scales = peaks / LARGEST_WEIGHT
    _, taps, channels = rows.shape
    if not compensates or (inputs is None and taps == 1 and channels > _FEW_WEIGHTS):
        return _nearest(rows, scales)
    if taps * channels <= _FEW_WEIGHTS and not is_per_tensor:
        scales = _best_scales(rows, peaks)
    targets = rows / scales[:, None, None]
    return Rounded(_round_in_turn(targets, window, inputs, None, -LARGEST_WEIGHT, LARGEST_WEIGHT, doubt), scales)


def _nearest(rows: np.ndarray, scales: np.ndarray) -> Rounded:
    steps = np.empty(rows.shape, INT8)
    count = max(_WEIGHTS_AT_ONCE // rows[0].size, 1)
    for start in range(0, len(rows), count):
        part = slice(start, start + count)
        steps[part] = np.rint(rows[part] / scales[part, None, None])
    return Rounded(steps, scales)


def _best_scales(rows: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Of several for each channel, the one that errs least, on each weight and on the sum of its taps."""
    largest_weights = np.arange(LARGEST_WEIGHT, _LEAST_LARGEST_WEIGHT, -0.5, dtype=FLOAT32)
    trials = peaks / largest_weights[:, None]
    units = trials[..., None, None]
    errors = (rows / units - np.rint(rows / units)) * units
    costs = np.square(errors).sum((2, 3)) + np.square(errors.sum(2)).sum(2) / 2
    return np.asarray(trials[costs.argmin(0), np.arange(len(rows))])


def round_to_4_bits(rows: np.ndarray, name: str, inputs: np.ndarray | None = None) -> Rounded:
    """Each block gets the scale, of several, that errs least. The best one often clips the largest weight."""
    peaks_of(rows, name)
    parts = [part for part in np.array_split(rows, -(-rows.size // _WEIGHTS_AT_ONCE)) if part.size]
    scales = list(map(_block_scales, parts))

    def steps(targets: np.ndarray, their_scales: np.ndarray) -> np.ndarray:
        units = np.repeat(their_scales.astype(FLOAT32), BLOCK_SIZE, 1)
        return _round_in_turn(targets, (), inputs, units, _LEAST_4_BITS, _MOST_4_BITS)

    if inputs is None:  # small parts are faster, and an embedding table is not copied whole
        return Rounded(np.concatenate(list(map(steps, parts, scales))), np.concatenate(scales))
    return Rounded(steps(rows, np.concatenate(scales)), np.concatenate(scales))


def _block_scales(rows: np.ndarray) -> np.ndarray:
    blocks = np.ascontiguousarray(rows.reshape(-1, BLOCK_SIZE).T)
    fitting = np.maximum(np.maximum(blocks.max(0) / _MOST_4_BITS, blocks.min(0) / _LEAST_4_BITS), 1e-20)
    scales, gains = [], []
    for shrink in tuning.BLOCK_SHRINKS:
        steps = np.clip(np.rint(blocks / (fitting * shrink)), _LEAST_4_BITS, _MOST_4_BITS)
        overlap = np.einsum("ij,ij->j", steps, blocks)
        scales.append(overlap / np.maximum(np.einsum("ij,ij->j", steps, steps), 1))  # the least-squares fit to these
        gains.append(overlap * scales[-1])
    best = np.take_along_axis(np.array(scales), np.argmax(gains, 0)[None], 0)
    return np.clip(best, np.finfo(FLOAT16).tiny, np.finfo(FLOAT16).max).astype(FLOAT16).reshape(len(rows), -1)  # type: ignore[no-any-return]


def _trained_scales(rows: np.ndarray, peaks: np.ndarray) -> np.ndarray | None:
    """The scales of weights that already lie on a grid, as they do after training with quantization."""
    flat = rows.reshape(len(rows), -1)
    counts = np.arange(LARGEST_WEIGHT, 0, -1, dtype=FLOAT32)[:, None, None]

    def fits(part: slice) -> np.ndarray:
        probed = flat[part, :: max(flat.shape[1] // _PROBED_WEIGHTS, 1)][:, : 2 * _PROBED_WEIGHTS]
        steps = probed / peaks[part, None] * counts
        return np.abs(steps - np.rint(steps)).max(2) < 1e-3  # type: ignore[no-any-return]

    if not fits(slice(4)).any(0).all():
        return None
    fitting = np.hstack([fits(slice(at, at + _CHANNELS_AT_ONCE)) for at in range(0, len(flat), _CHANNELS_AT_ONCE)])
    scales = peaks / counts.reshape(-1)[fitting.argmax(0)]
    steps = flat / scales[:, None]
    return scales if np.abs(steps - np.rint(steps)).max() < 1e-2 else None


def _feedback(covariance: np.ndarray) -> np.ndarray:
    """Row k says how much of each earlier column's error column k takes on."""
    root = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((root / np.diag(root)).T, FLOAT32)


@cache
def _tap_feedback(window: tuple[int, ...]) -> np.ndarray:
    places = np.array(list(np.ndindex(*window)), float).reshape(int(np.prod(window)), -1)
    return _feedback(tuning.NEIGHBOUR_CORRELATION ** np.linalg.norm(places[:, None] - places, axis=-1))


def _channel_feedback(inputs: np.ndarray, doubt: float) -> np.ndarray:
    """The fewer the samples, the less their correlations are believed."""
    count, channels = inputs.shape
    inputs = inputs / max(float(np.abs(inputs).max()), 1e-30)
    moments = inputs.T @ inputs
    power = np.diag(moments)
    damping = tuning.DAMPING + tuning.DAMPING_PER_CHANNEL_AND_ROW * channels / count
    moments[np.diag_indices(channels)] += power * damping + (tuning.DAMPING + doubt) * float(power.mean()) + 1e-12
    return _feedback(moments)


def _round_in_turn(
    rows: np.ndarray,
    window: tuple[int, ...],
    inputs: np.ndarray | None,
    units: np.ndarray | None,
    low: int,
    high: int,
    doubt: float = 0.0,
) -> np.ndarray:
    """`units` [outputs, inputs] is the size of each weight's step, if that is not 1."""
    _, taps, channels = rows.shape
    if inputs is None and (taps == 1 or not window):
        nearest = np.rint(rows if units is None else rows / units[:, None])
        return np.clip(nearest, low, high, out=nearest).astype(INT8)  # type: ignore[no-any-return, unused-ignore]
    parts = np.array_split(np.arange(channels), -(-channels // _MOST_COUPLED_CHANNELS))
    spans = [slice(part[0], part[-1] + 1) for part in parts]
    feedbacks = [] if inputs is None else [_channel_feedback(inputs[:, span], doubt) for span in spans]
    errors = np.ascontiguousarray(rows.transpose(1, 2, 0))  # weights, until they are rounded
    errors = errors.copy() if np.may_share_memory(errors, rows) else errors
    steps = np.empty(errors.shape, INT8)
    for tap in range(taps):
        target = errors[tap]
        if tap and window:
            target = target + np.tensordot(_tap_feedback(window)[tap, :tap], errors[:tap], 1)
        rounded = np.clip(np.rint(target), low, high)
        for span, feedback in zip(spans, feedbacks, strict=False):
            sizes = None if units is None else np.ascontiguousarray(units[:, span].T)
            _round_columns(target[span], feedback, sizes, rounded[span], low, high)
        steps[tap] = rounded
        errors[tap] -= rounded
    return np.ascontiguousarray(steps.transpose(2, 0, 1))


def _round_columns(
    target: np.ndarray, feedback: np.ndarray, units: np.ndarray | None, rounded: np.ndarray, low: int, high: int
) -> None:
    errors = np.empty_like(target)
    for start in range(0, len(target), _RUN):
        run = target[start : start + _RUN] + feedback[start : start + _RUN, :start] @ errors[:start]
        for column, value in enumerate(run, start):
            # BLAS would wake its threads for each of these small products, which is slow on a busy machine.
            value += np.einsum("i,ij->j", feedback[column, start:column], errors[start:column])
            steps = np.rint(value if units is None else value / units[column], out=rounded[column])
            np.maximum(np.minimum(steps, high, out=steps), low, out=steps)
            np.subtract(target[column], steps if units is None else steps * units[column], out=errors[column])


def weight_error(op: Operator, profiles: Mapping[Array, Profile]) -> Callable[[np.ndarray], float]:
    """The squared output error expected from a layer's 8-bit weights, as a function of its inputs' divisors."""
    kind = op.kind
    assert isinstance(kind, ops.Layer)
    data, result = profiles.get(op.inputs[kind.data_input]), profiles.get(op.output)
    filters = op.inputs[1]
    units = filters.base.shape[kind.channel_axis]
    if not data or not result or len(result.weights) != units:
        return lambda divisors: 0.0
    powers = np.square(data.rows[every_nth(len(data.rows), _SAMPLED_VALUES)], dtype=float).mean(0)
    is_depthwise = isinstance(kind, ops.DepthwiseConv2D)
    sampled = every_nth(units, units if is_depthwise else _SAMPLED_CHANNELS)
    rows = as_rows(part_of(filters, sampled), kind.channel_axis)
    peaks = np.abs(rows).max(1)
    shares = result.weights[sampled] * sampled.step * rows.shape[1] * WEIGHT_NOISE
    if is_depthwise:
        shares, powers = shares * np.repeat(powers, units // len(powers)), np.ones(1)
    elif len(powers) != rows.shape[2]:
        powers = np.full(rows.shape[2], powers.mean())
    return lambda divisors: float(shares @ np.square((peaks * divisors).max(1)) * (powers / divisors**2).sum())


def unsigned_grid(values: np.ndarray, least_scale: float, name: str) -> Grid:
    """One grid for all of a layer's weights: the one that they were trained on, if they lie on one."""
    peaks_of(values, name)
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scales = (high - low or 1) / np.arange(255, 0, -1)
    steps = values.reshape(-1)[:: max(values.size // _SAMPLED_VALUES, 1)] / scales[:, None]
    scale = max(float(scales[(np.abs(steps - np.rint(steps)).max(1) < 1e-3).argmax()]), least_scale)
    return Grid(UINT8, float(np.float32(scale)), round(-low / scale))
