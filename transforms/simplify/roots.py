"""Gives a normalisation the inverse root that its fusions look for."""

from toco_py import ops
from toco_py.model import Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import is_plain, made_by, shows_last_digits, solely_made_by, with_scalar

_LEAST_EPSILON = 1e-30  # XNNPACK's inverse root of 0 is NaN


@transformation(ops.Div)
def multiply_by_inverse_root(graph: Graph, op_index: int) -> bool:
    """Needs the root of a mean plus a positive epsilon, and last digits that do not matter."""
    op, g = graph[op_index], Builder(graph)
    x, divisor = op.inputs
    root = solely_made_by(divisor, ops.Sqrt)
    total = root and made_by(root.inputs[0], ops.Add)
    found = with_scalar(total) if total else None
    if not total or not found or found[1] < _LEAST_EPSILON or not made_by(found[0], ops.Mean):
        return False
    if x.dtype != FLOAT32 or not is_plain(op) or shows_last_digits(op.output):
        return False
    return graph.replace(op_index, g.mul(x, g.add(ops.Rsqrt(), total.output)))
