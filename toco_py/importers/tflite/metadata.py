"""Keeps TFLITE_METADATA true of a model that is cut. It describes the inputs and the outputs by position."""

import struct
from collections.abc import Sequence

from toco_py.importers.tflite.file import TableReader

NAME = "TFLITE_METADATA"
_BLANK_TABLE = struct.pack("<HHi", 4, 4, 4)  # a vtable without fields, then the table


def for_other_tensors(metadata: bytes, inputs: Sequence[int | None], outputs: Sequence[int | None]) -> bytes:
    """`inputs` and `outputs` give each tensor's former position, or None for one that is new there.

    Offsets only point forwards. So the new lists follow the old bytes, and point into a second copy of those.
    """
    contents = memoryview(metadata)
    subgraphs = TableReader.root(contents, "ModelMetadata").tables("subgraph_metadata", "SubGraphMetadata")
    original = metadata + bytes(-len(metadata) % 8)
    blank = len(original) + 8 * -(-(2 + len(inputs) + len(outputs)) // 2)
    copy = blank + len(_BLANK_TABLE)
    result = bytearray(original)
    for subgraph in subgraphs[:1]:
        for field, positions in (("input_tensor_metadata", inputs), ("output_tensor_metadata", outputs)):
            if slot := subgraph.position_of(field):
                targets = {at: copy + each.position for at, each in enumerate(subgraph.tables(field, "TensorMetadata"))}
                struct.pack_into("<I", result, slot, len(result) - slot)
                result += struct.pack("<I", len(positions))
                for at in positions:
                    result += struct.pack("<I", targets.get(-1 if at is None else at, blank + 4) - len(result))
    return bytes(result.ljust(blank, b"\0")) + _BLANK_TABLE + original
