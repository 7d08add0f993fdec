"""TensorFlow's protobuf messages and op definitions, in a private pool so that they coexist with TensorFlow."""

from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from toco_py.schema.descriptors import kept_class, load_pool

Message: TypeAlias = Any  # the classes are made at run time

_FOLDER = Path(__file__).parent
POOL = load_pool("tensorflow_messages.binpb")


@cache
def message(name: str) -> Message:
    """The class of the message `tensorflow.<name>`."""
    return kept_class(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


@cache
def op_definitions() -> dict[str, Message]:
    """Each TensorFlow op's arguments, statefulness and attributes' types and defaults."""
    listed = message("OpList").FromString((_FOLDER / "tensorflow_ops.binpb").read_bytes())
    return {op.name: op for op in listed.op[:]}
