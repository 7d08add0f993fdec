"""Whether a comparison shows anything: a ruined file agrees with its source on inputs that saturate both."""

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.graph import dependencies
from toco_py.runtimes.differences import Difference, Tolerance

_ROUNDING_NOISE = 1e-5
_CLOSE_FOLLOWING = 0.1  # an error, as a share of the variation


def variation(answers: Sequence[np.ndarray], tolerance: Tolerance) -> float:
    """The error of a file that would repeat the first of an output's answers, whatever its inputs."""
    difference = Difference(tolerance)
    for answer in answers[1:]:
        difference.add(np.resize(answers[0], answer.shape), answer)  # which repeats it along a larger batch
    return difference.error


def is_shown(variation: float, error: float, tolerance: Tolerance) -> bool:
    """An output must vary by more than the tolerance, or the file must follow closely what little it varies."""
    return variation > tolerance.most or (variation > _ROUNDING_NOISE and error < _CLOSE_FOLLOWING * variation)


def follows_inputs(graph: Graph) -> set[Array]:
    """The arrays that may depend on the values of the inputs. Any other is rightly constant."""
    found = {x for x in graph.inputs if 0 not in (x.known_shape or ())}
    for op in dependencies([graph.sink]):
        if not found.isdisjoint(op.inputs) and not _ignores_values(op):
            found.update(x for x in op.outputs if 0 not in (x.known_shape or ()))
    return found


def _ignores_values(op: Operator) -> bool:
    match op.kind:
        case ops.Measuring() | ops.ZerosLike():
            return True
        case ops.Mul():
            return any(x.scalar() == 0 for x in op.inputs)
        case ops.Sub():
            return op.inputs[0] is op.inputs[1]
        case ops.Softmax() | ops.LogSoftmax():
            return (op.output.known_shape or ())[-1:] == (1,)
    return False
