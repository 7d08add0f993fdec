"""Pieces of C that the written files share."""

import re

from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, FLOAT32

BANNER = "// Written by toco-py export-c.\n"


def string(text: str) -> str:
    """A literal that no quote, trigraph, line break or comment mark can leave."""
    escaped = re.sub(rb"[^\w .:;,/+-]", lambda match: b"\\%03o" % match[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def element_type(x: Array) -> str:
    """What C has no type for is given as bytes."""
    if x.dtype.kind in "iu":
        return f"{x.dtype}_t"
    return {FLOAT32: "float", BOOL: "bool"}.get(x.dtype, "uint8_t")


def header(guard: str, includes: str, declarations: str) -> str:
    """For C and C++ alike."""
    return f"""{BANNER}#ifndef {guard}
#define {guard}

{includes}

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
"""
