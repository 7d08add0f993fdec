"""Builtins on [batch, height, width, channels] arrays that have no weights."""

from functools import reduce
from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Operator, Type, dims
from toco_py.ops.base import (
    FLOATS,
    INT8_INT16_VERSIONS,
    INT8_VERSION,
    NUMBERS,
    Builtin,
    Scaling,
    require_rank,
    sizes,
)
from toco_py.ops.layout import Mover
from toco_py.ops.reductions import extreme
from toco_py.ops.windows import Windowed
from toco_py.schema.dtypes import FLOAT32, INT8, INT16, INT32, UINT8

__all__ = [
    "AveragePool", "BatchMover", "BatchToSpace", "BlockMover", "DepthToSpace", "L2Pool", "MaxPool",
    "NonMaxSuppressionV4", "NonMaxSuppressionV5", "Pool", "Resize", "ResizeBilinear", "ResizeNearestNeighbor",
    "SpaceToBatch", "SpaceToDepth",
]  # fmt: skip


class Pool(Windowed):
    table, versions, scaling = "Pool2DOptions", INT8_INT16_VERSIONS, Scaling.SAME
    filter_height: int
    filter_width: int

    @property
    def window(self) -> tuple[int, int]:
        return self.filter_height, self.filter_width

    def infer(self, x: Array) -> Type:
        batch, *image, channels = require_rank(x, 4)
        return x.dtype, (batch, *self.output_sizes(image, self.window), channels)

    def average(self, x: np.ndarray) -> Any:
        """The border does not count."""
        total, count = (sum(part for _, part in self.taps(y, self.window)) for y in (x, np.ones_like(x[:1, ..., :1])))
        return total / count


class AveragePool(Pool):
    code = "AVERAGE_POOL_2D"

    def evaluate(self, x: np.ndarray) -> Any:
        return self.activate(self.average(x))


class L2Pool(Pool):
    code, scaling = "L2_POOL_2D", Scaling.NONE

    def evaluate(self, x: np.ndarray) -> Any:
        return self.activate(np.sqrt(self.average(np.square(x))))


class MaxPool(Pool):
    code = "MAX_POOL_2D"

    def evaluate(self, x: np.ndarray) -> Any:
        taps = self.taps(x, self.window, extreme(x.dtype, highest=False))
        return self.activate(reduce(np.maximum, (pixels for _, pixels in taps)))


class Resize(Builtin):
    scaling, int32_inputs = Scaling.SAME, frozenset({1})
    versions = {INT16: 4, INT8: 2}
    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self, x: Array, size: Array) -> Type:
        batch, _, _, channels = require_rank(x, 4)
        return x.dtype, (batch, *dims.unify(sizes(size) or dims.unknown_shape(2), dims.unknown_shape(2)), channels)

    def positions(self, size: int, new_size: int) -> Any:
        """Where each new pixel lies in the old image, in TensorFlow's float32 arithmetic."""
        ends = int(self.align_corners and new_size > 1)
        scale = np.float32(size - ends) / np.float32(new_size - ends)
        return (np.arange(new_size, dtype=FLOAT32) + np.float32(0.5 * self.half_pixel_centers)) * scale


class ResizeBilinear(Resize):
    code, table = "RESIZE_BILINEAR", "ResizeBilinearOptions"

    def evaluate(self, x: np.ndarray, size: np.ndarray) -> Any:
        for axis in (2, 1):
            at = self.positions(x.shape[axis], int(size[axis - 1])) - np.float32(0.5 * self.half_pixel_centers)
            low, high = (x.take(near(at).astype(int), axis, mode="clip") for near in (np.floor, np.ceil))
            x = low + (high - low) * (at - np.floor(at)).reshape(-1, *[1] * (3 - axis))
        return x

    def version(self, op: Operator) -> int:
        return max(super().version(op), 3 * self.half_pixel_centers)


class ResizeNearestNeighbor(Resize):
    code, table, dtypes = "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", FLOATS | {INT8, UINT8, INT16}

    def evaluate(self, x: np.ndarray, size: np.ndarray) -> Any:
        for axis in (1, 2):
            at = self.positions(x.shape[axis], int(size[axis - 1]))
            x = x.take(np.floor(at.astype(float) + 0.5 * self.align_corners).astype(int), axis, mode="clip")
        return x

    def version(self, op: Operator) -> int:
        return max(super().version(op), 3 * (self.half_pixel_centers or self.align_corners))


def _divided(dim: Dim, divisor: Dim, x: Array) -> Dim:
    if divisor == 0 or (isinstance(dim, int) and isinstance(divisor, int) and dim % divisor):
        raise NodeError(f"shape {dims.show(x.shape)} does not divide into blocks of {divisor}")
    return dim // divisor


class BlockMover(Mover):
    dtypes, versions, max_rank, is_symbolic = NUMBERS | {INT8, UINT8}, INT8_VERSION, 4, False


