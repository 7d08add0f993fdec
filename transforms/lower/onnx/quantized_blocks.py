"""Weights of a few bits with a scale for each block, as language models are published."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Quantization, dims
from toco_py.schema.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT64, UINT4, UINT8
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.products import matmul
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import from_the_start
from toco_py.transforms.lower.onnx.quantized import integers_of
from toco_py.transforms.lower.onnx.quantized_dynamically import has_hybrid_layers, hybrid_dense, note_hybrid_layer
from toco_py.transforms.resolve.lowering import Lowering

_LEAST_HYBRID_WEIGHTS = 1 << 16  # fewer stay exact, in float
_LEAST_HYBRID_UNITS = 4  # with fewer, the plain kernel fails or computes nonsense
_ROUNDS_ITS_INPUT = 4  # the accuracy level at which onnxruntime does so too
_MIDDLE, _HIGHEST = 8, 15  # of unsigned 4-bit integers
_LARGEST_SCALE = float(np.finfo(FLOAT16).max) / _HIGHEST


def _unpacked(packed: np.ndarray, bits: int, rows: int) -> np.ndarray:
    """A byte for each element of each row. The lowest bits come first."""
    if bits not in (2, 4, 8) or packed.dtype != UINT8:
        raise NodeError(f"TFLite cannot read its weights of {bits} bits. Quantize them to 4 or 8 bits")
    fields = [packed >> np.uint8(shift) & np.uint8(2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(rows, -1)


def _zero_points(given: Array | None, bits: int, shape: tuple[int, ...]) -> np.ndarray:
    """Floats, with the shape of the scales."""
    if given is None:
        return np.full(shape, 2 ** (bits - 1), FLOAT32)
    if given.dtype != UINT8:
        return integers_of(given).reshape(shape).astype(FLOAT32)
    rows = _unpacked(given.data, bits, int(np.prod(shape[:-1])))
    return rows[:, : shape[-1]].reshape(shape).astype(FLOAT32)


@lowers("com.microsoft.MatMulNBits")
def product_by_blocks(
    g: Lowering,
    x: Array,
    packed: Array,
    block_scales: Array,
    block_zeros: Array | None = None,
    block_indices: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    steps, scales = _unpacked(packed.data, bits, N), block_scales.data.reshape(N, -1)
    zero_points = _zero_points(block_zeros, bits, scales.shape)
    is_worthwhile = steps.size >= _LEAST_HYBRID_WEIGHTS or accuracy_level == _ROUNDS_ITS_INPUT
    is_regular = bits == 4 and not block_indices and K % block_size == 0 and block_size % 16 == 0
    has_kernel = (
        has_hybrid_layers(g) and N >= _LEAST_HYBRID_UNITS and x.rank > 1 and np.abs(scales).max() <= _LARGEST_SCALE
    )
    if is_worthwhile and is_regular and has_kernel and not g.resolver.options.quantize:
        y = _hybrid_product(g, x, steps.reshape(N, -1, block_size), scales, zero_points)
    else:
        blocks = block_indices.data[:K] if block_indices else np.arange(K) // block_size
        y = matmul(g, x, g.constant(((steps[:, :K] - zero_points[:, blocks]) * scales[:, blocks]).T))
        if steps.size >= _LEAST_HYBRID_WEIGHTS:
            g.resolver.is_quantized = True
            g.resolver.quantized_layers.add(g.node.origin)
    return with_bias(g, y, bias)


def _hybrid_product(g: Lowering, x: Array, steps: np.ndarray, scales: np.ndarray, zero_points: np.ndarray) -> Array:
    """The kernel has no zero points. What they add is a small product by the sum of each block's inputs.

    XNNPACK takes no negative scale either, so such a block is mirrored.
    """
    units, count, block_size = steps.shape
    magnitudes, is_mirrored = np.abs(scales).astype(FLOAT16), scales < 0
    zero_points = np.where(is_mirrored, _HIGHEST - zero_points, zero_points)
    signed = (steps ^ (is_mirrored[..., None] * np.uint8(_HIGHEST))).view(INT8) - np.int8(_MIDDLE)
    signed[magnitudes == 0] = 0
    weights = g.constant(signed.reshape(units, -1).view(INT4))
    weights.quantization = Quantization(np.where(magnitudes, magnitudes, 1), np.zeros(1, INT64), 0, block_size)
    note_hybrid_layer(g)
    y = hybrid_dense(g, x, weights)
    offsets = ((_MIDDLE - zero_points) * magnitudes).astype(FLOAT16)
    if not offsets.any():
        return y
    blocks = g.reshape(x, [*g.sizes(x)[:-1], count, block_size])
    return g.plus(y, g.dense(g.reduce(ops.Sum, blocks, [-1]), g.add(ops.Dequantize(), g.constant(offsets))))


@lowers("com.microsoft.GatherBlockQuantized")
def lookup_in_blocks(
    g: Lowering,
    table: Array,
    indices: Array,
    scales: Array,
    block_zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """The table stays in integers, and only the rows that are looked up are widened."""
    if table.rank != 2 or (dims.normal_axis(gather_axis, 2), dims.normal_axis(quantize_axis, 2)) != (0, 1):
        raise NodeError("TFLite looks up only the rows of a matrix with blocks along them. Leave this table in float")
    steps = _unpacked(table.data, bits, len(table.data)) if table.dtype == UINT8 else integers_of(table)
    bits = bits if table.dtype == UINT8 else 4
    middle = 2 ** (bits - 1) if table.dtype in (UINT8, UINT4) else 0
    if block_zeros is None and table.dtype != UINT8:
        zero_points = np.zeros(scales.data.shape, FLOAT32)
    else:
        zero_points = _zero_points(block_zeros, bits, scales.data.shape)
    signed = (steps - np.array(middle, steps.dtype)).view(INT8)
    stored = g.constant(signed.view(INT4) if bits <= 4 and signed.shape[1] % 2 == 0 else signed)
    stored.quantization = Quantization(np.ones(1, FLOAT32), np.zeros(1, INT64))
    places = from_the_start(g, indices, len(steps))
    rows = g.graph.add(ops.Gather(), stored, places)
    rows.quantization = stored.quantization
    blocks = np.arange(steps.shape[1], dtype=np.int32) // block_size

    def spread(per_block: np.ndarray) -> Array:
        return g.gather(g.gather(g.constant(per_block), places), blocks, -1)

    y = g.graph.add(ops.Dequantize(), rows)
    y = g.plus(y, spread(middle - zero_points)) if (zero_points != middle).any() else y
    return g.mul(y, spread(scales.data))
