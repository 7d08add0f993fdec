"""Resizes, in every mode and along any axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import dim_of, is_in_range, known, trailing_ones
from toco_py.transforms.compose.resizes import cubic_weights, summing_to_one
from toco_py.transforms.compose.sampling import as_float, float_range
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import check_choice, chosen, normal_axes, opset_of, sizes_in
from toco_py.transforms.resolve.lowering import Lowering

_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_ROUNDINGS: dict[str, Callable[[Builder, Array], Array]] = {
    "round_prefer_floor": lambda g, at: g.add(ops.Ceil(), g.sub(at, 0.5)),
    "round_prefer_ceil": lambda g, at: g.add(ops.Floor(), g.plus(at, 0.5)),
    "floor": lambda g, at: g.add(ops.Floor(), at),
    "ceil": lambda g, at: g.add(ops.Ceil(), at),
}
_COORDINATES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)  # fmt: skip
_MOST_SEPARATE_TAPS = 4


class _Axis(NamedTuple):
    position: int
    old: Size
    new: Size
    scale: Array
    is_exact: bool  # the scale is the ratio of the sizes
    region: tuple[Array, Array] | None = None  # of the input, from 0 to 1

    @property
    def whole_factor(self) -> int | None:
        factor = dim_of(self.new) // dim_of(self.old) if self.old != 0 else None
        is_whole = isinstance(factor, int) and factor > 0 and dim_of(self.old) * factor == dim_of(self.new)
        return factor if isinstance(factor, int) and is_whole and self.is_exact else None


class _Method(NamedTuple):
    mode: str
    coordinates: str
    rounding: str | None  # None for the old ops, which round down as they enlarge and up as they shrink
    cubic_coefficient: float = -0.75
    antialias: bool = False
    excludes_outside: bool = False
    outside_value: float = 0.0


@lowers("Upsample")
def upsample(
    g: Lowering, x: Array, factors: Array | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Array:
    mode = chosen("mode", mode, {"nearest": "nearest", "linear": "linear", "bilinear": "linear"})
    axes = _scaled_axes(g, x, range(x.rank), factors or g.constant(scales, FLOAT32))
    return _resized(g, x, axes, _Method(mode, "asymmetric", None))


@lowers("Resize")
def resize(
    g: Lowering,
    x: Array,
    region: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    if opset_of(g) < 11:
        return upsample(g, x, region, mode=mode)
    check_choice("mode", mode, list(_RADII))
    check_choice("nearest_mode", nearest_mode, list(_ROUNDINGS))
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    indices = normal_axes(axes or range(x.rank), x.rank)
    if sizes and sizes.size != 0:
        changes = _sized_axes(g, x, indices, sizes_in(g, sizes), keep_aspect_ratio_policy)
    elif scales:
        changes = _scaled_axes(g, x, indices, scales)
    else:
        raise NodeError("it has neither scales nor sizes. Check that the source model runs")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        bounds = _floats_in(g, region) if region else []
        pairs = zip(changes, bounds[: len(changes)], bounds[len(changes) :], strict=True)
        changes = [axis._replace(region=(start, end)) for axis, start, end in pairs]
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    return _resized(g, x, changes, method)


def _floats_in(g: Builder, vector: Array) -> list[Array]:
    """Exporters join constant scales for the batch and the channels to computed ones."""
    op = vector.producer
    if op and isinstance(op.kind, ops.Concatenation):
        return [x for part in op.inputs for x in _floats_in(g, part)]
    (count,) = vector.static_shape or ()
    return [g.take(g.cast(vector, FLOAT32), 0, index) for index in range(count)]


def _scaled_axes(g: Builder, x: Array, indices: Sequence[int], scales: Array) -> list[_Axis]:
    axes = []
    for index, scale in zip(indices, _floats_in(g, scales), strict=True):
        old, number = g.dim(x, index), scale.scalar()
        if number is not None and not 0 < number < 2**24:
            raise NodeError(f"it scales an axis by {number}. Check that the source model runs")
        if number is not None and number == int(number):
            axes.append(_Axis(index, old, g.product([old, int(number)]), scale, is_exact=True))
        else:
            length = g.mul(as_float(g, old), scale)
            new = known(g.cast(length, INT32))
            axes.append(_Axis(index, old, new, scale, is_exact=length.scalar() == new))
    return axes


def _sized_axes(g: Builder, x: Array, indices: Sequence[int], sizes: list[Size], policy: str) -> list[_Axis]:
    olds = [g.dim(x, index) for index in indices]
    ratios = [g.div(as_float(g, new), as_float(g, old)) for old, new in zip(olds, sizes, strict=True)]
    common = chosen("aspect ratio policy", policy, {"stretch": None, "not_larger": g.minimum, "not_smaller": g.maximum})
    if common is None:
        return [_Axis(*each, is_exact=True) for each in zip(indices, olds, sizes, ratios, strict=True)]
    scale = reduce(common, ratios)
    news = [known(g.cast(g.plus(g.mul(as_float(g, old), scale), 0.5), INT32)) for old in olds]
    return [_Axis(index, old, new, scale, is_exact=False) for index, old, new in zip(indices, olds, news, strict=True)]


def _is_unchanged(axis: _Axis) -> bool:
    is_whole = axis.region is None or [bound.scalar() for bound in axis.region] == [0, 1]
    return axis.whole_factor == 1 and is_whole


def _resized(g: Builder, x: Array, axes: list[_Axis], method: _Method) -> Array:
    axes = sorted((axis for axis in axes if not _is_unchanged(axis)), key=lambda axis: axis.position)
    if axes and (result := _by_a_builtin(g, x, axes, method)):
        return result
    y = x if method.mode == "nearest" or x.dtype.kind == "f" else g.cast(x, FLOAT32)
    for axis in axes:
        at = _positions(g, axis, method.coordinates)
        if method.mode == "nearest":
            y = g.gather(y, _nearest(g, axis, at, method), axis.position)
        else:
            y = _interpolated(g, y, axis, at, method)
    for axis in axes:
        if axis.region:
            at = _positions(g, axis, method.coordinates)
            is_inside = g.both(g.at_most(0, at), g.at_most(at, g.sub(as_float(g, axis.old), 1)))
            y = g.where(trailing_ones(g, is_inside, y.rank - axis.position - 1), y, method.outside_value)
    return y if y.dtype == x.dtype else _as_integers(g, y, x, method)


def _as_integers(g: Builder, y: Array, like: Array, method: _Method) -> Array:
    """onnxruntime truncates a plain linear resize, and rounds the others."""
    limits = np.iinfo(like.dtype)
    y = y if method.mode == "linear" and not method.antialias else g.add(ops.Round(), y)
    return g.cast(g.clip(y, limits.min, limits.max), like.dtype)


def _positions(g: Builder, axis: _Axis, coordinates: str) -> Array:
    """Where each new pixel lies in the input, in onnxruntime's order of float32 operations."""
    steps, old, new = float_range(g, axis.new), as_float(g, axis.old), as_float(g, axis.new)
    last, gaps = g.sub(old, 1), g.maximum(g.sub(new, 1), 1)
    if axis.region:
        start, end = axis.region
        spread = g.plus(g.mul(start, last), g.div(g.mul(g.mul(steps, g.sub(end, start)), last), gaps))
        return g.where(g.less(1, new), spread, g.mul(g.mul(g.plus(start, end), 0.5), last))
    if coordinates == "align_corners":
        return g.div(g.mul(steps, last), gaps)
    if coordinates == "asymmetric":
        return g.div(steps, axis.scale)
    edges = g.div(g.plus(steps, 0.5), axis.scale)
    if coordinates == "tf_half_pixel_for_nn":
        return edges
    if coordinates == "half_pixel_symmetric":
        edges = g.plus(g.mul(g.mul(old, 0.5), g.sub(1, g.div(new, g.mul(axis.scale, old)))), edges)
    centers = g.sub(edges, 0.5)
    return g.where(g.less(1, new), centers, 0) if coordinates == "pytorch_half_pixel" else centers


