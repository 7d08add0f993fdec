"""Makes a function speak to a Python caller.

Messages are written once, with the flags of the command line. On their way out to Python, flags become keywords.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from toco_py.errors import ConversionError, suggestion
from toco_py.input_files import reads_files

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_KEYWORDS = {"input": "inputs", "output": "outputs", "signature": "signatures"}  # where they are not the flag's name
_SWITCHES = {
    "channels_last",
    "narrow_64_bit",
    "flex_ops",
    "custom_ops",
    "sparse_weights",
    "integer_only",
    "verify",
    "partitions",
    "latency",
}
_CHOICES = "|".join(
    [
        r"float\d+|u?int\d+(?:x8)?|dynamic|dense",
        "litert|gpu|micro|vela",
        "tensorflow|onnxruntime|numpy",
        "classify|detect|xyxy_pixels",
    ]
)
_VALUE = rf"[^\s=]+=\S*[^\s.,;:)]|[A-Z]+(?:,[A-Z]+)*\b|\d+(?:\.\d+)?\b|(?:{_CHOICES})\b"
# A name from the model is quoted, and a command is in backticks. Both stay as they are.
_FLAG = rf"""(?<!\w)'[^'\n]*'|`[^`]*`|(?<![\w/-])--(?P<flag>[a-z][a-z0-9-]+)(?: (?P<value>{_VALUE}))?"""


def public(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """For each entry point. A keyword that it does not have is refused with the nearest one that it has."""
    code, reading = function.__code__, reads_files(function)
    known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        for name in keywords.keys() - known:
            raise ConversionError(f"{function.__name__} has no argument {name!r}. {suggestion(name, known)}")
        try:
            return reading(*arguments, **keywords)
        except ConversionError as error:
            error.args = (in_keywords(error.with_flags),)
            raise

    return call


def in_keywords(message: str) -> str:
    return re.sub(_FLAG, lambda found: _as_keyword(*found.groups()) if found["flag"] else found[0], message)


def _as_keyword(flag: str, value: str | None) -> str:
    keyword = _KEYWORDS.get(flag, flag.replace("-", "_"))
    if keyword in _SWITCHES:
        return " ".join(filter(None, [f"{keyword}=True", value]))
    if value is None:
        return f"`{keyword}`"
    name, equals, item = value.rpartition("=")
    if not equals:
        return f"{keyword}={_literal(value)}"
    return f"{keyword}={{{_literal(name) if name.isupper() else repr(name)}: {_literal(item)}}}"


def _literal(text: str) -> str:
    """Placeholders such as NAME, and numbers, need no quotes."""
    if "," in text:
        return f"[{', '.join(text.split(','))}]"
    return text if text.isupper() or text[:1].isdigit() else repr(text)
