"""Gives a signature's inputs and outputs the tensors and names that the user expects."""

from toco_py import ops
from toco_py.model import Array, Graph, Signature
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import constant_sizes


def copy_of(graph: Graph, x: Array) -> Array:
    if x.is_constant:
        return graph.copy_constant(x)
    sizes = None if x.known_shape is None else constant_sizes(x.shape)
    g = Builder(graph)
    copy = graph.add(ops.Reshape(), x, g.shape(x) if sizes is None else g.vector(sizes))
    copy.known_shape, copy.quantization = x.known_shape, x.quantization
    return copy


def name_interface(signature: Signature) -> None:
    """Each input and output gets a tensor of its own with the user's name."""
    graph = signature.graph
    named = dict(zip(graph.inputs, signature.inputs, strict=True))
    outputs = []
    for x, name in zip(graph.outputs, signature.outputs, strict=True):
        is_empty_operand = x.is_constant and not x.base.size and len(x.users) > 1  # it is stored in another way
        outputs.append(x if named.get(x, name) == name and not is_empty_operand else copy_of(graph, x))
        named[outputs[-1]] = name
    graph.outputs = outputs
    for x, name in named.items():
        if x.name != name:
            holder = graph.arrays.get(name)
            if holder is not None and named.get(holder) != name:
                graph.rename(holder, None)
            graph.rename(x, name)
