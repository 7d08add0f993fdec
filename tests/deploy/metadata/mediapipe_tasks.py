"""Runs MediaPipe's tasks for the tests, in MediaPipe's own environment: a line of JSON in, a line of JSON out."""

import json
import socket
import sys
from unittest.mock import Mock

import numpy as np

assert [name for _, name in socket.if_nameindex()] == ["lo"], "MediaPipe sends usage figures, so it gets no network"

import mediapipe as mp  # noqa: E402
from mediapipe.tasks.metadata import image_segmenter_metadata_schema_py_generated as segmenter_schema  # noqa: E402
from mediapipe.tasks.metadata import metadata_schema_py_generated as schema  # noqa: E402
from mediapipe.tasks.python import BaseOptions, vision  # noqa: E402


def classify(base, images):
    with vision.ImageClassifier.create_from_options(vision.ImageClassifierOptions(base)) as task:
        results = [task.classify(image).classifications[0].categories for image in images]
        return [{each.category_name or str(each.index): each.score for each in result} for result in results]


def embed(base, images):
    with vision.ImageEmbedder.create_from_options(vision.ImageEmbedderOptions(base)) as task:
        return [task.embed(image).embeddings[0].embedding.tolist() for image in images]


def detect(base, images):
    def found(each):
        box = each.bounding_box
        return each.categories[0].category_name, [box.origin_x, box.origin_y, box.width, box.height]

    with vision.ObjectDetector.create_from_options(vision.ObjectDetectorOptions(base, score_threshold=0.5)) as task:
        return [dict(map(found, task.detect(image).detections)) for image in images]


def segment(base, images):
    options = vision.ImageSegmenterOptions(base, output_category_mask=True, output_confidence_masks=True)
    with vision.ImageSegmenter.create_from_options(options) as task:
        return [
            {
                "labels": task.labels,
                "classes": np.squeeze(result.category_mask.numpy_view()).tolist(),
                "confidences": [np.squeeze(mask.numpy_view()).tolist() for mask in result.confidence_masks],
            }
            for result in map(task.segment, images)
        ]


def layouts():
    """The slots of each table's fields, and the values of each enum's names."""
    members = vars(schema) | vars(segmenter_schema)
    found = {}
    for name, member in members.items():
        table, is_setter, field = name.partition("Add")
        if is_setter and table in members:
            builder = Mock()
            member(builder, 0)
            found.setdefault(table, {})[field.lower()] = builder.method_calls[0].args[0]
        elif isinstance(member, type):
            values = {key: value for key, value in vars(member).items() if isinstance(value, int) and key[0] != "_"}
            found.setdefault(name, {}).update(values)
    return found


def answer(task, path=None, images=()):
    if task == "layouts":
        return layouts()
    frames = [mp.Image(mp.ImageFormat.SRGB, np.array(each, np.uint8)) for each in images]
    return globals()[task](BaseOptions(model_asset_path=path), frames)


for line in sys.stdin:
    try:
        print(json.dumps({"result": answer(**json.loads(line))}), flush=True)
    except Exception as error:
        print(json.dumps({"error": repr(error)}), flush=True)
