"""Works out what a detector's four outputs are, and how many classes it tells apart."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from toco_py import ops
from toco_py.errors import ConversionError, listing, suggestion
from toco_py.model import Array, Graph, Operator, dims
from toco_py.model.quantized import real_values
from toco_py.runtimes.evaluation import Evaluator
from toco_py.runtimes.samples.scaling import BRIGHTEST, Normalization

_CLASS_WORDS, _SCORE_WORDS = "class|label|categor", "score|conf|prob"
_MOST_OPERATORS_TRACED = 60
_LARGEST_FRACTION = 8  # a box may reach past the image, but not by this many times its size
_ASK = "Name them with --detector-outputs BOXES,CLASSES,SCORES,COUNT"


class Roles(NamedTuple):
    """The names of the outputs."""

    boxes: str
    classes: str
    scores: str
    total: str  # how many of the rows are detections


def declare_result_shapes(graph: Graph) -> None:
    """Of LiteRT's post-processing, to which TensorFlow's converter gives none."""
    for op in graph:
        if isinstance(op.kind, ops.Custom) and op.kind.name == ops.DETECTION:
            rows = _option(op.kind, "max_detections") * _option(op.kind, "max_classes_per_detection")
            for x, shape in zip(op.outputs, [(1, rows, 4), (1, rows), (1, rows), (1,)], strict=False):
                x.known_shape = shape
            op.kind = op.kind.but(result_types=tuple(x.type for x in op.outputs))
        elif isinstance(op.kind, ops.Converting) and _post_processing(_before_moves(op.output)):
            op.output.known_shape = op.inputs[0].known_shape


def _option(kind: ops.Custom, name: str) -> int:
    try:
        return int(flexbuffers.Loads(kind.custom_options)[name])
    except (LookupError, ValueError, TypeError, struct.error):
        raise ConversionError(f"the model's {kind.name} lacks the option {name}. Export it again") from None


def find_roles(outputs: Mapping[str, Array], given: Sequence[str]) -> Roles:
    if len(outputs) != len(Roles._fields):
        raise ConversionError(
            f"a detector gives boxes, classes, scores and their count, but the outputs are {listing(outputs)}."
            " Choose those four with --output, or export the model with its non-max suppression"
        )
    for name in given:
        if name not in outputs:
            raise ConversionError(f"the model has no output {name!r}. {suggestion(name, outputs)}")
    shapes = {name: x.static_shape or () for name, x in outputs.items()}
    described = ", ".join(f"{name!r} {dims.show(shape)}" for name, shape in shapes.items())
    roles = Roles(*given) if given else _by_shape_and_origin(outputs)
    if roles is None:
        raise ConversionError(f"cannot tell the boxes, classes, scores and count apart in {described}. {_ASK}")
    boxes, classes, scores, total = (math.prod(shapes[name]) for name in roles)
    if shapes[roles.boxes][-1:] != (4,) or not boxes // 4 == classes == scores or total != 1:
        raise ConversionError(f"a detector gives [1,N,4], [1,N], [1,N] and [1], but this has {described}. {_ASK}")
    return roles


def _by_shape_and_origin(outputs: Mapping[str, Array]) -> Roles | None:
    sources = {_before_moves(x): name for name, x in outputs.items()}
    if (op := _post_processing(next(iter(sources)))) and sources.keys() == set(op.outputs):
        return Roles(*(sources[x] for x in op.outputs))
    total, one, other, boxes = sorted(outputs, key=lambda name: (outputs[name].size, outputs[name].rank))
    if outputs[total].shape == outputs[one].shape:
        return None
    for classes, scores in ((one, other), (other, one)):
        if _largest_whole_number(outputs[classes]) is not None and _largest_whole_number(outputs[scores]) is None:
            return Roles(boxes, classes, scores, total)
    for classes, scores in ((one, other), (other, one)):
        is_named = re.search(_CLASS_WORDS, classes, re.I) or re.search(_SCORE_WORDS, scores, re.I)
        is_misnamed = re.search(_SCORE_WORDS, classes, re.I)
        if is_named and not is_misnamed:
            return Roles(boxes, classes, scores, total)
    return None


def _before_moves(x: Array) -> Array:
    while x.producer and isinstance(x.producer.kind, ops.Reshaping | ops.Quantize | ops.Dequantize):
        x = x.producer.inputs[0]
    return x


def _post_processing(x: Array) -> Operator | None:
    return x.producer if x.producer and x.producer.kind.name == ops.DETECTION else None


def is_post_processed(output: Array) -> bool:
    """Whether it comes from LiteRT's own operator, whose boxes are yxyx fractions."""
    return _post_processing(_before_moves(output)) is not None


