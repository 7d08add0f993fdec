"""Which axes of an operand an operator leaves alone, and where they are in its results."""

from toco_py import ops
from toco_py.model import Array, Operator

# For each axis of an operand: that of the results, or None if the operator works along it.
AxisMap = list[int | None]


def carried_axes(op: Operator, position: int) -> AxisMap:
    """Needs operands and results of known rank. What is not known to be left alone is None."""
    kind, x, y = op.kind, op.inputs[position], op.output
    assert isinstance(kind, ops.Builtin)
    is_data = position == kind.data_input
    match kind:
        case ops.Elementwise() | ops.AddN():
            return list(range(y.rank - x.rank, y.rank))
        case ops.Select() | ops.HashtableFind():
            return list(range(x.rank))
        case ops.BatchMatMul():
            axes: AxisMap = list(range(y.rank - x.rank, y.rank - 2))
            matrix: AxisMap = [None, y.rank - 1] if position else [y.rank - 2, None]
            return axes + (matrix[::-1] if (kind.adj_x, kind.adj_y)[position] else matrix)
        case ops.Concatenation():
            return _in_place_but(x, [kind.axis])
        case ops.Pack():
            return _around_new_axis(x, kind.axis)
        case ops.OneHot() if position == 0:
            return _around_new_axis(x, kind.axis)
        case ops.Gather():
            return _gathered(op, kind, position)
        case ops.EmbeddingLookup() if position == 0:
            return [0]
        case ops.ReverseSequence():
            return _in_place_but(x, [kind.seq_dim]) if is_data else [kind.batch_dim]
        case ops.DynamicUpdateSlice() if position < 2:
            return list(range(x.rank))
    return _of_data(op, x, y) if is_data else [None] * x.rank


def _of_data(op: Operator, x: Array, y: Array) -> AxisMap:
    kind, constants = op.kind, [each for each in op.inputs if each.is_constant and each.dtype.kind == "i"]
    match kind:
        case ops.Windowed() | ops.Resize() | ops.SpaceToDepth() | ops.DepthToSpace() | ops.BatchMover():
            return _in_place_but(x, list(range(1, x.rank)))
        case ops.FullyConnected() | ops.AlongLastAxis() | ops.LocalResponseNormalization() | ops.TopK():
            return _in_place_but(x, [-1])
        case ops.Rfft2d() | ops.MatrixSetDiag():
            return _in_place_but(x, [-2, -1])
        case ops.Bitcast():
            return _in_place_but(x, [-1] if y.rank < x.rank else [])
        case ops.GrowRows():
            return _in_place_but(x, [0])
        case ops.Unpack():
            return _closing_up(x, [kind.axis])
        case ops.Transpose() if constants:
            perm = [axis % x.rank for axis in constants[-1].ints()]
            return [perm.index(axis) for axis in range(x.rank)]
        case ops.Reduction() | ops.ArgExtremum() if constants:
            return (_in_place_but if y.rank == x.rank else _closing_up)(x, constants[-1].ints())
        case ops.Cumsum() | ops.Reverse() if constants:
            return _in_place_but(x, constants[-1].ints())
        case ops.Splitter() | ops.Slice() | ops.Padding() | ops.Tile():
            return [axis if old == new else None for axis, (old, new) in enumerate(zip(x.shape, y.shape, strict=True))]
        case ops.BroadcastTo():
            return list(range(y.rank - x.rank, y.rank))
        case ops.StridedSlice():
            return _sliced(op, kind)
    return [None] * x.rank


def _in_place_but(x: Array, axes: list[int]) -> AxisMap:
    worked_on = {axis % x.rank for axis in axes}
    return [None if axis in worked_on else axis for axis in range(x.rank)]


def _closing_up(x: Array, axes: list[int]) -> AxisMap:
    kept = [axis for axis in _in_place_but(x, axes) if axis is not None]
    return [kept.index(axis) if axis in kept else None for axis in range(x.rank)]


def _around_new_axis(x: Array, new_axis: int) -> AxisMap:
    return [axis + (axis >= new_axis % (x.rank + 1)) for axis in range(x.rank)]


def _gathered(op: Operator, kind: ops.Gather, position: int) -> AxisMap:
    table, indices = op.inputs
    along, shared = kind.axis % table.rank, kind.batch_dims
    if position:
        return [axis if axis < shared else axis - shared + along for axis in range(indices.rank)]
    return [*range(along), None, *range(along + indices.rank - shared, op.output.rank)]


def _sliced(op: Operator, kind: ops.StridedSlice) -> AxisMap:
    x, *bounds = op.inputs
    axes: AxisMap = []
    result_axis = 0
    for item in kind.subscripts(x.rank, *(each.values() for each in bounds)):
        if item is not None:
            dim = x.shape[len(axes)]
            is_whole = isinstance(item, ops.Span) and item.step == 1 and item.length(dim) == dim
            axes.append(result_axis if is_whole else None)
        result_axis += item is None or isinstance(item, ops.Span)
    return axes
