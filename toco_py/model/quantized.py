"""Between the integers that a quantized array stores and the reals that they stand for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from toco_py.model.array import Array, Quantization
from toco_py.schema.dtypes import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def real_values(x: Array, stored: np.ndarray) -> np.ndarray:
    """The numbers that an array's stored values stand for."""
    quantization = x.quantization
    if quantization is None or stored.dtype.kind == "f":
        return stored
    stored = stored.view(stored.dtype[0]) if stored.dtype.names else stored
    scale, zero_point = quantization.scale.astype(np.float32), quantization.zero_point.astype(np.float32)
    if quantization.block_size:
        blocks = stored.reshape(scale.size, -1)
        return np.reshape((blocks - zero_point.reshape(-1, 1)) * scale.reshape(-1, 1), stored.shape)
    shape = _broadcasting_shape(quantization, stored.ndim)
    return np.asarray((stored.astype(np.float32) - zero_point.reshape(shape)) * scale.reshape(shape))


def stored_values(x: Array, real: np.ndarray) -> np.ndarray:
    """The nearest values that an array can store."""
    if x.quantization is None or x.dtype.kind == "f":
        return real
    shape = _broadcasting_shape(x.quantization, real.ndim)
    return quantized(real, x.quantization.scale.reshape(shape), x.quantization.zero_point.reshape(shape), x.dtype)


def quantized(real: np.ndarray, scale: ArrayLike, zero_point: ArrayLike, dtype: DType) -> np.ndarray:
    limits = np.iinfo(dtype)
    steps = np.rint(np.divide(real, scale)) + zero_point
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(dtype)


def _broadcasting_shape(quantization: Quantization, rank: int) -> list[int]:
    return [-1 if axis == quantization.axis else 1 for axis in range(rank)]
