"""Narrows the range of a classifier's logits, whose rounding is often the largest error of all.

Softmax ignores what is added to all logits alike. So a linear estimate of the highest ones is taken out of the last
layer's weights, and the range then needs to cover only the few units around them in which classes compete.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Model, Operator
from toco_py.schema.dtypes import FLOAT32, INT8
from toco_py.transforms.match import solely_made_by
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile, few_rows
from toco_py.transforms.quantize.grids import ROUNDING_VARIANCE, step_count
from toco_py.transforms.quantize.kernels import has_bias, has_stored_weights
from toco_py.transforms.quantize.techniques.clusters import has_compressible_weights

_LEAST_ROWS, _MOST_ROWS = 30, 256
_RIVALS = 6  # the highest logits of a row; the others count as one more
_ENDS = 12  # that are tried for each end of the range


class _Fit(NamedTuple):
    slopes: np.ndarray
    intercept: float
    residuals: np.ndarray  # of each row, had it been left out of the fit


def center_logits(model: Model, profiles: dict[Array, Profile], fixed: frozenset[Operator]) -> None:
    """Changes the float model, whose outputs stay the same, and the profiles with it. `fixed` layers are left alone."""
    for graph in model.entry_graphs:
        for op in graph:
            if isinstance(op.kind, ops.Softmax) and op.kind.beta == 1 and op.output in graph.outputs:
                layer = solely_made_by(op.inputs[0], (ops.FullyConnected, ops.Conv2D))
                may_change = layer and layer not in fixed and not has_compressible_weights(layer)
                if layer and may_change and _is_pointwise(layer, profiles):
                    _center(graph, layer, profiles)


def _is_pointwise(layer: Operator, profiles: dict[Array, Profile]) -> bool:
    """Whether each row of its input gives one of logits, by weights that are its own, and enough rows were seen."""
    x, weights = layer.inputs[:2]
    if not has_stored_weights(layer) or not weights.has_one_use or x not in profiles or layer.output not in profiles:
        return False
    count, depth = profiles[x].rows.shape
    return count >= _LEAST_ROWS and weights.base[0].size == depth == weights.base.shape[-1] and len(weights.base) > 1


def _center(graph: Graph, layer: Operator, profiles: dict[Array, Profile]) -> None:
    x, weights = layer.inputs[:2]
    features = profiles[x].all_rows()
    features = features[:: -(-len(features) // _MOST_ROWS)].astype(float)
    bias = layer.inputs[2].data if has_bias(layer) else np.zeros(len(weights.base))
    matrix = weights.data.reshape(len(bias), -1)
    logits = features @ matrix.T + bias
    ranked = -np.sort(-logits, 1)
    power = float(np.square(features).sum(1).mean())

    def noise(fit: _Fit) -> float:
        """Of a logit: a closer fit narrows the range, but needs larger weights."""
        span = tuning.LEAST_LOGIT_SPAN + tuning.LOGIT_SPAN_PER_RESIDUAL * fit.residuals.std()
        peaks = np.abs(matrix - fit.slopes).max(1)
        return float(span**2 + tuning.LOGIT_WEIGHT_NOISE * power * np.square(2 * peaks).mean())

    targets = (ranked[:, 0] + ranked[:, 1]) / 2
    if not np.isfinite(logits).all() or not features.std(0).any():
        return
    best = min(_ridge_fits(features, targets, matrix.mean(0)), key=noise)
    shifts = (targets - best.residuals)[:, None]
    low, high = _best_range(ranked - shifts, float(best.residuals.std()))
    centered_weights = graph.constant(weights.data - best.slopes.astype(FLOAT32), name=weights.name)
    graph.set_inputs(layer, [x, centered_weights, graph.constant(bias - best.intercept, FLOAT32)])
    graph.rename(layer.output, None)
    rows = np.clip(logits - shifts, low, high).astype(FLOAT32)
    lows, highs = (np.full((1, len(bias)), end, FLOAT32) for end in (low, high))
    profiles[layer.output] = profiles[layer.output]._replace(
        lows=lows, highs=highs, rows=rows, few_rows=few_rows(rows), least_peak=np.inf, limits=(low, high)
    )


def _ridge_fits(features: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> Iterator[_Fit]:
    """Regressions whose slopes are drawn more and more towards the prior ones."""
    centered = features - features.mean(0)
    rest = targets - targets.mean() - centered @ prior
    variances, basis = np.linalg.eigh(centered @ centered.T)
    for ridge in tuning.LOGIT_RIDGES:
        inverse = (basis / (variances + ridge * variances.sum())) @ basis.T
        duals = inverse @ rest
        slopes = prior + centered.T @ duals
        yield _Fit(slopes, float(targets.mean() - features.mean(0) @ slopes), duals / np.diag(inverse))


def _best_range(ranked: np.ndarray, spread: float) -> tuple[float, float]:
    """The ends that give the least squared error of the probabilities.

    New inputs may be shifted further than any sample, so the rows are also tried a little higher and lower.
    """
    counts = np.ones(min(ranked.shape[1], _RIVALS + 1))
    counts[-1] += ranked.shape[1] - len(counts)
    rows = ranked[:, : len(counts)].copy()
    rows[:, -1] = np.log(np.exp(ranked[:, len(counts) - 1 :] - rows[:, -1:]).mean(1)) + rows[:, -1]

    def probabilities(values: np.ndarray) -> np.ndarray:
        powers = np.exp(values - values[..., :1])
        return np.asarray(powers / (powers @ counts)[..., None])

    p = probabilities(rows)
    gain = np.mean((p**2 * (1 - 2 * p + (p**2 @ counts)[:, None])) @ counts) + tuning.LEAST_LOGIT_GAIN
    shifted = rows + (tuning.LOGIT_MARGIN * spread * np.array([-1, 0, 1]))[:, None, None]

    def clipping(low: float, high: float) -> float:
        return float(np.mean(np.square(probabilities(np.clip(shifted, low, high)) - p) @ counts))

    lows = -np.geomspace(2, 10 + np.log(counts[-1]) - min(shifted[..., 0].min(), 0), _ENDS)
    highs = np.geomspace(2, max(shifted.max(), 3), _ENDS)
    below, above = [clipping(low, np.inf) for low in lows], [clipping(-np.inf, high) for high in highs]
    errors = (
        np.add.outer(below, above) + gain * ROUNDING_VARIANCE * (np.add.outer(-lows, highs) / step_count(INT8)) ** 2
    )
    lower, upper = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[lower]), float(highs[upper])