def class_count(classes: Array) -> int | None:
    """One more than the largest class number, if the graph shows that."""
    is_computed = not classes.is_constant
    largest = _largest_whole_number(classes)
    return int(largest) + 1 if is_computed and largest is not None and math.isfinite(largest) else None


def _largest_whole_number(array: Array) -> float | None:
    """Infinite if there is no known bound, and None if the array may hold fractions."""

    @cache
    def bound(x: Array, depth: int) -> float | None:
        op = x.producer
        unknown = math.inf if x.dtype.kind in "iu" and not x.quantization else None
        if x.is_constant:
            values = real_values(x, x.data)
            return None if np.any(values % 1) else float(values.max(initial=-math.inf))
        if op is None or depth > _MOST_OPERATORS_TRACED:
            return unknown
        if (size := _size_indexed(x, op)) is not None:
            return size - 1
        if isinstance(op.kind, ops.FloorMod | ops.FloorDiv | ops.Add | ops.Sub):
            first, constant = bound(op.inputs[0], depth + 1), op.inputs[1].scalar()
            if first is None or constant is None or constant % 1:
                return unknown
            return _after_arithmetic(op, first, constant)
        bounds = [bound(each, depth + 1) for each in _passed_on(op)]
        known = [each for each in bounds if each is not None]
        return max(known) if bounds and known == bounds else unknown

    return bound(array, 0)


def _size_indexed(x: Array, op: Operator) -> int | None:
    """For an operator that gives positions along an axis, how many there are."""
    if isinstance(op.kind, ops.Custom) and _post_processing(x) and x is op.outputs[1]:
        return _option(op.kind, "num_classes")
    if isinstance(op.kind, ops.ArgExtremum) and op.inputs[0].static_shape and op.inputs[1].is_constant:
        return op.inputs[0].static_shape[op.inputs[1].ints()[0]]
    if isinstance(op.kind, ops.TopK) and x is op.outputs[1]:
        ranked = op.inputs[0]
        if ranked.producer and isinstance(ranked.producer.kind, ops.Pad):  # the padding is never a detection
            ranked = ranked.producer.inputs[0]
        return ranked.static_shape[-1] if ranked.static_shape else None
    return None


def _after_arithmetic(op: Operator, largest: float, constant: float) -> float:
    match op.kind:
        case ops.Add():
            return largest + constant
        case ops.Sub():
            return largest - constant
        case ops.FloorMod() if constant > 0:
            return constant - 1
        case ops.FloorDiv() if constant > 0 and math.isfinite(largest):
            return largest // constant
    return math.inf


def _passed_on(op: Operator) -> list[Array]:
    """The operands whose elements make up the result."""
    match op.kind:
        case ops.Select() | ops.SelectV2() | ops.Splitter() if not isinstance(op.kind, ops.SplitV):
            return op.inputs[1:]
        case ops.Concatenation() | ops.Pack():
            return op.inputs
        case ops.DynamicUpdateSlice():
            return op.inputs[:2]
        case ops.Mover() | ops.Cast() | ops.Quantize() | ops.Dequantize():
            return op.inputs[:1]
    return []


def check_boxes_are_fractions(graph: Graph, name: str, boxes: Array, normalization: Normalization) -> None:
    """Runs the model on noise. That can show that the boxes are in pixels, though not the reverse."""
    (x,) = graph.inputs
    pixels = np.random.default_rng(0).integers(0, BRIGHTEST + 1, x.static_shape)
    image = normalization.apply(pixels).astype(np.float32 if x.quantization else x.dtype)
    try:
        values = Evaluator().trace(graph, [image])
    except ConversionError:  # an operator that only a kernel computes
        return
    if (largest := values[boxes].max()) > _LARGEST_FRACTION:
        raise ConversionError(
            f"output {name!r} reaches {largest:.3g}, so the boxes are not fractions of the image's size."
            " Say what they are, such as --box-format xyxy_pixels"
        )
