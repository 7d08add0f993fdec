"""Forms that suit both TFLite Micro and Ethos-U."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator, costs, dims
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder, Operand
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import is_plain, made_by, reapplied

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715  # of its usual approximation by tanh
_LARGEST_REGION = 32  # operators


class ScaledBuilder(Builder):
    """Each result that has the dtype of `like` gets its scale."""

    def __init__(self, graph: Graph, like: Array) -> None:
        super().__init__(graph)
        self.like = like

    def add_all(self, kind: Kind, *inputs: Operand) -> list[Array]:
        results = super().add_all(kind, *inputs)
        for y in results:
            y.quantization = self.like.quantization if y.dtype == self.like.dtype else None
        return results


@transformation(ops.DepthToSpace)
def upsample_in_one_step(graph: Graph, op_index: int) -> bool:
    """Needs copies of one image that are joined and spread out, which is how a file for XNNPACK doubles its size."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.DepthToSpace)
    join, factor = made_by(op.inputs[0], ops.Concatenation), op.kind.block_size
    if not join or join.inputs != join.inputs[:1] * factor**2 or join.kind.options()["axis"] % 4 != 3:
        return False
    size = dims.static(op.output.shape[1:3])
    resize = ops.ResizeNearestNeighbor(half_pixel_centers=True)
    return size is not None and graph.replace(op_index, Builder(graph).add(resize, join.inputs[0], size))


@transformation(ops.SquaredDifference)
def square_known_difference(graph: Graph, op_index: int) -> bool:
    """Needs the difference itself to be computed too, as in a layer norm. Ethos-U squares it in a tenth of the time."""
    operands = graph[op_index].inputs
    for user in operands[0].users:
        if isinstance(user.kind, ops.Sub) and is_plain(user) and user.inputs in (operands, operands[::-1]):
            return graph.replace(op_index, Builder(graph).mul(user.output, user.output))
    return False


@transformation(ops.Reshape)
def drop_last_axis_of_one(graph: Graph, op_index: int) -> bool:
    """Needs arithmetic and reductions between reshapes, all with a last axis of size 1, as in Keras's layer norm.

    Ethos-U pads that axis to 16, and Micro spends RAM on the reshapes.
    """
    first, g = graph[op_index].output, Builder(graph)
    region = _region_from(first)
    if not region:
        return False
    squeezed = {first: g.reshape(graph[op_index].inputs[0], costs.smallest_shape(first)[:-1])}
    for op in region:
        graph.anchor = op
        if isinstance(op.kind, ops.Reduction):
            x, axes = op.inputs[0], {axis % first.rank for axis in op.inputs[1].ints()}
            squeezed[op.output] = g.reduce(type(op.kind), squeezed[x], [at for at in axes if x.shape[at] != 1], True)
        else:
            operands = [squeezed.get(x) or g.constant(x.data[..., 0] if x.rank else x.data) for x in op.inputs]
            squeezed[op.output] = reapplied(graph, op, operands)
        for user in op.output.users:
            if isinstance(user.kind, ops.Reshape):
                graph.replace(user.index, g.reshape(squeezed[op.output], costs.smallest_shape(user.output)))
    return True


def _region_from(first: Array) -> list[Operator]:
    """All that follows from an array until it is reshaped again, in order. Nothing, unless all of it can do without."""
    if first.static_shape is None or first.rank < 2 or first.shape[-1] != 1:
        return []
    inside, region = [first], list[Operator]()
    for x in inside:
        for op in x.users:
            is_ready = all(each in inside or each.is_constant for each in op.inputs)
            if is_ready and op not in region and _ignores_last_axis(op, first.rank) and len(region) < _LARGEST_REGION:
                region.append(op)
                inside.append(op.output)
    users = [user for x in inside for user in x.users if user not in region]
    is_closed = all(isinstance(user.kind, ops.Reshape) and user.output.static_shape for user in users)
    return region if is_closed else []


def _ignores_last_axis(op: Operator, rank: int) -> bool:
    keeps_axes = isinstance(op.kind, ops.Elementwise) or (isinstance(op.kind, ops.Reduction) and op.kind.keep_dims)
    is_plain = keeps_axes and not any(x.quantization for x in (*op.inputs, *op.outputs))
    return is_plain and op.output.static_shape is not None and op.output.shape[rank - 1 :] == (1,)


@transformation(ops.Gelu)
def gelu_for_16_bits(graph: Graph, op_index: int) -> bool:
    """Needs a float GELU that is about to be quantized. The approximation is within 0.0005 of the exact form too."""
    (x,), g = graph[op_index].inputs, Builder(graph)
    if x.dtype != FLOAT32:
        return False
    return graph.replace(op_index, g.mul(g.add(ops.Logistic(), gelu_cubic(g, x, factor=2)), x))


def gelu_cubic(g: Builder, x: Array, factor: float = 1) -> Array:
    """The argument of the tanh in GELU's approximation, times a factor."""
    slope = factor * _GELU_SLOPE
    return g.mul(g.plus(g.mul(g.mul(x, x), slope * _GELU_CUBIC), slope), x)


PREFERRED = [upsample_in_one_step, square_known_difference, drop_last_axis_of_one]
