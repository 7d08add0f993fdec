"""Rules for single transposes. `layout` moves them through other operators."""

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by, replace_by_reshape


def as_transpose(x: Array) -> tuple[Array, list[int]] | None:
    """The array that `x` is a transpose of, and the permutation."""
    op = made_by(x, ops.Transpose)
    if not op or not op.inputs[1].is_constant:
        return None
    return op.inputs[0], [axis % x.rank for axis in op.inputs[1].ints()]


@transformation(ops.Transpose)
def merge_transposes(graph: Graph, op_index: int) -> bool:
    """Also removes a transpose that moves nothing."""
    if not (outer := as_transpose(graph[op_index].output)):
        return False
    x, perm = outer
    if perm == sorted(perm):
        return graph.replace(op_index, x)
    if not (inner := as_transpose(x)):
        return False
    return graph.replace(op_index, Builder(graph).transpose(inner[0], [inner[1][axis] for axis in perm]))


@transformation(ops.Transpose)
def reshape_instead_of_transpose(graph: Graph, op_index: int) -> bool:
    """Needs a permutation that moves only axes of size 1."""
    if not (found := as_transpose(graph[op_index].output)):
        return False
    x, perm = found
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return moved == sorted(moved) and replace_by_reshape(graph, op_index, x)


@transformation(ops.BatchMatMul)
def absorb_transposed_operand(graph: Graph, op_index: int) -> bool:
    """Needs a transpose of the last two axes of the right operand, which the product can read either way."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.BatchMatMul)
    a, b = op.inputs
    found = as_transpose(b)
    if not found or found[1] != [*range(b.rank - 2), b.rank - 1, b.rank - 2] or b.dtype.kind != "f":
        return False
    return graph.replace(op_index, graph.add(op.kind.but(adj_y=not op.kind.adj_y), a, found[0]))
