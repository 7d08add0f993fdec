"""Writes flatbuffer tables by field name."""

import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from toco_py.model.array import Table
from toco_py.schema.litert import OFFSET, SCALAR_FORMATS, TABLES


class _Layout(NamedTuple):
    """How a table with one particular set of fields is packed."""

    packer: struct.Struct
    fields: list[tuple[str, int]]  # widest first, each with its place in the table if it holds an offset, else 0
    alignment: int
    vtable: int


class TableWriter:
    """A Builder that knows TFLite's layouts, and stores equal strings and vectors once.

    It hands the Builder each table whole, which is four times as fast as field by field.
    """

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1 << 16)
        self._shared: dict[Hashable, int] = {}
        self._layouts: dict[tuple[str, ...], _Layout] = {}

    def table(self, table: str, /, **fields: Any) -> int:
        """Fields are numbers, offsets from this writer's other methods, or None to leave them out.

        The widest of those that come first lies right behind the table's 4-byte header.
        """
        schema = TABLES[table]
        key = (table, *[field for field, value in fields.items() if value is not None and value != schema[field][2]])
        packer, layout, alignment, vtable = self._layouts.get(key) or self._add_layout(key)
        offset = self._reserve(packer.size, alignment)
        values = [offset - place - fields[field] if place else fields[field] for field, place in layout]
        packer.pack_into(self.builder.Bytes, self.builder.head, vtable - offset, *values)
        return offset

    def _add_layout(self, key: tuple[str, ...]) -> _Layout:
        schema = TABLES[key[0]]
        fields = sorted(key[1:], key=lambda field: -struct.calcsize(SCALAR_FORMATS[schema[field][1]]))
        places, formats, layout = {}, "<i", []
        for field in fields:
            slot, kind, _ = schema[field]
            places[slot] = struct.calcsize(formats)
            formats += SCALAR_FORMATS[kind]
            layout.append((field, places[slot] if kind == OFFSET else 0))
        packer = struct.Struct(formats + "x" * (-struct.calcsize(formats) % 4))
        slots = [places.get(slot, 0) for slot in range(max(places, default=-1) + 1)]
        vtable = self._put(struct.pack(f"<{2 + len(slots)}H", 4 + 2 * len(slots), packer.size, *slots))
        self._layouts[key] = _Layout(packer, layout, max(4, struct.calcsize("<" + formats[2:3])), vtable)
        return self._layouts[key]

    def _reserve(self, size: int, alignment: int = 4) -> int:
        """Makes room for an object that is aligned from its fifth byte on, and returns its offset."""
        builder = self.builder
        if builder.head < size + 8 or alignment > 4 or (builder.head - size) % 4:
            builder.Prep(alignment, size + alignment - 4)
        builder.head -= size
        return int(len(builder.Bytes) - builder.head)

    def _put(self, data: bytes, alignment: int = 4) -> int:
        offset = self._reserve(len(data), alignment)
        self.builder.Bytes[self.builder.head : self.builder.head + len(data)] = data
        return offset

    def carried(self, value: Any) -> Any:
        """Writes a value of `Table.fields`, and returns what its field holds."""
        match value:
            case Table(name, fields):
                return self.table(name, **{field: self.carried(each) for field, each in fields.items()})
            case list():
                return self.tables([self.carried(each) for each in value])
            case np.ndarray():
                return self.vector(value)
            case str() | bytes():
                return self.string(value)
        return value

    def string(self, text: str | bytes) -> int:
        if text not in self._shared:
            data = text.encode(errors="replace") if isinstance(text, str) else text
            self._shared[text] = self._put(len(data).to_bytes(4, "little") + data + bytes(4 - len(data) % 4))
        return self._shared[text]

    def ints(self, numbers: Sequence[int]) -> int:
        key = tuple(numbers)
        if key not in self._shared:
            self._shared[key] = self._put(struct.pack(f"<I{len(key)}i", len(key), *key))
        return self._shared[key]

    def shared_vector(self, numbers: np.ndarray) -> int:
        key = (numbers.dtype.str, numbers.tobytes())
        if key not in self._shared:
            self._shared[key] = self.vector(numbers)
        return self._shared[key]

    def vector(self, numbers: np.ndarray) -> int:
        data = len(numbers).to_bytes(4, "little") + numbers.tobytes() + bytes(-numbers.nbytes % 4)
        return self._put(data, max(numbers.itemsize, 4))

    def tables(self, offsets: Sequence[int]) -> int:
        first = self._reserve(4 + 4 * len(offsets)) - 4
        distances = [first - 4 * index - offset for index, offset in enumerate(offsets)]
        struct.pack_into(f"<{1 + len(offsets)}I", self.builder.Bytes, self.builder.head, len(offsets), *distances)
        return first + 4
