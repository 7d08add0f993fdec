"""Reductions along axes and over windows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.ops.source import Function
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32
from toco_py.transforms.builder import Size
from toco_py.transforms.compose.arrays import static_size
from toco_py.transforms.compose.blocks import padded_or_cropped
from toco_py.transforms.compose.broadcasts import seed_of
from toco_py.transforms.compose.halves import HALVES, in_float32
from toco_py.transforms.compose.reductions import arg_extremum
from toco_py.transforms.compose.window_reductions import REDUCTIONS, Slide, neutral_element, reduce_windows
from toco_py.transforms.folding import known_value
from toco_py.transforms.lower.stablehlo.bodies import combiner, lowered_body
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.lower.stablehlo.layers import pairs_of
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering

_ORDER_ONLY = (ops.Comparison, ops.LogicalAnd, ops.LogicalOr, ops.LogicalNot, ops.SelectV2, ops.Select, ops.Extremum)
_ONE_AT_A_TIME = "TFLite reduces several arrays together only as argmax and argmin do. Reduce each on its own"


def _reducer(g: Lowering, body: Function, x: Array) -> type[ops.Binary]:
    combine = combiner(g, body, x.dtype)
    if combine is None or combine not in REDUCTIONS:
        raise NodeError("TFLite reduces only by a sum, a product, a maximum, a minimum, `and` or `or`. Use those")
    return combine


def _is_neutral(initial: Array, combine: type[ops.Binary]) -> bool:
    return bool(initial.scalar() == neutral_element(combine, initial.dtype))


@lowers("reduce")
def reduce(g: Lowering, *operands: Array, dimensions: Sequence[int], regions: list[Function]) -> list[Array]:
    if len(operands) != 2:
        return _extremum_with_index(g, operands, dimensions, regions[0])
    combine = _reducer(g, regions[0], operands[0])

    @in_float32
    def reduced(g: Lowering, x: Array, initial: Array) -> list[Array]:
        if any(x.shape[axis] == 0 for axis in dimensions):
            return [g.broadcast_to(initial, [g.dim(x, axis) for axis in range(x.rank) if axis not in dimensions])]
        total = g.reduce(REDUCTIONS[combine], x, dimensions)
        return [total if _is_neutral(initial, combine) else g.add(combine(), total, initial)]

    return reduced(g, *operands)


def _extremum_with_index(g: Lowering, operands: Sequence[Array], axes: Sequence[int], body: Function) -> list[Array]:
    if len(operands) != 4 or len(axes) != 1:
        raise NodeError(_ONE_AT_A_TIME)
    x, indices, initial, first_index = operands
    is_max = _keeps_the_largest(g, body, x, indices)
    start = g.cast(initial, FLOAT32) if initial.dtype in HALVES else initial
    if start.dtype == BOOL:
        starts_neutral = start.scalar() is not is_max and start.is_constant
    else:
        starts_neutral = _is_neutral(start, ops.Maximum if is_max else ops.Minimum)
    if not starts_neutral or first_index.scalar() != 0 or not _counts_along(g, indices, axes[0]):
        raise NodeError(_ONE_AT_A_TIME)
    places = arg_extremum(g, ops.ArgMax if is_max else ops.ArgMin, x, g.array(axes[0]), indices.dtype)
    return [g.reduce(ops.ReduceMax if is_max else ops.ReduceMin, x, axes), places]


def _keeps_the_largest(g: Lowering, body: Function, x: Array, indices: Array) -> bool:
    """Or else the smallest; of equal ones, the first. A body that only compares is known once each order is tried."""
    dtype = FLOAT32 if x.dtype in HALVES else x.dtype
    graph = lowered_body(g, body, [(dtype, ()), (indices.dtype, ())] * 2)
    if not all(isinstance(op.kind, _ORDER_ONLY) and not any(y.is_constant for y in op.inputs) for op in graph):
        raise NodeError(_ONE_AT_A_TIME)
    verdicts = set()
    for a, i, b, j in itertools.product((0, 1), repeat=4):
        given = {y: g.cast(g.array(number), y.dtype).data for y, number in zip(graph.inputs, (a, i, b, j), strict=True)}
        value, index = (g.cast(g.constant(known_value(y, given)), INT32).ints()[0] for y in graph.outputs)
        if a != b and (value, index) in ((a, i), (b, j)):
            verdicts.add(value == 1)
        elif a != b or (value, index) != (a, min(i, j)):
            raise NodeError(_ONE_AT_A_TIME)
    if len(verdicts) != 1:
        raise NodeError(_ONE_AT_A_TIME)
    return verdicts.pop()


def _counts_along(g: Lowering, indices: Array, axis: int) -> bool:
    """Whether each element is its own position along an axis."""
    seed = seed_of(g, indices)
    sizes = (1,) * (indices.rank - seed.rank) + seed.shape
    varies_elsewhere = any(size != 1 for each, size in enumerate(sizes) if each != axis)
    repeats_along_it = sizes[axis] == 1 and indices.shape[axis] != 1
    if varies_elsewhere or repeats_along_it:
        return False
    while step := made_by(seed, (ops.ExpandDims, ops.Cast)):
        seed = step.inputs[0]
    if steps := made_by(seed, ops.Range):
        return (steps.inputs[0].scalar(), steps.inputs[2].scalar()) == (0, 1)
    return seed.is_constant and np.array_equal(seed.data.reshape(-1), np.arange(seed.base.size))


@lowers("reduce_window")
def reduce_window(
    g: Lowering,
    *operands: Array,
    regions: list[Function],
    window_dimensions: Sequence[Size],
    window_strides: Sequence[Size] = (),
    base_dilations: Sequence[Size] = (),
    window_dilations: Sequence[Size] = (),
    padding: Array | np.ndarray | None = None,
) -> list[Array]:
    if len(operands) != 2:
        raise NodeError("TFLite slides a window over one array at a time. Reduce each on its own")
    combine, rank = _reducer(g, regions[0], operands[0]), operands[0].rank
    strides, spreads, dilations = (
        [static_size(step, "a stride or dilation") for step in steps or [1] * rank]
        for steps in (window_strides, base_dilations, window_dilations)
    )
    per_axis = zip(window_dimensions, strides, pairs_of(g, padding, rank), dilations, strict=True)
    slides = [Slide(size, stride, before, after, dilation) for size, stride, (before, after), dilation in per_axis]

    @in_float32
    def reduced(g: Lowering, x: Array, initial: Array) -> list[Array]:
        is_neutral = _is_neutral(initial, combine)
        if not is_neutral and combine in (ops.Add, ops.Mul):
            raise NodeError("XLA does not define how often a window takes in this initial value. Start from 0 or 1")
        x = padded_or_cropped(g, x, [(0, 0)] * rank, initial, [spread - 1 for spread in spreads])
        total = reduce_windows(g, x, combine, slides)
        return [total if is_neutral else g.add(combine(), total, initial)]

    return reduced(g, *operands)


@lowers("@stablehlo.dynamic_reduce_window")
def reduce_window_by_operands(g: Lowering, *operands: Array, regions: list[Function]) -> list[Array]:
    *arrays, sizes, strides, spreads, dilations, padding = operands
    return reduce_window(
        g,
        *arrays,
        regions=regions,
        window_dimensions=g.elements(sizes),
        window_strides=g.elements(strides),
        base_dilations=g.elements(spreads),
        window_dilations=g.elements(dilations),
        padding=padding,
    )
