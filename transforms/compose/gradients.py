"""The gradients of layers. Each takes the gradient of the layer's result, named `dy`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import flat, known, static_size, trailing_ones
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.compose.patches import windows_of
from toco_py.transforms.compose.windows import Window


def filter_gradient(window: Window, x: Array, dy: Array, shape: Sequence[Size]) -> Array:
    """Of a convolution whose filters have this shape: [*window, in / groups, out]."""
    g = window.g
    *taps, depth, outputs = (static_size(size, "the shape of the filter") for size in shape)
    patches = windows_of(g, window, x, taps)
    groups = known(g.add(ops.FloorDiv(), g.dim(patches, -1), depth))
    pixels, dy = g.product(taps), window.enter(dy)
    if groups == 1:
        product = einsum(
            g, "ni,no->io", g.reshape(patches, [-1, g.product([pixels, depth])]), g.reshape(dy, [-1, outputs])
        )
    else:
        by_group = g.reshape(dy, [-1, groups, known(g.add(ops.FloorDiv(), outputs, groups))])
        product = einsum(g, "npgi,ngo->pigo", g.reshape(patches, [-1, pixels, groups, depth]), by_group)
    return g.reshape(product, shape)


def max_pool_gradient(
    window: Window, x: Array, dy: Array, sizes: Sequence[int], tie_margin: float | None = None
) -> Array:
    """The first of a window's largest elements takes it all, or else each that is within the margin of them."""
    g, x, dy = window.g, window.enter(x), window.enter(dy)
    sliding, tap_axis = Window(g, window.strides, window.border, pads=window.pads), x.rank - 1
    patches = windows_of(g, sliding, x, sizes, fill=ops.extreme(x.dtype, highest=False))
    batch, *image, channels = g.sizes(x)
    area = g.product(image)
    pixels = windows_of(g, sliding, g.reshape(g.range(area), [1, *image, 1]), sizes)
    if tie_margin is None:
        windows = g.sizes(pixels)[1:-2]
        first_taps = g.mul(g.reshape(g.range(g.product(windows)), [*windows, 1]), g.product(sizes))
        winners = g.add(ops.ArgMax(output_type=INT32), patches, tap_axis)
        pixels = g.gather(flat(g, pixels), g.plus(winners, first_taps))
    else:
        shortfalls = g.sub(g.reduce(ops.ReduceMax, patches, [tap_axis], keep_dims=True), patches)
        dy = g.mul(g.expand(dy, tap_axis), g.cast(g.less(shortfalls, tie_margin), dy.dtype))
    first_pixels = trailing_ones(g, g.mul(g.range(batch), area), pixels.rank - 1)
    places = g.plus(g.mul(g.plus(pixels, first_pixels), channels), g.range(channels))
    return window.leave(scattered(g, places, dy, g.sizes(x)))


def scattered(g: Builder, places: Array, values: Array, sizes: Sequence[Size]) -> Array:
    """An array of these sizes that has the sum of the values for each of its flat positions."""
    total = g.add(ops.ScatterNd(), g.reshape(places, [-1, 1]), flat(g, values), g.vector([g.product(sizes)]))
    return g.reshape(total, sizes)


def linear_gradient(g: Builder, dy: Array, axis: int, length: Size, forward: Callable[[Array], Array]) -> Array:
    """Of a linear function along one axis, which had this length. Its result for the identity is its matrix.

    `forward` applies it along axis 1 of an image that is one pixel wide.
    """
    steps = g.range(length)
    identity = g.cast(g.equal(g.expand(steps, 1), steps), dy.dtype)
    matrix = g.squeeze(forward(g.expand(identity, 0, 2)), 0, 2)
    return g.move_axis(g.add(ops.BatchMatMul(), g.move_axis(dy, axis, -1), matrix), -1, axis)


def slice_gradient(g: Builder, kind: ops.StridedSlice, dy: Array, sizes: Sequence[Size], *bounds: Array) -> Array:
    spans = _unit_spans(kind, sizes, bounds)
    if spans is None:
        return scattered(g, g.add(kind, g.reshape(g.range(g.product(sizes)), sizes), *bounds), dy, sizes)
    lengths = [size if span is None else len(span) for size, span in zip(sizes, spans, strict=True)]
    pads = [
        (0, 0) if span is None else (span.start, known(g.sub(size, span.stop)))
        for size, span in zip(sizes, spans, strict=True)
    ]
    return g.pad(g.reshape(dy, lengths), pads)


def _unit_spans(kind: ops.StridedSlice, sizes: Sequence[Size], bounds: Sequence[Array]) -> list[range | None] | None:
    """What a slice takes of each axis, with None for all, if it takes one known block."""
    if not all(each.is_constant for each in bounds):
        return None
    items = [item for item in kind.subscripts(len(sizes), *(each.ints() for each in bounds)) if item is not None]
    spans: list[range | None] = []
    for item, size in zip(items, sizes, strict=True):
        if item == ops.Span():
            spans.append(None)
            continue
        if not isinstance(size, int):
            return None
        span = item if isinstance(item, ops.Span) else ops.Span(item, item + 1 or None)
        taken = range(size)[slice(*span)]  # type: ignore[arg-type]
        if taken.step != 1 or not taken:
            return None
        spans.append(taken)
    return spans


def batch_norm_gradients(
    g: Builder, x: Array, dy: Array, scale: Array, mean: Array, variance: Array, epsilon: float, is_training: bool
) -> list[Array]:
    """With respect to the input, the scale and the shift. Channels are last. In training the statistics follow `x`."""
    others = range(x.rank - 1)
    factor = g.add(ops.Rsqrt(), g.plus(variance, epsilon))
    normalized = g.mul(g.sub(x, mean), factor)
    of_scale, of_shift = g.reduce(ops.Sum, g.mul(dy, normalized), others), g.reduce(ops.Sum, dy, others)
    if is_training:
        count = g.cast(g.array(g.product(g.dim(x, axis) for axis in others)), x.dtype)
        dy = g.sub(g.sub(dy, g.div(of_shift, count)), g.mul(normalized, g.div(of_scale, count)))
    return [g.mul(dy, g.mul(scale, factor)), of_scale, of_shift]
