"""Writes flatbuffer tables by field name."""

from collections.abc import Hashable, Sequence
from typing import Any

import flatbuffers
import numpy as np

from toco_py.model.array import Table
from toco_py.schema.litert import TABLES


class TableWriter:
    """A Builder that knows TFLite's layouts, and stores equal strings and vectors once."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1 << 16)
        self._shared: dict[Hashable, int] = {}

    def table(self, table: str, /, **fields: Any) -> int:
        """Fields are numbers, offsets from this writer's other methods, or None to leave them out."""
        builder, layout = self.builder, TABLES[table]
        builder.StartObject(1 + max((layout[field][0] for field in fields), default=0))
        for field, value in fields.items():
            slot, kind, default = layout[field]
            if value is not None and value != default:
                getattr(builder, f"Prepend{kind}Slot")(slot, value, default)
        return int(builder.EndObject())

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
            self._shared[text] = self.builder.CreateString(text, errors="replace")
        return self._shared[text]

    def ints(self, numbers: Sequence[int]) -> int:
        key = tuple(numbers)
        if key not in self._shared:
            self._shared[key] = self.vector(np.array(key, np.int32))
        return self._shared[key]

    def shared_vector(self, numbers: np.ndarray) -> int:
        key = (numbers.dtype.str, numbers.tobytes())
        if key not in self._shared:
            self._shared[key] = self.vector(numbers)
        return self._shared[key]

    def vector(self, numbers: np.ndarray) -> int:
        return int(self.builder.CreateNumpyVector(numbers))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())
