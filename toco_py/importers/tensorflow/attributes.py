"""Decodes a node's attributes, with the defaults that savers strip."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Shape, dims
from toco_py.schema import dtypes
from toco_py.schema.dtypes import BFLOAT16, FLOAT16, STRING, UINT16, DType
from toco_py.schema.protos import Message, op_definition

MAX_PADDED_BYTES = 1 << 28  # of a constant that lists a few values and repeats the last

_TYPE_NAMES = {"s": "string", "i": "int", "f": "float", "b": "bool"}
_VALUE_FIELDS = {
    dtypes.FLOAT32: "float_val",
    dtypes.FLOAT64: "double_val",
    dtypes.INT64: "int64_val",
    dtypes.UINT32: "uint32_val",
    dtypes.UINT64: "uint64_val",
    dtypes.BOOL: "bool_val",
    dtypes.COMPLEX64: "scomplex_val",
    dtypes.COMPLEX128: "dcomplex_val",
    STRING: "string_val",
    FLOAT16: "half_val",
    BFLOAT16: "half_val",
}


def decode_dtype(code: int) -> DType:
    dtype = dtypes.FROM_TENSORFLOW.get(code % dtypes.TENSORFLOW_REFERENCE_OFFSET)
    if dtype is None:
        raise NodeError(f"TensorFlow's dtype number {code} has no TFLite form. Cast the value to float32 or int32")
    return dtype


def sizes_of(shape: Message) -> list[int]:
    return [dim.size for dim in shape.dim[:]]  # a repeated field is sliced faster than it is iterated


def decode_shape(shape: Message) -> Shape | None:
    return None if shape.unknown_rank else dims.declared_shape(sizes_of(shape))


def decode_tensor(tensor: Message, content: memoryview | None = None) -> np.ndarray:
    """A TensorProto's value, from `content` if that is given. One repeated value stays a broadcast."""
    dtype, shape = decode_dtype(tensor.dtype), sizes_of(tensor.tensor_shape)
    if dtype is dtypes.RESOURCE or dtype is dtypes.VARIANT:
        raise NodeError(f"a {dtypes.dtype_name(dtype)} constant has no TFLite form. Export the model as a SavedModel")
    try:
        if shape and min(shape) < 0:
            raise ValueError
        if content := content or tensor.tensor_content:
            return np.frombuffer(content, dtype).reshape(shape)
        listed = getattr(tensor, _VALUE_FIELDS.get(dtype, "int_val"))[:]
        if dtype in (FLOAT16, BFLOAT16):
            values = np.array(listed, UINT16).view(dtype)
        elif dtype.kind == "c":
            values = np.array(listed, np.finfo(dtype).dtype).view(dtype)
        else:
            values = np.array(listed or ([b""] if dtype == STRING else []), dtype)
        count = math.prod(shape)
        if len(values) == count:
            return values.reshape(shape)
        if len(values) <= 1:
            return np.broadcast_to(values.reshape(()) if len(values) else np.zeros((), dtype), shape)
        if count * dtype.itemsize > MAX_PADDED_BYTES:
            raise NodeError(f"a constant of shape {shape} lists only {len(values)} values. Export the model again")
        return np.pad(values, (0, count - len(values)), "edge").reshape(shape)
    except (ValueError, OverflowError):
        raise NodeError(f"a constant's data does not fit its shape {shape}. Export the model again") from None


@cache
def _defaults(op: str) -> dict[str, Message]:
    definition = op_definition(op)
    return (
        {attr.name: attr.default_value for attr in definition.attr if attr.HasField("default_value")}
        if definition
        else {}
    )


@cache
def _types(op: str) -> dict[str, str]:
    definition = op_definition(op)
    return {attr.name: attr.type for attr in definition.attr} if definition else {}


class Attributes(Mapping[str, Any]):
    """Python values of a node's attributes, decoded when asked for. Text is str, and lists are lists."""

    __slots__ = ("_find_function", "node")

    def __init__(self, node: Message, find_function: Callable[[str], Any]) -> None:
        self.node = node
        self._find_function = find_function

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self.node.attr, *_defaults(self.node.op)}))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Any:
        value = self.raw(name)
        field = value.WhichOneof("value")
        wanted = _types(self.node.op).get(name)
        if field in (None, "list"):
            lists = [(each.name, items) for each, items in value.list.ListFields()]
            found = [f"list({_TYPE_NAMES.get(each, each)})" for each, _ in lists]
            if wanted is None or found == [wanted] or (not found and wanted.startswith("list")):
                return [self._decode(each, item) for each, items in lists for item in items]
        elif wanted in (None, _TYPE_NAMES.get(field, field)):
            return self._decode(field, getattr(value, field))
        raise NodeError(f"attribute {name!r} of node {self.node.name!r} must be of type {wanted}. Export it again")

    def dtype(self, name: str) -> DType | None:
        value = self.get(name)
        return value if isinstance(value, np.dtype) else None

    def shapes(self, name: str) -> list[Shape | None]:
        """An attribute that holds one shape or a list of them."""
        value = self.raw(name) if name in self.node.attr else None
        listed = () if value is None else [value.shape] if value.HasField("shape") else value.list.shape
        return list(map(decode_shape, listed))

    def raw(self, name: str) -> Message:
        """The attribute's AttrValue message."""
        given = self.node.attr
        return given[name] if name in given else _defaults(self.node.op)[name]

    def _decode(self, field: str, value: Any) -> Any:
        match field:
            case "s":
                return value.decode(errors="surrogateescape")
            case "type":
                return decode_dtype(value)
            case "shape":
                return decode_shape(value)
            case "tensor":
                return decode_tensor(value)
            case "func":
                return self._find_function(value.name)
        return value
