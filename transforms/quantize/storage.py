"""Stores the weights of operators that compute in float in fewer bits."""

from collections.abc import Callable

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator, Quantization, weights
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import FLOAT16, FLOAT32, INT4
from toco_py.transforms.builder import Builder
from toco_py.transforms.quantize.float_weights import float_values
from toco_py.transforms.quantize.kernels import has_stored_weights, is_grouped
from toco_py.transforms.quantize.techniques.rounding import BLOCK_SIZE, Rounded, from_rows

LEAST_ELEMENTS = 1024  # smaller weights save next to nothing
_LEAST_FLOAT16_ELEMENTS = 64  # below this, the operator that widens them takes more than they save
_LEAST_HALF, _LARGEST_HALF = float(np.finfo(FLOAT16).tiny), float(np.finfo(FLOAT16).max)
_LEAST_TABLE_WIDTH = 8
_LEAST_4_BIT_UNITS = 4  # with fewer, the plain kernel fails or computes nonsense


def shrinkable(op: Operator, mode: str) -> dict[int, int]:
    """The positions of the operands that are worth storing small, each with its axis of output channels."""
    kind = op.kind
    is_recurrent = isinstance(kind, Opaque) and kind.code.endswith(("LSTM", "RNN", "SVDF"))
    if mode == "float16":
        least = _LEAST_FLOAT16_ELEMENTS
        is_open = is_recurrent or not isinstance(kind, Opaque | ops.Custom)
        axes = dict.fromkeys(range(len(op.inputs)), 0) if is_open else {}
    else:
        least, axes = LEAST_ELEMENTS, {}
        if isinstance(kind, ops.Layer) and has_stored_weights(op):
            axes = {1: kind.channel_axis}
        elif isinstance(kind, ops.BatchMatMul):
            axes = {0: op.inputs[0].rank - 2 + kind.adj_x, 1: op.inputs[1].rank - 1 - kind.adj_y}
        elif is_table_lookup(op):
            axes = {kind.data_input: 0}  # type: ignore[attr-defined]
        elif is_recurrent:
            axes = {position: 0 for position, x in enumerate(op.inputs) if len(x.known_shape or ()) == 2}
    return {
        position: axis
        for position, axis in axes.items()
        if (x := op.inputs[position]).is_constant
        and x.dtype == FLOAT32
        and not x.file_fields
        and weights.compact(x.base).size >= least
    }


def is_table_lookup(op: Operator) -> bool:
    kind = op.kind
    if not isinstance(kind, ops.Gather | ops.EmbeddingLookup) or (isinstance(kind, ops.Gather) and kind.axis):
        return False
    table = op.inputs[kind.data_input]
    return table.is_constant and table.rank == 2 and table.base.shape[1] >= _LEAST_TABLE_WIDTH


def takes_4_bits(op: Operator, x: Array) -> bool:
    is_dense = isinstance(op.kind, ops.FullyConnected) and len(x.base) >= _LEAST_4_BIT_UNITS
    is_possible = is_dense or (is_table_lookup(op) and op.output.known_shape is not None)
    return is_possible and x.base.shape[-1] % BLOCK_SIZE == 0


def has_hybrid_kernel(op: Operator) -> bool:
    """Whether a fast kernel quantizes its input on the fly. Other weights are widened once, when the model loads."""
    return isinstance(op.kind, ops.FullyConnected | ops.Conv2D) and not is_grouped(op)


def half_precision_operands(g: Builder, op: Operator, widened: dict[Array, Array]) -> dict[int, Array]:
    """The operands that can be float16, by position. `widened` keeps each constant's form for its other readers."""
    values = {position: float_values(op.inputs[position]) for position in shrinkable(op, "float16")}
    values = {position: each for position, each in values.items() if _fits_half_precision(op, each)}
    if isinstance(op.kind, ops.Layer) and 1 not in values:  # XNNPACK of 2.19 takes no float16 bias alone
        return {}
    if isinstance(op.kind, ops.Conv2D | ops.DepthwiseConv2D) and has_stored_weights(op):
        values[2] = op.inputs[2].data  # and reads a convolution's bias in the dtype of its filters
        if not float(np.abs(values[2]).max(initial=0)) <= _LARGEST_HALF:
            return {}
    for position, each in values.items():
        if (x := op.inputs[position]) not in widened:
            widened[x] = g.graph.add(ops.Dequantize(), g.graph.constant(each.astype(FLOAT16), name=x.name))
            weights.release(x.base)
    return {position: widened[op.inputs[position]] for position in values}


def _fits_half_precision(op: Operator, values: np.ndarray) -> bool:
    """Masks and epsilons do not. Each factor or divisor counts by itself, however small it is beside the others."""
    if isinstance(op.kind, ops.Mul | ops.Div | ops.Pow) and (np.abs(values[values != 0]) < _LEAST_HALF / 16).any():
        return False
    return _LEAST_HALF * 16 <= float(max(values.max(), -values.min())) <= _LARGEST_HALF


def integer_constant(g: Builder, x: Array, rounded: Rounded, axis: int) -> Array:
    steps = from_rows(rounded.steps, x.base.shape, axis)
    is_blockwise = rounded.scales.ndim > 1
    result = g.graph.constant(steps.view(INT4) if is_blockwise else steps, name=x.name)
    zeros = np.zeros(1 if is_blockwise else len(rounded.scales), np.int64)
    scaled_axis = axis if rounded.scales.size > 1 else 0
    result.quantization = Quantization(rounded.scales, zeros, scaled_axis, BLOCK_SIZE if is_blockwise else 0)
    return result


def table_lookup(g: Builder, table: Array, rounded: Rounded) -> Callable[[Array], Array]:
    """Looks up integers and scales, and multiplies them. That takes a third of the bytes of per-row parameters."""
    count, width = table.base.shape
    is_blockwise = rounded.scales.ndim > 1
    steps = rounded.steps.reshape(count, -1, BLOCK_SIZE).view(INT4) if is_blockwise else rounded.steps[:, 0]
    integers = g.graph.constant(steps, name=table.name)
    integers.quantization = Quantization(np.ones(1, FLOAT32), np.zeros(1, np.int64))
    scales = g.constant(rounded.scales[..., None])
    scales = g.graph.add(ops.Dequantize(), scales) if is_blockwise else scales

    def lookup(indices: Array) -> Array:
        rows = g.graph.add(ops.Gather(), integers, indices)
        rows.quantization = integers.quantization
        result = g.mul(g.graph.add(ops.Dequantize(), rows), g.gather(scales, indices))
        return g.reshape(result, [*g.sizes(indices), width]) if is_blockwise else result

    return lookup
