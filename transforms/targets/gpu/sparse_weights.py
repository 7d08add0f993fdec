"""Writes a file's sparse weights dense. The accelerator has no DENSIFY, and misreads the layers that follow one."""

from typing import Any

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Graph
from toco_py.ops.opaque import Opaque
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.gpu.building import shape_of


@transformation(Opaque)
def store_weights_dense(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if op.kind.code != "DENSIFY":
        return False
    (sparse,) = op.inputs
    try:
        dense = graph.constant(_dense_values(sparse, (sparse.file_fields or {})["sparsity"].fields))
    except (KeyError, IndexError, ValueError):
        raise NodeError("its sparse weights are damaged. Export the model again") from None
    dense.quantization = sparse.quantization
    return graph.replace(op_index, dense)


def _dense_values(sparse: Array, sparsity: dict[str, Any]) -> np.ndarray:
    """The levels are the axes in their order of traversal, and then the axes inside a block."""
    levels = [level.fields for level in sparsity["dim_metadata"]]
    coordinates = np.zeros((1, 0), int)  # of each stored value, along the levels so far
    for level in levels:
        if level.get("format"):
            counts = np.diff(level["array_segments"].fields["values"].astype(int))
            indices = level["array_indices"].fields["values"]
        else:
            counts = np.full(len(coordinates), level["dense_size"])
            indices = np.tile(np.arange(level["dense_size"]), len(coordinates))
        coordinates = np.column_stack([np.repeat(coordinates, counts, 0), indices])
    positions = {}
    for axis, level, column in zip(sparsity["traversal_order"].tolist(), levels, coordinates.T, strict=True):
        if axis < sparse.rank:
            positions[axis] = column
        else:
            blocked = int(sparsity["block_map"][axis - sparse.rank])
            positions[blocked] = positions[blocked] * level["dense_size"] + column
    dense = np.zeros(shape_of(sparse), sparse.dtype)
    dense[tuple(positions[axis] for axis in range(sparse.rank))] = sparse.base
    return dense
