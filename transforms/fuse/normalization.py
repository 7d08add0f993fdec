"""Recognises normalisations that are spelt out."""

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import either_way, is_near, is_plain, made_by, solely_made_by, with_scalar


def _reduced_along_last_axis(y: Array, kind: type[ops.Reduction]) -> Array | None:
    """What `y` is the reduction of, if it keeps its last axis as 1."""
    op = made_by(y, kind)
    if not op or not op.inputs[1].is_constant or y.rank != op.inputs[0].rank:
        return None
    return op.inputs[0] if ops.reduced_axes(op.inputs[1], y.rank) == [y.rank - 1] else None


@transformation(ops.Div)
def recognize_softmax(graph: Graph, op_index: int) -> bool:
    """Needs the last axis, and the maximum subtracted: without that, TensorFlow's result overflows."""
    op = graph[op_index]
    powers, total = op.inputs
    exponential = made_by(powers, ops.Exp)
    if not exponential or not is_plain(op) or _reduced_along_last_axis(total, ops.Sum) is not powers:
        return False
    shift = made_by(exponential.inputs[0], ops.Sub)
    if (
        not shift
        or powers.dtype != FLOAT32
        or _reduced_along_last_axis(shift.inputs[1], ops.ReduceMax) is not shift.inputs[0]
    ):
        return False
    return graph.replace(op_index, graph.add(ops.Softmax(), shift.inputs[0]))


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
            square = squares and made_by(squares, (ops.Square, ops.Mul))
            if square and set(square.inputs) == {x} and x.dtype == FLOAT32 and is_plain(op):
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
