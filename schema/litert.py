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

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
BUFFER_ALIGNMENT = 16
MAX_FLATBUFFER_BYTES = 2**31 - 1
