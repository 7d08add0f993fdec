"""The evenly spaced reals that an integer tensor can hold."""

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Quantization
from toco_py.model.quantized import quantized
from toco_py.ops.constraints import fixed_scale
from toco_py.schema.dtypes import INT8, INT16, DType

LARGEST_WEIGHT = 127  # in steps: weights are symmetric
ROUNDING_VARIANCE = 1 / 12  # in squared steps
WEIGHT_NOISE = ROUNDING_VARIANCE / LARGEST_WEIGHT**2  # a weight's squared error, over the square of its channel's peak
_LEAST_SPAN = 1e-20


class Grid(NamedTuple):
    dtype: DType
    scale: float
    zero_point: int

    @staticmethod
    def of(x: Array) -> "Grid":
        assert x.quantization
        return Grid(x.dtype, x.quantization.scale.item(), x.quantization.zero_point.item())

    @property
    def quantization(self) -> Quantization:
        return Quantization(np.array([self.scale], np.float32), np.array([self.zero_point], np.int64))

    @property
    def bounds(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        return (limits.min - self.zero_point) * self.scale, (limits.max - self.zero_point) * self.scale

    def stored(self, real: np.ndarray) -> np.ndarray:
        return quantized(real, np.float32(self.scale), self.zero_point, self.dtype)

    def as_dtype(self, dtype: DType) -> "Grid":
        """The same reals, as far as the other dtype can hold them."""
        if dtype.itemsize != self.dtype.itemsize:
            return covering(dtype, *self.bounds)
        return Grid(dtype, self.scale, self.zero_point + np.iinfo(dtype).min - np.iinfo(self.dtype).min)


def step_count(dtype: DType) -> int:
    return int(2 ** (8 * dtype.itemsize) - 1)


def covering(dtype: DType, low: float, high: float, is_symmetric: bool = False) -> Grid:
    """Zero is always on the grid. It is in the middle for 16 bits, as their kernels want."""
    low, high = min(float(low), 0.0), max(float(high), 0.0)
    if high - low < _LEAST_SPAN:
        high = 1.0
    limits = np.iinfo(dtype)
    if dtype == INT16 or (is_symmetric and dtype == INT8):
        return Grid(dtype, float(np.float32(max(high, -low) / limits.max)), 0)
    scale = float(np.float32((high - low) / step_count(dtype)))
    return Grid(dtype, scale, min(limits.min + round(-low / scale), limits.max))


def fixed_grid(kind: ops.Builtin, dtype: DType) -> Grid:
    return Grid(dtype, *fixed_scale(kind, dtype))


def trained_grid(kind: ops.FakeQuant, dtype: DType) -> Grid:
    low, high, _ = ops.nudged_range(kind.min, kind.max, kind.num_bits, kind.narrow_range)
    return covering(dtype, low, high)
