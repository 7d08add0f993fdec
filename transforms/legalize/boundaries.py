"""Gives a signature's inputs and outputs the tensors and names that the user expects."""

from toco_py import ops
from toco_py.model import Array, Graph, Signature, Sym
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import constant_sizes

_SIZED_BY_OPERANDS = (ops.Fill, ops.BroadcastTo, ops.Tile, ops.Range, ops.Cutter)


def copy_of(graph: Graph, x: Array) -> Array:
    if x.is_constant:
        return graph.copy_constant(x)
    sizes = None if x.known_shape is None else constant_sizes(x.shape)
    g = Builder(graph)
    copy = graph.add(ops.Reshape(), x, g.shape(x) if sizes is None else g.vector(sizes))
    copy.known_shape, copy.quantization = x.known_shape, x.quantization
    return copy


def _may_be_unreadable(x: Array) -> bool:
    """Python cannot fetch an empty array that its kernel sized by the data. It can fetch a copy of one."""
    op = x.producer
    if op is None or not isinstance(op.kind, _SIZED_BY_OPERANDS) or x.known_shape is None or x.static_shape is not None:
        return False
    operands = op.inputs if isinstance(op.kind, ops.Range) else set(op.inputs) - {op.inputs[op.kind.data_input]}
    computed = [y.symbolic() for y in operands if y.producer]  # a caller who passes the sizes in knows them
    values = [value for elements in computed if elements is not None for value in elements.flat]
    return any(isinstance(value, Sym) and value.atoms[0] < 0 for value in values)


def name_interface(signature: Signature) -> None:
    """Each input and output gets a tensor of its own with the user's name."""
    graph = signature.graph
    named = dict(zip(graph.inputs, signature.inputs, strict=True))
    outputs = []
    for x, name in zip(graph.outputs, signature.outputs, strict=True):
        is_empty_operand = x.is_constant and not x.base.size and len(x.users) > 1  # it is stored in another way
        needs_copy = named.get(x, name) != name or is_empty_operand or _may_be_unreadable(x)
        outputs.append(copy_of(graph, x) if needs_copy else x)
        named[outputs[-1]] = name
    graph.outputs = outputs
    for x, name in named.items():
        if x.name != name:
            holder = graph.arrays.get(name)
            if holder is not None and named.get(holder) != name:
                graph.rename(holder, None)
            graph.rename(x, name)
