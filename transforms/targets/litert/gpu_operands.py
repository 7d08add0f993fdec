"""Avoids the operands that LiteRT's GPU accelerator takes and then misreads, at next to no cost on a CPU.

It holds each tensor as [batch, height, width, channels], and takes axis 0 for the batch at any rank.
"""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Shape
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.folding import FREE_BYTES
from toco_py.transforms.match import constant_sizes, made_by, reapplied, reshaped

FULL_RANK = 4  # what has more axes stays on the CPU
CHANNEL_GROUP = 4  # the channels are padded to a multiple of this
LARGEST_HALF = 65504.0
GPU_DTYPES = (FLOAT32, INT32, BOOL, INT8, UINT8)


@transformation(ops.DynamicUpdateSlice)
def update_at_full_rank(graph: Graph, op_index: int) -> bool:
    """Below rank 4, the start along axis 0 is misread. A constant start keeps the operator on the CPU."""
    op, g = graph[op_index], Builder(graph)
    x, update, start = op.inputs
    if start.is_constant or x.dtype not in GPU_DTYPES or not 0 < x.rank < FULL_RANK or update.shape[0] == x.shape[0]:
        return False
    extra = FULL_RANK - x.rank
    wide = [with_leading_axes(g, each, extra) for each in (x, update)]
    zeros = [g.constant(0, start.dtype)] * extra
    if (packed := made_by(start, ops.Pack)) is not None:
        corner = g.stack([*zeros, *packed.inputs])
    else:
        corner = g.concat([g.stack(zeros), start], 0)
    return replace_by_wider(g, op, reapplied(graph, op, [*wide, corner]))


@transformation(ops.Binary)
def keep_constant_out_of_batch(graph: Graph, op_index: int) -> bool:
    """Before LiteRT 2.5, a constant of reals cannot vary along the batch, nor move the batch to another axis.

    Either is harmless once both operands have a first axis of size 1.
    """
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.Binary)
    x, constant = sorted(op.inputs, key=lambda each: each.is_constant)
    is_real = x.dtype == FLOAT32 or (x.quantization and x.dtype in GPU_DTYPES)
    if x.is_constant or not constant.is_constant or not is_real or isinstance(op.kind, ops.Prelu):
        return False
    if not _is_misread(x.shape, constant.shape):
        return False
    rank = constant.rank if constant.shape[0] == 1 else constant.rank + 1
    if rank > op.kind.max_rank:
        return False
    operands = [with_leading_axes(g, each, rank - each.rank) for each in op.inputs]
    return replace_by_wider(g, op, reapplied(graph, op, operands))


@transformation(ops.Reshape)
def hide_constant_instead_of_reshaping(graph: Graph, op_index: int) -> bool:
    """Where those reshapes serve one float operator, one of its constant will do. Needs a small constant."""
    last = graph[op_index]
    op = last.inputs[0].producer
    if not op or not isinstance(op.kind, ops.Binary) or not op.output.has_one_use:
        return False
    wide, constant = sorted(op.inputs, key=lambda each: each.is_constant)
    first = made_by(wide, ops.Reshape)
    if not first or not constant.is_constant or constant.dtype != FLOAT32 or constant.rank != wide.rank:
        return False
    x = first.inputs[0]
    adds_only_batch = wide.shape == (1, *x.shape) and op.output.shape == (1, *last.output.shape)
    if not adds_only_batch or not _is_misread(x.shape, constant.shape[1:]) or constant.base.nbytes > FREE_BYTES:
        return False
    narrow = hidden(graph, graph.constant(constant.data[0]))
    return graph.replace(op_index, reapplied(graph, op, [narrow if each is constant else x for each in op.inputs]))


@transformation(ops.Binary)
def match_ranks_of_integers(graph: Graph, op_index: int) -> bool:
    """Plain integers with a constant are not aligned by their last axes, and neither are two quantized tensors."""
    op = graph[op_index]
    a, b = op.inputs
    if a.dtype == FLOAT32 or a.dtype not in GPU_DTYPES:
        return False
    lower, rank = min(a, b, key=lambda each: each.rank), op.output.rank
    if a.quantization:
        is_misread = not a.is_constant and not b.is_constant and lower.rank > 0
    else:
        is_misread = a.is_constant != b.is_constant and a.dtype in (INT32, BOOL) and lower.size != 1
    if not is_misread or not lower.rank < rank <= FULL_RANK:
        return False
    graph.set_inputs(op, [with_leading_axes(Builder(graph), each, rank - each.rank) for each in op.inputs])
    return True


