"""Recognises normalisations that are spelt out."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator, dims
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import (
    either_way,
    is_near,
    is_plain,
    made_by,
    shows_last_digits,
    solely_made_by,
    with_scalar,
)

_SWALLOWS_ANY_SCORE = -1e20  # adding a score of up to 1e12 leaves it as it is
_MOST_STEPS_TO_A_PRODUCT = 6


def _reduced_along_last_axis(y: Array, kind: type[ops.Reduction]) -> Array | None:
    """What `y` is the reduction of, if it keeps its last axis as 1."""
    op = made_by(y, kind)
    if not op or not op.inputs[1].is_constant or y.rank != op.inputs[0].rank:
        return None
    return op.inputs[0] if ops.reduced_axes(op.inputs[1], y.rank) == [y.rank - 1] else None


@transformation(ops.Div, ops.Mul)
def recognize_mean(graph: Graph, op_index: int) -> bool:
    """Needs a float sum that nothing else reads, over its own count, and last digits that do not matter."""
    op = graph[op_index]
    for x, other in either_way(op):
        total = solely_made_by(x, ops.Sum)
        if total and total.inputs[1].is_constant and x.dtype == FLOAT32 and x.shape == op.output.shape and is_plain(op):
            assert isinstance(total.kind, ops.Sum)
            source, axes = total.inputs
            count = dims.product(source.shape[axis] for axis in ops.reduced_axes(axes, source.rank))
            if _divides_by(op, other, count) and not shows_last_digits(op.output):
                return graph.replace(op_index, graph.add(ops.Mean(keep_dims=total.kind.keep_dims), source, axes))
    return False


def _divides_by(op: Operator, operand: Array, count: Dim) -> bool:
    is_division = isinstance(op.kind, ops.Div)
    if isinstance(count, int):
        return count > 0 and operand.scalar() == np.float32(count if is_division else 1 / count)
    cast = made_by(operand, ops.Cast)
    elements = cast.inputs[0].elements if cast and is_division else None
    return elements is not None and list(elements.flat) == [count]


def _squared(y: Array) -> Array | None:
    """What `y` is the square of."""
    op = made_by(y, (ops.Square, ops.Mul))
    return op.inputs[0] if op and len(set(op.inputs)) == 1 else None


@transformation(ops.Sub)
def recognize_variance(graph: Graph, op_index: int) -> bool:
    """`mean(x * x) - mean(x) * mean(x)` is the mean squared difference, which keeps its digits when it is quantized.

    Needs both means over the same axes. A floor of zero after it goes too.
    """
    op, g = graph[op_index], Builder(graph)
    of_squares, root = solely_made_by(op.inputs[0], ops.Mean), _squared(op.inputs[1])
    mean = root and made_by(root, ops.Mean)
    if not of_squares or not mean or not is_plain(op) or op.output.dtype != FLOAT32:
        return False
    x, axes = mean.inputs
    if (
        _squared(of_squares.inputs[0]) is not x
        or not axes.is_constant
        or of_squares.inputs[1].values() != axes.values()
    ):
        return False
    assert isinstance(mean.kind, ops.Mean)
    if of_squares.kind.key() != mean.kind.key():
        return False
    dropped = [] if mean.kind.keep_dims else ops.reduced_axes(axes, x.rank)
    center = g.add(ops.Mean(keep_dims=True), x, axes)
    variance = g.squeeze(g.add(ops.Mean(keep_dims=True), g.add(ops.SquaredDifference(), x, center), axes), *dropped)
    graph.replace(mean.index, g.squeeze(center, *dropped))
    for user in op.output.users:
        if isinstance(user.kind, ops.Relu) or (
            isinstance(user.kind, ops.Maximum) and with_scalar(user) == (op.output, 0)
        ):
            graph.replace(user.index, variance)
    return graph.replace(op_index, variance)


def _shifted_logits(y: Array) -> Array | None:
    """The `x` of `x - max(x)`, along the last axis."""
    shift = made_by(y, ops.Sub)
    if shift and y.dtype == FLOAT32 and _reduced_along_last_axis(shift.inputs[1], ops.ReduceMax) is shift.inputs[0]:
        return shift.inputs[0]
    return None


@transformation(ops.Div)
def recognize_softmax(graph: Graph, op_index: int) -> bool:
    """Needs the last axis, and the maximum subtracted: without that, TensorFlow's result overflows."""
    op = graph[op_index]
    powers, total = op.inputs
    exponential = made_by(powers, ops.Exp)
    if not exponential or not is_plain(op) or _reduced_along_last_axis(total, ops.Sum) is not powers:
        return False
    logits = _shifted_logits(exponential.inputs[0])
    return logits is not None and graph.replace(op_index, graph.add(ops.Softmax(), logits))


