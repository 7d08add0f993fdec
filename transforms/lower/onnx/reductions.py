"""Reductions, running totals and rankings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from toco_py import ops
from toco_py.model import Array, dims
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32, INT64
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import bits, special
from toco_py.transforms.compose.reductions import arg_extremum, reduce_along
from toco_py.transforms.compose.scans import accumulated
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import size_in
from toco_py.transforms.resolve.lowering import Lowering

_PLAIN: dict[str, type[ops.Reduction]] = {
    "ReduceSum": ops.Sum, "ReduceMean": ops.Mean, "ReduceProd": ops.ReduceProd, "ReduceMax": ops.ReduceMax,
    "ReduceMin": ops.ReduceMin,
}  # fmt: skip
_ON_BOOLEANS: dict[str, type[ops.Reduction]] = {"ReduceMax": ops.ReduceAny, "ReduceMin": ops.ReduceAll}


class _Reducer(Protocol):
    """Reduces along the node's axes."""

    def __call__(self, kind: type[ops.Reduction], x: Array, *, keep_dims: bool = ...) -> Array: ...


def _in_floats(g: Builder, function: Callable[[Array], Array], x: Array) -> Array:
    return function(x) if x.dtype.kind == "f" else g.cast(function(g.cast(x, FLOAT32)), x.dtype)


def _log_sum_exp(g: Builder, reduce: _Reducer, x: Array) -> Array:
    highest = reduce(ops.ReduceMax, x, keep_dims=True)
    shift = g.where(special.is_finite(g, highest), highest, 0)
    total = reduce(ops.Sum, g.add(ops.Exp(), g.sub(x, shift)), keep_dims=True)
    result = g.where(special.is_infinite(g, highest), highest, g.plus(g.add(ops.Log(), total), shift))
    return reduce(ops.ReduceMax, result)  # of one element


_COMPOSED: dict[str, Callable[[Builder, _Reducer, Array], Array]] = {
    "ReduceL1": lambda g, reduce, x: reduce(ops.Sum, g.add(ops.Abs(), x)),
    "ReduceSumSquare": lambda g, reduce, x: reduce(ops.Sum, g.add(ops.Square(), x)),
    "ReduceL2": lambda g, reduce, x: _in_floats(g, lambda y: g.add(ops.Sqrt(), reduce(ops.Sum, g.mul(y, y))), x),
    "ReduceLogSum": lambda g, reduce, x: _in_floats(g, partial(g.add, ops.Log()), reduce(ops.Sum, x)),
    "ReduceLogSumExp": lambda g, reduce, x: _in_floats(g, partial(_log_sum_exp, g, reduce), x),
}


@lowers(*_PLAIN, *_COMPOSED)
def reduction(
    g: Lowering,
    x: Array,
    listed: Array | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    if listed is None or listed.size == 0:
        listed = g.constant(list(axes or (() if noop_with_empty_axes else range(x.rank))), INT32)
    along = listed

    def reduce(kind: type[ops.Reduction], x: Array, *, keep_dims: bool = bool(keepdims)) -> Array:
        return reduce_along(g, kind, x, along, keep_dims)

    if g.op in _COMPOSED:
        return _COMPOSED[g.op](g, reduce, x)
    return reduce((_ON_BOOLEANS if x.dtype == BOOL else _PLAIN)[g.op], x)


@lowers("ArgMax", "ArgMin")
def place_of_extremum(g: Lowering, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    axis, kind = dims.normal_axis(axis, x.rank), ops.ArgMax if g.op == "ArgMax" else ops.ArgMin
    if select_last_index:
        from_the_end = arg_extremum(g, kind, g.add(ops.Reverse(), x, [axis]), g.array(axis), INT32)
        places = g.cast(g.sub(g.sub(g.dim(x, axis), 1), from_the_end), INT64)
    else:
        places = arg_extremum(g, kind, x, g.array(axis), INT64)
    return g.expand(places, axis) if keepdims else places


@lowers("CumSum")
def running_sum(g: Lowering, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    along = g.add(ops.FloorMod(), size_in(g, axis), x.rank)
    return g.add(ops.Cumsum(exclusive=bool(exclusive), reverse=bool(reverse)), x, along)


@lowers("CumProd")
def running_product(g: Lowering, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    return accumulated(g, x, dims.normal_axis(axis.ints()[0], x.rank), Builder.mul, 1, bool(exclusive), bool(reverse))


@lowers("LogCumSumExp")
def running_log_sum(g: Lowering, x: Array, *, axis: int = 0) -> Array:
    return accumulated(g, x, dims.normal_axis(axis, x.rank), special.log_add_exp, -math.inf, False, False)


def in_opposite_order(g: Builder, x: Array) -> Array:
    """Its own inverse, and without the overflow of negating an integer."""
    return g.add(ops.Neg(), x) if x.dtype.kind == "f" else bits.invert(g, x)


@lowers("TopK", also_reads=["sorted"])  # the results are always sorted
def top_k(
    g: Lowering, x: Array, count: Array | None = None, *, axis: int = -1, k: int = 1, largest: int = 1
) -> list[Array]:
    axis = dims.normal_axis(axis, x.rank)
    rows = g.move_axis(x, axis, -1)
    values, places = g.add_all(
        ops.TopK(), rows if largest else in_opposite_order(g, rows), size_in(g, count) if count else k
    )
    values = values if largest else in_opposite_order(g, values)
    return [g.move_axis(values, -1, axis), g.cast(g.move_axis(places, -1, axis), INT64)]
