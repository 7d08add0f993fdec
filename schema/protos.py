"""TensorFlow's protobuf messages and op definitions, in a private pool so that they coexist with TensorFlow."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from toco_py.schema.descriptors import kept_class, load_pool

Message: TypeAlias = Any  # the classes are made at run time

_FOLDER = Path(__file__).parent
POOL = load_pool("tensorflow_messages.binpb")
CUSTOM_DEFINITIONS: dict[str, Message] = {}  # of the user's own ops, by name


@cache
def message(name: str) -> Message:
    """The class of the message `tensorflow.<name>`."""
    return kept_class(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


def op_definition(op: str) -> Message:
    """An op's arguments, statefulness and attributes' types and defaults; None for an unknown op."""
    return _stored_definition(op) or CUSTOM_DEFINITIONS.get(op)


@cache
def _stored_definition(op: str) -> Message:
    """Parsing all of them would add a hundredth to a small conversion."""
    stored, start = _serialized_definitions(), message("OpDef")(name=op).SerializeToString()
    index = bisect_left(stored, start)
    is_found = op and index < len(stored) and stored[index].startswith(start)
    return message("OpDef").FromString(stored[index]) if is_found else None


@cache
def _serialized_definitions() -> Sequence[bytes]:
    """In sorted order. Each starts with its name."""
    listed = message("CollectionDef.BytesList").FromString((_FOLDER / "tensorflow_ops.binpb").read_bytes())
    definitions: Sequence[bytes] = listed.value
    return definitions