def _inside(g: Builder, places: Array, axis: _Axis) -> Array:
    return g.clip(g.cast(places, INT32), 0, g.sub(axis.old, 1))


def _nearest(g: Builder, axis: _Axis, at: Array, method: _Method) -> Array:
    if method.rounding:
        return _inside(g, _ROUNDINGS[method.rounding](g, at), axis)
    return _inside(g, g.where(g.less(axis.scale, 1), g.add(ops.Ceil(), at), g.add(ops.Floor(), at)), axis)


def _interpolated(g: Builder, x: Array, axis: _Axis, at: Array, method: _Method) -> Array:
    """Pixels beyond the edge repeat it, unless they are excluded."""
    shrinkage = g.minimum(axis.scale, 1) if method.antialias else g.constant(1, FLOAT32)
    reach = known(g.cast(g.add(ops.Ceil(), g.div(_RADII[method.mode], shrinkage)), INT32))
    count = g.product([reach, 2])
    offsets = g.sub(float_range(g, count), g.sub(as_float(g, reach), 1))
    places = g.plus(g.expand(g.add(ops.Floor(), at), 1), offsets)
    distances = g.mul(g.add(ops.Abs(), g.sub(places, g.expand(at, 1))), shrinkage)
    if method.mode == "cubic":
        weights = cubic_weights(g, distances, method.cubic_coefficient)
    else:
        weights = g.maximum(g.sub(1, distances), 0)
    if method.excludes_outside:
        weights = g.where(is_in_range(g, places, as_float(g, axis.old)), weights, 0)
    if method.excludes_outside or method.antialias:
        weights = summing_to_one(g, weights)
    places, weights, later_axes = _inside(g, places, axis), g.cast(weights, x.dtype), x.rank - axis.position - 1

    def weighted(own_places: Array, own_weights: Array) -> Array:
        return g.mul(g.gather(x, own_places, axis.position), trailing_ones(g, own_weights, later_axes))

    if isinstance(count, int) and count <= _MOST_SEPARATE_TAPS:
        return reduce(g.plus, (weighted(g.take(places, 1, tap), g.take(weights, 1, tap)) for tap in range(count)))
    return g.reduce(ops.Sum, weighted(places, weights), [axis.position + 1])


