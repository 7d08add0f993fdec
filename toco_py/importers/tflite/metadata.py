"""TFLITE_METADATA as nested dicts, spelt as `flatc` spells a flatbuffer in JSON."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from toco_py.exporters.tables import TableWriter
from toco_py.importers.tflite.file import TableReader
from toco_py.model import Model
from toco_py.schema.metadata import ENTRY_NAME, ENUMS, FIELDS, FILE_IDENTIFIERS, SCALARS, VECTORS

Fields = dict[str, Any]
_ROOT = "ModelMetadata"


def read_metadata(model: Model) -> Fields:
    """Empty if the model has none that an app could read."""
    contents = model.metadata.get(ENTRY_NAME, b"")
    if contents[4:8] != FILE_IDENTIFIERS[_ROOT]:
        return {}
    try:
        return _unpack(TableReader.root(memoryview(contents), _ROOT))
    except (struct.error, ValueError, LookupError):
        return {}


def write_metadata(model: Model, fields: Fields) -> None:
    model.metadata[ENTRY_NAME] = pack(fields, _ROOT)


def first_subgraph(fields: Fields) -> Fields:
    subgraphs: list[Fields] = fields.get("subgraph_metadata") or [{}]
    return subgraphs[0]


def move_tensors(model: Model, inputs: Sequence[int | None], outputs: Sequence[int | None]) -> None:
    """For a model that is cut. Each of its tensors has its former position, or None if it is new there."""
    if fields := read_metadata(model):
        subgraph = first_subgraph(fields)
        for side, positions in (("input_tensor_metadata", inputs), ("output_tensor_metadata", outputs)):
            if side in subgraph:
                former: dict[int | None, Fields] = dict(enumerate(subgraph[side]))
                subgraph[side] = [former.get(position, {}) for position in positions]
        write_metadata(model, fields)


def pack(fields: Fields, root: str) -> bytes:
    out = TableWriter()
    out.builder.Finish(_pack(out, fields, root), FILE_IDENTIFIERS[root])
    return bytes(out.builder.Output())


def _type_of(table: str, field: str, fields: Fields) -> str:
    kind = FIELDS[table][field]
    return fields[f"{field}_type"] if kind == "union" else kind


def _unpack(table: TableReader) -> Fields:
    fields: Fields = {}
    for field in filter(table.position_of, FIELDS[table.name]):
        kind = _type_of(table.name, field, fields)
        if kind in SCALARS:
            fields[field] = table[field]
        elif kind in ENUMS:
            fields[field] = ENUMS[kind][table[field]]
        elif kind in VECTORS:
            fields[field] = table.vector(field, VECTORS[kind]).tolist()
        elif kind == "string":
            fields[field] = table.text(field)
        elif kind == "[string]":
            fields[field] = table.texts(field)
        elif kind.startswith("["):
            fields[field] = [_unpack(each) for each in table.tables(field, kind.strip("[]"))]
        elif child := table.table(field, kind):
            fields[field] = _unpack(child)
    return fields


def _pack(out: TableWriter, value: Any, kind: str) -> Any:
    """Writes a value, and returns what its field holds."""
    if kind in SCALARS:
        return value
    if kind in ENUMS:
        return ENUMS[kind].index(value)
    if kind in VECTORS:
        return out.vector(np.array(value, VECTORS[kind]))
    if kind == "string":
        return out.string(value)
    if kind.startswith("["):
        return out.tables([_pack(out, each, kind.strip("[]")) for each in value])
    present = [field for field in FIELDS[kind] if field in value]
    return out.table(kind, **{field: _pack(out, value[field], _type_of(kind, field, value)) for field in present})
