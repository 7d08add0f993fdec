"""Computes in int32 what the model computes in int64, wherever the values are sure to fit."""

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.schema.dtypes import INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.legalize.dtypes import applied_to
from toco_py.transforms.match import made_by
from toco_py.transforms.targets.gpu.building import StaticBuilder, rewrite, shape_of, size_of
from toco_py.transforms.targets.spellings import is_static

_CHOOSERS = (ops.Mover, ops.Select, ops.SelectV2, ops.Extremum, ops.ReduceMax, ops.ReduceMin, ops.Neg, ops.Abs)
_ARITHMETIC = (ops.Arithmetic, ops.FloorMod, ops.Sum, ops.Cumsum, ops.Comparison)

Bounds = dict[Array, float]  # the largest magnitude of each int64 array for which one is known


def narrow_int64(graph: Graph, takes_all_to_fit: bool) -> bool:
    """Needs a sorted graph. Inputs and outputs keep their dtype, and are cast at the graph's ends."""
    operators = [op for op in graph if op.outputs and is_static(op) and any(map(_is_wide, op.inputs + op.outputs))]
    bounds: Bounds = {x: _bound_as_index(x) for x in graph.inputs if _is_wide(x)}
    for op in operators:
        bounds.update(dict.fromkeys(filter(_is_wide, op.outputs), _result_bound(op, bounds)))
    g, narrow = Builder(graph), dict[Array, Array]()

    def narrowed(x: Array) -> Array:
        if x.dtype == INT64 and x not in narrow:
            widening = made_by(x, ops.Cast)
            if x.is_constant:
                narrow[x] = g.constant(np.clip(x.data, -LARGEST_INT32 - 1, LARGEST_INT32), INT32)
            else:
                narrow[x] = g.cast(widening.inputs[0] if widening else x, INT32)
        return narrow.get(x, x)

    has_changed = False
    for op in operators:
        arrays = list(filter(_is_wide, op.inputs + op.outputs))
        if op not in graph or not (takes_all_to_fit or all(_bound(x, bounds) <= LARGEST_INT32 for x in arrays)):
            continue
        graph.anchor = op
        if isinstance(op.kind, ops.ArgExtremum) and op.inputs[0].dtype != INT64:
            results = [g.add(op.kind.but(output_type=INT32), *op.inputs)]
        elif isinstance(op.kind, ops.Cast) and op.inputs[0].dtype == INT64 and op.inputs[0].producer:
            results = [narrowed(op.inputs[0])]
        elif isinstance(op.kind, _CHOOSERS + _ARITHMETIC) and op.inputs[op.kind.data_input].dtype == INT64:
            results = applied_to(g, op, narrowed)
        elif isinstance(op.kind, ops.Gather | ops.GatherNd | ops.OneHot):
            results = g.add_all(op.kind, *map(narrowed, op.inputs))
            results[0].quantization = op.output.quantization
        else:
            continue
        results = [g.cast(new, old.dtype) for new, old in zip(results, op.outputs, strict=True)]
        bounds.update((new, bounds[old]) for new, old in zip(results, op.outputs, strict=True) if old in bounds)
        has_changed = graph.replace(op.index, *results)
    graph.anchor = None
    return has_changed


def _is_wide(x: Array) -> bool:
    return x.dtype == INT64 and not x.quantization


def _bound(x: Array, bounds: Bounds) -> float:
    if x.is_constant:
        return float(np.abs(weights.compact(x.data).astype(float)).max(initial=0))
    return bounds.get(x, math.inf)


def _bound_as_index(x: Array) -> float:
    """A gather fails on an index beyond its table. Negative ones may be wrapped around first."""
    reached = [x]
    for y in reached:
        for user, position in y.uses:
            if isinstance(user.kind, ops.Gather) and position == 1 and user.inputs[0].static_shape:
                return shape_of(user.inputs[0])[user.kind.axis]
            is_moved = isinstance(user.kind, ops.Reshaping | ops.Transpose) and position == 0
            is_wrapped = isinstance(user.kind, ops.SelectV2) and position == 2 and _wraps_negative(user)
            if is_moved or is_wrapped:
                reached.append(user.output)
    return math.inf


def _wraps_negative(select: Operator) -> bool:
    condition, _, x = select.inputs
    test = made_by(condition, ops.Less)
    return test is not None and test.inputs[0] is x and test.inputs[1].scalar() == 0


def _result_bound(op: Operator, bounds: Bounds) -> float:
    x = op.inputs[0]
    found = [_bound(each, bounds) for each in op.inputs if _is_wide(each)]
    match op.kind:
        case ops.ArgExtremum():
            return size_of(x)
        case ops.Cast() if x.dtype.kind in "biu" and x.dtype != INT64:
            return 1 if x.dtype.kind == "b" else np.iinfo(x.dtype).max
        case ops.Additive():
            return sum(found)
        case ops.Mul():
            return math.prod(found) if all(found) else 0
        case ops.FloorMod():
            return found[1]
        case ops.Sum() | ops.Cumsum():
            return found[0] * size_of(x)
        case ops.Gather() | ops.GatherNd():
            return found[0]
    return max(found, default=math.inf) if isinstance(op.kind, _CHOOSERS) else math.inf


@rewrite(ops.Cast)
def cast_before_moving(g: StaticBuilder, op: Operator) -> Array | None:
    """So that an int64 input of unknown range, such as a mask, is cast once, at the start."""
    (x,) = op.inputs
    mover = made_by(x, (ops.Reshaping, ops.Transpose, ops.Slice, ops.StridedSlice, ops.Tile, ops.BroadcastTo))
    if x.dtype != INT64 or not mover:
        return None
    return g.add(mover.kind, g.cast(mover.inputs[0], op.output.dtype), *mover.inputs[1:])


def narrow_interface(graph: Graph) -> None:
    """Inputs and outputs of int64 become int32."""
    g = Builder(graph)
    for position, x in enumerate(graph.inputs):
        if _is_wide(x):
            name = x.name
            graph.rename(x, None)
            graph.inputs[position] = graph.new_array(INT32, x.known_shape, name)
            graph.redirect(x, g.cast(graph.inputs[position], INT64))
    graph.outputs = [g.cast(y, INT32) if _is_wide(y) else y for y in graph.outputs]
    graph.sort()
