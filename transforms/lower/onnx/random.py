"""Random numbers. They have the distributions that ONNX names, but not onnxruntime's sequences."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

from toco_py import ops
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, DType
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import widened
from toco_py.transforms.resolve.lowering import Lowering


def _seeds(seed: float | None) -> dict[str, int]:
    """Zeros leave the choice to the runtime."""
    return {} if seed is None else {"seed": zlib.crc32(repr(seed).encode()) >> 1, "seed2": 1}


def _result_dtype(like: Array | None, code: int | None) -> DType:
    if code is not None:
        return decode_dtype(code)
    return like.dtype if like else FLOAT32


@lowers("RandomNormal", "RandomNormalLike")
def normal(
    g: Lowering,
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Array:
    x = g.add(ops.RandomStandardNormal(**_seeds(seed)), g.shape(like) if like else list(shape))
    return g.cast(g.plus(g.mul(x, scale), mean), _result_dtype(like, dtype))


@lowers("RandomUniform", "RandomUniformLike")
def uniform(
    g: Lowering,
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Array:
    x = g.add(ops.RandomUniform(**_seeds(seed)), g.shape(like) if like else list(shape))
    return g.cast(g.plus(g.mul(x, high - low), low), _result_dtype(like, dtype))


@lowers("Bernoulli")
def bernoulli(g: Lowering, chances: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    draws = g.add(ops.RandomUniform(**_seeds(seed)), g.shape(chances))
    return g.cast(g.less(draws, g.cast(widened(g, chances), FLOAT32)), _result_dtype(chances, dtype))


@lowers("Multinomial")
def multinomial(
    g: Lowering, logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Array:
    kind = ops.Multinomial(output_dtype=decode_dtype(dtype), **_seeds(seed))
    return g.add(kind, g.cast(logits, FLOAT32), sample_size)
