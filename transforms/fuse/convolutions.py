"""Folds padding and space-to-batch into convolutions, and recognises upsampling."""

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Operator, dims
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by, reapplied, solely_made_by

_MOST_STEPS = 8


@transformation(ops.Conv2D, ops.DepthwiseConv2D)
def fuse_padding(graph: Graph, op_index: int) -> bool:
    """Needs zeros around the image, exactly where SAME would put them."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.Convolution)
    pad = made_by(op.inputs[0], ops.Pad)
    if not pad or len(pad.inputs) > 2 or not pad.inputs[1].is_constant or op.kind.padding != ops.Border.VALID:
        return False
    x, (batch, *image, channels) = pad.inputs[0], pad.inputs[1].data.tolist()
    extents = dims.static(op.kind.extents(op.inputs[1].shape[1:3]))
    if any(batch + channels) or extents is None:
        return False
    for size, (before, after), extent, stride in zip(x.shape[1:3], image, extents, op.kind.strides, strict=True):
        if not isinstance(size, int) and stride > 1:
            return False
        known = size if isinstance(size, int) else 1  # at stride 1 the size makes no difference
        count = (before + known + after - extent) // stride + 1
        if before != ops.same_padding(known, extent, stride)[0] or count != dims.ceil_div(known, stride):
            return False
    return graph.replace(op_index, reapplied(graph, op, [x, *op.inputs[1:]], op.kind.but(padding=ops.Border.SAME)))


@transformation(ops.Conv2D)
def recognize_depthwise(graph: Graph, op_index: int) -> bool:
    """Needs one group for each input channel."""
    op, g = graph[op_index], Builder(graph)
    x, filters, bias = op.inputs
    depth, channels = x.shape[3], filters.shape[0]
    if filters.shape[3] != 1 or not isinstance(depth, int) or depth == 1 or not isinstance(channels, int):
        return False
    if not filters.is_constant or filters.dtype != FLOAT32:
        return False
    kind = ops.DepthwiseConv2D(depth_multiplier=channels // depth, **op.kind.options())
    return graph.replace(op_index, g.add(kind, x, g.transpose(filters, (3, 1, 2, 0)), bias))


def _before_reshape(x: Array) -> Array:
    op = solely_made_by(x, ops.Reshaping)
    return op.inputs[0] if op else x


@transformation(ops.BatchToSpace)
def fuse_dilation(graph: Graph, op_index: int) -> bool:
    """Needs a VALID convolution of stride 1 between the same blocks, and crops that take back only padding."""
    op, g = graph[op_index], Builder(graph)
    y, block, crops = op.inputs
    conv = _before_reshape(y).producer if y.has_one_use else None
    if not conv or not isinstance(conv.kind, ops.Conv2D | ops.DepthwiseConv2D) or not conv.output.has_one_use:
        return False
    spread = made_by(_before_reshape(conv.inputs[0]), ops.SpaceToBatch)
    if not spread or not block.is_constant or block.values() != spread.inputs[1].values():
        return False
    if (conv.kind.padding, conv.kind.strides, conv.kind.dilations) != (ops.Border.VALID, (1, 1), (1, 1)):
        return False
    x, gaps = spread.inputs[0], block.ints()
    kept = dims.static([p - c for p, c in zip(spread.inputs[2].values(), crops.values(), strict=True)])
    unit_axes = _unit_axes(spread.output, conv.inputs[0])
    if kept is None or min(kept) < 0 or len(gaps) != x.rank - 2 or unit_axes is None:
        return False
    if y.shape != tuple(dim for axis, dim in enumerate(conv.output.shape) if axis not in unit_axes):
        return False
    pads = [(0, 0), *zip(kept[::2], kept[1::2], strict=True), (0, 0)]
    for axis in unit_axes:
        pads.insert(axis, (0, 0))
        gaps.insert(axis - 1, 1)
    kind = conv.kind.but(dilation_h_factor=gaps[0], dilation_w_factor=gaps[1])
    dilated = reapplied(graph, conv, [g.pad(g.expand(x, *unit_axes), pads), *conv.inputs[1:]], kind)
    return graph.replace(op_index, g.squeeze(dilated, *unit_axes))


def _unit_axes(x: Array, image: Array) -> list[int] | None:
    """Where a 1-D convolution puts the axis that makes `x` an image."""
    if x.shape == image.shape:
        return []
    return next(([axis] for axis in (1, 2) if image.shape == (*x.shape[:axis], 1, *x.shape[axis:])), None)


def _repeats(op: Operator) -> tuple[Array, list[tuple[int, Dim]]] | None:
    """The one array that an operator repeats, and for each axis of its result how often."""
    x, y = op.inputs[0], op.output
    if isinstance(op.kind, ops.Pack | ops.Concatenation):
        return (x, [(op.kind.axis % y.rank, len(op.inputs))]) if set(op.inputs) == {x} else None
    if isinstance(op.kind, ops.Mul):
        x, ones = sorted(op.inputs, key=lambda each: each.is_constant)
        if ones.scalar() != 1:
            return None
    if x.rank != y.rank or any(isinstance(p, int) and not p for p in x.shape):
        return None
    return x, [(axis, q // p) for axis, (p, q) in enumerate(zip(x.shape, y.shape, strict=True)) if p != q]


@transformation(ops.Reshape)
def recognize_upsampling(graph: Graph, op_index: int) -> bool:
    """Needs reshapes and repeats whose net effect is to repeat each pixel of an image in place."""
    op = graph[op_index]
    x, copies = op.inputs[0], []
    kinds = (ops.Reshaping, ops.Pack, ops.Concatenation, ops.Tile, ops.BroadcastTo, ops.Mul)
    if op.output.rank != 4 or x.dtype != FLOAT32:
        return False
    best = None
    for _ in range(_MOST_STEPS):
        step = made_by(x, kinds) if sum(not isinstance(user.kind, ops.ShapeOf) for user in x.users) == 1 else None
        if not step:
            break
        if isinstance(step.kind, ops.Reshaping):
            x = step.inputs[0]
        elif repeated := _repeats(step):
            # A repeat is told by how many elements it copies at a time, which no reshape changes.
            x, shape = repeated[0], step.output.shape
            copies += [(dims.product(shape[axis:]) // count, count) for axis, count in repeated[1]]
        else:
            break
        if copies and _is_upsampling(x, op.output, copies):
            best = x
    if best is None:
        return False
    g, factors = Builder(graph), dims.static([op.output.shape[axis] // best.shape[axis] for axis in (1, 2)])
    if factors is None:
        return False
    size = g.mul(g.slice(g.shape(best), 0, 1, 3), factors)
    return graph.replace(op_index, g.add(ops.ResizeNearestNeighbor(half_pixel_centers=True), best, size))


def _is_upsampling(x: Array, y: Array, copies: list[tuple[Dim, Dim]]) -> bool:
    if x.rank != 4 or (x.shape[0], x.shape[3]) != (y.shape[0], y.shape[3]):
        return False
    (_, height, width, channels), (_, new_height, new_width, _) = x.shape, y.shape
    down, across = new_height // height, new_width // width
    pixel, rows = (channels, across), [(width * channels, down), (new_width * channels, down)]
    if (height * down, width * across) != (new_height, new_width):
        return False
    # Rows may be repeated before their pixels are, or after; the last step comes first in `copies`.
    orders = ([pixel, rows[0]], [rows[1], pixel])
    return down != 1 and across != 1 and copies in orders
