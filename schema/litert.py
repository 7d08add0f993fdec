"""TFLite's operator codes and table layouts.

They are generated from the `tflite` package, which takes longer to import than a small model takes to convert.
"""

import json
from pathlib import Path

_GENERATED = json.loads(Path(__file__).with_name("tflite_tables.json").read_bytes())

OPERATOR_CODES: dict[str, int] = _GENERATED["operators"]
# Option table -> (the Operator field that holds it, its code in that union).
OPTION_UNIONS: dict[str, tuple[str, int]] = _GENERATED["options"]
# Table -> field -> (slot, the flatbuffers type name, default).
TABLES: dict[str, dict[str, tuple[int, str, float]]] = _GENERATED["tables"]
# "OptionTable.field" -> the size of its elements. An option that is an offset and is not listed is a string.
VECTOR_ELEMENT_BYTES: dict[str, int] = _GENERATED["vectors"]
OFFSET = "UOffsetTRelative"  # the type of a field that points at a table, vector or string
SCALAR_FORMATS = {
    "Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i", "Uint32": "I", "Int64": "q",
    "Uint64": "Q", "Float32": "f", "Float64": "d", OFFSET: "I",
}  # fmt: skip

# What the `tflite` package is too old to know.
OPERATOR_CODES["STABLEHLO_CASE"] = 209
OPTION_UNIONS["StablehloCaseOptions"] = ("builtin_options2", 22)
TABLES["StablehloCaseOptions"] = {"branch_subgraph_indices": (0, OFFSET, 0)}
VECTOR_ELEMENT_BYTES["StablehloCaseOptions.branch_subgraph_indices"] = 4
TABLES["Tensor"]["external_buffer"] = (10, "Uint32", 0)
TABLES["BlockwiseQuantization"] = {
    "scales": (0, "Int32", 0),
    "zero_points": (1, "Int32", 0),
    "block_size": (2, "Int32", 0),
}
BLOCKWISE_DETAILS = 2  # in the QuantizationDetails union
SPARSE_INDEX_TABLES = {1: ("Int32Vector", "<i4"), 2: ("Uint16Vector", "<u2"), 3: ("Uint8Vector", "u1")}

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
BUFFER_ALIGNMENT = 16
MAX_FLATBUFFER_BYTES = 2**31 - 1
MAX_SIZE = 2**31 - 1  # of one axis
