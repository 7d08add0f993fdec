"""Steers around what the kernels of loops, branches and variables overlook."""

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Sym
from toco_py.schema.dtypes import INT32
from toco_py.transforms.control_flow.variables import add_fixed_variable, loop_of, rebuild
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.boundaries import copy_of

_UNFORESEEN = "unforeseen shape"


@transformation(ops.While)
def copy_swapped_variables(graph: Graph, op_index: int) -> bool:
    """The kernel writes results over the variables one by one, so none may be another variable itself."""
    kind = graph[op_index].kind
    assert isinstance(kind, ops.While)
    body, variables = kind.body, set(kind.body.inputs)
    pairs = list(zip(body.inputs, body.outputs, strict=True))
    if not any(result in variables and result is not x for x, result in pairs):
        return False
    body.outputs = [copy_of(body, result) if result in variables and result is not x else result for x, result in pairs]
    return True


@transformation(ops.While)
def reveal_growth(graph: Graph, op_index: int) -> bool:
    """The kernel overlooks a change of shape in which a first axis goes between 0 and 1, or a scalar gains an axis.

    So one such variable is reshaped to its own shape plus a zero that is known only at run time.
    """
    op = graph[op_index]
    _, body = loop_of(op)
    if any(each.origin == _UNFORESEEN for each in body):
        return False
    pairs = zip(body.inputs, body.outputs, strict=True)
    changing = [
        y for x, y in pairs if y is not x and (x.known_shape is None or x.shape[:1] != (y.known_shape or ())[:1])
    ]
    changing = [y for y in changing if not y.known_shape or not _is_broadcast(y.shape[0])]
    if not changing:
        return False
    zero = graph.constant(0, INT32)
    same = _unforeseen(body, changing[0], add_fixed_variable(op, zero))
    body.outputs = [same if y is changing[0] else y for y in body.outputs]
    return rebuild(graph, op, [*op.inputs, zero], range(len(op.outputs)))


def _unforeseen(graph: Graph, x: Array, zero: Array) -> Array:
    """`x`, in a shape that the runtime learns only as it runs, and so prepares nothing after it sooner."""
    sizes = graph.add_operator(ops.Add(), [graph.add(ops.ShapeOf(), x), zero], _UNFORESEEN).output
    sizes.elements = None
    same = graph.add(ops.Reshape(), x, sizes)
    same.known_shape, same.quantization = x.known_shape, x.quantization
    return same


@transformation(ops.If)
def prepare_only_the_taken_branch(graph: Graph, op_index: int) -> bool:
    """The kernel checks the shapes in both branches, although a test of sizes may be there to keep one from running."""
    op = graph[op_index]
    branches = op.kind.subgraphs
    reads_open_shapes = any(x.static_shape is None and x.uses for branch in branches for x in branch.inputs)
    assert isinstance(op.kind, ops.If)
    if not reads_open_shapes or not (op.kind.may_guard_shapes or _tests_sizes(op.inputs[0])):
        return False
    if any(each.origin == _UNFORESEEN for branch in branches for each in branch):
        return False
    for branch in branches:
        readers = {x: x.users for x in branch.inputs if x.static_shape is None and x.uses}
        zero = branch.add_input(INT32, ())
        for x, users in readers.items():
            same = _unforeseen(branch, x, zero)
            for user in users:
                branch.set_inputs(user, [same if y is x else y for y in user.inputs])
    return rebuild(graph, op, [*op.inputs, graph.constant(0, INT32)], range(len(op.outputs)))


def _tests_sizes(x: Array, depth: int = 8) -> bool:
    op = x.producer
    if op is None or not depth or x.dtype.kind not in "bi":
        return False
    return isinstance(op.kind, ops.Measuring) or any(_tests_sizes(y, depth - 1) for y in op.inputs[:2])


def _is_broadcast(dim: Dim) -> bool:
    """Then it only ever widens from 1, which the kernel does see."""
    return isinstance(dim, Sym) and bool(dim.broadcast_of)


@transformation(ops.ReadVariable)
def hide_changing_shape(graph: Graph, op_index: int) -> bool:
    """The kernel resizes its result only if the file gives that no shape at all."""
    op = graph[op_index]
    if op.output.known_shape is None or op.output.static_shape is not None:
        return False
    return graph.replace(op_index, copy_of(graph, graph.add(op.kind.but(shape=None), *op.inputs)))


RULES = [copy_swapped_variables, reveal_growth, prepare_only_the_taken_branch, hide_changing_shape]
