"""Reads a float model's weights without keeping them in memory, as `Array.data` would."""

import mmap
from functools import reduce
from types import EllipsisType

import numpy as np

from toco_py.input_files import scratch_file
from toco_py.model import Array, Model, weights
from toco_py.schema.dtypes import FLOAT32

_LEAST_MAPPED_BYTES = 1 << 16


def float_values(x: Array) -> np.ndarray:
    """A constant's value in row-major order."""
    if _is_plain(x):
        return x.base
    result, position = np.empty(x.base.size, x.dtype), 0
    for stripe in weights.stripes(x):
        result[position : position + stripe.size] = stripe.reshape(-1)
        position += stripe.size
    return result.reshape(x.base.shape)


def part_of(x: Array, index: slice | tuple[EllipsisType, slice]) -> np.ndarray:
    """A copy of `x.data[index]`."""
    factors = [np.broadcast_to(factor, x.base.shape)[index] for factor in x.factors]
    part = reduce(np.multiply, factors, x.base[index]) if factors else np.array(x.base[index])
    weights.release(x.base)
    return np.asarray(part)


def every_nth(length: int, count: int) -> slice:
    """Evenly spaced indices: at least `count` of them if there are so many, and fewer than twice that."""
    return slice(None, None, max(length // count, 1))


def materialize_weights(model: Model) -> None:
    """Applies the transposes and factors that are pending, as each plan reads the weights again.

    Large weights go to a mapped file, whose pages can be released after each use.
    """
    constants = dict.fromkeys(x for graph in model.graphs for op in graph for x in op.inputs if x.is_constant)
    pending = [x for x in constants if x.dtype == FLOAT32 and all(x.base.strides) and not _is_plain(x)]
    file, offsets = scratch_file(), {}
    for x in pending:
        if x.base.nbytes < _LEAST_MAPPED_BYTES:
            x.base, x.factors = float_values(x), ()
        else:
            offsets[x] = file.tell()
            file.writelines(stripe.data for stripe in weights.stripes(x))
    if not offsets:
        return
    file.flush()
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for x, offset in offsets.items():
        x.base, x.factors = np.frombuffer(mapping, FLOAT32, x.base.size, offset).reshape(x.base.shape), ()


def _is_plain(x: Array) -> bool:
    return x.base.flags.c_contiguous and not x.factors
