"""Regions of interest, and non-max suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32, INT64
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arithmetic import round_away
from toco_py.transforms.compose.arrays import known, trailing_ones
from toco_py.transforms.compose.loops import repeat
from toco_py.transforms.compose.sampling import as_float, float_range
from toco_py.transforms.compose.suppression import suppress
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, chosen, opset_of, size_in
from toco_py.transforms.lower.onnx.sampling import Tap, linear_taps, weighted_pixels
from toco_py.transforms.resolve.lowering import Lowering


def _column(g: Builder, boxes: Array, index: int) -> Array:
    """As [regions, 1, 1]."""
    return trailing_ones(g, g.take(boxes, 1, index), 2)


def _bins(g: Builder, count: int, axis: int) -> Array:
    """The numbers of the result's rows or columns."""
    return trailing_ones(g, float_range(g, count), 1 - axis)


def _largest(g: Builder, counts: Array) -> Size:
    """At least 1, even without regions."""
    return known(g.cast(g.reduce(ops.ReduceMax, g.pad(g.reshape(counts, [-1]), [(0, 1)], 1), [0]), INT32))


def _row_and_column(g: Builder, index: Array, width: Array) -> list[Array]:
    return [g.cast(g.add(kind(), index, width), FLOAT32) for kind in (ops.FloorDiv, ops.FloorMod)]


