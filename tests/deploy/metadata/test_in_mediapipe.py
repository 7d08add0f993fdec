"""MediaPipe's own tasks run our files, and give the right labels."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import toco_py
from tests.deploy.metadata import models
from tests.deploy.metadata.models import CENTRED, IMAGENET, NAMES, PATCHES, PLAIN, SCENE, photos, save
from tests.importers.test_tflite import packed, unpacked
from tests.support import DIGITS, ROOT, tf
from toco_py.schema.metadata import ENUMS, FIELDS

pytestmark = pytest.mark.usefixtures("toco")
UINT8 = {"quantize": "int8", "input_type": "uint8", "calibration": photos()}
PRECISIONS = pytest.mark.parametrize(
    "precision", [{}, UINT8, {"quantize": "uint8", "calibration": photos()}], ids=["float", "uint8 input", "uint8"]
)


def assert_classifies(mediapipe, path="m.tflite"):
    assert [max(scores, key=scores.get) for scores in mediapipe("classify", path, PLAIN)] == NAMES


@PRECISIONS
@pytest.mark.parametrize("scaling", [CENTRED, IMAGENET, {"mean": -20, "std": 100}], ids=str)
def test_classifier(mediapipe, precision, scaling):
    arguments = save(partial(models.classifier, scaling=scaling))
    toco_py.convert(**arguments, task="classify", labels=NAMES, **scaling, **precision, verify=True)
    assert_classifies(mediapipe)


def test_dim_samples_do_not_set_the_scale_of_pixels(mediapipe):
    dim = {**UINT8, "calibration": np.minimum(photos(), 180) / 127.5 - 1, "output_type": "uint8"}
    toco_py.convert(**save(models.classifier), task="classify", labels=NAMES, **CENTRED)
    toco_py.convert("m.tflite", "kept.tflite", **dim)
    assert_classifies(mediapipe, "kept.tflite")


@pytest.mark.parametrize("interface", ["int8", "uint8"])
@pytest.mark.parametrize("scaling", [CENTRED, IMAGENET], ids=str)
def test_a_quantized_file_gets_an_input_for_pixels(mediapipe, interface, scaling):
    samples = (photos() * 1.5 - 30 - np.array(scaling["mean"])) / scaling["std"]
    arguments = save(partial(models.classifier, scaling=scaling))
    toco_py.convert(**arguments, quantize="int8", input_type=interface, output_type=interface, calibration=samples)
    toco_py.convert("m.tflite", "app.tflite", task="classify", labels=NAMES, **scaling)
    assert_classifies(mediapipe, "app.tflite")
    assert toco_py.verify("m.pb", "app.tflite", samples=photos(), **scaling)
    assert toco_py.verify("m.tflite", "app.tflite", samples=photos())


def test_a_model_that_takes_bytes(mediapipe):
    arguments = save(lambda x: models.classifier(tf.cast(x, tf.float32) / 127.5 - 1), dtype=np.uint8)
    toco_py.convert(**arguments, task="classify", labels=NAMES)
    assert_classifies(mediapipe)


@pytest.mark.parametrize("quantize", [None, "uint8"])
def test_a_model_of_grey_images(mediapipe, quantize):
    samples = ROOT / "examples" / "digits_samples.npz"
    options = {"quantize": quantize, "calibration": quantize and samples, "verify": True}
    toco_py.convert(DIGITS, "m.tflite", task="classify", labels=list("0123456789"), mean=0, std=255, **options)
    images = np.rint(np.load(samples)["image"][:20] * 255).repeat(3, -1)
    found = [int(max(scores, key=scores.get)) for scores in mediapipe("classify", "m.tflite", images)]
    assert found == np.load(ROOT / "examples" / "digits_labels.npy")[:20].tolist()


@pytest.mark.parametrize("precision", [{}, UINT8 | {"output_type": "uint8"}], ids=["float", "uint8"])
def test_embedder(mediapipe, precision):
    toco_py.convert(**save(lambda x: tf.reduce_mean(x, [1, 2])), task="embed", **CENTRED, **precision)
    np.testing.assert_allclose(mediapipe("embed", "m.tflite", PLAIN), models.COLOURS / 127.5 - 1, atol=0.02)


def assert_detects(mediapipe):
    (found,) = mediapipe("detect", "m.tflite", [SCENE])
    assert found.keys() == PATCHES.keys()
    for name, box in found.items():
        np.testing.assert_allclose(box, PATCHES[name], atol=1)


@PRECISIONS
@pytest.mark.parametrize("kind", ["post-processed", "ranking", "suppressing"])
def test_detector(mediapipe, precision, kind):
    labels = NAMES[2:]
    if kind == "post-processed":
        arguments = models.save_post_processed_detector()
    elif kind == "ranking":
        arguments = save(models.ranking_detector)
        arguments["outputs"].reverse()  # so that their names are not in order
    else:  # with so many classes that it is a loop
        arguments = save(partial(models.suppressing_detector, unused_classes=(7, 11)))
        labels = [*"abcdefg", *labels, *"hijklmnopqr"]
    toco_py.convert(**arguments, task="detect", labels=labels, **CENTRED, **precision)
    assert_detects(mediapipe)


@PRECISIONS
def test_a_detector_from_tensorflows_converter(mediapipe, precision):
    """It declares no shapes for the results of post-processing."""
    model = unpacked(toco_py.convert(**models.save_post_processed_detector() | {"output": None}).contents)
    model.signatureDefs = None
    (graph,) = model.subgraphs
    for index in graph.outputs:
        graph.tensors[index].shape, graph.tensors[index].hasRank = [], False
    Path("theirs.tflite").write_bytes(packed(model))
    toco_py.convert("theirs.tflite", "m.tflite", task="detect", labels=NAMES[2:], **CENTRED, **precision)
    assert_detects(mediapipe)


def test_boxes_in_pixels(mediapipe):
    corners = models.QUARTERS[:, [1, 0, 3, 2]] * np.float32([models.WIDTH, models.HEIGHT] * 2)
    arguments = save(partial(models.ranking_detector, boxes=corners)) | CENTRED | {"task": "detect"}
    with pytest.raises(toco_py.ConversionError, match=r"not fractions .* box_format='xyxy_pixels'"):
        toco_py.convert(**arguments, labels=NAMES[2:])
    toco_py.convert(**arguments, labels=NAMES[2:], box_format="xyxy_pixels")
    assert_detects(mediapipe)
    assert toco_py.verify("m.pb", "m.tflite", samples=SCENE)


@PRECISIONS
@pytest.mark.parametrize("activation", [tf.identity, tf.nn.softmax], ids=["logits", "softmax"])
def test_segmenter(mediapipe, precision, activation):
    arguments = save(lambda x: activation(models.logits(x)))
    toco_py.convert(**arguments, task="segment", labels=NAMES, **CENTRED, **precision)
    (found,) = mediapipe("segment", "m.tflite", [SCENE])
    assert found["labels"] == NAMES
    np.testing.assert_array_equal(found["classes"], models.CLASSES)
    expected = tf.nn.softmax(models.logits(np.float32(SCENE[None] / 127.5 - 1)))[0]
    np.testing.assert_allclose(np.stack(found["confidences"], -1), expected, atol=0.06 if precision else 1e-4)


def test_our_tables_are_mediapipes(mediapipe):
    theirs = mediapipe("layouts")
    for table, fields in FIELDS.items():
        assert {name.replace("_", "").lower(): slot for slot, name in enumerate(fields)} == theirs[table]
    for enum, names in ENUMS.items():
        assert {name: value for value, name in enumerate(names)} == theirs[enum]
