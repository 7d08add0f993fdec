"""Keeps the runtime's memory planner from letting one operator overwrite what another has yet to read."""

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.transforms.builder import Builder

# The planner puts a view in its operand's memory, and an overwriter's result in that of an operand with one use.
_VIEWS = (ops.Reshaping, ops.Bitcast)
_OVERWRITERS = (ops.Arithmetic, ops.Softmax, ops.DynamicUpdateSlice)


def protect_shared_memory(graph: Graph) -> None:
    """The planner counts the uses of the operand and of the memory's first owner, but not of the arrays between."""
    for op in graph:
        if isinstance(op.kind, _VIEWS) and op.output.has_one_use:
            (user,), view = op.output.users, op.output
            if isinstance(user.kind, _OVERWRITERS) and _hides_a_reader(view):
                graph.anchor = op
                copy = _copied(Builder(graph), view)
                copy.known_shape, copy.quantization = view.known_shape, view.quantization
                graph.set_inputs(user, [copy if x is view else x for x in user.inputs])
    graph.anchor = None


def _hides_a_reader(x: Array) -> bool:
    while x.producer and isinstance(x.producer.kind, _VIEWS):
        x = x.producer.inputs[0]
        if sum(not isinstance(user.kind, ops.Measuring) for user, _ in x.uses) > 1:
            return _may_borrow_memory(x)
    return False


def _may_borrow_memory(x: Array) -> bool:
    op = x.producer
    if op is None or not isinstance(op.kind, _VIEWS + _OVERWRITERS):
        return False
    return any(y.producer and (isinstance(op.kind, _VIEWS) or y.has_one_use) for y in op.inputs)


def _copied(g: Builder, x: Array) -> Array:
    """By SLICE where it can be, as delegates take that."""
    if x.known_shape and x.rank <= ops.Slice.max_rank and x.dtype in ops.Slice.dtypes:
        return g.add(ops.Slice(), x, [0] * x.rank, [-1] * x.rank)
    return g.add(ops.Cast(to=x.dtype), x)
