"""Steers around graphs that some release of LiteRT or its XNNPACK delegate accepts and then gets wrong."""

import math

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, dims, weights
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import is_near, is_plain, made_by, reapplied, with_scalar

_BEFORE_ANY_START = -(2**30)
_HUGE_SCORE = 1e12
_SATURATED_SCORE = 110  # the sigmoid is exactly 0 or 1 beyond this
_PASS_MASKS_ON = (
    ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Select, ops.SelectV2, ops.Reshaping, ops.Transpose, ops.Cutter,
    ops.Concatenation, ops.Pack, ops.Padding, ops.BroadcastTo, ops.Tile, ops.Fill, ops.Reduction,
)  # fmt: skip
_MOST_ARRAYS_SEARCHED = 24


@transformation(ops.Conv2D, ops.DepthwiseConv2D)
def pad_explicitly(graph: Graph, op_index: int) -> bool:
    """SAME is computed as a negative border where a window is narrower than its stride."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Convolution)
    x, filters, bias = op.inputs
    window, g = dims.static(filters.shape[1:3]), Builder(graph)
    if op.kind.padding != ops.Border.SAME or not window or window == (1, 1):
        return False
    axes = list(zip(x.shape[1:3], op.kind.strides, dims.with_wildcards(op.kind.extents(window)), strict=True))
    if all(
        extent >= stride or (isinstance(size, int) and (size - 1) % stride < extent) for size, stride, extent in axes
    ):
        return False
    pads = [g.same_padding(g.dim(x, axis), extent, stride) for axis, (_, stride, extent) in enumerate(axes, 1)]
    padded = g.pad(x, [(0, 0), *pads, (0, 0)])
    result = reapplied(graph, op, [padded, filters, bias], op.kind.but(padding=ops.Border.VALID))
    padded.quantization, result.quantization = x.quantization, op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.Mul, ops.Div)
def scale_before_summing(graph: Graph, op_index: int) -> bool:
    """A sum over the count of its terms is taken for a mean, although the count changes when the input is resized."""
    op = graph[op_index]
    found = with_scalar(op) if op.output.dtype == FLOAT32 and is_plain(op) else None
    total = found and made_by(found[0], ops.Sum)
    if not found or not total or not total.inputs[1].is_constant:
        return False
    x, axes = total.inputs
    sizes = dims.with_wildcards([x.shape[axis] for axis in ops.reduced_axes(axes, x.rank)])
    count = abs(math.prod(sizes))
    if -1 not in sizes or not is_near(found[1] * count if isinstance(op.kind, ops.Mul) else found[1] / (count or 1), 1):
        return False
    return graph.replace(
        op_index, reapplied(graph, total, [graph.add(op.kind, x, graph.constant(found[1], FLOAT32)), axes])
    )


@transformation(ops.Extremum)
def bound_the_negative(graph: Graph, op_index: int) -> bool:
    """One number as a bound is fused into a convolution or pool, which then fails to load unless zero is in range."""
    op, g = graph[op_index], Builder(graph)
    x, limit = sorted(op.inputs, key=lambda each: each.is_constant)
    is_maximum = isinstance(op.kind, ops.Maximum)
    if not x.producer or not isinstance(x.producer.kind, ops.Windowed) or x.dtype != FLOAT32 or limit.size != 1:
        return False
    if (bound := limit.scalar()) is None or (bound <= 0 if is_maximum else bound >= 0):
        return False
    mirrored = g.add(ops.Minimum() if is_maximum else ops.Maximum(), g.add(ops.Neg(), x), -limit.data)
    return graph.replace(op_index, g.add(ops.Neg(), mirrored))


@transformation(ops.Logistic)
def bound_masked_scores(graph: Graph, op_index: int) -> bool:
    """With AVX-512, the sigmoid of a huge number is NaN. Needs scores that were masked by a huge constant."""
    op = graph[op_index]
    (x,) = op.inputs
    if x.dtype != FLOAT32 or not _may_be_huge(x):
        return False
    graph.set_inputs(op, [Builder(graph).clip(x, -_SATURATED_SCORE, _SATURATED_SCORE)])
    return True


@transformation(ops.Transpose)
def count_axes_from_the_first(graph: Graph, op_index: int) -> bool:
    """TensorFlow Lite 2.10 fails on a negative axis, and no version says so."""
    op = graph[op_index]
    x, perm = op.inputs
    if not perm.is_constant or min(perm.ints(), default=0) >= 0:
        return False
    graph.set_inputs(op, [x, graph.constant(perm.data % perm.data.size, perm.dtype)])
    return True


def _may_be_huge(x: Array) -> bool:
    sources = [x]
    for y in sources:
        if y.is_constant:
            if (np.abs(weights.compact(y.data)) > _HUGE_SCORE).any():
                return True
        elif y.producer and isinstance(y.producer.kind, _PASS_MASKS_ON) and len(sources) < _MOST_ARRAYS_SEARCHED:
            sources += [operand for operand in y.producer.inputs if operand.dtype == FLOAT32]
    return False


@transformation(ops.StridedSlice)
def end_before_the_start(graph: Graph, op_index: int) -> bool:
    """An end of 0 is taken for the end of the axis. One far before its start gives the same empty slice."""
    op = graph[op_index]
    kind, (x, begin, end, strides) = op.kind, op.inputs
    assert isinstance(kind, ops.StridedSlice)
    if not end.is_constant or not strides.is_constant:
        return False
    ignored = kind.end_mask | kind.shrink_axis_mask | kind.ellipsis_mask | kind.new_axis_mask
    is_read = np.array([not ignored >> position & 1 for position in range(end.data.size)], bool)
    is_misread = is_read & (end.data == 0) & (strides.data > 0)
    if not is_misread.any():
        return False
    graph.set_inputs(
        op, [x, begin, graph.constant(np.where(is_misread, _BEFORE_ANY_START, end.data), end.dtype), strides]
    )
    return True


@transformation(ops.Sum)
def fill_sum_of_nothing(graph: Graph, op_index: int) -> bool:
    """In TensorFlow 2.21 its result is never written. Needs an axis that is known to be empty."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.Sum)
    x, axes = op.inputs
    if x.dtype != FLOAT32 or 0 not in (x.known_shape or ()) or not axes.is_constant:
        return False
    reduced = ops.reduced_axes(axes, x.rank)
    kept = [axis for axis in range(x.rank) if op.kind.keep_dims or axis not in reduced]
    return graph.replace(op_index, g.zeros([1 if axis in reduced else g.dim(x, axis) for axis in kept], FLOAT32))


RULES = [
    pad_explicitly,
    scale_before_summing,
    bound_the_negative,
    bound_masked_scores,
    count_axes_from_the_first,
    end_before_the_start,
    fill_sum_of_nothing,
]
