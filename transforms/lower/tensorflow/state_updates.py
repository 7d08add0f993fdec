"""Ops that write parts of a variable: a read, the same op on a plain tensor, and an assignment."""

from toco_py import ops
from toco_py.importers.tensorflow.kinds import TensorFlowOp
from toco_py.model import Array
from toco_py.transforms.lower.tensorflow.arrays import SLICE_MASKS
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import read_variable, values_of, write_variable

_COMBINATIONS = ("Update", "Add", "Sub", "Min", "Max")


def _assign_result(g: Lowering, handle: Array, op: str, *inputs: Array) -> Array:
    """Leaves two nodes for the driver to lower in their turn."""
    assert isinstance(g.node.kind, TensorFlowOp)
    value = g.graph.add(TensorFlowOp(op=op, attrs=g.node.kind.attrs, result_count=1), *inputs)
    return g.graph.add(TensorFlowOp(op="Assign", attrs={}, result_count=1, writes=True), handle, value)


@lowers(
    *(f"{kind}ScatterNd{how}" for kind in ("", "Resource") for how in _COMBINATIONS),
    takes_handles=True,
    also_reads=["bad_indices_policy"],
)
def scatter_nd(g: Lowering, handle: Array, indices: Array, updates: Array) -> Array:
    return _assign_result(g, handle, f"TensorScatter{g.op.partition('Nd')[2]}", *values_of(g, handle, indices, updates))


@lowers(
    *(f"{kind}Scatter{how}" for kind in ("", "Resource") for how in (*_COMBINATIONS, "Mul", "Div")), takes_handles=True
)
def scatter(g: Lowering, handle: Array, *operands: Array) -> Array:
    old, indices, updates = values_of(g, handle, *operands)
    how, rows = g.op.partition("Scatter")[2], g.reshape(indices, [-1])
    shape = [g.dim(rows, 0), *g.sizes(old)[1:]]
    updates = g.reshape(updates, shape) if updates.rank else g.broadcast_to(updates, shape)
    if how in _COMBINATIONS:
        return _assign_result(g, handle, f"TensorScatter{how}", old, g.expand(rows, 1), updates)
    factors = g.add(ops.UnsortedSegmentProd(), updates, rows, g.array(g.dim(old, 0)))
    return write_variable(g, handle, g.mul(old, factors) if how == "Mul" else g.div(old, factors))


@lowers("StridedSliceAssign", "ResourceStridedSliceAssign", takes_handles=True, also_reads=SLICE_MASKS)
def assign_slice(g: Lowering, handle: Array, *operands: Array) -> Array:
    return _assign_result(g, handle, "TensorStridedSliceUpdate", *values_of(g, handle, *operands))


@lowers("CountUpTo", "ResourceCountUpTo", takes_handles=True)
def count_up(g: Lowering, handle: Array) -> Array:
    old = read_variable(g, handle)
    write_variable(g, handle, g.plus(old, 1))
    return old
