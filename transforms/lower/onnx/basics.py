"""Constants, casts, calls, and ops that pass their input on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.scope import CALL, Body
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, FLOAT32, INT64, PACKED_BITS, STRING, DType, dtype_name
from toco_py.transforms.compose.halves import HALVES
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import is_wanted, opset_of, widened
from toco_py.transforms.resolve.lowering import Lowering

_FOR_FLOAT8 = ("saturate", "round_mode")  # casts to those types are refused


@lowers("Constant")
def constant(
    g: Lowering,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Array:
    ((name, given),) = g.attributes.items()
    if name.startswith("value_string"):
        encode = np.vectorize(lambda text: text.encode(errors="surrogateescape"), [STRING])
        return g.constant(encode(np.array(given, STRING)))
    if name.startswith("value_"):
        return g.constant(given, FLOAT32 if name.startswith("value_float") else INT64)
    return g.constant(given.view())


@lowers("Identity")
def identity(g: Lowering, x: Array) -> Array:
    return x


@lowers("Dropout", also_reads=["ratio", "seed"])
def dropout(g: Lowering, x: Array, ratio: Array | None = None, is_training: Array | None = None) -> list[Array | None]:
    if is_training and is_training.scalar() != 0 and not (ratio and ratio.scalar() == 0):
        raise NodeError("it may run in training mode. Export the model after model.eval(), or use --bind")
    return [x, g.fill(g.shape(x), 1, BOOL if opset_of(g) >= 10 else x.dtype) if is_wanted(g, 1) else None]


@lowers(CALL)
def call(g: Lowering, *arguments: Array | None, body: Body) -> list[Array]:
    padded = [*arguments, *[None] * (body.arity - len(arguments))]
    return body.instantiate(g.graph, [x or g.graph.absent() for x in padded])


def _converted(g: Lowering, x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    if STRING in (x.dtype, dtype) or dtype in PACKED_BITS or (x.dtype in PACKED_BITS and not x.is_constant):
        raise NodeError(f"TFLite cannot cast {dtype_name(x.dtype)} to {dtype_name(dtype)}. Do that outside the model")
    if x.dtype in PACKED_BITS:
        x = g.constant(x.data[dtype_name(x.dtype)])
    return g.cast(widened(g, x) if x.dtype in HALVES and x.is_constant else x, dtype)


@lowers("Cast", also_reads=_FOR_FLOAT8)
def cast(g: Lowering, x: Array, *, to: int) -> Array:
    return _converted(g, x, decode_dtype(to))


@lowers("CastLike", also_reads=_FOR_FLOAT8)
def cast_like(g: Lowering, x: Array, like: Array) -> Array:
    return _converted(g, x, like.dtype)


@lowers("BitCast")
def bitcast(g: Lowering, x: Array, *, to: int) -> Array:
    dtype = decode_dtype(to)
    if dtype.itemsize != x.dtype.itemsize or {dtype, x.dtype} & {STRING, *PACKED_BITS}:
        raise NodeError(f"TFLite cannot read {dtype_name(x.dtype)} as {dtype_name(dtype)}. Do that outside the model")
    if BOOL in (x.dtype, dtype) or x.dtype == dtype:
        return g.cast(x, dtype)
    return g.add(ops.Bitcast(to=dtype), x)


@lowers("Optional", also_reads=["type"])
def optional(g: Lowering, x: Array | None = None) -> Array:
    """An optional value is the value itself, or an absent operand."""
    return x or g.graph.absent()


@lowers("OptionalHasElement")
def has_element(g: Lowering, x: Array | None = None) -> Array:
    return g.constant(x is not None, BOOL)


@lowers("OptionalGetElement")
def element(g: Lowering, x: Array | None = None) -> Array:
    if x is None:
        raise NodeError("it reads an optional value that is empty. Check that the source model runs")
    return x
