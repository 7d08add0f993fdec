"""Computes a connected region of elementwise operators in another shape, if that leaves fewer reshapes at its edge."""

from collections import Counter

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Shape, weights
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import constant_sizes, made_by, reshaped, varies_along_last_axis_only
from toco_py.transforms.partition import connected_groups


def has_plain_arrays(op: Operator) -> bool:
    """Whether all have a known rank, and none is quantized."""
    return all(x.known_shape is not None and not x.quantization for x in (*op.inputs, *op.outputs))


def follows_a_layer(x: Array) -> bool:
    """If so, operators that move next to `x` may be fused into the layer."""
    return bool(x.producer and isinstance(x.producer.kind, ops.Activated))


def move_reshapes(graph: Graph) -> bool:
    """Needs a sorted graph. Says whether it moved anything."""
    if not any(isinstance(op.kind, ops.Reshaping) for op in graph):
        return False
    has_moved = False
    for region in connected_groups(list(filter(_takes_any_shape, graph)), lambda x: True):
        has_moved |= _move_region(graph, region)
    return has_moved


def _takes_any_shape(op: Operator) -> bool:
    if not isinstance(op.kind, ops.Elementwise) or not has_plain_arrays(op) or all(x.is_constant for x in op.inputs):
        return False
    if not op.output.rank or constant_sizes(op.output.shape) is None:
        return False
    return all(
        varies_along_last_axis_only(weights.compact(x.base)) if x.is_constant else x.shape == op.output.shape
        for x in op.inputs
    )


def _earlier_shape(x: Array) -> Shape | None:
    op = made_by(x, ops.Reshaping)
    return op.inputs[0].known_shape if op else None


def _move_region(graph: Graph, region: list[Operator]) -> bool:
    """Computes a region in the shape that most of its operands come from, if that saves operators."""
    inside = set(region)
    entries = list(dict.fromkeys(x for op in region for x in op.inputs if x.producer not in inside))
    shapes = Counter(filter(None, map(_earlier_shape, entries)))
    if not shapes:
        return False
    shape = shapes.most_common(1)[0][0]
    sources = [x for x in entries if _earlier_shape(x) == shape]
    exits = [op.output for op in region if not inside.issuperset(op.output.users)]
    removed = sum(inside.issuperset(x.users) for x in sources)
    added = sum(not x.is_constant for x in entries if x not in sources)
    gain = removed - added + sum(_gain_at_exit(x, shape, inside) for x in exits)
    nears_a_layer = any(follows_a_layer(x.producer.inputs[0]) for x in sources if x.producer)
    if gain < 0 or (gain == 0 and not nears_a_layer) or not _suits(region, shape):
        return False
    _compute_in(graph, shape, region, exits)
    return True


def _gain_at_exit(x: Array, shape: Shape, inside: set[Operator]) -> int:
    """The reshapes behind `x` that cancel, less the one that its other readers need."""
    readers = [user for user in x.users if user not in inside]
    reshapes = [user for user in readers if isinstance(user.kind, ops.Reshape) and user.inputs[0] is x]
    return sum(user.output.known_shape == shape for user in reshapes) - (len(reshapes) < len(readers))


def _suits(region: list[Operator], shape: Shape) -> bool:
    has_vectors = any(x.is_constant and weights.compact(x.base).size != 1 for op in region for x in op.inputs)
    keeps_channels = shape[-1:] == region[0].output.shape[-1:]
    is_possible = constant_sizes(shape) is not None and len(shape) <= max(4, region[0].output.rank)
    return is_possible and (keeps_channels or not has_vectors)


def _in_shape(graph: Graph, x: Array, shape: Shape) -> Array:
    if x.is_constant:
        seed = weights.compact(x.data)
        return graph.constant(seed.reshape(() if seed.size == 1 else -1))
    result = reshaped(graph, x, shape)
    assert result is not None
    return result


def _compute_in(graph: Graph, shape: Shape, region: list[Operator], exits: list[Array]) -> None:
    moved: dict[Array, Array] = {}
    for op in region:
        graph.anchor = op
        for x in op.inputs:
            if x not in moved:
                moved[x] = _in_shape(graph, x, shape)
        moved[op.output] = Builder(graph).add(op.kind, *(moved[x] for x in op.inputs))
    for x in exits:
        graph.anchor = x.producer
        graph.redirect(x, _in_shape(graph, moved[x], x.shape))
    graph.remove_dead(region)
