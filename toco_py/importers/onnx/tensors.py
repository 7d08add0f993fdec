"""The values of tensors: listed in their messages, or views of the model's file or of those beside it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from toco_py.errors import ConversionError, NodeError, damaged
from toco_py.importers.embedded import LEAST_FILE_BYTES, Locator
from toco_py.model import weights
from toco_py.schema.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, PACKED_BITS, STRING, UINT4, UINT8, UINT64, DType
from toco_py.schema.onnx_protos import FROM_ONNX, Message, ModelProto, TensorProto

_MOST_SPARSE_BYTES = 1 << 28
_OWN_FILE = "."  # as the location of external data, which no file beside the model can have
_LISTS = {
    "float_data": FLOAT32,
    "int32_data": INT32,
    "int64_data": INT64,
    "double_data": FLOAT64,
    "uint64_data": UINT64,
}


def decode_dtype(code: int) -> DType:
    if code not in FROM_ONNX:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise NodeError(f"TFLite has no kernels for the element type {name}. Export the model in float32")
    return FROM_ONNX[code]


class Tensors:
    def __init__(self, path: Path, contents: np.ndarray) -> None:
        self._path = path
        self._files = {_OWN_FILE: contents}

    def without_large_weights(self, model: Message) -> Message:
        """A copy that refers to the file for its weights, as to external data, so that the parser's own are freed."""
        contents = self._files[_OWN_FILE]
        if contents.size < LEAST_FILE_BYTES:
            return model
        locator = Locator(contents)
        for tensor in _tensors_in_file_order(model.graph):
            raw = tensor.raw_data
            if (start := locator.offset_of(raw)) is not None:
                tensor.ClearField("raw_data")
                tensor.ClearField("external_data")
                tensor.data_location = TensorProto.EXTERNAL
                for key, value in (("location", _OWN_FILE), ("offset", start), ("length", len(raw))):
                    tensor.external_data.add(key=key, value=str(value))
        return ModelProto.FromString(model.SerializeToString())

    def value(self, tensor: Message) -> np.ndarray:
        dtype, shape = decode_dtype(tensor.data_type), tuple(tensor.dims)
        try:
            if min(shape, default=0) < 0 or tensor.HasField("segment"):
                raise ValueError
            return self._elements(tensor, dtype, math.prod(shape)).reshape(shape)
        except (ValueError, OverflowError):
            raise damaged(self._path, f"the data of tensor {tensor.name!r} do not fit its shape") from None

    def dense_value(self, sparse: Message) -> np.ndarray:
        values, places = self.value(sparse.values), self.value(sparse.indices)
        if math.prod(sparse.dims) * values.itemsize > _MOST_SPARSE_BYTES:
            raise ConversionError(
                f"the sparse tensor {sparse.values.name!r} would take over {_MOST_SPARSE_BYTES >> 20} MiB."
                " Save it as a dense one"
            )
        try:
            dense = np.full(tuple(sparse.dims), b"" if values.dtype == STRING else 0, values.dtype)
            dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
        except (ValueError, IndexError, TypeError):
            raise damaged(self._path, f"the indices of tensor {sparse.values.name!r} do not fit its shape") from None
        return dense

    def _elements(self, tensor: Message, dtype: DType, count: int) -> np.ndarray:
        if dtype == STRING:
            return np.array(list(tensor.string_data), STRING)
        stored = UINT8 if dtype in PACKED_BITS or dtype == BOOL else dtype
        if tensor.data_location == TensorProto.EXTERNAL:
            size = -(-count * PACKED_BITS.get(dtype, 8 * dtype.itemsize) // 8)
            data = self._external_bytes(tensor, size).view(stored)
        elif raw := tensor.raw_data:
            data = np.frombuffer(raw, stored)
        else:
            data = _listed(tensor, stored)
        if dtype in PACKED_BITS:
            return _unpacked(data, dtype)[:count]
        return data != 0 if dtype == BOOL else data

    def _external_bytes(self, tensor: Message, size: int) -> np.ndarray:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, start = str(fields.get("location", "")), int(fields.get("offset", 0))
        if start < 0 or int(fields.get("length", size)) != size:
            raise ValueError
        if location not in self._files:
            self._files[location] = weights.map_file(self._beside_the_model(location))
        if start + size > self._files[location].size:
            raise damaged(self._beside_the_model(location), f"it ends before tensor {tensor.name!r} does")
        return self._files[location][start : start + size]

    def _beside_the_model(self, location: str) -> Path:
        """A download cache links the model and its data into one other folder, which is the model's own too."""
        path = self._path.parent / location.replace("\\", "/")
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if not any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders):
            raise ConversionError(
                f"{self._path} keeps weights in {location!r}, which is outside its folder. Save them beside the model"
            )
        if not path.is_file():
            raise ConversionError(f"{self._path} keeps weights in {location!r}, which is missing. Copy it there too")
        return path


def _tensors_in_file_order(graph: Message) -> Iterator[Message]:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                yield attribute.t
            elif attribute.type == attribute.GRAPH:
                yield from _tensors_in_file_order(attribute.g)
    yield from graph.initializer


def _listed(tensor: Message, dtype: DType) -> np.ndarray:
    """16-bit floats are listed as their bits, and complex numbers as pairs."""
    field = next((field for field in _LISTS if getattr(tensor, field)), "int32_data")
    numbers = np.array(getattr(tensor, field), _LISTS[field])
    if dtype.kind in "fV" and dtype.itemsize == 2:
        return numbers.astype(np.uint16).view(dtype)
    return numbers.view(dtype) if dtype.kind == "c" else numbers.astype(dtype, copy=False)


def _unpacked(data: np.ndarray, dtype: DType) -> np.ndarray:
    """A byte for each element. The lowest bits come first."""
    bits = PACKED_BITS[dtype]
    at_the_top = np.stack([data << np.uint8(shift) for shift in range(8 - bits, -1, -bits)], -1).reshape(-1)
    return ((at_the_top if dtype == UINT4 else at_the_top.view(np.int8)) >> (8 - bits)).view(dtype)
