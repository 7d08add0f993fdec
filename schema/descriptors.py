"""Protobuf message classes from stored descriptors, in private pools so that they coexist with their frameworks."""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_CLASSES: set[type] = set()  # protobuf before 4.25 crashes on a field whose class has been collected


def load_pool(file_name: str) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name(file_name).read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def kept_class(descriptor: Any) -> Any:
    kind = message_factory.GetMessageClass(descriptor)
    if kind not in _CLASSES:
        _CLASSES.add(kind)
        for field in descriptor.fields:
            if field.message_type:
                kept_class(field.message_type)
    return kind
