"""Keeps each layer's rounded weights, so that trying another plan does not round them again."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator, weights
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.techniques.rounding import (
    BLOCK_SIZE,
    Rounded,
    as_rows,
    float_values,
    round_to_4_bits,
    round_to_8_bits,
)


class LayerWeights(NamedTuple):
    rounded: Rounded
    mean_error: np.ndarray | None  # the mean error that rounding adds to each output channel


class WeightStore:
    """Rounds each layer's weights once for all the plans, and alike wherever they are shared."""

    def __init__(self, model: Model, profiles: Mapping[Array, Profile]) -> None:
        self.profiles = profiles
        self._rounded: dict[Hashable, tuple[Hashable, LayerWeights]] = {}
        pool, self._firsts, counts = weights.ConstantPool(), {}, dict[Array, int]()
        for x in (x for graph in model.graphs for op in graph for x in op.inputs):
            if x.is_constant and x.dtype == FLOAT32 and x.rank > 1:
                first = self._firsts[x] = pool.first_equal(x)
                counts[first] = counts.get(first, 0) + 1
        self.shared = {x for x, first in self._firsts.items() if counts[first] > 1}

    def get(self, op: Operator, x: Array, axis: int, bits: int, plan: Plan) -> LayerWeights:
        is_own = isinstance(op.kind, ops.Layer) and x not in self.shared
        data = op.inputs[op.kind.data_input] if isinstance(op.kind, ops.Layer) and is_own else x
        divisors = plan.divisors.get(data) if op in plan.integer else plan.smoothing.get(op)
        key, variant = (
            (self._firsts.get(x, x), axis, bits, op in plan.per_tensor),
            (op in plan.plainly_rounded and is_own, divisors is not None and divisors.tobytes()),
        )
        if self._rounded.get(key, (None,))[0] != variant:
            profile = self.profiles.get(data)
            self._rounded[key] = variant, _round(op, x, axis, bits, divisors, profile, plan)
        found = self._rounded[key][1]
        return found if plan.corrects_biases else found._replace(mean_error=None)


def _round(
    op: Operator, x: Array, axis: int, bits: int, divisors: Any, profile: Profile | None, plan: Plan
) -> LayerWeights:
    rows, kind = as_rows(float_values(x), axis), op.kind
    is_depthwise = isinstance(kind, ops.DepthwiseConv2D)
    inputs = None if profile is None else profile.rows
    if divisors is not None and divisors.ndim > 1:
        rows = (rows.reshape(-1, len(divisors)) @ divisors).reshape(rows.shape)
        inputs = None if inputs is None else (inputs.reshape(-1, len(divisors)) @ divisors).reshape(inputs.shape)
    elif divisors is not None:
        inputs = None if inputs is None else inputs / divisors
        rows = rows * (np.repeat(divisors, len(rows) // len(divisors))[:, None, None] if is_depthwise else divisors)
    is_dense = isinstance(kind, ops.FullyConnected | ops.Conv2D) and inputs is not None
    matching = inputs if is_dense and inputs is not None and inputs.shape[1] == rows.shape[2] else None
    if bits == 4:
        rounded = round_to_4_bits(rows, op.origin, None if op in plan.plainly_rounded else matching)
    else:
        window = x.base.shape[1:3] if isinstance(kind, ops.Conv2D | ops.DepthwiseConv2D) else ()
        rounded = round_to_8_bits(
            rows, op.origin, window, matching, op not in plan.plainly_rounded, op in plan.per_tensor
        )
    mean_error = None
    if inputs is not None and (is_depthwise or matching is not None):
        units = np.repeat(rounded.scales, BLOCK_SIZE, 1) if bits == 4 else rounded.scales[:, None]
        errors, means = rounded.steps.sum(1, FLOAT32) * units - rows.sum(1), inputs.mean(0)
        mean_error = errors[:, 0] * np.repeat(means, len(rows) // len(means)) if is_depthwise else errors @ means
    weights.release(x.base)
    return LayerWeights(rounded, mean_error)
