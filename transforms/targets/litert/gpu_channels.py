"""Channels are padded to a multiple of 4. A layer multiplies the padding by zero, which does not remove a NaN."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator, dims
from toco_py.schema.dtypes import BOOL, FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import made_by
from toco_py.transforms.targets.litert.gpu_operands import CHANNEL_GROUP, FULL_RANK

_NOT_FINITE_AT_ZERO = (ops.Log, ops.Rsqrt, ops.Pow, ops.Atan2)
_DIVISIONS = (ops.Div, ops.FloorDiv, ops.FloorMod)
_NOT_ZERO_AT_ZERO = (ops.Logistic, ops.Exp, ops.Softmax)
_MOST_STEPS_UPSTREAM = 4


def clear_padded_channels(graph: Graph, is_cautious: bool) -> bool:
    """Where the padding may not be finite, a selection clears it before channels are summed.

    Unless it `is_cautious`, it takes padding that has been moved off zero, as by an epsilon, to be harmless.
    Needs a sorted graph. Says whether it changed it.
    """
    spoilt: set[Array] = set()
    has_changed = False
    for op in graph:
        if _spoils_padding(op) and (is_cautious or _meets_zeros(op)):
            spoilt.update(filter(_is_padded, op.outputs))
        elif spoilt.isdisjoint(op.inputs):
            continue
        elif _sums_channels(op):
            graph.anchor, has_changed = op, True
            graph.set_inputs(op, [_cleared(Builder(graph), x) if x in spoilt else x for x in op.inputs])
        elif op.outputs and _passes_padding_on(op, spoilt):
            spoilt.update(filter(_is_padded, op.outputs))
    graph.anchor = None
    return has_changed


def _channels(x: Array) -> Dim:
    shape = x.known_shape or ()
    return shape[-1] if len(shape) > 1 else 1


def _is_padded(x: Array) -> bool:
    if x.dtype != FLOAT32 or x.known_shape is None or x.rank > FULL_RANK:
        return False
    channels = _channels(x)
    return isinstance(channels, int) and channels % CHANNEL_GROUP != 0


def _spoils_padding(op: Operator) -> bool:
    if isinstance(op.kind, _DIVISIONS):
        divisor = op.inputs[1]
        stored = widening.inputs[0] if (widening := made_by(divisor, ops.Dequantize)) else divisor
        is_scalar = stored.is_constant and stored.size == 1
        broadcast_channels = (divisor.known_shape or (1,))[-1]
        return not is_scalar and _channels(op.output) in (_channels(divisor), broadcast_channels)
    return isinstance(op.kind, _NOT_FINITE_AT_ZERO)


def _meets_zeros(op: Operator) -> bool:
    """Whether the padding is zero in the operand that must not be."""
    if isinstance(op.kind, ops.Atan2) or (isinstance(op.kind, ops.Pow) and (op.inputs[1].scalar() or 0) > 0):
        return False
    operand = op.inputs[1] if isinstance(op.kind, _DIVISIONS) else op.inputs[0]
    return not _is_off_zero(operand, _MOST_STEPS_UPSTREAM)


def _is_off_zero(x: Array, steps: int) -> bool:
    op = x.producer
    if op is None or not steps:
        return False
    if isinstance(op.kind, _NOT_ZERO_AT_ZERO):
        return True
    if isinstance(op.kind, ops.Additive | ops.Maximum) and any(y.scalar() for y in op.inputs):
        return True
    return isinstance(op.kind, ops.Elementwise) and any(_is_off_zero(y, steps - 1) for y in op.inputs)


def _passes_padding_on(op: Operator, spoilt: set[Array]) -> bool:
    """An operator that changes the number of channels writes new padding."""
    return any(x in spoilt and _channels(x) == _channels(op.output) for x in op.inputs)


def _sums_channels(op: Operator) -> bool:
    if isinstance(op.kind, ops.Sum | ops.Mean):
        x, axes = op.inputs
        return (
            x.known_shape is not None
            and axes.is_constant
            and x.rank > 1
            and x.rank - 1 in ops.reduced_axes(axes, x.rank)
        )
    return isinstance(op.kind, ops.Layer | ops.BatchMatMul)


def _cleared(g: Builder, x: Array) -> Array:
    """The condition is padded too, with false."""
    shape = dims.with_wildcards((*[1] * (x.rank - 1), _channels(x)))
    return g.where(g.constant(np.ones(shape, BOOL)), x, 0)
