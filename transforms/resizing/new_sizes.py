"""Checks a lowered graph in which each size that the user changed is a symbol."""

from collections.abc import Mapping

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.importers.request import changed_axes
from toco_py.model import Array, Graph, Operator, Shape, Sym, dims
from toco_py.model.model import with_subgraphs
from toco_py.transforms.resizing.batches import BatchAxis, FixedBatchError, check_examples_stay_apart


def check_new_sizes(graph: Graph, declared: Mapping[Array, Shape]) -> None:
    graph.sort()
    changes = {x: changed_axes(declared[x], x.shape) for x in graph.inputs if x in declared}
    resized = [x for x, axes in changes.items() if any(axes)]
    if resized and (holder := _holder_of_sizes(graph)):
        raise _refusal(holder, resized[0], declared, "it is made for the old sizes")
    if rebatched := [x for x, axes in changes.items() if 0 in axes]:
        has_batch = [x for x in graph.inputs if x.known_shape and isinstance(x.shape[0], Sym)]
        try:
            check_examples_stay_apart(graph, dict.fromkeys(has_batch, BatchAxis(0)), declared[rebatched[0]][0])
        except FixedBatchError as error:
            cause = "it holds the old batch size, or may mix the examples of a batch"
            raise _refusal(error.op, rebatched[0], declared, cause) from None


def _refusal(op: Operator, x: Array, declared: Mapping[Array, Shape], cause: str) -> ConversionError:
    return ConversionError(
        f"node {op.origin!r} ({op.kind.name}) does not take a new shape for input {x.name!r}: {cause}."
        f" Keep the shape {dims.show(declared[x])}, or export the model with the size that you need"
    )


def _holder_of_sizes(graph: Graph) -> Operator | None:
    """The first operator that ties a size other than the batch to a constant."""
    return next((op for each in with_subgraphs([graph]) for op in each if _holds_a_size(op)), None)


def _holds_a_size(op: Operator) -> bool:
    kind = op.kind
    if not isinstance(kind, ops.Builtin) or not op.inputs or not op.outputs:
        return False
    x, y = op.inputs[kind.data_input], op.output
    match kind:
        case ops.Reshaping() | ops.FullyConnected(keep_num_dims=False) if x.known_shape and x.static_shape is None:
            after = y.known_shape if isinstance(kind, ops.Reshaping) else (y.shape[0], op.inputs[1].shape[1])
            return after is None or not _only_regroups(x.shape, after)
        case ops.Elementwise() | ops.Concatenation() | ops.Pack() | ops.AddN():
            return any(_open_count(each) > _open_count(y) for each in op.inputs)
        case ops.Layer() | ops.BatchMatMul() | ops.Resize() | ops.Slice() | ops.BroadcastTo() | ops.Unpack():
            return _open_count(x) > _open_count(y) and not (isinstance(kind, ops.BatchMatMul) and op.inputs[1].producer)
    return False


def _open_count(x: Array) -> int:
    return sum(isinstance(dim, Sym) for dim in x.known_shape or ())


def _only_regroups(before: Shape, after: Shape) -> bool:
    """Whether the fixed sizes at either end of the new shape come from those at that end of the old one."""
    if dims.static(after) is not None:
        return False
    return all(_fixed_start(before[::step]) % _fixed_start(after[::step]) == 0 for step in (1, -1))


def _fixed_start(shape: Shape) -> int:
    count = 1
    for dim in shape:
        if isinstance(dim, Sym):
            break
        count *= dim or 1
    return count
