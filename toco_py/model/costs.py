"""What a model costs to store and to run: parameters, multiply-adds and activation memory.

An unknown size counts as 1, which is the size that the runtime starts with. A loop's body counts once.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from toco_py.model import dims, weights
from toco_py.model.array import Array
from toco_py.model.dims import Sym
from toco_py.model.graph import Graph
from toco_py.model.model import Model
from toco_py.model.operator import Operator
from toco_py.schema.dtypes import ABSENT, PACKED_BITS, RESOURCE

_UNUSUAL_BITS = {ABSENT: 0, RESOURCE: 0, **PACKED_BITS}


def smallest_shape(x: Array) -> tuple[int, ...]:
    shape = x.known_shape or ()
    return dims.static(shape) or tuple(
        max(dim.coefficient + dim.offset, 1) if isinstance(dim, Sym) else dim for dim in shape
    )


def element_count(x: Array) -> int:
    return math.prod(smallest_shape(x))


def array_bytes(x: Array) -> int:
    bits = _UNUSUAL_BITS.get(x.dtype, 8 * x.dtype.itemsize)
    return -(-element_count(x) * bits // 8)


def parameters(model: Model) -> dict[Array, Operator]:
    """The constants that stand for real numbers, each with its first layer. Equal ones are stored, and listed, once."""
    pool = weights.ConstantPool()
    found: dict[Array, Operator] = {}
    for graph in model.graphs:
        for op in graph:
            for x in op.inputs:
                is_no_bias = x.is_constant and x.base.strides == (0,) and x.scalar() == 0
                if x.is_constant and (x.quantization or x.dtype.kind in "fc") and not is_no_bias:
                    found.setdefault(pool.first_equal(x), _layer(op))
    return found


def _layer(op: Operator) -> Operator:
    """Looks past the operators that only unpack weights."""
    while op.kind.code in ("DEQUANTIZE", "DENSIFY") and op.output.uses and op.output.users[0].outputs:
        op = op.output.users[0]
    return op


def multiply_adds(op: Operator) -> int:
    """Of a dense layer, matrix product, convolution or recurrent layer. Other operators count as none."""
    if len(op.inputs) < 2 or not op.outputs:
        return 0
    results, first, filters = element_count(op.output), smallest_shape(op.inputs[0]), smallest_shape(op.inputs[1])
    match op.kind.code:
        case "FULLY_CONNECTED" | "CONV_2D":
            return results * math.prod(filters[1:])
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return results * math.prod(filters[:-1])
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE":
            return element_count(op.inputs[2]) * math.prod(filters[:-1])
        case "BATCH_MATMUL" if len(first) > 1:
            return results * first[-2 if getattr(op.kind, "adj_x", False) else -1]
        case code if code.endswith(("LSTM", "RNN", "SVDF")):
            matrices = [x for x in op.inputs[1:] if x.is_constant and len(smallest_shape(x)) == 2]
            return math.prod(first[:-1]) * sum(map(element_count, matrices))
    return 0


def lifetimes(graph: Graph, order: Sequence[Operator] | None = None) -> dict[Array, tuple[int, int]]:
    """For each array that is not constant, the first and the last step of `order` that need its memory."""
    order = list(graph) if order is None else order
    end = max(len(order) - 1, 0)
    spans = dict.fromkeys(graph.inputs, (0, 0))
    for step, op in enumerate(order):
        for x in (*op.inputs, *op.outputs):
            if x.is_variable:
                spans[x] = (0, end)
            elif not x.is_constant:
                spans[x] = (spans[x][0] if x in spans else step, step)
    spans.update((x, (spans[x][0], end)) for x in graph.outputs if x in spans)
    return spans


def live_bytes(graph: Graph, order: Sequence[Operator] | None = None) -> list[int]:
    """The bytes of activations that are alive during each step, with those of the subgraphs that it calls."""
    order = list(graph) if order is None else order
    changes = [0] * (len(order) + 2)
    for x, (first, last) in lifetimes(graph, order).items():
        changes[first] += array_bytes(x)
        changes[last + 1] -= array_bytes(x)
    return [
        own + max(map(peak_bytes, op.kind.subgraphs), default=0)
        for op, own in zip(order, accumulate(changes), strict=False)
    ]


def peak_bytes(graph: Graph) -> int:
    """The most activation memory that any step needs. A runtime adds padding and its kernels' scratch space."""
    return max(live_bytes(graph), default=sum(map(array_bytes, graph.inputs)))
