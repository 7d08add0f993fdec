"""ONNX's protobuf messages and element types."""

from typing import Any, TypeAlias

from toco_py.schema import dtypes
from toco_py.schema.descriptors import kept_class, load_pool

Message: TypeAlias = Any  # the classes are made at run time

NEWEST_OPSET = 29

_POOL = load_pool("onnx_messages.binpb")
ModelProto: Message = kept_class(_POOL.FindMessageTypeByName("onnx.ModelProto"))
TensorProto: Message = kept_class(_POOL.FindMessageTypeByName("onnx.TensorProto"))
AttributeProto: Message = kept_class(_POOL.FindMessageTypeByName("onnx.AttributeProto"))

FROM_ONNX = {
    1: dtypes.FLOAT32, 2: dtypes.UINT8, 3: dtypes.INT8, 4: dtypes.UINT16, 5: dtypes.INT16, 6: dtypes.INT32,
    7: dtypes.INT64, 8: dtypes.STRING, 9: dtypes.BOOL, 10: dtypes.FLOAT16, 11: dtypes.FLOAT64, 12: dtypes.UINT32,
    13: dtypes.UINT64, 14: dtypes.COMPLEX64, 15: dtypes.COMPLEX128, 16: dtypes.BFLOAT16, 21: dtypes.UINT4,
    22: dtypes.INT4, 26: dtypes.INT2,
}  # fmt: skip
TO_ONNX = {dtype: code for code, dtype in FROM_ONNX.items()}
