"""Stores equal constants once and merges equal operators."""

from collections.abc import Hashable

from toco_py import ops
from toco_py.model import Array, Graph, Operator, dims, weights
from toco_py.schema.dtypes import RESOURCE


def merge_duplicates(graph: Graph) -> bool:
    """Leaves the graph sorted, and says whether any operators were merged."""
    graph.sort()
    pool = weights.ConstantPool()
    for array in list(graph.arrays.values()):
        if array.is_constant and not (array.quantization or array.file_fields) and array.dtype is not RESOURCE:
            first = pool.first_equal(array)
            if first is not array:
                graph.redirect(array, first)
    seen: dict[Hashable, Operator] = {}
    count = len(graph.operators)
    for op in graph:
        if op.kind.is_stateful or any(x.quantization for x in op.outputs):
            continue
        commutes = isinstance(op.kind, ops.Binary) and op.kind.commutes
        inputs: Hashable = frozenset[Array](op.inputs) if commutes else tuple(op.inputs)
        first_op = seen.setdefault(_known_value(op) or (op.kind.key(), inputs), op)
        if first_op is not op:
            graph.replace(op.index, *first_op.outputs)
    if None in graph.operators:
        graph.sort()
    return len(graph.operators) < count


def _known_value(op: Operator) -> Hashable:
    """Sizes that have the same symbols are equal, however they were computed."""
    if (
        len(op.outputs) != 1
        or (elements := op.output.elements) is None
        or not all(map(dims.follows_from_sizes, elements.flat))
    ):
        return None
    return op.output.dtype, elements.shape, *elements.flat