class SpaceToDepth(BlockMover):
    code, table, rearranges = "SPACE_TO_DEPTH", "SpaceToDepthOptions", True
    block_size: int

    def infer(self, x: Array) -> Type:
        batch, *image, channels = require_rank(x, 4)
        return x.dtype, (batch, *(_divided(dim, self.block_size, x) for dim in image), channels * self.block_size**2)

    def evaluate(self, x: np.ndarray) -> Any:
        (batch, height, width, channels), block = x.shape, self.block_size
        blocks = x.reshape(batch, height // block, block, width // block, block, channels).swapaxes(2, 3)
        return blocks.reshape(batch, height // block, width // block, channels * block**2)


class DepthToSpace(BlockMover):
    code, table, rearranges = "DEPTH_TO_SPACE", "DepthToSpaceOptions", True
    block_size: int

    def infer(self, x: Array) -> Type:
        batch, *image, channels = require_rank(x, 4)
        return x.dtype, (batch, *(dim * self.block_size for dim in image), _divided(channels, self.block_size**2, x))

    def evaluate(self, x: np.ndarray) -> Any:
        (batch, height, width, channels), block = x.shape, self.block_size
        blocks = x.reshape(batch, height, width, block, block, channels // block**2).swapaxes(2, 3)
        return blocks.reshape(batch, height * block, width * block, channels // block**2)


class BatchMover(BlockMover):
    """The kernels take one or two block axes and one axis after them."""

    int32_inputs, max_rank, versions = frozenset({1, 2}), 4, {INT16: 4, INT8: 2}

    def version(self, op: Operator) -> int:
        return max(super().version(op), 3 * (op.inputs[0].rank != 4))


class SpaceToBatch(BatchMover):
    code = "SPACE_TO_BATCH_ND"

    def infer(self, x: Array, block: Array, paddings: Array) -> Type:
        blocks, pads = _blocks_with_pairs(block, paddings)
        image = [_divided(x.shape[1 + i] + pads[2 * i] + pads[2 * i + 1], size, x) for i, size in enumerate(blocks)]
        return x.dtype, (x.shape[0] * dims.product(blocks), *image, *x.shape[1 + len(blocks) :])

    def evaluate(self, x: np.ndarray, block: np.ndarray, paddings: np.ndarray) -> Any:
        padded = np.pad(x, [(0, 0), *paddings.tolist(), *[(0, 0)] * (x.ndim - 1 - len(block))])
        return np.concatenate([padded[phase] for phase in _phases(block)])


class BatchToSpace(BatchMover):
    code = "BATCH_TO_SPACE_ND"

    def infer(self, x: Array, block: Array, crops: Array) -> Type:
        blocks, cuts = _blocks_with_pairs(block, crops)
        image = [x.shape[1 + i] * size - cuts[2 * i] - cuts[2 * i + 1] for i, size in enumerate(blocks)]
        return x.dtype, (_divided(x.shape[0], dims.product(blocks), x), *image, *x.shape[1 + len(blocks) :])

    def evaluate(self, x: np.ndarray, block: np.ndarray, crops: np.ndarray) -> Any:
        parts = np.split(x, block.prod())
        image = np.multiply(x.shape[1 : 1 + len(block)], block)
        result = np.empty((len(parts[0]), *image, *x.shape[1 + len(block) :]), x.dtype)
        for phase, part in zip(_phases(block), parts, strict=True):
            result[phase] = part
        return result[(slice(None), *(slice(a, size - b) for size, (a, b) in zip(image, crops, strict=True)))]


def _blocks_with_pairs(block: Array, pairs: Array) -> tuple[list[Dim], list[Dim]]:
    blocks, amounts = block.values(), pairs.values()
    if len(amounts) != 2 * len(blocks):
        raise NodeError(f"{len(blocks)} block axes need {2 * len(blocks)} paddings or crops, not {len(amounts)}")
    return blocks, amounts


def _phases(block: np.ndarray) -> list[tuple[slice, ...]]:
    """For each offset within a block, the index of the pixels at that offset."""
    return [
        (slice(None), *(slice(at, None, size) for at, size in zip(offset, block.tolist(), strict=True)))
        for offset in np.ndindex(*block.tolist())
    ]


class NonMaxSuppressionV4(Builtin):
    """Boxes, scores, most boxes, overlap limit, least score -> indices padded with zeros, and their count."""

    code, int32_inputs = "NON_MAX_SUPPRESSION_V4", frozenset({2})

    def infer(self, boxes: Array, scores: Array, most: Array, *thresholds: Array) -> list[Type]:
        return [(INT32, sizes(most)), (INT32, ())]


class NonMaxSuppressionV5(NonMaxSuppressionV4):
    """Also takes soft suppression's sigma, and gives the kept scores second."""

    code = "NON_MAX_SUPPRESSION_V5"

    def infer(self, boxes: Array, scores: Array, most: Array, *thresholds: Array) -> list[Type]:
        return [(INT32, sizes(most)), (FLOAT32, sizes(most)), (INT32, ())]
