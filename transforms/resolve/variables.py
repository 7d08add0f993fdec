"""Reads and writes variables. They are constants unless something writes them."""

from __future__ import annotations

from typing import NoReturn

from toco_py import ops
from toco_py.errors import ConversionError, NodeError
from toco_py.model import Array, Shape, dims
from toco_py.ops.source import Variable, resource_of
from toco_py.schema.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT16, INT32, INT64, UINT16, UINT32, UINT64, DType
from toco_py.transforms.folding import known_value
from toco_py.transforms.resolve.lowering import Lowering

_WITHOUT_KERNEL = {UINT16: INT16, FLOAT16: INT16, BFLOAT16: INT16, UINT32: INT32, UINT64: INT64}  # kept as their bits


def variable_of(handle: Array) -> Variable:
    variable = resource_of(handle)
    if not isinstance(variable, Variable):
        raise NodeError("it uses a variable that is frozen, or chosen at run time. Convert the SavedModel instead")
    return variable


def _kept(g: Lowering, variable: Variable) -> Array:
    g.resolver.variables[variable.name] = variable
    return g.add(ops.VarHandle(shared_name=variable.name))


def _stored_shape(variable: Variable) -> Shape | None:
    if variable.shape == () and variable.load().ndim:  # old graphs write an unknown shape as a scalar's
        return None
    return None if variable.shape is None else dims.declared_shape(dims.with_wildcards(variable.shape))


def stored_dtype(variable: Variable) -> DType:
    """XNNPACK takes over float variables and fixes their shapes, so one that may change its shape keeps its bits."""
    if variable.dtype in _WITHOUT_KERNEL:
        return _WITHOUT_KERNEL[variable.dtype]
    shape = _stored_shape(variable)
    return INT32 if variable.dtype == FLOAT32 and (shape is None or dims.static(shape) is None) else variable.dtype


def read_variable(g: Lowering, handle: Array) -> Array:
    variable = variable_of(handle)
    if not variable.is_written:
        return g.graph.constant(variable.load(), name=variable.name)
    dtype = stored_dtype(variable)
    value = g.add(ops.ReadVariable(dtype=dtype, shape=_stored_shape(variable)), _kept(g, variable))
    return value if dtype == variable.dtype else g.add(ops.Bitcast(to=variable.dtype), value)


def values_of(g: Lowering, *inputs: Array) -> list[Array]:
    """The operands, with each variable among them read."""
    return [read_variable(g, x) if isinstance(resource_of(x), Variable) else x for x in inputs]


def forget_value(variable: Variable) -> None:
    """For a variable that loading the model sets to something that is not constant, or not understood."""

    def refuse() -> NoReturn:
        raise ConversionError(f"variable {variable.name!r} gets a new value at each load. Save it with the model")

    variable.load = refuse


def write_variable(g: Lowering, handle: Array, value: Array) -> Array:
    variable = variable_of(handle)
    if g.resolver.is_initializing:
        if (data := known_value(value)) is None:
            forget_value(variable)
        else:
            variable.load = lambda: data
        return handle
    if not variable.is_written and value.is_constant and value.base is variable.load():
        return handle  # Keras on JAX writes back all its state, changed or not
    if (shape := _stored_shape(variable)) is not None and value.known_shape is not None:
        dims.unify(shape, value.shape)
    if value.dtype != stored_dtype(variable):
        value = g.add(ops.Bitcast(to=stored_dtype(variable)), value)
    g.add_all(ops.AssignVariable(), _kept(g, variable), value)
    return handle