@transformation(ops.Sub)
def recognize_log_softmax(graph: Graph, op_index: int) -> bool:
    """Needs the same, at an output of the graph: delegates take its parts, but not LOG_SOFTMAX."""
    op = graph[op_index]
    shifted, normalizer = op.inputs
    logarithm = made_by(normalizer, ops.Log)
    powers = logarithm and _reduced_along_last_axis(logarithm.inputs[0], ops.Sum)
    exponential = powers and made_by(powers, ops.Exp)
    if not exponential or exponential.inputs[0] is not shifted or not is_plain(op) or op.output.users != [graph.sink]:
        return False
    logits = _shifted_logits(shifted)
    return logits is not None and graph.replace(op_index, graph.add(ops.LogSoftmax(), logits))


@transformation(ops.Softmax)
def add_attention_mask(graph: Graph, op_index: int) -> bool:
    """`where(mask, scores, lowest)` becomes a sum, which delegates take. The layers then share one selection.

    Needs scores from a matrix product, and a lowest value that swallows any score.
    """
    op, g = graph[op_index], Builder(graph)
    selection = solely_made_by(op.inputs[0], ops.SelectV2)
    if not selection or op.output.dtype != FLOAT32:
        return False
    mask, *choices = selection.inputs
    for scores, lowest in (choices, choices[::-1]):
        value = lowest.scalar()
        if value is not None and value <= _SWALLOWS_ANY_SCORE and not lowest.rank and _is_product(scores):
            shifts = g.where(mask, *(np.float32(0 if each is scores else value) for each in choices))
            return graph.replace(selection.index, g.plus(scores, shifts))
    return False


def _is_product(scores: Array) -> bool:
    """Perhaps scaled, shifted, capped or rearranged since."""
    for _ in range(_MOST_STEPS_TO_A_PRODUCT):
        step = made_by(scores, (ops.Add, ops.Mul, ops.Div, ops.Tanh, ops.Reshaping, ops.Transpose))
        if not step or (isinstance(step.kind, ops.Div) and not step.inputs[1].is_constant):
            break
        scores = step.inputs[step.inputs[0].is_constant]
    return made_by(scores, ops.BatchMatMul) is not None


@transformation(ops.Mul)
def recognize_l2_normalization(graph: Graph, op_index: int) -> bool:
    """Needs the last axis, and the very floor under the norm that the kernel has."""
    op = graph[op_index]
    for x, factor in either_way(op):
        root = solely_made_by(factor, ops.Rsqrt)
        floor = root and made_by(root.inputs[0], ops.Maximum)
        found = floor and with_scalar(floor)
        if found and is_near(found[1], ops.L2Normalization.least_norm**2):
            squares = _reduced_along_last_axis(found[0], ops.Sum)
            if squares and _squared(squares) is x and x.dtype == FLOAT32 and is_plain(op):
                return x.rank <= ops.L2Normalization.max_rank and graph.replace(
                    op_index, graph.add(ops.L2Normalization(), x)
                )
    return False


@transformation(ops.Add)
def center_before_scaling(graph: Graph, op_index: int) -> bool:
    """`x * s + (b - m * s)`, as tf.nn.batch_normalization spells it, is `(x - m) * s + b`.

    Needs a mean computed at run time. It saves a pass over the data, and leaves `b` where a layer can absorb it.
    """
    op = graph[op_index]
    for left, right in either_way(op):
        if not (offset := solely_made_by(right, ops.Sub)) or op.output.dtype != FLOAT32:
            continue
        g = Builder(graph)
        scaled, scaled_mean = solely_made_by(left, ops.Mul), solely_made_by(offset.inputs[1], ops.Mul)
        if not scaled or not scaled_mean:
            continue
        for x, factor in either_way(scaled):
            for mean, same_factor in either_way(scaled_mean):
                # A scale for each channel alone is cheaper as it is.
                if same_factor is factor and made_by(mean, ops.Mean) and factor.shape == x.shape:
                    return graph.replace(op_index, g.add(op.kind, g.mul(g.sub(x, mean), factor), offset.inputs[0]))
    return False


@transformation(ops.Mul)
def apply_gain_last(graph: Graph, op_index: int) -> bool:
    """`x * (r * gain)` is `(x * r) * gain`. Needs `r * gain` as large as `x`, so that it costs nothing more."""
    op, g = graph[op_index], Builder(graph)
    for x, factor in either_way(op):
        if (product := solely_made_by(factor, ops.Mul)) and not x.is_constant and factor.shape == op.output.shape:
            for root, gain in either_way(product):
                if gain.is_constant and made_by(root, ops.Rsqrt):
                    return graph.replace(op_index, g.add(op.kind, g.mul(x, root), gain))
    return False
