"""Stores pruned weights in the format's sparse encoding. DENSIFY restores them once, when the model is loaded."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Model, Operator, weights
from toco_py.model.array import Table
from toco_py.ops.opaque import Opaque
from toco_py.schema import litert
from toco_py.schema.dtypes import FLOAT16, FLOAT32, INT8, DType
from toco_py.transforms.target import Target

_DENSE, _COMPRESSED = 0, 1  # the format's DimensionType
_BLOCK_SIZES = (1, 4, 16)
_OVERHEAD_BYTES = 512  # of one more operator and tensor, with its tables
_LAYERS = (ops.FullyConnected, ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv)


class _Encoding(NamedTuple):
    """Rows along one axis, cut into blocks. Only the blocks that are not all zeros are stored, with their numbers."""

    axis: int
    block_size: int
    is_stored: np.ndarray  # [*other axes, blocks]

    def value_bytes(self, dtype: DType) -> int:
        return int(np.count_nonzero(self.is_stored)) * self.block_size * dtype.itemsize

    def index_bytes(self) -> int:
        *rows, blocks = self.is_stored.shape
        count = int(np.count_nonzero(self.is_stored))
        return (
            count * _index_form(blocks - 1).dtype.itemsize + (math.prod(rows) + 1) * _index_form(count).dtype.itemsize
        )


class _IndexForm(NamedTuple):
    member: int  # of the union SparseIndexVector
    table: str
    dtype: DType


def store_sparsely(model: Model, target: Target) -> None:
    """Needs a legal model. It changes only the weights that get smaller."""
    if not target.runs_sparse_weights:
        model.notes.append(f"{target.name} does not run the sparse encoding, so the weights are written dense")
        return
    stored = [_store(copies) for copies in _equal_constants(model)]
    if any(stored):
        model.notes.append("sparse weights are for the CPU. For the GPU accelerator, convert with --target gpu")
    else:
        model.notes.append("the weights are written dense: no layer that can be stored sparse has enough zeros")
    for graph in model.graphs:
        graph.sort()


def _equal_constants(model: Model) -> list[list[tuple[Graph, Array]]]:
    """The file stores equal constants once, whichever subgraphs have them."""
    pool = weights.ConstantPool()
    groups: dict[Array, list[tuple[Graph, Array]]] = {}
    for graph in model.graphs:
        for x in dict.fromkeys(x for op in graph for x in op.inputs):
            if x.is_constant and x.dtype in (FLOAT32, FLOAT16, INT8) and x.base.nbytes > _OVERHEAD_BYTES:
                groups.setdefault(pool.first_equal(x), []).append((graph, x))
    return list(groups.values())


def _is_read_as_weights(x: Array) -> bool:
    def takes(user: Operator, position: int) -> bool:
        if isinstance(user.kind, ops.Dequantize):
            return _is_read_as_weights(user.output)
        if not isinstance(user.kind, _LAYERS) or position != 1:
            return False
        # With restored int8 weights, XNNPACK fails to load a dense layer or a hybrid one.
        return x.dtype != INT8 or (user.output.dtype != FLOAT32 and not isinstance(user.kind, ops.FullyConnected))

    return not x.file_fields and all(takes(*use) for use in x.uses)


def _store(copies: list[tuple[Graph, Array]]) -> bool:
    if not all(_is_read_as_weights(x) for _, x in copies):
        return False
    dense = Graph().copy_constant(copies[0][1]).data  # a copy, so that pending factors stay so in what is left dense

    def size(encoding: _Encoding) -> int:
        return encoding.value_bytes(dense.dtype) + len(copies) * (encoding.index_bytes() + _OVERHEAD_BYTES)

    best = min(_encodings(dense), key=size)
    if size(best) >= dense.nbytes:
        return False
    values = _in_blocks(dense, best.axis, best.block_size)[best.is_stored].reshape(-1)
    sparsity = _parameters(best)
    for graph, x in copies:
        graph.anchor = min(x.users, key=lambda user: user.order)
        sparse = graph.constant(values, name=f"{x.name}/sparse")
        sparse.known_shape, sparse.quantization, sparse.file_fields = x.shape, x.quantization, {"sparsity": sparsity}
        restored = graph.add(Opaque(code="DENSIFY", table="DensifyOptions", result_types=(x.type,)), sparse)
        restored.quantization = x.quantization
        graph.redirect(x, restored)
    return True


def _in_blocks(x: np.ndarray, axis: int, block_size: int) -> np.ndarray:
    rows = np.moveaxis(x, axis, -1)
    return rows.reshape(*rows.shape[:-1], -1, block_size)


def _encodings(dense: np.ndarray) -> Iterator[_Encoding]:
    """Pruning takes single weights, or runs of them along the input or the output channels."""
    is_nonzero = dense != 0
    is_nonzero.flat[0] |= not is_nonzero.any()  # a tensor without stored values would be taken for a computed one
    for axis in (dense.ndim - 1, 0):
        for block_size in _BLOCK_SIZES:
            if dense.shape[axis] % block_size == 0:
                yield _Encoding(axis, block_size, np.asarray(_in_blocks(is_nonzero, axis, block_size).any(-1)))


def _index_form(largest: int) -> _IndexForm:
    forms = [
        _IndexForm(member, table, np.dtype(dtype)) for member, (table, dtype) in litert.SPARSE_INDEX_TABLES.items()
    ]
    return min((form for form in forms if largest <= np.iinfo(form.dtype).max), key=lambda form: form.dtype.itemsize)


def _parameters(encoding: _Encoding) -> Table:
    """The compressed axis is traversed last, and then its blocks."""
    *rows, blocks = encoding.is_stored.shape
    by_row = encoding.is_stored.reshape(-1, blocks)
    compressed: dict[str, object] = {"format": _COMPRESSED}
    segments = np.concatenate([[0], np.cumsum(by_row.sum(1))])
    for field, values in (("array_segments", segments), ("array_indices", np.nonzero(by_row)[1])):
        form = _index_form(int(values.max()))
        compressed |= {field: Table(form.table, {"values": values.astype(form.dtype)}), f"{field}_type": form.member}
    dimensions = [*map(_dense_dimension, rows), Table("DimensionMetadata", compressed)]
    rank = len(dimensions)
    order = [*(axis for axis in range(rank) if axis != encoding.axis), encoding.axis]
    fields: dict[str, object] = {}
    if encoding.block_size > 1:
        order.append(rank)
        dimensions.append(_dense_dimension(encoding.block_size))
        fields["block_map"] = np.array([encoding.axis], np.int32)
    return Table(
        "SparsityParameters", {"traversal_order": np.array(order, np.int32), "dim_metadata": dimensions, **fields}
    )


def _dense_dimension(size: int) -> Table:
    return Table("DimensionMetadata", {"format": _DENSE, "dense_size": size})
