"""Forms that suit both TFLite Micro and Ethos-U."""

from __future__ import annotations

import math

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator, costs, dims
from toco_py.schema.dtypes import FLOAT32, INT8, INT16
from toco_py.transforms.builder import Builder, Operand
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import is_plain, made_by, reapplied

GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715  # of its usual approximation by tanh
_LARGEST_REGION = 32  # operators


class Mover(Builder):
    """For operators that only move elements, so that each result has the scale of `like`."""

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


@transformation(ops.HardSwish, ops.Prelu, ops.Gelu, ops.SquaredDifference, ops.DepthToSpace, ops.SpaceToDepth)
def spell_out_for_16_bits(graph: Graph, op_index: int) -> bool:
    """Needs a float operator that is about to be quantized. None of these has a 16-bit kernel."""
    op, g = graph[op_index], Builder(graph)
    if op.output.dtype != FLOAT32 or any(x.static_shape is None for x in op.inputs):
        return False
    match op:
        case Operator(ops.HardSwish(), [x]):
            gate = g.add(ops.Add(fused_activation_function=ops.Activation.RELU6), x, 3)
            result = g.mul(g.mul(gate, 1 / 6), x)
        case Operator(ops.Prelu(), [x, slopes]) if slopes.scalar() is None:  # one slope becomes a LEAKY_RELU
            result = g.plus(x, g.mul(g.minimum(x, 0), g.sub(slopes, 1)))
        case Operator(ops.Gelu(), [x]):  # within 0.0005 of the exact form too
            logits = g.mul(g.plus(g.mul(g.mul(x, x), 2 * GELU_SLOPE * GELU_CUBIC), 2 * GELU_SLOPE), x)
            result = g.mul(g.add(ops.Logistic(), logits), x)
        case Operator(ops.SquaredDifference(), [a, b]):
            difference = g.sub(a, b)
            result = g.mul(difference, difference)
        case Operator(ops.DepthToSpace(block_size=block), [x]):
            batch, height, width, _ = costs.smallest_shape(x)
            result = g.transpose(g.reshape(x, [batch * height, width, block, -1]), [0, 2, 1, 3])
        case Operator(ops.SpaceToDepth(block_size=block), [x]):
            batch, height, width, _ = costs.smallest_shape(op.output)
            result = g.transpose(g.reshape(x, [batch * height, block, width, -1]), [0, 2, 1, 3])
        case _:
            return False
    return graph.replace(op_index, g.reshape(result, costs.smallest_shape(op.output)))


@transformation(ops.Add)
def widen_in_one_step(graph: Graph, op_index: int) -> bool:
    """Needs int8 steps that are cast to 16 bits and shifted by their zero point, which is what QUANTIZE does here."""
    op = graph[op_index]
    steps, offset = op.inputs
    cast = steps.producer
    if not cast or not isinstance(cast.kind, ops.Cast) or steps.dtype != INT16 or not offset.is_constant:
        return False
    (x,) = cast.inputs
    if x.dtype != INT8 or not (x.quantization and steps.quantization and offset.quantization) or offset.rank:
        return False
    has_one_scale = x.quantization.scale == steps.quantization.scale == offset.quantization.scale
    if not has_one_scale or offset.data != -x.quantization.zero_point or op.kind.options()["fused_activation_function"]:
        return False
    return graph.replace(op_index, Mover(graph, op.output).add(ops.Quantize(to=INT16), x))


PREFERRED = [upsample_in_one_step, square_known_difference, drop_last_axis_of_one]