def _by_a_builtin(g: Builder, x: Array, axes: list[_Axis], method: _Method) -> Array | None:
    """Where the axes are the rows and columns of an image, with its channels first or last."""
    if x.rank == 3 and [axis.position for axis in axes] == [2]:
        row = _by_a_builtin(g, g.expand(x, 2), [axes[0]._replace(position=3)], method)
        return row and g.squeeze(row, 2)
    indices = {axis.position for axis in axes}
    if x.rank != 4 or x.dtype != FLOAT32 or not (indices <= {2, 3} or indices <= {1, 2}):
        return None
    if any(axis.region or not (axis.is_exact or method.coordinates == "align_corners") for axis in axes):
        return None
    kind = _nearest_builtin(g, axes, method) if method.mode == "nearest" else _linear_builtin(axes, method)
    if kind is None:
        return None
    sizes = g.sizes(x)
    for axis in axes:
        sizes[axis.position] = axis.new
        if method.coordinates == "pytorch_half_pixel" and not axis.whole_factor and not isinstance(axis.new, int):
            x = g.slice(x, axis.position, None, g.where(g.less(1, axis.new), g.array(axis.old), 1))
    if 1 in indices:
        return g.add(kind, x, g.vector(sizes[1:3]))
    return g.move_axis(g.add(kind, g.move_axis(x, 1, -1), g.vector(sizes[2:])), -1, 1)


def _linear_builtin(axes: list[_Axis], method: _Method) -> ops.Resize | None:
    if method.mode != "linear" or (method.antialias and not all(_enlarges(axis) for axis in axes)):
        return None
    if method.coordinates == "tf_half_pixel_for_nn":
        return None
    if method.coordinates == "pytorch_half_pixel" and any(axis.new == 1 for axis in axes):
        return None
    return ops.ResizeBilinear(
        align_corners=method.coordinates == "align_corners", half_pixel_centers="half_pixel" in method.coordinates
    )


def _enlarges(axis: _Axis) -> bool:
    return bool(axis.whole_factor) or (axis.scale.scalar() or 0) >= 1


def _nearest_builtin(g: Builder, axes: list[_Axis], method: _Method) -> ops.Resize | None:
    """One that picks the same pixels. For an open size and a whole factor, a short axis shows the pattern."""
    samples = []
    for axis in axes:
        if isinstance(axis.old, int) and isinstance(axis.new, int):
            samples.append(axis)
        elif (factor := axis.whole_factor) and factor.bit_count() == 1 and method.coordinates != "align_corners":
            samples.append(_Axis(axis.position, 3, 3 * factor, g.constant(factor, FLOAT32), is_exact=True))
        else:
            return None
    picks = [_nearest(g, axis, _positions(g, axis, method.coordinates), method) for axis in samples]
    for options in ({}, {"half_pixel_centers": True}, {"align_corners": True}):
        kind = ops.ResizeNearestNeighbor(**options)
        if all(
            pick.is_constant and pick.ints() == _picks(kind, axis) for pick, axis in zip(picks, samples, strict=True)
        ):
            return kind
    return None


def _picks(kind: ops.ResizeNearestNeighbor, axis: _Axis) -> list[int]:
    assert isinstance(axis.old, int)
    picks: list[int] = kind.evaluate(np.arange(axis.old).reshape(1, -1, 1, 1), np.array([axis.new, 1])).ravel().tolist()
    return picks
