"""Computes 16-bit floats in float32."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from toco_py.model import Array
from toco_py.schema.dtypes import BFLOAT16, FLOAT16, FLOAT32
from toco_py.transforms.builder import Builder

_Function = TypeVar("_Function", bound=Callable[..., Any])
HALVES = (FLOAT16, BFLOAT16)


def in_float32(function: _Function) -> _Function:
    """Makes a composition round to a 16-bit float once, at its end."""

    @wraps(function)
    def widened(g: Builder, *inputs: Array, **attributes: Any) -> Any:
        half = next((x.dtype for x in inputs if x.dtype in HALVES), None)
        results = function(g, *(g.cast(x, FLOAT32) if x.dtype in HALVES else x for x in inputs), **attributes)
        if half is None or results is None:
            return results
        listed = [results] if isinstance(results, Array) else results
        return [g.cast(y, half) if y and y.dtype == FLOAT32 else y for y in listed]

    return cast(_Function, widened)
