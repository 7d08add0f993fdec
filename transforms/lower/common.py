"""Steps that several families of lowerings share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Dim, Sym
from toco_py.schema.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.lower.registry import Lowering, Results
from toco_py.transforms.options import INTEGER_MODES

_Function = TypeVar("_Function", bound=Callable[..., Results])
Step = Callable[..., Sequence[Array]]

HALVES = (FLOAT16, BFLOAT16)
_MOST_UNROLLED_STEPS = 4
_MOST_STEPS_UPSTREAM = 64


def in_float32(function: _Function) -> _Function:
    """Makes a composition round to a 16-bit float once, at its end."""

    @wraps(function)
    def widened(g: Lowering, *inputs: Array, **attributes: Any) -> Results:
        half = next((x.dtype for x in inputs if x.dtype in HALVES), None)
        results = function(g, *(g.cast(x, FLOAT32) if x.dtype in HALVES else x for x in inputs), **attributes)
        if half is None or results is None:
            return results
        listed = [results] if isinstance(results, Array) else results
        return [g.cast(y, half) if y and y.dtype == FLOAT32 else y for y in listed]

    return cast(_Function, widened)


def is_for_integers(g: Lowering) -> bool:
    """Whether the activations are going to be quantized."""
    return g.resolver.options.quantize in INTEGER_MODES


def known(size: Size) -> Size:
    """An int, if arithmetic on sizes came out constant."""
    return size.ints()[0] if isinstance(size, Array) and size.is_constant else size


def count_of(g: Builder, x: Array) -> Size:
    """An operand of one integer, as a size."""
    return known(g.cast(g.reshape(x, []), INT32))


def static_size(dim: Dim | Size, what: str) -> int:
    if not isinstance(dim, int):
        raise NodeError(f"{what} is only known at run time. Give the inputs' shapes with --input NAME=1,224,224,3")
    return dim


def flat(g: Builder, x: Array) -> Array:
    return x if x.known_shape is not None and x.rank == 1 else g.reshape(x, [-1])


def merge_leading(g: Builder, x: Array, count: int) -> Array:
    """Makes one axis of the first `count`."""
    if count == 1:
        return x
    sizes = g.sizes(x)
    return g.reshape(x, [g.product(sizes[:count]), *sizes[count:]])


def trailing_ones(g: Builder, x: Array, count: int) -> Array:
    return g.expand(x, *[-1] * count)


def round_away(g: Builder, x: Array) -> Array:
    """Halves go away from zero."""
    return g.mul(g.add(ops.Sign(), x), g.add(ops.Floor(), g.plus(g.add(ops.Abs(), x), 0.5)))


def positions_of(g: Builder, flags: Array) -> Array:
    """Where a vector is true, as int32."""
    return g.cast(g.squeeze(g.add(ops.Where(), flags), 1), INT32)


def repeat(
    g: Lowering, count: Size, step: Step, variables: Sequence[Array], captured: Sequence[Array] = ()
) -> list[Array]:
    """Replaces the variables by `step(g, index, *variables, *captured)`, `count` times. A few steps need no WHILE."""
    if isinstance(count, int) and count <= _MOST_UNROLLED_STEPS:
        for index in range(count):
            variables = step(g, g.array(index), *variables, *captured)
        return list(variables)
    from toco_py.transforms.control_flow.functional import loop

    return loop(
        g,
        lambda inner, values: [inner.less(values[0], values[-1])],
        lambda inner, values: [inner.plus(values[0], 1), *step(inner, *values[:-1])],
        [g.array(0), *variables],
        [*captured, g.array(count)],
    )[1:]


def may_be_empty(x: Array, axes: Sequence[int], counts_inputs: bool = True) -> bool:
    """Whether one of these axes can be expected to have no elements in some call.

    A size that the data decides can, and so can an input's. One that has passed a layer with weights is taken not to.
    """
    if not any(isinstance(size := x.shape[axis], Sym) and size.offset <= 0 for axis in axes):
        return False
    pending, seen = [(x, counts_inputs)], {x}
    for y, is_from_input in pending:
        op = y.producer
        if op is None or len(pending) > _MOST_STEPS_UPSTREAM:
            if is_from_input:
                return True
            continue
        sources = [source for source in op.inputs if source.static_shape is None]
        if isinstance(op.kind, ops.Where | ops.Unique) or (isinstance(op.kind, ops.Cutter) and not sources):
            return True
        is_from_input &= not isinstance(op.kind, ops.Windowed | ops.Layer | ops.BatchMatMul)
        if is_from_input and not sources:
            return True
        pending += [(source, is_from_input) for source in sources if source not in seen]
        seen.update(sources)
    return False


def truth(g: Builder, x: Array) -> Array:
    """TensorFlow's rule: a scalar is true unless it is zero or "", and anything else unless it is empty."""
    if x.known_shape:
        return g.add(ops.Greater(), g.array(g.product(g.sizes(x))), 0)
    return x if x.dtype == BOOL else g.add(ops.NotEqual(), x, g.zeros([], x.dtype))
