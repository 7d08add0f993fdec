"""What integer kernels assume of their operands' scales. Most do not check, and silently compute something else."""

import math

import numpy as np

from toco_py.model import Array, Kind, Operator
from toco_py.ops.base import Builtin, Scaling
from toco_py.ops.binary import Additive, SquaredDifference
from toco_py.ops.linear import Layer
from toco_py.schema.dtypes import INT8, INT16, UINT8, DType

_BIAS_TOLERANCE = 0.02  # of the output's scale
# The bits by which these kernels shift their operands to the left.
_SUM_SHIFT, _SUM_SHIFT_16_BIT, _DIFFERENCE_SHIFT = 20, 15, 7


def fixed_scale(kind: Builtin, dtype: DType) -> tuple[float, int]:
    """The scale and zero point of a result whose range is fixed."""
    low, high = kind.fixed_range
    if dtype == INT16:
        return max(high, -low) / 32768, 0
    scale = (high - low) / 256
    return scale, np.iinfo(dtype).min + min(round(-low / scale), 255)


def finest_result_scale(kind: Kind, operand_scale: float, dtype: DType) -> float:
    """Sums and squared differences abort unless their result's scale is above this. Give the larger operand's."""
    if isinstance(kind, Additive):
        return 2 * operand_scale / (1 << (_SUM_SHIFT_16_BIT if dtype == INT16 else _SUM_SHIFT))
    if isinstance(kind, SquaredDifference) and dtype != INT16:
        return (2 * operand_scale) ** 2 / (1 << 2 * _DIFFERENCE_SHIFT)
    return 0.0


def scale_problem(op: Operator) -> str | None:
    kind = op.kind
    if not isinstance(kind, Builtin) or kind.scaling is Scaling.NONE or not op.outputs:
        return None
    result = op.output
    if not result.quantization or result.dtype not in (INT8, UINT8, INT16) or result.quantization.scale.size > 1:
        return None
    scale, zero_point = _pair(result)
    if not 0 < scale < math.inf or not np.iinfo(result.dtype).min <= zero_point <= np.iinfo(result.dtype).max:
        return f"scale {scale} and zero point {zero_point} describe no numbers"
    if result.dtype == INT16 and zero_point:
        return "a 16-bit result must have zero point 0"
    if kind.scaling is Scaling.FIXED and not _is_near((scale, zero_point), fixed_scale(kind, result.dtype)):
        return f"its result must have the scale and zero point {fixed_scale(kind, result.dtype)}"
    if kind.scaling is Scaling.SAME:
        tied = [x for x in (*op.inputs, *op.outputs) if x.dtype == result.dtype and x.quantization]
        if not all(_is_near(_pair(x), (scale, zero_point)) for x in tied):
            return "its operands and results must share one scale and zero point"
    return _layer_problem(op, kind, scale) if isinstance(kind, Layer) else None


def _layer_problem(op: Operator, kind: Layer, result_scale: float) -> str | None:
    data, filters, bias = (op.inputs[position].quantization for position in (kind.data_input, 1, -1))
    if not data or not filters:
        return "its data and weights must both be quantized"
    if op.inputs[1].dtype == INT8 and filters.zero_point.any():
        return "its int8 weights must have zero point 0"
    if filters.scale.size > 1 and (filters.axis != kind.channel_axis or op.inputs[1].dtype == UINT8):
        return f"only signed weights may have a scale for each channel, along axis {kind.channel_axis}"
    if bias and not filters.block_size and bias.scale.size in (1, filters.scale.size):
        gap = np.abs(bias.scale - data.scale * filters.scale) - 1e-6 * bias.scale
        if bias.zero_point.any() or (gap > _BIAS_TOLERANCE * result_scale).any():
            return "its bias must have zero point 0, and the product of the data's and the weights' scales"
    return None


def _pair(x: Array) -> tuple[float, int]:
    assert x.quantization
    return float(x.quantization.scale.flat[0]), int(x.quantization.zero_point.flat[0])


def _is_near(a: tuple[float, int], b: tuple[float, int]) -> bool:
    return math.isclose(a[0], b[0], rel_tol=1e-5) and a[1] == b[1]
