"""XLA's protobuf messages, which its ops hold serialized in their attributes."""

from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from toco_py.schema.descriptors import kept_class, load_pool

_load_once = cache(load_pool)


def xla_fields(name: str, serialized: bytes) -> dict[str, Any]:
    """Every field of a message `xla.<name>` that holds only integers and lists of them."""
    descriptor = _load_once("xla_messages.binpb").FindMessageTypeByName(f"xla.{name}")
    try:
        message = kept_class(descriptor).FromString(serialized)
    except DecodeError as error:
        raise ValueError(f"no {name}") from error
    values = {field.name: getattr(message, field.name) for field in descriptor.fields}
    return {field: value if isinstance(value, int) else list(value) for field, value in values.items()}
