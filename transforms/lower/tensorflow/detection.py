"""Non-max suppression."""

import math
from collections.abc import Callable, Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import count_of, known
from toco_py.transforms.compose.halves import in_float32
from toco_py.transforms.compose.loops import loop, repeat
from toco_py.transforms.compose.suppression import suppress
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


def _valid(g: Builder, x: Array, found: Array, size: Size | None) -> Array:
    """The first `found` elements, padded with zeros if there is a size."""
    return g.slice(x, 0, None, found) if size is None else g.where(g.less(g.range(size), found), x, 0)


@lowers("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
@in_float32
def non_max_suppression(
    g: Lowering,
    boxes: Array,
    scores: Array,
    most: Array,
    *limits: Array,
    iou_threshold: float = 0.5,
    pad_to_max_output_size: bool = False,
) -> list[Array]:
    g.assume(boxes, None, 4)
    g.assume(scores, None)
    defaults = [g.constant(value, FLOAT32) for value in (iou_threshold, -math.inf, 0)]
    overlap, least, sigma = (*limits, *defaults[len(limits) :])
    size = count_of(g, most) if pad_to_max_output_size else None
    room = known(g.minimum(count_of(g, most), g.dim(scores, 0))) if size is None else size
    if sigma.scalar() == 0:
        chosen, found = suppress(g, boxes, scores, room, overlap, least)
        results = [_valid(g, x, found, size) for x in (chosen, g.gather(g.pad(scores, [(0, 1)]), chosen))]
    else:
        results = _choose_in_turn(g, scores, g.array(room), least, _decay, [boxes, overlap, sigma])
        found = g.array(g.dim(results[0], 0))
        results = results if size is None else [g.pad(x, [(0, g.sub(size, found))]) for x in results]
    return [*results[: 1 + g.op.endswith("5")], found]


def _choose_in_turn(
    g: Lowering, scores: Array, most: Array, least: Array, update: Callable[..., Array], operands: Sequence[Array]
) -> list[Array]:
    """Indices and scores, where each choice leaves the scores `update(g, scores, index, *operands)`."""

    def goes_on(b: Builder, values: list[Array]) -> list[Array]:
        scores, chosen, _, most, least = values[:5]
        return [b.both(b.reduce(ops.ReduceAny, b.less(least, scores), [0]), b.at_most(b.dim(chosen, 0), most))]

    def choose(b: Builder, values: list[Array]) -> list[Array]:
        scores, chosen, kept, _, least, *operands = values
        is_open = b.less(least, scores)
        best = b.add(ops.ArgMax(output_type=INT32), b.where(is_open, scores, -math.inf), 0)
        stays = b.both(is_open, b.add(ops.NotEqual(), b.range(b.dim(scores, 0)), best))
        return [
            b.where(stays, update(b, scores, best, *operands), -math.inf),
            b.concat([chosen, b.expand(best, 0)], 0),
            b.concat([kept, b.gather(scores, b.expand(best, 0))], 0),
        ]

    start = [scores, g.zeros([1], INT32), g.zeros([1], FLOAT32)]  # a WHILE variable cannot start empty
    return [g.slice(x, 0, 1, None) for x in loop(g, goes_on, choose, start, [most, least, *operands])[1:]]


def _decay(g: Builder, scores: Array, best: Array, boxes: Array, limit: Array, sigma: Array) -> Array:
    """Soft suppression. It ignores the limit, where the kernel for it does not."""
    corners = g.split(boxes, 2, 1)
    low, high = g.minimum(*corners), g.maximum(*corners)
    sides = g.maximum(g.sub(g.minimum(high, g.gather(high, best)), g.maximum(low, g.gather(low, best))), 0)
    shared, areas = (g.reduce(ops.ReduceProd, x, [1]) for x in (sides, g.sub(high, low)))
    overlap = g.where(g.less(0, shared), g.div(shared, g.sub(g.plus(areas, g.gather(areas, best)), shared)), 0)
    weights = g.add(ops.Exp(), g.mul(g.mul(overlap, overlap), g.div(-0.5, sigma)))
    return g.where(g.less(0, sigma), g.mul(scores, weights), g.where(g.less(limit, overlap), -math.inf, scores))


@lowers("NonMaxSuppressionWithOverlaps")
def suppress_by_overlaps(g: Lowering, overlaps: Array, scores: Array, most: Array, limit: Array, least: Array) -> Array:
    def update(b: Builder, scores: Array, best: Array, is_near: Array) -> Array:
        return b.where(b.gather(is_near, best, 1), -math.inf, scores)

    return _choose_in_turn(g, scores, most, least, update, [g.less(limit, overlaps)])[0]


@lowers("CombinedNonMaxSuppression")
def combined_suppression(
    g: Lowering,
    boxes: Array,
    scores: Array,
    per_class: Array,
    most: Array,
    overlap: Array,
    least: Array,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Array]:
    """Suppresses for each image and class in turn, then keeps each image's best."""
    g.assume(boxes, None, None, None, 4)
    g.assume(scores, None, None, None)
    (batch, count, classes), box_sets = g.sizes(scores), g.dim(boxes, 2)
    room = known(g.minimum(per_class, count))
    size = known(g.minimum(most, g.mul(per_class, classes))) if pad_per_class else count_of(g, most)
    tasks = g.product([batch, classes])

    def step(b: Builder, task: Array, kept_boxes: Array, kept_scores: Array, *fixed: Array) -> list[Array]:
        all_boxes, all_scores, box_rows, overlap, least = fixed
        own_boxes, own_scores = b.gather(all_boxes, b.gather(box_rows, task)), b.gather(all_scores, task)
        room = b.dim(kept_scores, 1)
        chosen, found = suppress(b, own_boxes, own_scores, room, overlap, least)
        is_valid = b.less(b.range(room), found)
        chosen = b.where(is_valid, chosen, 0)
        rows = b.gather(own_boxes, chosen), b.where(is_valid, b.gather(own_scores, chosen), -math.inf)
        return [
            b.add(ops.DynamicUpdateSlice(), kept, b.expand(row, 0), b.vector([task, *[0] * row.rank]))
            for kept, row in zip((kept_boxes, kept_scores), rows, strict=True)
        ]

    by_class = [
        g.reshape(g.transpose(boxes, [0, 2, 1, 3]), [g.product([batch, box_sets]), count, 4]),
        g.reshape(g.transpose(scores, [0, 2, 1]), [tasks, count]),
        g.add(ops.FloorDiv(), g.range(tasks), g.add(ops.FloorDiv(), classes, box_sets)),
    ]
    empty = [g.zeros([tasks, room, 4], FLOAT32), g.zeros([tasks, room], FLOAT32)]
    kept_boxes, kept_scores = repeat(g, tasks, step, empty, [*by_class, overlap, least])
    candidates = g.product([classes, room])
    spare = (0, known(g.maximum(g.sub(size, candidates), 0)))
    kept_scores = g.pad(g.reshape(kept_scores, [batch, candidates]), [(0, 0), spare], -math.inf)
    kept_boxes = g.pad(g.reshape(kept_boxes, [batch, candidates, 4]), [(0, 0), spare, (0, 0)])
    best, order = g.add_all(ops.TopK(), kept_scores, size)
    is_valid, best_boxes = g.less(-math.inf, best), g.add(ops.Gather(axis=1, batch_dims=1), kept_boxes, order)
    return [
        g.where(g.expand(is_valid, 2), g.clip(best_boxes, 0, 1) if clip_boxes else best_boxes, 0),
        g.where(is_valid, best, 0),
        g.where(is_valid, g.cast(g.add(ops.FloorDiv(), order, g.maximum(room, 1)), FLOAT32), 0),
        g.reduce(ops.Sum, g.cast(is_valid, INT32), [1]),
    ]
