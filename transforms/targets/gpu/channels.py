"""Channels are padded to a multiple of 4. A layer multiplies the padding by zero, which does not remove a NaN."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import BOOL, FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.targets.gpu.building import is_stored, shape_of
from toco_py.transforms.targets.litert.gpu_operands import CHANNEL_GROUP, FULL_RANK
from toco_py.transforms.targets.spellings import is_static

_NOT_FINITE_AT_ZERO = (ops.Log, ops.Rsqrt, ops.Pow, ops.Atan2)
_DIVISIONS = (ops.Div, ops.FloorDiv, ops.FloorMod)


def clear_padded_channels(graph: Graph) -> None:
    """Needs a sorted graph. Where the padding may not be finite, a selection clears it before channels are summed."""
    spoilt: set[Array] = set()
    for op in graph:
        if not op.outputs or not is_static(op):
            continue
        if _sums_channels(op):
            graph.anchor = op
            if not spoilt.isdisjoint(op.inputs):
                graph.set_inputs(op, [_cleared(Builder(graph), x) if x in spoilt else x for x in op.inputs])
        elif _spoils_padding(op) or _passes_padding_on(op, spoilt):
            spoilt.update(filter(_is_padded, op.outputs))
    graph.anchor = None


def _channels(x: Array) -> int:
    return shape_of(x)[-1] if x.rank > 1 else 1


def _is_padded(x: Array) -> bool:
    return x.dtype == FLOAT32 and x.rank <= FULL_RANK and _channels(x) % CHANNEL_GROUP != 0


def _spoils_padding(op: Operator) -> bool:
    if isinstance(op.kind, _DIVISIONS):
        divisor = op.inputs[1]
        is_scalar = is_stored(divisor) and divisor.size == 1
        return not is_scalar and _channels(divisor) == _channels(op.output)
    return isinstance(op.kind, _NOT_FINITE_AT_ZERO)


def _passes_padding_on(op: Operator, spoilt: set[Array]) -> bool:
    """An operator that changes the number of channels writes new padding."""
    return any(x in spoilt and _channels(x) == _channels(op.output) for x in op.inputs)


def _sums_channels(op: Operator) -> bool:
    if isinstance(op.kind, ops.Sum | ops.Mean):
        x, axes = op.inputs
        return axes.is_constant and x.rank > 1 and x.rank - 1 in ops.reduced_axes(axes, x.rank)
    return isinstance(op.kind, ops.Layer | ops.BatchMatMul)


def _cleared(g: Builder, x: Array) -> Array:
    """The condition is padded too, with false."""
    return g.where(g.constant(np.ones((*[1] * (x.rank - 1), _channels(x)), BOOL)), x, 0)
