"""Protobuf message classes from stored descriptors, in private pools so that they coexist with their frameworks."""

from pathlib import Path
from typing import Any

from google import protobuf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Protobuf before 4.25 crashes on a field whose class has been collected. Later ones make only the classes in use.
_NEEDS_ALL_CLASSES = protobuf.__version__.startswith("4.")
_CLASSES: set[type] = set()


def load_pool(file_name: str) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name(file_name).read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def kept_class(descriptor: Any) -> Any:
    kind = message_factory.GetMessageClass(descriptor)
    if _NEEDS_ALL_CLASSES and kind not in _CLASSES:
        _CLASSES.add(kind)
        for field in descriptor.fields:
            if field.message_type:
                kept_class(field.message_type)
    return kind
