"""Spells out the operators that lack integer kernels, in ones that have them. Most lack only those for 16 bits."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, dims
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.quantize.kernels import reals
from toco_py.transforms.quantize.techniques.saturation import clamped_to

_LEAST_SQUARED_NORM = 1e-12  # the kernel's
_NONNEGATIVE = (
    ops.Abs | ops.Exp | ops.Logistic | ops.Rsqrt | ops.Softmax | ops.Sqrt | ops.Square | ops.SquaredDifference
)
_KEEP_SIGNS = ops.Add | ops.Mul | ops.Div | ops.Minimum | ops.Reduction | ops.Pool | ops.Mover
_MOST_OPERATORS_FOLLOWED = 6


@transformation(
    ops.HardSwish, ops.Prelu, ops.Elu, ops.ReluN1To1, ops.Relu0To1, ops.SquaredDifference, ops.LogSoftmax,
    ops.L2Normalization,
)  # fmt: skip
def spell_out_function(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    x = op.inputs[0]
    if x.dtype != FLOAT32:
        return False
    match op.kind:
        case ops.HardSwish():
            gate = g.add(ops.Add(fused_activation_function=ops.Activation.RELU6), x, 3)
            result = g.mul(x, g.mul(gate, 1 / 6))
        case ops.Prelu():
            result = g.plus(g.add(ops.Relu(), x), g.mul(g.minimum(x, 0), op.inputs[1]))
        case ops.Elu():
            result = g.plus(g.maximum(g.sub(x, 1), -1), g.add(ops.Exp(), g.minimum(x, 0)))
        case ops.Clamp():
            result = g.clip(x, *op.kind.bounds)
        case ops.SquaredDifference():
            result = g.power(g.sub(x, op.inputs[1]), 2)
        case ops.L2Normalization() if x.known_shape:
            squares = g.reduce(ops.Sum, g.mul(x, x), [-1], keep_dims=True)
            result = g.mul(x, g.add(ops.Rsqrt(), g.maximum(squares, _LEAST_SQUARED_NORM)))
        case ops.LogSoftmax() if x.known_shape:
            x = g.sub(x, g.reduce(ops.ReduceMax, x, [-1], keep_dims=True))
            result = g.sub(x, g.add(ops.Log(), g.reduce(ops.Sum, g.add(ops.Exp(), x), [-1], keep_dims=True)))
        case _:
            return False
    return graph.replace(op_index, result)


@transformation(ops.DepthToSpace, ops.SpaceToDepth)
def transpose_blocks(graph: Graph, op_index: int) -> bool:
    """With the batch and the rows of blocks as one axis, either operator swaps two others."""
    op, g = graph[op_index], Builder(graph)
    x, side = op.inputs[0], op.kind.options()["block_size"]
    if x.dtype != FLOAT32 or x.known_shape is None:
        return False
    batch, height, width, depth = g.sizes(x)
    if not isinstance(depth, int):
        return False
    if isinstance(op.kind, ops.DepthToSpace):
        blocks = g.reshape(x, [-1, width, side, depth // side])
        sizes = [g.product([height, side]), g.product([width, side]), depth // side**2]
    else:
        rows, columns = (size // side if isinstance(size, int) else g.div(size, side) for size in (height, width))
        blocks = g.reshape(x, [-1, side, columns, side * depth])
        sizes = [rows, columns, depth * side**2]
    swapped = g.transpose(blocks, [0, 2, 1, 3])
    return graph.replace(op_index, g.reshape(swapped, [batch if isinstance(batch, int) else -1, *sizes]))


@transformation(ops.Tile)
def gather_instead_of_tile(graph: Graph, op_index: int) -> bool:
    """Needs constant counts, and known sizes along the axes that are repeated."""
    op, g = graph[op_index], Builder(graph)
    x, counts = op.inputs
    if x.dtype != FLOAT32 or x.known_shape is None or not counts.is_constant:
        return False
    repeated = {axis: count for axis, count in enumerate(counts.ints()) if count != 1}
    sizes = dims.static([x.shape[axis] for axis in repeated])
    if sizes is None:
        return False
    for (axis, count), size in zip(repeated.items(), sizes, strict=True):
        x = g.gather(x, np.tile(np.arange(size, dtype=INT32), count), axis)
    return graph.replace(op_index, x)


@transformation(ops.Div)
def multiply_by_inverse_roots(graph: Graph, op_index: int) -> bool:
    """`a / b` is `a * r * r`, where `r` is the inverse root of `b`. RSQRT takes a divisor that rounds to zero."""
    op, g = graph[op_index], Builder(graph)
    assert isinstance(op.kind, ops.Div)
    a, b = op.inputs
    if a.dtype != FLOAT32 or b.is_constant:
        return False
    if _is_nonnegative(b, _MOST_OPERATORS_FOLLOWED):
        root = signed_root = g.add(ops.Rsqrt(), b)
    else:
        root = g.add(ops.Rsqrt(), g.add(ops.Abs(), b))
        sign = g.add(ops.Mul(fused_activation_function=ops.Activation.RELU_N1_TO_1), g.mul(b, root), g.mul(root, 2))
        signed_root = g.mul(root, sign)
    last = ops.Mul(fused_activation_function=op.kind.fused_activation_function)
    return graph.replace(op_index, g.add(last, g.mul(a, root), signed_root))


def _is_nonnegative(x: Array, depth: int) -> bool:
    if x.is_constant:
        return bool((x.data >= 0).all())
    op = x.producer
    if op is None or not depth:
        return False
    is_square = isinstance(op.kind, ops.Mul) and op.inputs[0] is op.inputs[1]
    if isinstance(op.kind, _NONNEGATIVE) or is_square or clamped_to(x)[0] >= 0:
        return True
    operands = (_is_nonnegative(each, depth - 1) for each in reals(op.inputs))
    if isinstance(op.kind, ops.Maximum):
        return any(operands)
    return isinstance(op.kind, _KEEP_SIGNS) and all(operands)


FOR_16_BITS = [spell_out_function, transpose_blocks, gather_instead_of_tile]
