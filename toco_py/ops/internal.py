"""Operators without a kernel. They keep a meaning visible to other rules, and are spelt out before legalizing."""

import math
from functools import partial
from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Type, dims
from toco_py.ops.base import Builtin
from toco_py.ops.unary import Unary, each_element
from toco_py.schema.dtypes import dtype_name

__all__ = ["Erf", "Erfc", "ErrorFunction", "GrowRows"]


class ErrorFunction(Unary):
    def infer(self, x: Array) -> Type:
        if x.dtype.kind in "biuO":
            raise NodeError(f"it takes floats, and not {dtype_name(x.dtype)}. Cast its operand first")
        return x.type


class Erf(ErrorFunction):
    function = staticmethod(partial(each_element, math.erf))


class Erfc(ErrorFunction):
    function = staticmethod(partial(each_element, math.erfc))


class GrowRows(Builtin):
    """Appends rows until there are at least as many as the second operand says."""

    fill: int = 0

    def infer(self, rows: Array, least: Array) -> Type:
        counts = dims.static([rows.shape[0], *least.values()])
        return rows.dtype, (dims.unknown_size() if counts is None else max(counts), *rows.shape[1:])

    def evaluate(self, rows: np.ndarray, least: np.ndarray) -> Any:
        extra = (max(least.item() - len(rows), 0), *rows.shape[1:])
        return np.concatenate([rows, np.full(extra, b"" if rows.dtype.hasobject else self.fill, rows.dtype)])
