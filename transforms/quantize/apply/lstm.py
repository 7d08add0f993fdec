"""The integer form of the fused LSTM: one scale for each matrix, and a cell state of 16 bits."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from toco_py.model import Array, Graph, Operator, Quantization
from toco_py.ops import fused_lstm
from toco_py.ops.fused_lstm import FusedLstm, LstmOperands
from toco_py.schema.dtypes import INT16, INT32, INT64
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.grids import Grid
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.techniques.rounding import round_to_8_bits

# The cell's range is a power of two. Below the least, older releases of Micro shift the state itself at each step.
_LEAST_CELL_RANGE, _LARGEST_CELL_RANGE = 8, 64
_CELL_MARGIN = 2  # calibration sees only the last step's state
_LARGEST_BIAS = 2.0**30


def integer_lstm(
    graph: Graph, op: Operator, x: Array, plan: Plan, profiles: Mapping[Array, Profile]
) -> tuple[FusedLstm, list[Array]]:
    """The kind and the operands, given the quantized input."""
    assert x.quantization
    old, options, grid = LstmOperands.of(op), op.kind.options(), plan.grids[op.output]
    input_scale = x.quantization.scale.item()

    def rounded(matrix: Array, data: Array, least_scale: float = 0) -> tuple[Array, np.ndarray]:
        """With the mean error that it adds to each sum."""
        rows = profiles[data].all_rows() if data in profiles else None
        compensates = op not in plan.plainly_rounded
        steps, scales = round_to_8_bits(matrix.data[:, None], op.origin, (), rows, compensates, is_per_tensor=True)
        scale = max(float(scales[0]), least_scale)
        stored = np.rint(steps[:, 0] * (scales[0] / scale)).astype(steps.dtype)
        drift = np.zeros(len(stored))
        if rows is not None and plan.corrects_biases:
            drift = (stored * scale - matrix.data) @ rows.mean(0)
        return _constant(graph, stored, scale), drift

    input_weights, recurrent_weights, biases = [], [], []
    for of_input, of_state, bias in zip(old.input_weights, old.recurrent_weights, old.biases, strict=True):
        weights, drift = rounded(of_input, old.x, float(np.abs(bias.data).max()) / _LARGEST_BIAS / input_scale)
        recurrent, recurrent_drift = rounded(of_state, op.output)
        assert weights.quantization
        scale = input_scale * weights.quantization.scale.item()
        steps = np.rint((bias.data - drift - recurrent_drift) / scale)
        input_weights.append(weights)
        recurrent_weights.append(recurrent)
        biases.append(_constant(graph, steps.astype(INT64 if grid.dtype == INT16 else INT32), scale))

    cell_range = _cell_range(profiles.get(old.cell))
    cell_grid = Grid(INT16, cell_range / -np.iinfo(INT16).min, 0)
    hidden, cell = (
        fused_lstm.cleared_state(graph, old.cell.shape, op.origin, each.dtype, each.quantization)
        for each in (grid, cell_grid)
    )
    new = LstmOperands(x, input_weights, recurrent_weights, biases, hidden, cell)
    clip = min(options["cell_clip"] or cell_range, cell_range)  # CMSIS-NN takes 0, which means none, for a bound
    return fused_lstm.lstm_kind(graph, new, options["time_major"], clip), new.in_order(graph)


def _cell_range(profile: Profile | None) -> float:
    peak = _CELL_MARGIN * max(-profile.low, profile.high) if profile else _LARGEST_CELL_RANGE
    return 2.0 ** math.ceil(math.log2(np.clip(peak, _LEAST_CELL_RANGE, _LARGEST_CELL_RANGE)))


def _constant(graph: Graph, stored: np.ndarray, scale: float) -> Array:
    x = graph.constant(stored)
    x.quantization = Quantization(np.array([scale], np.float32), np.zeros(1, np.int64))
    return x
