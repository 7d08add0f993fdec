"""Parses TensorFlow's messages from protobuf text."""

import codecs
import re
from pathlib import Path

from google.protobuf import text_format

from toco_py.errors import ConversionError, damaged
from toco_py.schema.protos import POOL, Message

_LONG_LITERAL = re.compile(rb'tensor_content: "([^\n]{1000,})"(?=\r?\n)')
_MARK = b"set aside as number "


def parse_text(path: Path, parsed: Message) -> Message:
    """Weights are set aside first: the parser, which is pure Python, takes ten times as long over them."""
    weights: dict[bytes, bytes] = {}

    def set_aside(literal: re.Match[bytes]) -> bytes:
        escaped = literal[1]
        if escaped.count(b'"') != escaped.count(b'\\"'):  # more than one field on the line
            return literal[0]
        key = b"%s%d" % (_MARK, len(weights))
        weights[key] = codecs.escape_decode(escaped)[0]
        return b'tensor_content: "%s"' % key

    try:
        text = _LONG_LITERAL.sub(set_aside, path.read_bytes()).decode("utf-8-sig")
        text_format.Parse(text, parsed, descriptor_pool=POOL, allow_unknown_field=True)
    except ValueError:
        raise damaged(path, "it is not UTF-8 text with valid escapes") from None
    except RecursionError:
        raise damaged(path, "its messages are nested too deeply") from None
    except text_format.ParseError as error:
        problem = str(error).rpartition("': ")[2][:120].rstrip(".")
        raise ConversionError(
            f"{path} has a syntax error on line {error.GetLine()}: {problem}. Mend that line"
        ) from None
    for holder in getattr(parsed, "meta_graphs", [parsed]) if weights else ():
        graph_def = getattr(holder, "graph_def", holder)
        for node in (*graph_def.node, *(node for each in graph_def.library.function for node in each.node_def)):
            for value in node.attr.values():
                if value.tensor.tensor_content in weights:
                    value.tensor.tensor_content = weights.pop(value.tensor.tensor_content)
    return parsed
