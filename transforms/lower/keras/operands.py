"""Operands as a functional model records them: tensors, numbers, NumPy arrays, and lists of those."""

from __future__ import annotations

from typing import Any

import numpy as np

from toco_py.importers.keras.layers import leaves_of_type
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.halves import HALVES


def as_array(g: Builder, value: Any, dtype: DType = INT32) -> Array:
    if isinstance(value, Array):
        return g.cast(value, dtype)
    if leaves_of_type(value, Array):
        return g.stack([as_array(g, item, dtype) for item in value])
    return g.cast(g.constant(value, FLOAT32), dtype) if dtype in HALVES else g.constant(value, dtype)


def promoted(g: Builder, *operands: Any, to_float: bool = False) -> list[Array]:
    """In one dtype. Constants take that of the tensors, unless they are floats and those are not."""
    dtypes = {x.dtype for x in leaves_of_type(list(operands), Array)}
    constants = [np.asarray(x).dtype.kind for x in operands if not leaves_of_type(x, Array)]
    floats = {dtype for dtype in dtypes if dtype.kind in "fc" or dtype in HALVES}
    if floats:
        dtype = FLOAT32 if len(floats) > 1 and floats <= {FLOAT32, *HALVES} else np.result_type(*floats)
    elif to_float or "f" in constants:
        dtype = FLOAT32
    elif dtypes <= {BOOL}:
        dtype = INT32 if "i" in constants else BOOL
    else:
        dtype = np.result_type(*dtypes)
    return [as_array(g, x, dtype) for x in operands]
