"""Reads the tables and tensors of a .tflite file by field name."""

from __future__ import annotations

import math
import struct
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import Array, Graph, Quantization, weights
from toco_py.model.array import Table
from toco_py.schema import litert
from toco_py.schema.dtypes import FROM_TFLITE, PACKED_BITS, STRING, DType

_SCALARS = {name: struct.Struct("<" + code) for name, code in litert.SCALAR_FORMATS.items()}
_read_offset = _SCALARS[litert.OFFSET].unpack_from
_ZIP_END = b"PK\x05\x06"
_ZIP_END_REACH = (1 << 16) + 22


class TableReader:
    """Reading outside the file raises struct.error or ValueError."""

    __slots__ = ("_contents", "_offsets", "name", "position")

    def __init__(self, contents: memoryview, position: int, name: str) -> None:
        self._contents, self.position, self.name = contents, position, name
        layout = position - struct.unpack_from("<i", contents, position)[0]
        (size,) = struct.unpack_from("<H", contents, layout)
        self._offsets = struct.unpack_from(f"<{size // 2 - 2}H", contents, layout + 4)

    @staticmethod
    def root(contents: memoryview, name: str) -> TableReader:
        return TableReader(contents, _read_offset(contents, 0)[0], name)

    def position_of(self, field: str) -> int:
        """0 if the field is left out."""
        slot = litert.TABLES[self.name][field][0]
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return offset and self.position + offset

    def __getitem__(self, field: str) -> Any:
        """A number, or the position of what the field points at (0 for nothing)."""
        _, kind, default = litert.TABLES[self.name][field]
        if not (position := self.position_of(field)):
            return default
        (value,) = _SCALARS[kind].unpack_from(self._contents, position)
        return position + value if kind == litert.OFFSET else value

    @property
    def has_unknown_fields(self) -> bool:
        return any(self._offsets[1 + max((slot for slot, _, _ in litert.TABLES[self.name].values()), default=-1) :])

    def vector(self, field: str, dtype: Any) -> np.ndarray:
        position = self[field]
        if not position:
            return np.empty(0, dtype)
        return np.frombuffer(self._contents, dtype, _read_offset(self._contents, position)[0], position + 4)

    def ints(self, field: str) -> list[int]:
        return self.vector(field, "<i4").tolist()  # type: ignore[no-any-return]

    def text(self, field: str) -> str:
        return self.vector(field, "u1").tobytes().decode(errors="replace")

    def texts(self, field: str) -> list[str]:
        starts = self._targets(field)
        strings = (self._contents[start + 4 :][: _read_offset(self._contents, start)[0]] for start in starts)
        return [bytes(each).decode(errors="replace") for each in strings]

    def table(self, field: str, name: str) -> TableReader | None:
        position = self[field]
        return TableReader(self._contents, position, name) if position else None

    def tables(self, field: str, name: str) -> list[TableReader]:
        return [TableReader(self._contents, position, name) for position in self._targets(field)]

    def _targets(self, field: str) -> list[int]:
        """The positions that a vector of offsets points at."""
        first = self[field] + 4
        return [first + 4 * index + offset for index, offset in enumerate(self.vector(field, "<u4").tolist())]

    def options(self) -> dict[str, Any]:
        """The fields of an option table, as `Table.fields` has them."""
        fields = {}
        for field, (_, kind, _) in litert.TABLES[self.name].items():
            if kind != litert.OFFSET:
                fields[field] = self[field]
            elif self[field]:
                size = litert.VECTOR_ELEMENT_BYTES.get(f"{self.name}.{field}")
                fields[field] = self.vector(field, f"<i{size}") if size else self.vector(field, "u1").tobytes()
        return fields


class TfliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.contents = weights.map_file(path)
        self.root = TableReader.root(self.contents.data, "Model")
        if self.root["version"] != litert.SCHEMA_VERSION:
            raise self.cannot_keep(f"schema version {self.root['version']}")
        self.subgraphs = self.root.tables("subgraphs", "SubGraph")
        self.tensors = [subgraph.tables("tensors", "Tensor") for subgraph in self.subgraphs]
        self._buffers = self.root.tables("buffers", "Buffer")
        names = {code: name for name, code in litert.OPERATOR_CODES.items()}
        self.codes: list[tuple[str, str, int]] = []  # the builtin's name, the custom op's name, the version
        for each in self.root.tables("operator_codes", "OperatorCode"):
            code = max(each["builtin_code"], each["deprecated_builtin_code"])
            if code not in names:
                raise self.cannot_keep(f"builtin operator number {code}")
            self.codes.append((names[code], each.text("custom_code"), each["version"]))

    def cannot_keep(self, what: str) -> ConversionError:
        return ConversionError(
            f"{self.path} uses {what}, which toco_py cannot keep. Convert the model that it was made from instead"
        )

    @cached_property
    def hides_unknown_sizes(self) -> bool:
        """Early files wrote 1 for an unknown size. They give that away by computing shapes at run time."""
        is_dynamic = any(code == "SHAPE" or custom.startswith("Flex") for code, custom, _ in self.codes)
        return is_dynamic and not any(x["has_rank"] or x["shape_signature"] for each in self.tensors for x in each)

    def span(self, offset: int, size: int) -> np.ndarray:
        return np.frombuffer(self.contents, np.uint8, size, offset)

    def buffer(self, index: int) -> np.ndarray:
        if not index and not self._buffers:
            return self.contents[:0]
        buffer = self._buffers[index]
        return self.span(buffer["offset"], buffer["size"]) if buffer["offset"] > 1 else buffer.vector("data", "u1")

    def appended_files(self) -> dict[str, bytes]:
        if _ZIP_END not in self.contents[-_ZIP_END_REACH:].tobytes():
            return {}
        import zipfile
        import zlib

        from toco_py.importers.zips import check_unpacked_size

        if not zipfile.is_zipfile(self.path):  # weights that happen to look like an archive's end
            return {}
        try:
            with zipfile.ZipFile(self.path) as archive:
                check_unpacked_size(self.path, sum(member.file_size for member in archive.infolist()))
                return {name: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
            raise ValueError from error

    def dtype(self, tensor: TableReader) -> DType:
        if tensor["type"] not in FROM_TFLITE:
            raise self.cannot_keep(f"element type number {tensor['type']} in tensor {tensor.text('name')!r}")
        return FROM_TFLITE[tensor["type"]]

    def sizes(self, tensor: TableReader) -> list[int] | None:
        """With -1 for an unknown size. None for an unknown rank, which early files do not tell from a scalar."""
        sizes = tensor.ints("shape_signature") or tensor.ints("shape")
        if self.hides_unknown_sizes:
            sizes = [-1 if size == 1 else size for size in sizes]
        return sizes if sizes or tensor["has_rank"] else None

    def stored_array(self, graph: Graph, subgraph: int, index: int) -> Array:
        """A tensor that no operator computes: a constant, or a kernel's state."""
        tensor = self.tensors[subgraph][index]
        name, dtype, shape = tensor.text("name") or None, self.dtype(tensor), tuple(tensor.ints("shape"))
        if tensor["external_buffer"]:
            raise self.cannot_keep(f"a separate weight file for tensor {name!r}")
        if not len(self.buffer(tensor["buffer"])) and (0 not in shape or tensor["is_variable"]):
            array = graph.new_array(dtype, shape, name)
        else:
            array = graph.constant(self._value(tensor), name=name)
            array.dtype, array.known_shape = dtype, shape
        self.annotate(array, subgraph, index)
        return array

    def annotate(self, array: Array, subgraph: int, index: int) -> None:
        """Gives an array what the file says of it beside its type and value."""
        tensor = self.tensors[subgraph][index]
        array.is_variable = bool(tensor["is_variable"])
        array.quantization = self._quantization(tensor, subgraph)
        if sparsity := tensor.table("sparsity", "SparsityParameters"):
            array.file_fields = {"sparsity": _sparsity(sparsity)}
        elif subtypes := tensor.tables("variant_tensors", "VariantSubType"):
            array.file_fields = {
                "variant_tensors": [
                    Table(x.name, {"shape": x.vector("shape", "<i4"), "type": x["type"], "has_rank": x["has_rank"]})
                    for x in subtypes
                ]
            }

    def _value(self, tensor: TableReader) -> np.ndarray:
        data, dtype, shape = self.buffer(tensor["buffer"]), self.dtype(tensor), tensor.ints("shape")
        if tensor["sparsity"]:
            shape = [len(data) * 8 // PACKED_BITS.get(dtype, dtype.itemsize * 8)]
        count = math.prod(shape)
        if not count:
            return np.empty(shape, dtype)
        if dtype == STRING:
            bounds = np.frombuffer(data, "<i4", count + 1, 4).tolist()
            return np.array([data[bounds[i] : bounds[i + 1]].tobytes() for i in range(count)], STRING).reshape(shape)
        if bits := PACKED_BITS.get(dtype):
            raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            data = (raised.view(dtype[0]) >> (8 - bits)).reshape(-1)
        return np.frombuffer(data, dtype, count).reshape(shape)

    def _quantization(self, tensor: TableReader, subgraph: int) -> Quantization | None:
        table = tensor.table("quantization", "QuantizationParameters")
        if table is None:
            return None
        axis = table["quantized_dimension"]
        if table["details_type"] == litert.BLOCKWISE_DETAILS and (
            blocks := table.table("details", "BlockwiseQuantization")
        ):
            scale, zero_point = (
                self._value(self.tensors[subgraph][index]) if index >= 0 else np.zeros(1, np.int64)
                for index in (blocks["scales"], blocks["zero_points"])
            )
            return Quantization(scale, zero_point, axis, blocks["block_size"])
        if table["details_type"]:
            raise self.cannot_keep(f"a special kind of quantization in tensor {tensor.text('name')!r}")
        scale, zero_point = table.vector("scale", "<f4"), table.vector("zero_point", "<i8")
        if not scale.size:
            return None
        if len(tensor.ints("shape")) == 1:  # some converters gave biases the axis of their weights
            axis = 0
        bounds = table.vector("min", "<f4"), table.vector("max", "<f4")
        zero_point = np.broadcast_to(zero_point if zero_point.size else 0, scale.shape)
        return Quantization(scale, zero_point, axis, bounds=bounds if bounds[0].size else None)


def _sparsity(table: TableReader) -> Table:
    def dimension(each: TableReader) -> Table:
        fields = {"format": each["format"], "dense_size": each["dense_size"]}
        for field in ("array_segments", "array_indices"):
            name, dtype = litert.SPARSE_INDEX_TABLES.get(each[f"{field}_type"], ("", ""))
            if name and (values := each.table(field, name)):
                fields[field] = Table(name, {"values": values.vector("values", dtype)})
                fields[f"{field}_type"] = each[f"{field}_type"]
        return Table(each.name, fields)

    vectors = {field: table.vector(field, "<i4") for field in ("traversal_order", "block_map") if table[field]}
    dimensions = [dimension(each) for each in table.tables("dim_metadata", "DimensionMetadata")]
    return Table(table.name, {**vectors, "dim_metadata": dimensions})
