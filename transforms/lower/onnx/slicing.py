"""Slices, splits and pads."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, dims
from toco_py.schema.dtypes import LARGEST_INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import dim_of, known
from toco_py.transforms.compose.blocks import at_least_zero, cropped, is_never_negative, padded_or_cropped
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import check_choice, normal_axes, sizes_in
from toco_py.transforms.resolve.lowering import Lowering

_FAR = 2**30  # a bound beyond any size, which leaves the kernel room for its arithmetic


def _bounds(g: Builder, attribute: Sequence[int], operand: Array | None) -> list[Size]:
    """Exporters write the largest int64 for the end of an axis."""
    values = operand.values() if operand else attribute
    if operand and not all(isinstance(value, int) for value in values):
        is_small = all(map(dims.follows_from_sizes, values))
        computed = sizes_in(g, operand if is_small else g.clip(operand, -_FAR, _FAR))
    return [min(max(value, -_FAR), _FAR) if isinstance(value, int) else computed[i] for i, value in enumerate(values)]


@lowers("Slice")
def strided_slice(
    g: Lowering,
    x: Array,
    first: Array | None = None,
    last: Array | None = None,
    along: Array | None = None,
    strides: Array | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
) -> Array:
    begins, stops = _bounds(g, starts, first), _bounds(g, ends, last)
    steps = _bounds(g, [1] * len(begins), strides)
    if along and not along.is_constant:
        return _slice_along_computed_axes(g, x, sizes_in(g, along), begins, stops, steps)
    axes = normal_axes(along.ints() if along else axes or range(len(begins)), x.rank)
    all_begins: list[Size] = [0] * x.rank
    all_stops: list[Size] = [0] * x.rank
    all_steps: list[Size] = [1] * x.rank
    begin_mask = end_mask = (1 << x.rank) - 1
    for axis, begin, stop, step in zip(axes, begins, stops, steps, strict=True):
        all_steps[axis] = step
        is_forward, is_backward = isinstance(step, int) and step > 0, isinstance(step, int) and step < 0
        if not is_forward and begin != -1 and not is_never_negative(begin):  # it starts at the first at the earliest
            begin = known(g.maximum(begin, g.sub(0, g.dim(x, axis))))
        if not (is_forward and begin in (0, -_FAR)) and not (is_backward and begin in (-1, _FAR)):
            all_begins[axis] = begin
            begin_mask &= ~(1 << axis)
        if not (is_forward and dim_of(stop) in (_FAR, x.shape[axis])) and not (is_backward and stop == -_FAR):
            all_stops[axis] = stop
            end_mask &= ~(1 << axis)
    kind = ops.StridedSlice(begin_mask=begin_mask, end_mask=end_mask)
    return g.add(kind, x, g.vector(all_begins), g.vector(all_stops), g.vector(all_steps))


def _slice_along_computed_axes(g: Builder, x: Array, axes: list[Size], *bounds: list[Size]) -> Array:
    spread = []
    for given, default in zip(bounds, (0, _FAR, 1), strict=True):
        vector = g.vector([default] * x.rank)
        for axis, bound in zip(axes, given, strict=True):
            vector = g.where(g.equal(g.range(x.rank), g.add(ops.FloorMod(), axis, x.rank)), bound, vector)
        spread.append(vector)
    return g.add(ops.StridedSlice(), x, *spread)


def split_by_lengths(g: Builder, x: Array, lengths: Sequence[Size], axis: int) -> list[Array]:
    if len(set(lengths)) == 1 and isinstance(lengths[0], int) and x.shape[axis] == lengths[0] * len(lengths):
        return g.split(x, len(lengths), axis)
    return g.add_all(ops.SplitV(num_splits=len(lengths)), x, g.vector(lengths), axis)


@lowers("Split")
def split_evenly_or_not(
    g: Lowering,
    x: Array,
    lengths: Array | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> list[Array]:
    """With `num_outputs`, the last part may be smaller."""
    axis, count = dims.normal_axis(axis, x.rank), len(g.node.outputs)
    given = sizes_in(g, lengths) if lengths and lengths.size != 0 else list(split)
    if len(given) not in (0, count) or num_outputs not in (None, count):
        raise NodeError(f"it has {count} outputs, but cuts another number of parts. Check that the source model runs")
    if not given and (num_outputs is None or x.shape[axis] % count == 0):
        return g.split(x, count, axis)
    if not given:
        length = known(g.add(ops.FloorDiv(), g.plus(g.dim(x, axis), count - 1), count))
        given = [*[length] * (count - 1), -1]
    return split_by_lengths(g, x, given, axis)


@lowers("Pad")
def pad(
    g: Lowering,
    x: Array,
    listed: Array | None = None,
    fill: Array | None = None,
    along: Array | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Array:
    check_choice("mode", mode, ["constant", "reflect", "edge", "wrap"])
    flat = sizes_in(g, listed) if listed else list(pads)
    if along is None:
        g.assume(x, *[None] * (len(flat) // 2))
    axes = normal_axes(along.ints(), x.rank) if along else range(x.rank)
    by_axis = dict(zip(axes, zip(flat[: len(axes)], flat[len(axes) :], strict=True), strict=True))
    amounts = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    if any(isinstance(amount, int) and abs(amount) >= LARGEST_INT32 for amount in flat):
        raise NodeError("it pads by more than an array can hold. Check that the source model runs")
    if mode == "constant":
        fill = g.reshape(fill, []) if fill and fill.size != 0 else g.constant(value, x.dtype)
        return padded_or_cropped(g, x, amounts, fill)
    x = cropped(g, x, amounts)
    amounts = [(at_least_zero(g, before), at_least_zero(g, after)) for before, after in amounts]
    return _pad_from_inside(g, x, amounts, mode)


def _pad_from_inside(g: Builder, x: Array, amounts: list[tuple[Size, Size]], mode: str) -> Array:
    flat = [amount for pair in amounts for amount in pair]
    numbers = [(amount, x.shape[at // 2]) for at, amount in enumerate(flat) if isinstance(amount, int)]
    reflects_once = all(not isinstance(size, int) or amount < max(size, 1) for amount, size in numbers)
    repeats_once = len(numbers) == len(flat) and all(amount <= 1 for amount, _ in numbers)
    if (mode == "reflect" and reflects_once) or (mode == "edge" and repeats_once):
        return g.add(ops.MirrorPad(mode=int(mode == "edge")), x, g.reshape(g.vector(flat), [x.rank, 2]))
    for axis, (before, after) in enumerate(amounts):
        if (before, after) == (0, 0):
            continue
        size = g.dim(x, axis)
        last = g.sub(size, 1)
        places = g.sub(g.range(g.plus(g.plus(size, before), after)), before)
        if mode == "edge":
            places = g.clip(places, 0, last)
        elif mode == "wrap":
            places = g.add(ops.FloorMod(), places, size)
        else:
            places = g.add(ops.FloorMod(), places, g.maximum(g.mul(last, 2), 1))
            places = g.sub(last, g.add(ops.Abs(), g.sub(places, last)))
        x = g.gather(x, places, axis)
    return x


@lowers("CenterCropPad")
def center_crop_or_pad(g: Lowering, x: Array, shape: Array, *, axes: Sequence[int] = ()) -> Array:
    amounts: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    for axis, size in zip(normal_axes(axes or range(x.rank), x.rank), sizes_in(g, shape), strict=True):
        gain = g.sub(size, g.dim(x, axis))
        before = g.div(gain, 2)
        amounts[axis] = known(before), known(g.sub(gain, before))
    return padded_or_cropped(g, x, amounts)
