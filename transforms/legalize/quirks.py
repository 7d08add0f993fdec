"""Avoids the forms that some kernel accepts and then misreads."""

from toco_py import ops
from toco_py.model import Graph, Operator, costs
from toco_py.ops import defects
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import reapplied, reshaped


@transformation(ops.Atan2)
def broadcast_by_hand(graph: Graph, op_index: int) -> bool:
    """The kernel reads both operands as if they had one shape."""
    op, g = graph[op_index], Builder(graph)
    a, b = op.inputs
    if a.known_shape == b.known_shape is not None:
        return False
    if all(x.producer and isinstance(x.producer.kind, ops.BroadcastTo) for x in (a, b)) and (
        a.producer and b.producer and a.producer.inputs[1] is b.producer.inputs[1]
    ):
        return False
    whole = op.output.known_shape
    shape = g.add(ops.BroadcastArgs(), g.shape(a), g.shape(b))
    a, b = (x if x.known_shape == whole is not None else g.broadcast_to(x, shape) for x in (a, b))
    a.known_shape = b.known_shape = whole
    graph.set_inputs(op, [a, b])
    return True


@transformation(ops.StridedSlice)
def spell_out_ellipsis(graph: Graph, op_index: int) -> bool:
    """The kernel misreads an ellipsis that stands for no axes."""
    op, g = graph[op_index], Builder(graph)
    kind, (x, *bounds) = op.kind, op.inputs
    assert isinstance(kind, ops.StridedSlice)
    at, length = kind.ellipsis_mask.bit_length() - 1, len(bounds[0].values()) if kind.ellipsis_mask else 0
    if not 0 <= at < length:
        return False
    others = [position for position in range(length) if position != at]
    if sum(not kind.new_axis_mask >> position & 1 for position in others) < x.rank:
        return False
    if not others:
        return graph.replace(op_index, x)
    masks = {name: mask & (1 << at) - 1 | mask >> at + 1 << at for name, mask in kind.options().items()}
    result = graph.add(ops.StridedSlice(**masks), x, *(g.gather(bound, others) for bound in bounds))
    result.quantization = op.output.quantization
    return graph.replace(op_index, result)


@transformation(ops.Reverse)
def reverse_axis_by_axis(graph: Graph, op_index: int) -> bool:
    """The kernel fails on axes that are not neighbours, and aborts on none."""
    op, g = graph[op_index], Builder(graph)
    x, axes = op.inputs
    if axes.size == 1 or (x.quantization and axes.is_constant):
        return False
    for axis in g.elements(axes):
        x = g.add(ops.Reverse(), x, g.vector([axis]))
        x.quantization = op.output.quantization
    return graph.replace(op_index, x)


@transformation(ops.SplitV)
def split_without_empty_pieces(graph: Graph, op_index: int) -> bool:
    """TFLite Micro loads no model that computes one, and the GPU accelerator gives zeros for the others."""
    op = graph[op_index]
    x, _, along = op.inputs
    filled = [y for y in op.outputs if y.size != 0]
    if not 0 < len(filled) < len(op.outputs) or any(y.static_shape is None for y in op.outputs):
        return False
    g, pieces = Builder(graph), [x]
    if len(filled) > 1:
        lengths = [costs.smallest_shape(y)[along.ints()[0]] for y in filled]
        pieces = g.add_all(ops.SplitV(num_splits=len(filled)), x, lengths, along)
    by_old = dict(zip(filled, pieces, strict=True))
    results = [by_old.get(y) or g.zeros(costs.smallest_shape(y), y.dtype) for y in op.outputs]
    for result in results:
        result.quantization = x.quantization
    return graph.replace(op_index, *results)


@transformation(ops.Conv3D, ops.FullyConnected)
def unfuse_ignored_activation(graph: Graph, op_index: int) -> bool:
    """TensorFlow 2.21's kernels ignore it for volumes, and for weights in blocks."""
    op = graph[op_index]
    is_ignored = isinstance(op.kind, ops.Conv3D) or defects.has_blockwise_weights(op)
    return is_ignored and unfuse_activation(graph, op)


def unfuse_activation(graph: Graph, op: Operator) -> bool:
    assert isinstance(op.kind, ops.Activated)
    clamp = ops.FUSABLE_CLAMPS.get(ops.ACTIVATION_RANGES[op.kind.fused_activation_function])
    if clamp is None:
        return False
    linear = graph.add(op.kind.but(fused_activation_function=ops.Activation.NONE), *op.inputs)
    result = graph.add(clamp(), linear)
    linear.quantization = result.quantization = op.output.quantization
    return graph.replace(op.index, result)


@transformation(ops.FullyConnected)
def flatten_16_bit_product(graph: Graph, op_index: int) -> bool:
    """Older kernels are right for a matrix. Needs a shape that can be restored without arithmetic."""
    op = graph[op_index]
    if not defects.keeps_axes_of_16_bits(op):
        return False
    matrix = reapplied(graph, op, op.inputs, op.kind.but(keep_num_dims=False))
    result = reshaped(graph, matrix, op.output.shape)
    if result is None:
        return False
    matrix.quantization = result.quantization = op.output.quantization
    return graph.replace(op_index, result)
