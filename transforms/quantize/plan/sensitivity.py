"""Finds the operators whose constants must stay in float32, because their small results matter as much as large ones.

Rounding errs by a share of the largest weight, and of the largest input where that is quantized on the fly. A
logarithm, a root or a division blows such an error up wherever the true result is small.
"""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator, costs, weights
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.match import made_by, with_scalar
from toco_py.transforms.quantize.kernels import ties

# A small result of these comes from small operands, or from ones that cancel.
_KEEP_SMALL_VALUES = (
    ops.Mover, ops.Arithmetic, ops.AddN, ops.Extremum, ops.SquaredDifference, ops.Pow, ops.SelectV2, ops.Select,
    ops.Abs, ops.Neg, ops.Square, ops.Sqrt, ops.Clamp, ops.Cast, ops.Bitcast, ops.ComplexPart, ops.Rfft2d,
)  # fmt: skip
_FEW_TERMS = 4  # a sum of more, such as a layer norm's variance, is seldom small by chance
_SAFE_OFFSET = 0.5  # a divisor with such a term, as in softsign, is kept from zero by design
_PROBED_ROWS, _SHORTEST_WAVE = 8, 16
_MOST_RESIDUAL = 0.05  # of a row's energy, that the best sinusoid leaves; trained weights leave nearly all


def sensitive_operators(model: Model) -> set[Operator]:
    operators = [op for graph in model.graphs for op in graph]
    transforms = {op for op in operators if _has_sinusoid_weights(op)}
    amplified = [x for op in operators for x in _amplified_operands(op)]
    angles = [op.inputs[0] for op in operators if isinstance(op.kind, ops.Sin | ops.Cos)]
    # An angle errs by a share of all its turns. Convolutions feed a sine only as an activation, of small angles.
    of_angles = {op for op in _makers(angles, operators, transforms) if not isinstance(op.kind, ops.Convolution)}
    return transforms | _makers(amplified, operators, transforms) | of_angles


def _amplified_operands(op: Operator) -> list[Array]:
    match op:
        case Operator(ops.Log() | ops.Sqrt() | ops.Rsqrt() | ops.Atan2(), operands):
            return operands
        case Operator(ops.Pow(), [base, exponent]) if (exponent.scalar() or 0) < 1:
            return [base]
        case Operator(ops.Div(), [_, divisor]):
            offset = (total := made_by(divisor, ops.Add)) and with_scalar(total)
            return [] if offset and offset[1] >= _SAFE_OFFSET else [divisor]
    return []


def _makers(arrays: list[Array], operators: list[Operator], transforms: set[Operator]) -> set[Operator]:
    """The operators that compute these arrays, and those before them whose small results get through."""
    if not arrays:
        return set()
    passed_in = {
        x: [reader.inputs[position] for reader, position in tie.read]
        for op in operators
        if op.kind.subgraphs
        for tie in ties(op)
        for x in tie.made
    }
    pending, seen, found = list(arrays), set[Array](), set[Operator]()
    while pending:
        x = pending.pop()
        if x in seen or x.dtype.kind not in "fc":
            continue
        seen.add(x)
        pending += passed_in.get(x, ())
        if op := x.producer:
            found.add(op)
            if op in transforms or _keeps_small_values(op):
                pending += op.inputs
    return found


def _keeps_small_values(op: Operator) -> bool:
    if isinstance(op.kind, ops.Reduction):
        return costs.element_count(op.inputs[0]) <= _FEW_TERMS * costs.element_count(op.output)
    if isinstance(op.kind, ops.Layer | ops.BatchMatMul):  # a filter bank
        return any(x.is_constant and x.rank > 1 and (weights.compact(x.data) >= 0).all() for x in op.inputs)
    return isinstance(op.kind, _KEEP_SMALL_VALUES)


def _has_sinusoid_weights(op: Operator) -> bool:
    """A Fourier or cosine transform, with or without a window. Its small coefficients are left by terms that cancel."""
    if isinstance(op.kind, ops.BatchMatMul):
        return any(_is_weight(x) and _are_sinusoids(x.base[(0,) * (x.rank - 2)]) for x in op.inputs)
    is_layer = isinstance(op.kind, ops.Layer) and op.kind.channel_axis == 0
    return is_layer and _is_weight(op.inputs[1]) and _are_sinusoids(op.inputs[1].base)


def _is_weight(x: Array) -> bool:
    return x.is_constant and x.dtype == FLOAT32 and x.base.ndim > 1 and x.base.size > 0


def _are_sinusoids(matrix: np.ndarray) -> bool:
    """In a sinusoid, the sum of each element's neighbours is one multiple of that element."""
    probed = matrix[:: max(len(matrix) // _PROBED_ROWS, 1)]
    rows = probed.reshape(len(probed), -1)[:, : 16 * _SHORTEST_WAVE].astype(float)
    weights.release(matrix)
    if rows.shape[1] < _SHORTEST_WAVE:
        return False
    middles, neighbours = rows[:, 1:-1], rows[:, :-2] + rows[:, 2:]
    energies = np.square(middles).sum(1)
    multiples = (middles * neighbours).sum(1) / np.maximum(energies, 1e-60)
    residuals = np.square(neighbours - multiples[:, None] * middles).sum(1)
    oscillates = (np.diff(np.signbit(rows)).sum(1) > 1) & (residuals < _MOST_RESIDUAL * energies)
    return bool(oscillates.mean() >= 0.5)
