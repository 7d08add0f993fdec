"""For each task: checks the outputs, gives them the form that apps read, and describes them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from toco_py import ops
from toco_py.deploy.metadata import detectors, tensors
from toco_py.deploy.metadata.adapters import Adapters, OutputChange, give_as_floats
from toco_py.deploy.metadata.labels import Labels
from toco_py.errors import ConversionError, listing
from toco_py.importers.tflite.metadata import Fields, pack
from toco_py.model import Array, Model, dims
from toco_py.runtimes.samples.scaling import Normalization, takes_reals
from toco_py.schema.dtypes import UINT8, dtype_name
from toco_py.transforms.options import Options

_DETECTOR_NAMES = detectors.Roles("location", "category", "score", "number of detections")  # as MediaPipe seeks them
_SEGMENTER_ENTRY = "SEGMENTER_METADATA"


class Outputs:
    """`subgraph` is the metadata's table, with a description for each output."""

    def __init__(self, model: Model, subgraph: Fields, labels: Labels | None) -> None:
        self._model, self._subgraph, self._labels = model, subgraph, labels
        signature = model.signatures[0]
        self._graph, self._names = signature.graph, signature.outputs
        self._arrays = dict(zip(signature.outputs, signature.graph.outputs, strict=True))
        self._tensors: dict[str, Fields] = dict(zip(signature.outputs, subgraph["output_tensor_metadata"], strict=True))

    def classify(self) -> None:
        name = self._only("scores")
        self._as_vector(name, "a score for each class")
        self._describe(name, "probability", "The score of each class.", tensors.content())
        self._label(name, self._shape(name)[-1], tensors.AXIS_LABELS)

    def embed(self) -> None:
        name = self._only("features")
        self._as_vector(name, "a vector of features")
        self._describe(name, "embedding", "The features of the input.", tensors.content())

    def segment(self) -> None:
        name = self._only("scores")
        x, shape = self._arrays[name], self._shape(name)
        if len(shape) not in (3, 4) or shape[0] != 1 or not takes_reals(x):
            raise self._not_a(name, "a score for each pixel and class, as [1,height,width,classes]")
        shape = (*shape, 1)[:4]
        if shape[1] < shape[3] and self._graph.inputs[0].shape[1:3] == shape[2:] != shape[1:3]:
            raise ConversionError(f"output {name!r} is {dims.show(shape)}, with the classes first. Add --channels-last")
        activation = _missing_activation(x, shape[-1])
        if x.dtype != UINT8 or x.shape != shape:
            self._as_floats(name, shape)
        mask = tensors.content("ImageProperties", axes=(1, 2), color_space="GRAYSCALE")
        self._describe(name, "segmentation_masks", "The score of each class at each pixel.", mask)
        self._label(name, shape[-1], tensors.AXIS_LABELS)
        entries = self._subgraph.setdefault("custom_metadata", [])
        if all(entry.get("name") != _SEGMENTER_ENTRY for entry in entries):
            options = pack({"activation": activation, "min_parser_version": "1.0.0"}, "ImageSegmenterOptions")
            entries.append({"name": _SEGMENTER_ENTRY, "data": list(options)})

    def detect(self, options: Options, normalization: Normalization) -> None:
        detectors.declare_result_shapes(self._graph)
        rows = {name: math.prod(self._shape(name)) for name in self._names}
        roles = detectors.find_roles(self._arrays, options.detector_outputs or self._described_roles())
        boxes, classes, scores, total = roles
        if not self._labels and not tensors.labels_of(self._tensors[classes], self._model):
            raise ConversionError("a detector needs the names of its classes. Add --labels FILE")
        self._label(classes, detectors.class_count(self._arrays[classes]), tensors.VALUE_LABELS)

        box_format = options.box_format or self._described_box_order(boxes)
        if not box_format and not detectors.is_post_processed(self._arrays[boxes]):
            detectors.check_boxes_are_fractions(self._graph, boxes, self._arrays[boxes], normalization)
        order, _, unit = (box_format or "yxyx").partition("_")
        height, width = dims.with_wildcards(self._graph.inputs[0].shape[1:3])
        earlier = Adapters.of(self._model).outputs.get(boxes)
        is_in_pixels = unit and not (earlier and len(earlier.factors) > 1)
        factors = [1 / (width if axis == "x" else height) for axis in order] if is_in_pixels else [1.0]
        self._as_floats(boxes, (1, rows[classes], 4), factors)
        self._as_floats(classes, (1, rows[classes]))
        self._as_floats(scores, (1, rows[classes]))
        self._as_floats(total, (1,))

        names, each_row = _DETECTOR_NAMES, tensors.content(axes=(2, 2))
        corners = tensors.content("BoundingBoxProperties", axes=(2, 2), index=tensors.CORNERS[order], type="BOUNDARIES")
        self._describe(boxes, names.boxes, "The corners of each box, as fractions of the image.", corners)
        self._describe(classes, names.classes, "The class of each box.", each_row)
        self._describe(scores, names.scores, "The score of each box.", each_row)
        self._describe(total, names.total, "How many of the boxes are detections.", tensors.content())
        for name, role in zip(roles, names, strict=True):
            self._tensors[name]["name"] = role
        grouped = [names.boxes, names.classes, names.scores]
        self._subgraph["output_tensor_groups"] = [{"name": "detection_result", "tensor_names": grouped}]
        found = f"boxes {boxes!r} ({box_format or order}), classes {classes!r}, scores {scores!r}, count {total!r}"
        self._model.notes.append(f"detector:  {found}")

    def _described_roles(self) -> list[str]:
        by_role = {tensor.get("name"): name for name, tensor in self._tensors.items()}
        return [by_role[role] for role in _DETECTOR_NAMES] if by_role.keys() == set(_DETECTOR_NAMES) else []

    def _described_box_order(self, name: str) -> str | None:
        return tensors.corner_order(self._tensors[name].get("content", {}).get("content_properties", {}))

    def _only(self, what: str) -> str:
        if len(self._names) != 1:
            raise ConversionError(
                f"the model's outputs are {listing(self._names)}. Choose the one with the {what}: --output NAME"
            )
        return self._names[0]

    def _shape(self, name: str) -> tuple[int, ...]:
        x = self._arrays[name]
        if x.static_shape is None:
            raise ConversionError(
                f"output {name!r} is {dims.show(x.known_shape)}, but apps need its size in advance."
                " Export the model with that output padded to a fixed size"
            )
        return x.static_shape

    def _not_a(self, name: str, wanted: str) -> ConversionError:
        x = self._arrays[name]
        return ConversionError(
            f"output {name!r} is {dtype_name(x.dtype)}{dims.show(x.shape)}, but this task needs {wanted}."
            " Choose another task, or another tensor with --output NAME"
        )

    def _as_vector(self, name: str, wanted: str) -> None:
        x, shape = self._arrays[name], self._shape(name)
        size = math.prod(shape)
        if size != max(shape, default=1) or not takes_reals(x):
            raise self._not_a(name, wanted)
        is_readable = shape in ((1, size), (1, 1, 1, size))
        if not is_readable or x.dtype != UINT8:
            self._as_floats(name, shape if is_readable else (1, size))

    def _as_floats(self, name: str, shape: Sequence[int], factors: Sequence[float] = (1.0,)) -> None:
        position = self._names.index(name)
        give_as_floats(self._model, position, OutputChange(shape, factors))
        self._arrays[name] = self._graph.outputs[position]

    def _describe(self, name: str, role: str, description: str, content: Fields) -> None:
        tensor = self._tensors[name]
        tensor.setdefault("name", role)
        tensor.setdefault("description", description)
        tensor["content"] = content

    def _label(self, name: str, count: int | None, file_type: str) -> None:
        tensor = self._tensors[name]
        if self._labels:
            tensors.set_labels(tensor, self._model, self._labels.for_classes(count, name), file_type)
        elif (kept := tensors.labels_of(tensor, self._model)) and count not in (None, len(kept)):
            raise ConversionError(
                f"the model has {len(kept)} labels, but output {name!r} has {count} classes. Add --labels FILE"
            )


def _missing_activation(x: Array, classes: int) -> str:
    """What turns the output into confidences. Logits are known by coming straight from a layer."""
    pending = [x]
    while pending:
        op = pending.pop().producer
        if op and isinstance(op.kind, ops.Layer) and not op.kind.fused_activation_function:
            return "SOFTMAX" if classes > 1 else "SIGMOID"
        if op and isinstance(op.kind, ops.Mover | ops.Resize | ops.Converting | ops.Add | ops.Mul):
            pending += [each for each in op.inputs if takes_reals(each) and not each.is_constant][:1]
    return "NONE"
