"""Few kernels take strings, but a vector of them can be gathered from."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import INT32, STRING
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.check import missing_dtype
from toco_py.transforms.legalize.dtypes import COPIERS, applied_to, data_positions


@transformation(*COPIERS)
def move_positions(graph: Graph, op_index: int) -> bool:
    """Runs the operator on the positions of the strings in one vector.

    No kernel joins two vectors, so several operands must all draw on constants, or all on the same vector.
    """
    op, g = graph[op_index], Builder(graph)
    if missing_dtype(op) is not STRING:
        return False
    flatten = cache(partial(_flattened, g))
    drawn = {x: _drawn_from(g, x, flatten) for x in dict.fromkeys(op.inputs[at] for at in data_positions(op))}
    pools = list(dict.fromkeys(pool for pool, _ in drawn.values()))
    if type(op.kind) in (ops.Pad, ops.MatrixDiag, ops.ZerosLike):  # they make position 0, which must be ""
        pools.insert(0, g.constant([b""], STRING))
    if len(pools) > 1 and not all(pool.is_constant for pool in pools):
        return False
    starts, whole = {pools[0]: 0}, pools[0]
    if len(pools) > 1:
        starts = dict(zip(pools, np.cumsum([0, *(pool.base.size for pool in pools)]).tolist(), strict=False))
        whole = g.constant(np.concatenate([pool.data for pool in pools]))

    def positions(x: Array) -> Array:
        pool, indices = drawn[x]
        return g.plus(indices, starts[pool]) if starts[pool] else indices

    return graph.replace(op_index, *(g.gather(whole, y) for y in applied_to(g, op, positions)))


def _flattened(g: Builder, x: Array) -> Array:
    if x.is_constant:
        return g.constant(x.data.reshape(-1))
    return x if x.rank == 1 else g.reshape(x, [-1])


def _drawn_from(g: Builder, x: Array, flatten: Callable[[Array], Array]) -> tuple[Array, Array]:
    """A vector of strings, and the position in it of each element."""
    match x.producer:
        case Operator(ops.Gather(batch_dims=0), [pool, indices]) if pool.rank == 1:
            return pool, g.cast(indices, INT32)
        case Operator(ops.Reshaping() | ops.Cutter() | ops.Tile() as kind, [source, *rest]) if (
            source.dtype == STRING and len(x.producer.outputs) == 1
        ):
            pool, indices = _drawn_from(g, source, flatten)
            return pool, g.add(kind, indices, *rest)
    sizes = g.sizes(x)
    return flatten(x), g.reshape(g.range(g.product(sizes)), sizes)