@lowers("RoiAlign")
def align_regions(
    g: Lowering,
    x: Array,
    boxes: Array,
    numbers: Array,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    """Each step takes one sample in every bin. Without a sampling ratio, larger regions have more samples."""
    coordinates = coordinate_transformation_mode or ("half_pixel" if opset_of(g) >= 16 else "output_half_pixel")
    shift = chosen("coordinate_transformation_mode", coordinates, {"half_pixel": 0.5, "output_half_pixel": 0.0})
    is_max = chosen("mode", mode.lower(), {"avg": False, "max": True})
    corners = g.sub(g.mul(boxes, spatial_scale), shift)
    starts, widths, counts = [], [], []
    for axis, bin_count in enumerate((output_height, output_width)):
        start, end = _column(g, corners, 1 - axis), _column(g, corners, 3 - axis)
        width = g.div(g.sub(end, start) if shift else g.maximum(g.sub(end, start), 1), bin_count)
        starts.append(g.plus(start, g.mul(_bins(g, bin_count, axis), width)))
        widths.append(width)
        counts.append(g.constant(sampling_ratio, FLOAT32) if sampling_ratio > 0 else g.add(ops.Ceil(), width))

    def step(b: Builder, index: Array, total: Array, images: Array, numbers: Array, *fixed: Array) -> list[Array]:
        across, *by_axis = fixed
        taps, is_sample = [], []
        for axis, sample in enumerate(_row_and_column(b, index, across)):
            start, width, count = by_axis[axis::2]
            at = b.plus(start, b.div(b.mul(b.plus(sample, 0.5), width), b.maximum(count, 1)))
            size = as_float(b, b.dim(images, axis + 1))
            is_sample.append(b.less(sample, count))
            counts_at_all = b.both(b.both(b.at_most(-1, at), b.at_most(at, size)), is_sample[-1])
            inside = linear_taps(b, b.clip(at, 0, b.sub(size, 1)))
            taps.append([Tap(place, b.where(counts_at_all, weight, 0)) for place, weight in inside])
        terms = weighted_pixels(b, images, numbers, taps)
        if not is_max:
            return [reduce(b.plus, terms, total)]
        return [b.where(b.expand(b.both(*is_sample), -1), reduce(b.maximum, terms, total), total)]

    down, across = (_largest(g, count) for count in counts)
    first = g.fill([g.dim(boxes, 0), output_height, output_width, g.dim(x, 1)], -math.inf if is_max else 0, x.dtype)
    fixed = [g.move_axis(x, 1, -1), trailing_ones(g, as_int32(g, numbers), 2), g.array(across)]
    (total,) = repeat(g, g.product([down, across]), step, [first], [*fixed, *starts, *widths, *counts])
    if is_max:
        return g.move_axis(_zero_if_empty(g, total), -1, 1)
    return g.move_axis(g.div(total, g.expand(g.maximum(g.mul(*counts), 1), -1)), -1, 1)


def _zero_if_empty(g: Builder, maxima: Array) -> Array:
    return g.where(g.equal(maxima, -math.inf), 0, maxima)


@lowers("MaxRoiPool")
def pool_regions(
    g: Lowering, x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Array:
    """A region is an image's number and two corners. Each step reads one pixel of every bin."""
    corners = round_away(g, g.mul(regions, spatial_scale))
    starts, ends = [], []
    for axis, bin_count in enumerate(pooled_shape):
        start, end = _column(g, corners, 2 - axis), _column(g, corners, 4 - axis)
        width = g.div(g.maximum(g.plus(g.sub(end, start), 1), 1), bin_count)
        bins, size = _bins(g, bin_count, axis), as_float(g, g.dim(x, axis + 2))
        starts.append(g.clip(g.plus(g.add(ops.Floor(), g.mul(bins, width)), start), 0, size))
        ends.append(g.clip(g.plus(g.add(ops.Ceil(), g.mul(g.plus(bins, 1), width)), start), 0, size))

    def step(b: Builder, index: Array, best: Array, images: Array, numbers: Array, *fixed: Array) -> list[Array]:
        across, top, left, bottom, right = fixed
        row, column = (b.plus(*pair) for pair in zip((top, left), _row_and_column(b, index, across), strict=True))
        (pixels,) = weighted_pixels(b, images, numbers, [[Tap(at, b.constant(1, FLOAT32))] for at in (row, column)])
        return [
            b.where(b.expand(b.both(b.less(row, bottom), b.less(column, right)), -1), b.maximum(best, pixels), best)
        ]

    down, across = (_largest(g, g.sub(end, start)) for start, end in zip(starts, ends, strict=True))
    first = g.fill([g.dim(regions, 0), *pooled_shape, g.dim(x, 1)], -math.inf, x.dtype)
    fixed = [g.move_axis(x, 1, -1), g.cast(_column(g, regions, 0), INT32), g.array(across), *starts, *ends]
    return g.move_axis(_zero_if_empty(g, repeat(g, g.product([down, across]), step, [first], fixed)[0]), -1, 1)


@lowers("NonMaxSuppression")
def non_max_suppression(
    g: Lowering,
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    least: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """The image, the class and the box of each choice. Each image and class is a task of its own."""
    batch, classes, count = g.sizes(scores)
    if center_point_box:
        centers, sides = g.split(boxes, 2, 2)
        boxes = g.concat([g.sub(centers, g.mul(sides, 0.5)), g.plus(centers, g.mul(sides, 0.5))], 2)
    wanted = size_in(g, g.clip(most, 0, 2**30)) if most else 0
    if wanted == 0:
        return g.zeros([0, 3], INT64)
    capacity = known(g.maximum(g.minimum(wanted, count), 1))
    limits = [g.reshape(x, []) if x else g.constant(no, FLOAT32) for x, no in ((overlap, 0), (least, -math.inf))]
    tasks = g.product([batch, classes])

    def step(b: Builder, task: Array, kept: Array, boxes: Array, scores: Array, *fixed: Array) -> list[Array]:
        classes, wanted, overlap, least = fixed
        own_boxes, capacity = b.gather(boxes, b.add(ops.FloorDiv(), task, classes)), b.dim(kept, 1)
        picks, found = suppress(b, own_boxes, b.gather(scores, task), capacity, overlap, least)
        row = b.where(b.less(b.range(capacity), b.minimum(found, wanted)), picks, -1)
        return [b.add(ops.DynamicUpdateSlice(), kept, b.expand(row, 0), b.vector([task, 0]))]

    fixed = [boxes, g.reshape(scores, [tasks, count]), g.array(classes), g.array(wanted), *limits]
    (kept,) = repeat(g, tasks, step, [g.zeros([tasks, capacity], INT32)], fixed)
    kept = g.reshape(kept, [batch, classes, capacity])
    places = g.cast(g.add(ops.Where(), g.at_most(0, kept)), INT32)
    picks = g.expand(g.add(ops.GatherNd(), kept, places), 1)
    return g.cast(g.concat([g.gather(places, [0, 1], 1), picks], 1), INT64)
