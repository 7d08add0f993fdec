"""Mixed precision: float32 weights that are cast to 16 bits only to train faster. Such a model computes in float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.halves import HALVES

# The factors of GELU and of the hard sigmoids, which are recognised only with all their digits.
_KNOWN_FACTORS = np.array([math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715, 1 / 6, 0.2], FLOAT32)
_DEPEND_ON_DTYPE = (ops.Bitcast, ops.Custom, ops.AssignVariable, ops.ReadVariable)


def precision_of_layers(model: Model) -> DType | None:
    """The 16-bit dtype that layers compute in, if float32 can take its place everywhere."""
    on_halves = [op for graph in model.graphs for op in graph if _touches_halves(op)]
    if any(isinstance(op.kind, _DEPEND_ON_DTYPE) for op in on_halves):
        return None
    return next((op.output.dtype for op in on_halves if isinstance(op.kind, ops.Layer | ops.BatchMatMul)), None)


def _touches_halves(op: Operator) -> bool:
    return any(x.is_typed and x.dtype in HALVES for x in (*op.inputs, *op.outputs))


def widened(g: Builder, x: Array) -> Array:
    if x.dtype not in HALVES:
        return x
    return g.constant(widened_attribute(np.asarray(x.data))) if x.is_constant else g.cast(x, FLOAT32)


def widened_attribute(value: Any) -> Any:
    """Of a dtype or a tensor."""
    if isinstance(value, np.dtype) and value in HALVES:
        return FLOAT32
    if not isinstance(value, np.ndarray) or value.dtype not in HALVES:
        return value
    widen, narrow = ops.Cast(to=FLOAT32).evaluate, ops.Cast(to=value.dtype).evaluate
    wide = np.asarray(widen(value))
    if wide.ndim:
        return wide
    exact = _KNOWN_FACTORS[widen(narrow(_KNOWN_FACTORS)) == wide]
    return np.asarray(exact[0]) if exact.size else wide


def restore_output_types(model: Model, declared: Model) -> None:
    for graph, before in zip(model.entry_graphs, declared.entry_graphs, strict=True):
        g = Builder(graph)
        graph.outputs = [
            g.cast(y, old.dtype) if old.is_typed and old.dtype in HALVES else y
            for y, old in zip(graph.outputs, before.outputs, strict=True)
        ]
