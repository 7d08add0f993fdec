"""Folds operators whose results are known, unless that would make the file much larger."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Graph, Operator, Sym, weights
from toco_py.model.graph import dependencies
from toco_py.model.operator import as_list
from toco_py.schema.dtypes import FLOAT32, FLOAT64, RESOURCE, STRING
from toco_py.transforms.driver import transformation

FREE_BYTES = 4096  # a result this small is always folded
GENERATED_BYTES = 1 << 17  # the same for a table, such as a mask or a window, computed from far smaller operands
MAX_GENERATED_BYTES = 1 << 28  # of all such tables in a graph
MAX_VISITED_ELEMENTS = 1 << 26  # of a broadcast operand, which costs nothing to declare
# NumPy's float32 forms of these differ by processor. Rounded from float64, they give the same file everywhere.
_TRANSCENDENTAL = (ops.Pow, ops.Exp, ops.Log, ops.Sin, ops.Cos, ops.Tanh, ops.Logistic, ops.Elu, ops.Gelu, ops.Atan2)
_VIEWS = (ops.Fill, ops.BroadcastTo)  # their results take no memory


@transformation(ops.Builtin)
def resolve_constant(graph: Graph, op_index: int) -> bool:
    """Needs equal constants to be one array, so that an operand with no other user really leaves the file."""
    results = folded(graph, graph[op_index], counts_freed_operands=True)
    return results is not None and graph.replace(op_index, *results)


def folded(graph: Graph, op: Operator, counts_freed_operands: bool = False) -> list[Array] | None:
    """Constants to take the place of an operator's results, if those are known and worth storing."""
    results = _known_results(op, counts_freed_operands)
    if results is None:
        return None
    if results[0].nbytes > FREE_BYTES and results[0].flags.owndata:
        graph.generated_bytes += max(
            0, results[0].nbytes - sum(weights.stored_bytes(x) for x in op.inputs if x.is_constant)
        )
        if graph.generated_bytes > MAX_GENERATED_BYTES:
            raise ConversionError(
                f"by node {op.origin!r}, constant expressions have grown by over {MAX_GENERATED_BYTES >> 20} MiB."
                " Store those tables as variables, or compute them from an input"
            )
    return [graph.constant(value) for value in results]


def _known_results(op: Operator, counts_freed_operands: bool) -> list[np.ndarray] | None:
    if not op.outputs:
        return None
    first = op.outputs[0]
    if first.elements is not None and all(map(_has_known_elements, op.outputs)):
        return [np.asarray(x.elements).astype(x.dtype) for x in op.outputs]
    if _is_empty(first) and not first.quantization:
        shapes = [x.static_shape for x in op.outputs]
        if all(shape and 0 in shape for shape in shapes) and not op.kind.has_effects:
            return [np.empty(shape or 0, x.dtype) for shape, x in zip(shapes, op.outputs, strict=True)]
    for x in op.inputs:
        if not _is_known(x):
            return None
    if not op.inputs or first.quantization or op.kind.is_stateful:
        return None
    return _evaluate(op, [_value(x) for x in op.inputs]) if _is_worth_folding(op, counts_freed_operands) else None


def known_value(x: Array, given: Mapping[Array, np.ndarray] = {}) -> np.ndarray | None:
    """The value of an array, however large, if it depends only on constants and the given values."""
    values = dict(given)
    for op in dependencies([x.producer] if x.producer else []):
        operands = [y.data if y.is_constant else values.get(y) for y in op.inputs]
        if not op.kind.is_stateful and all(operand is not None for operand in operands):
            values.update(zip(op.outputs, _evaluate(op, cast(list[np.ndarray], operands)) or (), strict=False))
    return x.data if x.is_constant else values.get(x)


def _has_known_elements(x: Array) -> bool:
    return x.elements is not None and Sym not in map(type, x.elements.flat)


def _is_empty(x: Array) -> bool:
    return not all(x.known_shape or ())  # `0 in` would call each symbol's __eq__


def _is_known(x: Array) -> bool:
    if x.is_constant:
        return x.quantization is None and x.dtype is not RESOURCE
    return _is_empty(x) and x.static_shape is not None


def _value(x: Array) -> np.ndarray:
    return x.data if x.is_constant else np.empty(x.static_shape or 0, x.dtype)


def _is_worth_folding(op: Operator, counts_freed_operands: bool) -> bool:
    kind = op.kind
    if isinstance(kind, _VIEWS):
        return True
    if isinstance(kind, ops.Builtin) and kind.rearranges and op.inputs[kind.data_input].is_constant:
        data = op.inputs[kind.data_input].base
        if weights.compact(data).size in (data.size, 1) or isinstance(kind, ops.Transpose | ops.Cutter):
            return True
    constants = [x for x in op.inputs if x.is_constant]
    if isinstance(kind, ops.Elementwise):
        shapes = [_broadcast_shape([weights.compact(_value(x)) for x in op.inputs])]
    else:
        if any(x.base.size > max(MAX_VISITED_ELEMENTS, weights.compact(x.base).size) for x in constants):
            return False
        shapes = [shape for x in op.outputs if (shape := x.static_shape) is not None]
        shapes = shapes or [x.base.shape for x in constants]
    result_bytes = sum(map(math.prod, shapes)) * op.outputs[0].dtype.itemsize
    if result_bytes <= FREE_BYTES:
        return True
    if result_bytes <= GENERATED_BYTES and sum(map(weights.stored_bytes, constants)) <= FREE_BYTES:
        return not isinstance(kind, ops.Tile)
    freed = {x: weights.stored_bytes(x) for x in constants if all(user is op for user, _ in x.uses)}
    if counts_freed_operands:
        if result_bytes <= sum(freed.values()) + FREE_BYTES:
            return True
        # A chain that starts from small operands goes on to its end.
        return result_bytes <= GENERATED_BYTES and len(freed) == len(set(constants)) and not _widens(op)
    return False


def _widens(op: Operator) -> bool:
    """Whether it may be unpacking weights that were stored small on purpose."""
    return isinstance(op.kind, ops.Cast | ops.Tile | ops.Gather | ops.Bitcast) or op.inputs[0].dtype.kind in "iu"


def _evaluate(op: Operator, operands: list[np.ndarray]) -> list[np.ndarray] | None:
    is_elementwise = isinstance(op.kind, ops.Elementwise)
    # As vectors, since NumPy 1 widens the dtype of a scalar that meets a Python number.
    seeds = [weights.compact(x) if x.ndim else x[None] for x in operands] if is_elementwise else operands
    if isinstance(op.kind, _TRANSCENDENTAL) and op.output.dtype == FLOAT32:
        seeds = [seed.astype(FLOAT64) for seed in seeds]
    with np.errstate(all="ignore"):
        try:
            results = op.kind.evaluate(*seeds)
        except (IndexError, ValueError, ZeroDivisionError, TypeError):
            return None  # TensorFlow fails here too, but only if this branch ever runs
        if results is NotImplemented:
            return None
        typed = [_as_dtype(value, x) for value, x in zip(as_list(results), op.outputs, strict=True)]
    if is_elementwise:
        shape = _broadcast_shape(operands)
        result = typed[0] if shape else typed[0].reshape(())
        return [result if result.shape == shape else np.broadcast_to(result, shape)]
    return typed


def _broadcast_shape(operands: list[np.ndarray]) -> tuple[int, ...]:
    shapes = {operand.shape for operand in operands if operand.ndim}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _as_dtype(value: object, like: Array) -> np.ndarray:
    return np.asarray(value, STRING) if like.dtype == STRING else np.asarray(value).astype(like.dtype, copy=False)
