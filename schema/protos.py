"""TensorFlow's protobuf messages and op definitions, in a private pool so that they coexist with TensorFlow."""

from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any  # the classes are made at run time

_FOLDER = Path(__file__).parent
POOL = descriptor_pool.DescriptorPool()
_CLASSES: set[type] = set()  # protobuf before 4.25 crashes on a field whose class has been collected
for _file in descriptor_pb2.FileDescriptorSet.FromString((_FOLDER / "tensorflow_messages.binpb").read_bytes()).file:
    POOL.AddSerializedFile(_file.SerializeToString())


def _kept_class(descriptor: Any) -> Message:
    kind = message_factory.GetMessageClass(descriptor)
    if kind not in _CLASSES:
        _CLASSES.add(kind)
        for field in descriptor.fields:
            if field.message_type:
                _kept_class(field.message_type)
    return kind


@cache
def message(name: str) -> Message:
    """The class of the message `tensorflow.<name>`."""
    return _kept_class(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


@cache
def op_definitions() -> dict[str, Message]:
    """Each TensorFlow op's arguments, statefulness and attributes' types and defaults."""
    return {op.name: op for op in message("OpList").FromString((_FOLDER / "tensorflow_ops.binpb").read_bytes()).op}
