"""Constants as views of mapped files: measuring, comparing and streaming them without holding copies."""

import mmap
import weakref
from _blake2 import blake2b  # as in `hashlib`, which would load OpenSSL
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np

from toco_py import input_files
from toco_py.model.array import Array
from toco_py.model.array import compact as compact

_STRIPE_BYTES = 1 << 20
_ROW_GROUP = 16  # a transposed stripe has an odd number of these, or its columns would evict each other from the cache
_LEAST_ROW_GROUPS = 5
_BLOCK_ELEMENTS = 1 << 15  # a block of a transposed copy stays in the cache
_RESIDENT_BYTES = 1 << 24  # a larger source is released stripe by stripe
_SAMPLES = 64


def map_file(path: Path) -> np.ndarray:
    """A file's bytes as a read-only array that is paged in on demand."""
    return np.frombuffer(input_files.mapped(path), np.uint8)


def mapping_of(data: np.ndarray) -> mmap.mmap | None:
    """The mapped file that `data` views, if it views one."""
    owner: object = data
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None


def release(data: np.ndarray) -> None:
    """Lets the system take back the pages of its mapped file. A caller's writable mapping could lose its edits."""
    if (mapping := mapping_of(data)) is not None and hasattr(mmap, "MADV_DONTNEED") and memoryview(mapping).readonly:
        mapping.madvise(mmap.MADV_DONTNEED)


def stored_bytes(array: Array) -> int:
    return compact(array.base).nbytes


def stripes(array: Array) -> Iterator[np.ndarray]:
    """A numeric constant's elements in row-major order, as small contiguous pieces."""
    if array.base.nbytes <= _STRIPE_BYTES // 16:
        yield np.ascontiguousarray(array.data)
        return
    yield from _stripes(array.base, [np.broadcast_to(factor, array.base.shape) for factor in array.factors])
    release(array.base)


def _stripes(source: np.ndarray, factors: list[np.ndarray]) -> Iterator[np.ndarray]:
    if len(source) == 1 and source.ndim > 1:
        yield from _stripes(source[0], [factor[0] for factor in factors])
        return
    is_contiguous = source.flags.c_contiguous
    rows = max(1, _STRIPE_BYTES // source[:1].nbytes)
    if not is_contiguous:
        rows = max(rows // _ROW_GROUP | 1, _LEAST_ROW_GROUPS) * _ROW_GROUP
    for start in range(0, len(source), rows):
        stripe = source[start : start + rows]
        if not is_contiguous:
            stripe = _copy_in_blocks(stripe)
        for factor in factors:
            stripe = np.multiply(stripe, factor[start : start + rows], out=stripe if stripe.flags.owndata else None)
        yield stripe
        if is_contiguous and source.nbytes > _RESIDENT_BYTES:
            release(source)


def _copy_in_blocks(source: np.ndarray) -> np.ndarray:
    """Each block is first gathered as it lies, so that the transposing copy finds it in the cache."""
    result = np.empty(source.shape, source.dtype)
    axis = source.ndim - 1
    step = max(16, _BLOCK_ELEMENTS * source.shape[axis] // source.size)
    span = 0
    for start in range(0, source.shape[axis], step):
        result[..., start : start + step] = source[..., start : start + step].copy(order="K")
        span += step * abs(source.strides[axis])
        if span > _RESIDENT_BYTES:
            release(source)
            span = 0
    return result


class ConstantPool:
    """Finds, for each constant, the first one seen with the same dtype, shape and bits."""

    def __init__(self) -> None:
        self._by_sample: dict[Hashable, Array] = {}
        self._by_digest: dict[Hashable, Array] = {}
        self._digests: dict[Hashable, bytes] = {}
        self._kept: list[np.ndarray] = []  # so that the addresses in `_digests` are not used again

    def first_equal(self, array: Array) -> Array:
        base = array.base
        if base.dtype.hasobject:
            return self._by_sample.setdefault((array.dtype, base.shape, *base.flat), array)
        if base.size <= _SAMPLES * 16:
            return self._by_sample.setdefault((array.dtype, base.shape, array.data.tobytes()), array)
        key = (array.dtype, base.shape, _sample(array))
        first = self._by_sample.setdefault(key, array)
        if first is array or _identity(first) == _identity(array):
            return first
        self._by_digest.setdefault((key, self._digest(first)), first)
        return self._by_digest.setdefault((key, self._digest(array)), array)

    def _digest(self, array: Array) -> bytes:
        identity = _identity(array)
        if identity not in self._digests:
            view = Array(array.name, array.dtype, None)
            view.is_constant, view.base, view.factors = True, compact(array.base), ()
            digest = blake2b(repr((view.base.shape, [factor.shape for factor in array.factors])).encode())
            for stripe in stripes(view):
                digest.update(stripe.view(np.uint8).data)
            self._kept.append(array.base)
            self._digests[identity] = digest.digest()
        return self._digests[identity]


def _sample(array: Array) -> Hashable:
    """From few pages, and read once: most weights differ at once, and are compared after every phase."""
    base = array.base
    if array.sample is None or array.sample[0]() is not base:
        corner = (0,) * (base.ndim - 1) + (slice(0, 2),)
        last = (-1,) * base.ndim
        array.sample = weakref.ref(base), base[corner].tobytes() + base[last].tobytes()
        release(base)
    return array.sample[1], *[factor.tobytes() for factor in array.factors]


def _identity(array: Array) -> Hashable:
    """Equal for views that read the same memory in the same way."""
    return array.base.ctypes.data, array.base.shape, array.base.strides, *[factor.shape for factor in array.factors]