@transformation(ops.SelectV2)
def match_rank_of_condition(graph: Graph, op_index: int) -> bool:
    """Nor is a condition, such as a mask."""
    op = graph[op_index]
    condition, *choices = op.inputs
    if not condition.rank < op.output.rank <= FULL_RANK or condition.size == 1 or op.output.dtype not in GPU_DTYPES:
        return False
    has_own_batch = condition.rank > 1 and condition.shape[0] == 1
    stays_on_cpu = any(x.size != 1 and x.rank < op.output.rank for x in choices)
    if has_own_batch or stays_on_cpu:
        return False
    graph.set_inputs(op, [with_leading_axes(Builder(graph), condition, op.output.rank - condition.rank), *choices])
    return True


@transformation(ops.FullyConnected)
def give_dense_layer_rows(graph: Graph, op_index: int) -> bool:
    """The channels are taken for the depth, so the layer cannot flatten its input, nor take a vector."""
    op = graph[op_index]
    x, weights, bias = op.inputs
    depth = weights.shape[1]
    if (x.rank > 1 and x.shape[-1] == depth) or x.rank > FULL_RANK or x.is_constant or x.dtype not in GPU_DTYPES:
        return False
    if not isinstance(depth, int) or not depth or (x.rank > 1 and not isinstance(x.shape[-1], int)):
        return False
    rows = Builder(graph).reshape(x, [-1, depth])
    product = reapplied(graph, op, [rows, weights, bias], op.kind.but(keep_num_dims=False))
    rows.quantization, product.quantization = x.quantization, op.output.quantization
    result = reshaped(graph, product, op.output.shape) if op.output.rank == 1 else product
    if result is None:
        return False
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.Binary)
def hide_integer_constant(graph: Graph, op_index: int) -> bool:
    """An array of plain integers is taken for the second operand, and a single one is rounded to float32."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Binary)
    if op.inputs[0].dtype != INT32:
        return False
    x, constant = sorted(op.inputs, key=lambda each: each.is_constant)
    if x.is_constant or not constant.is_constant or op.output.rank > FULL_RANK:
        return False
    if constant.size == 1:
        is_misread = not fits_float32(*constant.ints())
    else:
        is_misread = constant is op.inputs[0] and not op.kind.commutes and x.size != 1
    if is_misread:
        graph.set_inputs(op, [hidden(graph, each) if each is constant else each for each in op.inputs])
    return is_misread


def fits_float32(value: int) -> bool:
    return int(np.float32(value)) == value


def hidden(graph: Graph, constant: Array) -> Array:
    """The same values as the result of a RESHAPE, which the accelerator takes for a computed tensor."""
    reshape = graph.add_operator(ops.Reshape(), [constant, graph.constant(constant.shape, INT32)])
    reshape.order = (-1,)  # the CPU runs it, and anywhere but at the start that would cut the GPU's partition in two
    reshape.output.quantization = constant.quantization
    return reshape.output


def _is_misread(shape: Shape, constant: Shape) -> bool:
    if not max(len(shape), 1) <= len(constant) <= FULL_RANK:
        return False
    if constant[0] == 1:
        return 0 < len(shape) < len(constant) and shape[0] != 1
    return len(shape) < FULL_RANK or shape[0] == 1


def with_leading_axes(g: Builder, x: Array, count: int) -> Array:
    if not count:
        return x
    shape = (*[1] * count, *x.shape)
    if x.is_constant:
        result = g.constant(x.data[(None,) * count])
    elif constant_sizes(shape) is None:
        result = x
        for _ in range(count):
            result = g.expand(result, 0)
            result.quantization = x.quantization
    else:
        source = x.producer.inputs[0] if x.producer and isinstance(x.producer.kind, ops.Reshape) else x
        result = reshaped(g.graph, source, shape) or x
    result.quantization = x.quantization
    return result


def replace_by_wider(g: Builder, op: Operator, wide: Array) -> bool:
    """`wide` is the operator's result with more leading axes."""
    y = op.output
    extra = wide.rank - y.rank
    result = (reshaped(g.graph, wide, y.shape) or g.squeeze(wide, *range(extra))) if extra else wide
    wide.quantization = result.quantization = y.quantization
    return g.graph.replace(op.index, result)


RULES = [
    update_at_full_rank,
    keep_constant_out_of_batch,
    match_ranks_of_integers,
    match_rank_of_condition,
    hide_integer_constant,
]
LAST_RULES = [give_dense_layer_rows, hide_constant_instead_of_reshaping]
