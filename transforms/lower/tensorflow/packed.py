"""Weights that TensorFlow's own tools stored as 8-bit integers."""

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.model.array import Quantization
from toco_py.schema.dtypes import FLOAT32, INT8, INT64, DType
from toco_py.transforms.compose.arithmetic import round_away
from toco_py.transforms.folding import FREE_BYTES
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("Dequantize")
def dequantize(
    g: Lowering, x: Array, low: Array, high: Array, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Array:
    if x.dtype.itemsize > 2:
        raise NodeError("it reads TensorFlow's 32-bit quantized values. Convert the float model with --quantize int8")
    first, last = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    if axis != -1:
        low, high = (g.expand(bound, *[-1] * (x.rank - 1 - axis)) for bound in (low, high))
    if mode == "SCALED":
        scale = g.maximum(g.div(low, first + narrow_range), g.div(high, last)) if first else g.div(high, last)
        zero = g.constant(0, FLOAT32)
    else:
        scale = g.div(g.sub(high, low), last - first)
        is_flat = g.equal(scale, 0)
        if mode == "MIN_FIRST":  # the range starts at a whole step
            steps = g.div(low, g.where(is_flat, 1, scale))
            low = g.where(is_flat, low, g.mul(round_away(g, steps), scale))
        zero = g.sub(low, g.mul(scale, first))  # what the integer 0 stands for
    packed = _as_quantized(g, x, scale, zero)
    real = g.add(ops.Dequantize(), packed) if packed else g.plus(g.mul(_as_float(g, x), scale), zero)
    return g.cast(real, dtype)


def _as_float(g: Lowering, x: Array) -> Array:
    return g.constant(x.data, FLOAT32) if x.is_constant else g.cast(x, FLOAT32)


def _as_quantized(g: Lowering, x: Array, scale: Array, zero: Array) -> Array | None:
    """Large weights as int8, if a zero point says exactly the same and they are not to be quantized afresh."""
    step, offset = scale.scalar(), zero.scalar()
    is_large = x.is_constant and x.dtype.itemsize == 1 and x.base.nbytes > FREE_BYTES
    if not is_large or not step or offset is None or g.resolver.options.quantize:
        return None
    shift = 128 * (x.dtype != INT8)
    zero_point = -offset / step - shift
    if abs(zero_point - round(zero_point)) > 1e-4 or not -128 <= round(zero_point) <= 127:
        return None
    packed = g.constant(x.data.astype(np.int16) - shift, INT8)
    packed.quantization = Quantization(np.array([step], FLOAT32), np.array([round(zero_point)], INT64))
    return packed
