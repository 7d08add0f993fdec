"""The recipe for a source that is quantized already: what it rounds is rounded, and nothing else."""

from collections.abc import Collection, Sequence

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.transforms.quantize.kernels import computes_in_float, reals
from toco_py.transforms.quantize.plan.planner import Recipe


def inherited_recipe(operators: Sequence[Operator], quantized_layers: Collection[str]) -> Recipe:
    """`operators` are in order. `quantized_layers` are the source nodes whose weights were integers."""
    rounded: set[Array] = set()  # every reader rounds these, at once or after selecting among their elements
    for op in reversed(operators):
        for x in reals(op.outputs):
            if all(_rounds(user, rounded) for user in x.users):
                rounded.add(x)
    floats = list(filter(computes_in_float, operators))
    exact = {op for op in floats if _has_weights(op) and op.origin not in quantized_layers}
    floated = {op for op in floats if not _keeps_values(op) and not rounded.issuperset(reals(op.outputs))}
    floated |= set(filter(_has_too_coarse_a_kernel, floats))
    return Recipe(floated=frozenset(floated - exact), exact=frozenset(exact))


def _keeps_values(op: Operator) -> bool:
    """Whether operands that lie on a grid give results that lie on one."""
    selects = getattr(op.kind, "scaling", None) is ops.Scaling.SAME
    return isinstance(op.kind, ops.FakeQuant | ops.Measuring) or (
        selects and not isinstance(op.kind, ops.AveragePool | ops.ResizeBilinear)
    )


def _rounds(op: Operator, rounded: set[Array]) -> bool:
    return isinstance(op.kind, ops.FakeQuant) or (_keeps_values(op) and rounded.issuperset(reals(op.outputs)))


def _has_too_coarse_a_kernel(op: Operator) -> bool:
    """As the softmax over many keys has, whose results the source holds on a grid far finer than 1/256."""
    if not isinstance(op.kind, ops.Builtin) or op.kind.scaling is not ops.Scaling.FIXED:
        return False
    low, high = op.kind.fixed_range
    ranges = [user.kind for user in op.output.users if isinstance(user.kind, ops.FakeQuant)]
    return any(each.max - each.min < (high - low) / 2 for each in ranges)


def _has_weights(op: Operator) -> bool:
    reads_weights = isinstance(op.kind, ops.Layer | ops.BatchMatMul | ops.Gather)
    return reads_weights and any(x.is_constant and x.rank > 1 for x in reals(op.inputs))
