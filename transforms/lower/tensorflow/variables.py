"""Variables: constants unless something writes them."""

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL, DType
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import read_variable, values_of, variable_of, write_variable


def is_reference(handle: Array) -> bool:
    return variable_of(handle).is_reference


@lowers("ReadVariableOp", takes_handles=True)
def read(g: Lowering, handle: Array) -> Array:
    return read_variable(g, handle)


@lowers("Assign", "AssignVariableOp", takes_handles=True)
def assign(g: Lowering, handle: Array, value: Array) -> Array:
    return write_variable(g, handle, *values_of(g, value))


@lowers("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp", takes_handles=True)
def accumulate(g: Lowering, handle: Array, change: Array) -> Array:
    old, change = values_of(g, handle, change)
    return write_variable(g, handle, g.plus(old, change) if "Add" in g.op else g.sub(old, change))


@lowers("VarIsInitializedOp", "IsVariableInitialized", takes_handles=True)
def is_initialized(g: Lowering, handle: Array) -> Array:
    return g.constant(True, BOOL)


@lowers("VariableShape")
def variable_shape(g: Lowering, value: Array, *, out_type: DType) -> Array:
    return g.add(ops.ShapeOf(out_type=out_type), value)
