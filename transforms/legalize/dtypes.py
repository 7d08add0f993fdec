"""Runs an operator on a dtype that its kernel takes."""

from collections.abc import Callable

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.schema.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.folding import FREE_BYTES
from toco_py.transforms.legalize.check import missing_dtype

# The dtypes that hold each value of another, best first.
_WIDER: dict[DType, tuple[DType, ...]] = {
    BOOL: (INT8, INT32), INT8: (INT32,), UINT8: (INT32,), INT16: (INT32,), UINT16: (INT32,), UINT32: (INT64,),
    FLOAT16: (FLOAT32,), BFLOAT16: (FLOAT32,),
}  # fmt: skip
_NARROWER = {FLOAT64: FLOAT32, INT64: INT32}
_SAME_SIZE = {FLOAT64: INT64, UINT64: INT64, COMPLEX64: INT64, UINT32: INT32}
_EXTREMA = (ops.ReduceMax, ops.ReduceMin, ops.UnsortedSegmentMax, ops.UnsortedSegmentMin)
_HIGHEST_HALF = {FLOAT16: 65504.0, BFLOAT16: 255 * 2.0**120}

# Their results are elements of their data operands, or zeros.
COPIERS = (
    ops.Mover, ops.Select, ops.SelectV2, ops.Fill, ops.OneHot, ops.SparseToDense, ops.ReverseSequence, ops.MatrixDiag,
    ops.MatrixSetDiag, ops.ZerosLike,
)  # fmt: skip


def data_positions(op: Operator) -> list[int]:
    """The operands that share the dtype which selects the kernel, as opposed to indices and conditions."""
    kind = op.kind
    assert isinstance(kind, ops.Builtin)
    match kind:
        case ops.PadV2():
            return [0, 2]
        case ops.DynamicUpdateSlice():
            return [0, 1]
        case ops.Layer():
            return [at for at, x in enumerate(op.inputs) if x.dtype == op.output.dtype and at not in kind.int32_inputs]
        case (
            ops.Elementwise() | ops.Select() | ops.Concatenation() | ops.Pack() | ops.AddN() | ops.BatchMatMul()
            | ops.Range() | ops.OneHot() | ops.SparseToDense() | ops.MatrixSetDiag()
        ):  # fmt: skip
            return list(range(kind.data_input, len(op.inputs)))
    return [kind.data_input]


def applied_to(g: Builder, op: Operator, change: Callable[[Array], Array]) -> list[Array]:
    """The operator's results on changed data operands."""
    positions = data_positions(op)
    return g.add_all(op.kind, *(change(x) if at in positions else x for at, x in enumerate(op.inputs)))


def _cast(g: Builder, x: Array, dtype: DType) -> Array:
    if x.is_constant and x.dtype == FLOAT16 and weights.stored_bytes(x) > FREE_BYTES:
        return g.add(ops.Dequantize(), x)  # stays small in the file, and delegates still see a constant
    if x.is_constant:
        with np.errstate(all="ignore"):
            value = weights.compact(x.data)
            if x.dtype == INT64:  # a bound such as the largest int64 keeps its meaning
                value = np.clip(value, np.iinfo(dtype).min, np.iinfo(dtype).max)
            return g.constant(np.broadcast_to(ops.Cast(to=dtype).evaluate(np.asarray(value)), x.base.shape))
    match x.producer:
        case Operator(ops.Cast(), [source]) if source.dtype == dtype and _NARROWER.get(x.dtype) is dtype:
            return source
    return g.cast(x, dtype)


def _result_for_nothing(op: Operator) -> tuple[float, float] | None:
    """The range that holds the largest and smallest of no elements, where it depends on the dtype."""
    dtype = op.output.dtype
    if dtype in _WIDER and dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    highest = _HIGHEST_HALF.get(dtype) if isinstance(op.kind, ops.UnsortedSegment) else None
    return None if highest is None else (-highest, highest)


def _compute_as(graph: Graph, op: Operator, dtype: DType) -> bool:
    g = Builder(graph)
    results = applied_to(g, op, lambda x: _cast(g, x, dtype))
    if isinstance(op.kind, _EXTREMA) and (limits := _result_for_nothing(op)):
        results = [g.clip(results[0], *limits)]
    return graph.replace(op.index, *(g.cast(new, old.dtype) for new, old in zip(results, op.outputs, strict=True)))


@transformation(ops.Builtin)
def use_wider_kernel(graph: Graph, op_index: int) -> bool:
    """Integers wrap and halves round as they are cast back, which is what TensorFlow's kernels do."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Builtin)
    dtype = missing_dtype(op)
    if dtype not in _WIDER or isinstance(op.kind, ops.Bitcast):
        return False
    choices = _WIDER[dtype]
    if isinstance(op.kind, ops.Pool | ops.Resize) and dtype.itemsize < 4:
        choices = (FLOAT32,)
    wider = next((each for each in choices if each in op.kind.dtypes), None)
    return wider is not None and _compute_as(graph, op, wider)


@transformation(ops.Builtin)
def narrow_64_bit(graph: Graph, op_index: int) -> bool:
    """On request only, as it loses digits and range."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Builtin)
    dtype = missing_dtype(op)
    narrower = None if dtype is None else _NARROWER.get(dtype)
    return narrower is not None and narrower in op.kind.dtypes and _compute_as(graph, op, narrower)


def _bitcast(g: Builder, x: Array, dtype: DType) -> Array:
    match x.producer:
        case Operator(ops.Bitcast(), [source]) if source.dtype == dtype:
            return source
    return g.constant(x.data.view(dtype)) if x.is_constant else g.add(ops.Bitcast(to=dtype), x)


@transformation(*COPIERS)
def move_as_integers(graph: Graph, op_index: int) -> bool:
    """Copying needs only the size of an element."""
    op, g = graph[op_index], Builder(graph)
    dtype = missing_dtype(op)
    if dtype not in _SAME_SIZE:
        return False
    results = applied_to(g, op, lambda x: _bitcast(g, x, _SAME_SIZE[dtype]))
    return graph.replace(op_index, *(_bitcast(g, y, dtype) for y in results))


@transformation(ops.Cast)
def cast_unsigned_64_bit(graph: Graph, op_index: int) -> bool:
    """Between integers, the bits are those of the signed dtype."""
    op, g = graph[op_index], Builder(graph)
    (x,), to = op.inputs, op.output.dtype
    if UINT64 not in (x.dtype, to) or x.dtype.kind not in "iub" or to.kind not in "iub":
        return False
    signed = _bitcast(g, x, INT64) if x.dtype == UINT64 else g.cast(x, INT64)
    return graph.replace(op_index, _bitcast(g, signed, to) if to == UINT64 else g.cast(signed, to))
