"""Ops that simulate quantization in training.

A float model computes them exactly. For an integer model each becomes a FAKE_QUANT, whose range the quantizer adopts.
"""

from typing import Any

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_MOST_FOLDED_ARRAYS = 256


def _is_weight(x: Array) -> bool:
    """Whether it will fold to a constant. Weights are a few steps from theirs, so the search is short."""
    pending = [x]
    for visits, y in enumerate(pending):
        if not y.is_constant:
            if y.producer is None or y.producer.kind.is_stateful or visits > _MOST_FOLDED_ARRAYS:
                return False
            pending += y.producer.inputs
    return True


def _marks_range(g: Lowering, x: Array, *bounds: Array) -> bool:
    return g.is_for_integers and all(x.is_constant for x in bounds) and not _is_weight(x)


def _mark(g: Lowering, x: Array, low: np.ndarray, high: np.ndarray, step: np.ndarray) -> Array:
    """The range from `low` to `high`, on a grid of 256 steps that has the trained ones if it can."""
    least, most = float(low.min()), float(high.max())
    steps = round((most - least) / float(step.max()))
    if low.size > 1 or steps < 254:
        x = g.minimum(g.maximum(x, g.constant(low, FLOAT32)), g.constant(high, FLOAT32))
    if low.size == 1 and steps < 255:
        least = most - 255 * step.item()
    return g.add(ops.FakeQuant(min=least, max=most, num_bits=16 if steps > 256 and low.size == 1 else 8), x)


def _round_half_up(g: Lowering, x: Array) -> Array:
    return g.add(ops.Floor(), g.plus(x, 0.5))


@lowers("FakeQuantWithMinMaxArgs")
def fake_quant_with_attributes(
    g: Lowering, x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Array:
    bounds = g.constant(min, FLOAT32), g.constant(max, FLOAT32)
    return fake_quant(g, x, *bounds, num_bits=num_bits, narrow_range=narrow_range)


@lowers("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(g: Lowering, x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Array:
    """Moves the range so that zero is one of its steps. A range of nothing gives zeros."""
    if low.scalar() == 0 and high.scalar() == 0:
        return g.add(ops.ZerosLike(), x)
    is_marked = _marks_range(g, x, low, high)
    has_kernel = not narrow_range and low.is_constant and high.is_constant and low.known_shape == ()
    if has_kernel and not (is_marked and num_bits < 8) and not _is_weight(x):
        return g.add(ops.FakeQuant(min=low.data.item(), max=high.data.item(), num_bits=num_bits), x)
    first, last = int(narrow_range), 2**num_bits - 1
    is_empty = g.equal(low, high)
    span = g.where(is_empty, 1, g.sub(high, low))
    step, inverse = g.div(span, last - first), g.div(last - first, span)
    zero_point = _round_half_up(g, g.minimum(g.maximum(g.sub(first, g.div(low, step)), first), last))
    low, high = (g.where(is_empty, 0, g.mul(g.sub(end, zero_point), step)) for end in (first, last))
    if is_marked and step.is_constant:
        return _mark(g, x, low.data, high.data, step.data)
    steps = g.mul(g.sub(g.minimum(g.maximum(x, low), high), low), inverse)
    return g.mul(_round_half_up(g, g.sub(steps, g.sub(zero_point, first))), step)


@lowers("QuantizeAndDequantize")
def quantize_and_dequantize_v1(
    g: Lowering, x: Array, *, signed_input: bool, num_bits: int, range_given: bool, input_min: float, input_max: float
) -> Array:
    bounds = g.constant(input_min, x.dtype), g.constant(input_max, x.dtype)
    return quantize_and_dequantize(g, x, *bounds, signed_input=signed_input, num_bits=num_bits, range_given=range_given)


@lowers("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    g: Lowering,
    x: Array,
    low: Array,
    high: Array,
    bits: Array,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Array:
    options: dict[str, Any] = {"range_given": range_given, "narrow_range": narrow_range, "axis": axis}
    return quantize_and_dequantize(g, x, low, high, signed_input=signed_input, num_bits=bits.ints()[0], **options)


@lowers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    g: Lowering,
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    """Zero stays zero: the step is the smallest with which both ends of the range fit."""
    if x.dtype != FLOAT32:
        raise NodeError("TFLite rounds only float32. Cast its operand to float32")
    if not range_given:
        others = [each for each in range(x.rank) if each != axis]
        low, high = (g.reduce(kind, x, others) for kind in (ops.ReduceMin, ops.ReduceMax))
    if axis >= 0:
        low, high = (g.reshape(end, [-1, *[1] * (x.rank - 1 - axis)]) for end in (low, high))
    first = int(narrow_range) - 2 ** (num_bits - 1) if signed_input else 0
    last = 2 ** (num_bits - signed_input) - 1
    most = float(np.finfo(FLOAT32).max)
    from_low, from_high = (
        g.where(g.add(ops.Greater(), g.mul(end, count), 0), g.div(count, end), most)
        for end, count in ((low, first), (high, last))
    )
    low_decides = g.less(from_low, from_high)
    inverse = g.minimum(from_low, from_high)
    step = g.where(low_decides, g.div(low, first or 1), g.div(high, last))
    low, high = g.where(low_decides, low, g.mul(step, first)), g.where(low_decides, g.mul(step, last), high)
    if range_given:
        if _marks_range(g, x, low, high) and step.is_constant and step.data.any():
            return _mark(g, x, low.data, high.data, step.data)
        x = g.clip(x, low, high)
    steps = g.mul(x, inverse)
    is_half_up = round_mode == "HALF_UP"
    return g.mul(_round_half_up(g, steps) if is_half_up else g.add(ops.Round(), steps), step)
