"""Element types as NumPy dtypes, with their codes in TensorFlow and in TFLite."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]


def _stand_in(name: str, storage: str = "V1") -> DType:
    """A dtype for something NumPy has none for, equal only to itself."""
    return np.dtype([(name, storage)])


BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")
STRING: DType = np.dtype("object")  # elements are bytes
BFLOAT16 = _stand_in("bfloat16", "u2")
# In memory these take a byte for each element. Files pack them, low bits first.
INT4 = _stand_in("int4", "i1")
UINT4 = _stand_in("uint4", "u1")
INT2 = _stand_in("int2", "i1")
PACKED_BITS = {INT4: 4, UINT4: 4, INT2: 2}
FLOAT8_E4M3 = _stand_in("float8_e4m3fn", "u1")
FLOAT8_E5M2 = _stand_in("float8_e5m2", "u1")
RESOURCE = _stand_in("resource")
VARIANT = _stand_in("variant")
ABSENT = _stand_in("absent")  # an optional operand that is left out
UNTYPED = _stand_in("untyped")  # the result of a source op that is not lowered yet

LARGEST_INT32 = 2**31 - 1

FROM_TENSORFLOW = {
    1: FLOAT32, 2: FLOAT64, 3: INT32, 4: UINT8, 5: INT16, 6: INT8, 7: STRING, 8: COMPLEX64, 9: INT64, 10: BOOL,
    14: BFLOAT16, 17: UINT16, 18: COMPLEX128, 19: FLOAT16, 20: RESOURCE, 21: VARIANT, 22: UINT32, 23: UINT64,
    # qint8, quint8, qint32, qint16 and quint16 are plain integers whose ranges travel in other tensors.
    11: INT8, 12: UINT8, 13: INT32, 15: INT16, 16: UINT16,
}  # fmt: skip
TENSORFLOW_REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100

TO_TFLITE = {
    FLOAT32: 0, FLOAT16: 1, INT32: 2, UINT8: 3, INT64: 4, STRING: 5, BOOL: 6, INT16: 7, COMPLEX64: 8, INT8: 9,
    FLOAT64: 10, COMPLEX128: 11, UINT64: 12, RESOURCE: 13, VARIANT: 14, UINT32: 15, UINT16: 16, INT4: 17,
    BFLOAT16: 18, INT2: 19, UINT4: 20, FLOAT8_E4M3: 21, FLOAT8_E5M2: 22,
}  # fmt: skip
FROM_TFLITE = {code: dtype for dtype, code in TO_TFLITE.items()}


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else str(dtype.names[0] if dtype.names else dtype.name)
