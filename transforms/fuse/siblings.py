"""Merges dense layers that read the same input."""

import math

import numpy as np

from toco_py import ops
from toco_py.model import Graph, Operator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.fuse.affine import bias_of, float_layer

_MOST_SIBLINGS = 4  # a delegate takes no wider SPLIT
_MOST_MULTIPLY_ADDS = 1 << 16  # of one layer; above this, the copy that the split makes costs what the merge saves


def _is_small_dense_layer(op: Operator) -> bool:
    if not isinstance(float_layer(op), ops.FullyConnected):
        return False
    x, matrix, _ = op.inputs
    rows = math.prod(dim for dim in x.shape[:-1] if isinstance(dim, int))
    return matrix.is_constant and matrix.dtype == FLOAT32 and 0 < rows * matrix.base.size <= _MOST_MULTIPLY_ADDS


@transformation(ops.FullyConnected)
def merge_sibling_layers(graph: Graph, op_index: int) -> bool:
    """A recurrent cell's gates become one product and a split.

    Needs three or four small layers of one width, whose weights are used equally often, so that none is stored twice.
    """
    op, g = graph[op_index], Builder(graph)
    x, matrix, _ = op.inputs
    if not 3 <= len(x.uses) <= 4 * _MOST_SIBLINGS or not _is_small_dense_layer(op):
        return False
    siblings = [
        user
        for user in x.users
        if user.kind.key() == op.kind.key()
        and user.inputs[0] is x
        and _is_small_dense_layer(user)
        and (user.inputs[1].shape, len(user.inputs[1].uses)) == (matrix.shape, len(matrix.uses))
    ]
    if not 3 <= len({each.inputs[1] for each in siblings}) == len(siblings) <= _MOST_SIBLINGS:
        return False
    siblings.sort(key=lambda each: each.order)
    weights = np.concatenate([each.inputs[1].data for each in siblings])
    merged = g.add(op.kind, x, weights, np.concatenate([bias_of(each) for each in siblings]))
    for sibling, part in zip(siblings, g.split(merged, len(siblings), -1), strict=True):
        graph.replace(sibling.index, part)
    return True
