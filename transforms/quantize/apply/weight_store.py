"""Keeps each layer's rounded weights, so that trying another plan does not round them again."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator, weights
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.float_weights import float_values
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.techniques.clusters import has_compressible_weights
from toco_py.transforms.quantize.techniques.rounding import (
    BLOCK_SIZE,
    Rounded,
    as_rows,
    round_to_4_bits,
    round_to_8_bits,
)


class LayerWeights(NamedTuple):
    rounded: Rounded
    mean_error: np.ndarray | None  # the mean error that rounding adds to each output channel


class _Inputs(NamedTuple):
    """Samples of what a layer reads."""

    rows: np.ndarray | None = None
    are_patches: bool = False  # a row is a convolution's whole window, and not one pixel's channels
    are_real: bool = False


class WeightStore:
    """Rounds each layer's weights once for all the plans, and alike wherever they are shared."""

    def __init__(self, model: Model, profiles: Mapping[Array, Profile]) -> None:
        self.profiles = profiles
        self.noise_profiles: Mapping[Array, Profile] = {}  # where there are no samples
        self._rounded: dict[Hashable, tuple[Hashable, LayerWeights]] = {}
        self._mean_inputs: dict[Operator, np.ndarray] = {}
        pool, self._firsts, counts = weights.ConstantPool(), {}, dict[Array, int]()
        for x in (x for graph in model.graphs for op in graph for x in op.inputs):
            if x.is_constant and x.dtype == FLOAT32 and x.rank > 1:
                first = self._firsts[x] = pool.first_equal(x)
                counts[first] = counts.get(first, 0) + 1
        self._shared = {x for x, first in self._firsts.items() if counts[first] > 1}
        self.compressible = {op for graph in model.graphs for op in graph if has_compressible_weights(op)}
        self.fixed = self._shared | {op.inputs[1] for op in self.compressible}  # no factor may move into these

    def get(self, op: Operator, x: Array, axis: int, bits: int, plan: Plan) -> LayerWeights:
        is_own = isinstance(op.kind, ops.Layer) and x not in self._shared
        data = op.inputs[op.kind.data_input] if isinstance(op.kind, ops.Layer) and is_own else x
        divisors = plan.divisors.get(data) if op in plan.integer else plan.smoothing.get(op)
        is_per_tensor = op in plan.per_tensor
        key = (self._firsts.get(x, x), axis, bits, is_per_tensor)
        variant = (op in plan.plainly_rounded and is_own, divisors is not None and divisors.tobytes())
        if key not in self._rounded or self._rounded[key][0] != variant:
            compensates = op not in plan.plainly_rounded and op not in self.compressible
            inputs = self._inputs(op, data, compensates)
            self._rounded[key] = variant, _round(op, x, axis, bits, divisors, inputs, compensates, is_per_tensor)
        found = self._rounded[key][1]
        return found if plan.corrects_biases else found._replace(mean_error=None)

    def _inputs(self, op: Operator, data: Array, compensates: bool) -> _Inputs:
        """Without compensation, only their mean is needed."""
        profiles, are_real = self.profiles or self.noise_profiles, bool(self.profiles)
        if data not in profiles:
            return _Inputs(are_real=are_real)
        patches = profiles[op.output].patches if op.output in profiles else None
        read = patches.read if patches else profiles[data].all_rows
        if not compensates and op not in self._mean_inputs:
            self._mean_inputs[op] = read().mean(0, keepdims=True)
        return _Inputs(read() if compensates else self._mean_inputs[op], patches is not None, are_real)


def _divided(inputs: np.ndarray | None, divisors: np.ndarray) -> np.ndarray | None:
    """By a divisor for each channel, or by a rotation of each block of channels."""
    if inputs is None:
        return None
    blocks = inputs.reshape(-1, len(divisors))
    return np.reshape(blocks @ divisors if divisors.ndim > 1 else blocks / divisors, inputs.shape)


def _round(
    op: Operator, x: Array, axis: int, bits: int, divisors: Any, seen: _Inputs, compensates: bool, is_per_tensor: bool
) -> LayerWeights:
    rows, kind = as_rows(float_values(x), axis), op.kind
    shape, is_depthwise = rows.shape, isinstance(kind, ops.DepthwiseConv2D)
    window = x.base.shape[1:3] if isinstance(kind, ops.Conv2D | ops.DepthwiseConv2D) else ()
    inputs = seen.rows
    if divisors is not None:
        inputs = _divided(inputs, divisors)
        if divisors.ndim > 1:
            rows = (rows.reshape(-1, len(divisors)) @ divisors).reshape(shape)
        else:
            rows = rows * (np.repeat(divisors, len(rows) // len(divisors))[:, None, None] if is_depthwise else divisors)
    if seen.are_patches:
        rows, window = rows.reshape(len(rows), 1, -1), ()
    is_dense = isinstance(kind, ops.FullyConnected | ops.Conv2D)
    matching = inputs if is_dense and inputs is not None and inputs.shape[1] == rows.shape[2] else None
    if bits == 4:
        rounded = round_to_4_bits(rows, op.origin, matching if compensates and seen.are_real else None)
    else:
        doubt = 0.0 if seen.are_real else tuning.NOISE_DAMPING
        rounded = round_to_8_bits(rows, op.origin, window, matching, compensates, is_per_tensor, doubt)
    mean_error = None
    if inputs is not None and (is_depthwise or matching is not None):
        units = np.repeat(rounded.scales, BLOCK_SIZE, 1) if bits == 4 else rounded.scales[:, None]
        errors, means = rounded.steps.sum(1, FLOAT32) * units - rows.sum(1), inputs.mean(0)
        mean_error = errors[:, 0] * np.repeat(means, len(rows) // len(means)) if is_depthwise else errors @ means
    weights.release(x.base)
    return LayerWeights(rounded._replace(steps=rounded.steps.reshape(shape)), mean_error)
