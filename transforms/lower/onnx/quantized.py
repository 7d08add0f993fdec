"""Ops between reals and integers.

Each is exact arithmetic by itself. A pair of them becomes a FAKE_QUANT, whose range the quantizer adopts, and integer
weights become floats that lie on their grid, where the quantizer finds their scales again.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array, Operator, dims
from toco_py.ops.constraints import fixed_scale
from toco_py.schema.dtypes import FLOAT32, INT8, PACKED_BITS, UINT8, DType, dtype_name
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import static_size, trailing_ones
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering

LARGEST_WEIGHT = 127  # some of ARM's kernels overflow on a weight of -128
_LEAST_KEPT_WEIGHTS = 1024  # fewer do not make a model a quantized one
_READ_WEIGHTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Gather"})
_MOVE_WEIGHTS = frozenset({"Transpose", "Reshape", "Unsqueeze", "Identity", "Cast"})
_ROUNDING_STEPS = (ops.Cast, ops.Maximum, ops.Minimum, ops.Add, ops.Round, ops.Div)  # the last first
# These pick among their operands' elements, so it does not matter whether those are integers or their reals.
_SELECTORS = (ops.Mover, ops.MaxPool, ops.ResizeNearestNeighbor, ops.ReduceMax, ops.ReduceMin)
_MOST_SELECTORS = 32
_NEAR_FIXED_BOUNDS = 0.1


class Grid(NamedTuple):
    """real = scale * (stored - zero_point), with one pair in all, along an axis, or for each block along it."""

    scale: Array
    zero_point: Array | None = None
    axis: int = 1
    block_size: int = 0

    def numbers(self) -> tuple[float, float] | None:
        """The scale and the zero point, if there is one constant pair."""
        scale, zero_point = self.scale.scalar(), self.zero_point.scalar() if self.zero_point else 0
        return (scale, zero_point) if scale is not None and zero_point is not None and 0 < scale < np.inf else None

    def spread(self, g: Builder, x: Array) -> tuple[Array, Array]:
        """The scale and the zero point as floats that broadcast to `x`."""
        zero_point = as_floats(g, self.zero_point) if self.zero_point else g.constant(0, FLOAT32)
        return self._spread(g, self.scale, x), self._spread(g, zero_point, x)

    def _spread(self, g: Builder, parameter: Array, x: Array) -> Array:
        if parameter.size == 1:
            return g.reshape(parameter, [])
        axis = dims.normal_axis(self.axis, x.rank)
        if not self.block_size:
            return trailing_ones(g, parameter, x.rank - 1 - axis) if parameter.rank == 1 else parameter
        blocks = np.arange(static_size(x.shape[axis], "the length of the blocked axis"), dtype=np.int32)
        blocks //= self.block_size
        return (
            g.constant(parameter.data.take(blocks, axis))
            if parameter.is_constant
            else g.gather(parameter, blocks, axis)
        )


def integers_of(x: Array) -> np.ndarray:
    """A constant's value, with 4-bit integers as bytes."""
    return x.data[dtype_name(x.dtype)] if x.dtype in PACKED_BITS else x.data


def as_floats(g: Builder, x: Array) -> Array:
    if x.is_constant:
        return g.constant(integers_of(x), FLOAT32)
    if x.dtype in PACKED_BITS:
        raise NodeError(f"TFLite cannot compute with {dtype_name(x.dtype)}. Quantize activations to 8 bits")
    return g.cast(x, FLOAT32)


def _limits(dtype: DType) -> tuple[int, int]:
    if dtype in PACKED_BITS:
        count = 2 ** PACKED_BITS[dtype]
        return (0, count - 1) if dtype_name(dtype).startswith("u") else (-count // 2, count // 2 - 1)
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        raise NodeError(f"TFLite cannot quantize to {dtype_name(dtype)}. Quantize to 8 bits")
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _with_range(g: Lowering, x: Array, grid: Grid, dtype: DType) -> Array | None:
    """`x` rounded to a grid that integer kernels can have."""
    if dtype not in (INT8, UINT8) or not (numbers := grid.numbers()):
        return None
    low, high = ((limit - numbers[1]) * numbers[0] for limit in _limits(dtype))
    g.resolver.is_quantized = True
    if (fixed := _fixed_bounds(x)) and np.allclose((low, high), fixed, rtol=0, atol=_NEAR_FIXED_BOUNDS):
        low, high = fixed  # or the result would be rounded twice
    return g.add(ops.FakeQuant(min=low, max=high), x)


def _fixed_bounds(x: Array) -> tuple[float, float] | None:
    """Of the grid that the integer kernel of its operator has."""
    if not (op := made_by(x, (ops.Logistic, ops.Tanh, ops.Softmax))):
        return None
    assert isinstance(op.kind, ops.Builtin)
    scale, zero_point = fixed_scale(op.kind, INT8)
    low, high = _limits(INT8)
    return (low - zero_point) * scale, (high - zero_point) * scale


def _ends_the_graph(g: Lowering) -> bool:
    return g.node.output.users == [g.graph.sink]


def quantized(g: Lowering, x: Array, grid: Grid, dtype: DType) -> Array:
    x, (low, high) = g.cast(x, FLOAT32), _limits(dtype)
    scale, zero_point = grid.spread(g, x)
    if x.is_constant and scale.is_constant and zero_point.is_constant:  # folding would leave large weights alone
        steps = np.clip(np.rint(x.data / scale.data) + zero_point.data, low, high)
        return g.constant(steps.astype(dtype[0]).view(dtype) if dtype in PACKED_BITS else steps.astype(dtype))
    if dtype in PACKED_BITS:
        raise NodeError(f"TFLite cannot compute with {dtype_name(dtype)}. Quantize activations to 8 bits")
    if g.resolver.is_quantized and _ends_the_graph(g):
        x = _with_range(g, x, grid, dtype) or x
    return g.cast(g.clip(g.plus(g.add(ops.Round(), g.div(x, scale)), zero_point), low, high), dtype)


def dequantized(g: Lowering, x: Array, grid: Grid, layers: list[Operator] | None = None) -> Array:
    """`layers` are the nodes that read `x` as weights; by default, this one."""
    if x.dtype.kind == "f":
        raise NodeError(f"it reads {dtype_name(x.dtype)} as integers. Check that the source model runs")
    if not x.is_constant and (reals := _Unrounding(g, grid, x.dtype).reals(x)):
        return reals
    scale, zero_point = grid.spread(g, x)
    if not (x.is_constant and scale.is_constant and zero_point.is_constant):
        y = g.mul(g.sub(as_floats(g, x), zero_point), scale)
        is_input_of_layers = x.producer is None and not x.is_constant and not _ends_the_graph(g)
        return (is_input_of_layers and _with_range(g, y, grid, x.dtype)) or y
    steps = np.array(integers_of(x), FLOAT32)
    steps -= zero_point.data
    layers = [g.node] if layers is None else layers
    if layers and x.dtype.itemsize == 1:
        g.resolver.quantized_layers.update(layer.origin for layer in layers)
        g.resolver.is_quantized |= steps.size >= _LEAST_KEPT_WEIGHTS
        if g.resolver.is_quantized and steps.min(initial=0) == -LARGEST_WEIGHT - 1:
            np.maximum(steps, -LARGEST_WEIGHT, out=steps)
    steps *= scale.data
    return g.constant(steps)


class _Unrounding:
    """Finds the reals that integers were rounded from, behind the operators that only select among them."""

    def __init__(self, g: Lowering, grid: Grid, dtype: DType) -> None:
        self.g, self.grid, self.dtype = g, grid, dtype
        self.budget = _MOST_SELECTORS if grid.numbers() and dtype in (INT8, UINT8) else 0

    def reals(self, x: Array) -> Array | None:
        self.budget -= 1
        op = x.producer
        if self.budget < 0 or op is None:
            return None
        if source := self._rounded_here(x):
            return _with_range(self.g, source, self.grid, self.dtype)
        if isinstance(op.kind, ops.Cast):  # for a kernel that does not take 8 bits
            return self.reals(op.inputs[0])
        return self._selected(op, x) if isinstance(op.kind, _SELECTORS) else None

    def _rounded_here(self, x: Array) -> Array | None:
        """The operand of `quantized`, if that had this grid."""
        if x.dtype != self.dtype:
            return None
        operands: list[float | None] = []
        for kind in _ROUNDING_STEPS:
            if not (op := made_by(x, kind)):
                return None
            x = op.inputs[0]
            operands += [other.scalar() for other in op.inputs[1:]]
        scale, zero_point = self.grid.numbers() or (0, 0)
        return x if operands == [*_limits(self.dtype), zero_point, scale] else None

    def _selected(self, op: Operator, x: Array) -> Array | None:
        assert isinstance(op.kind, ops.Builtin)
        kind, inputs = op.kind, list(op.inputs)
        if isinstance(kind, ops.DynamicUpdateSlice | ops.SpaceToBatch):
            return None
        for position in range(len(inputs)) if isinstance(kind, ops.Concatenation | ops.Pack) else [kind.data_input]:
            if (reals := self.reals(inputs[position])) is None:
                return None
            inputs[position] = reals
        if isinstance(kind, ops.Pad):
            scale, zero_point = self.grid.numbers() or (0, 0)
            if (value := inputs.pop().scalar() if len(inputs) > 2 else 0) is None:
                return None
            kind = ops.Pad() if value == zero_point else ops.PadV2()
            inputs += [] if value == zero_point else [self.g.constant((value - zero_point) * scale, FLOAT32)]
        result = self.g.add_all(kind, *inputs)[op.outputs.index(x)]
        result.known_shape = x.known_shape
        return result


def _layers_behind(op: Operator) -> list[Operator]:
    reached = list(op.output.users)
    for user in reached:
        if user.kind.name in _MOVE_WEIGHTS and len(reached) < _MOST_SELECTORS:
            reached += user.output.users
    return [user for user in reached if user.kind.name in _READ_WEIGHTS]


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear", also_reads=["saturate", "precision"])  # those are for floats
def quantize(
    g: Lowering,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    declared = decode_dtype(output_dtype) if output_dtype else UINT8
    return quantized(g, x, Grid(scale, zero_point, axis, block_size), zero_point.dtype if zero_point else declared)


@lowers("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    g: Lowering,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = dequantized(g, x, Grid(scale, zero_point, axis, block_size), _layers_behind(g.node))
    return g.cast(y, decode_dtype(output_dtype)) if output_dtype else y


@lowers("DynamicQuantizeLinear")
def quantize_by_own_range(g: Lowering, x: Array) -> list[Array]:
    """In front of a product, `quantized_dynamically` has taken it away."""
    flat, steps = g.reshape(x, [-1]), _limits(UINT8)[1]
    low = g.minimum(g.reduce(ops.ReduceMin, flat, [0]), 0)
    span = g.sub(g.maximum(g.reduce(ops.ReduceMax, flat, [0]), 0), low)
    scale = g.where(g.equal(span, 0), 1, g.div(span, steps))
    zero_point = g.cast(g.add(ops.Round(), g.clip(g.div(g.sub(0, low), scale), 0, steps)), UINT8)
    return [quantized(g, x, Grid(scale, zero_point), UINT8), scale, zero_point]
