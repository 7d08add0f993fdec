"""What `--task`, `--mean` and `--std` write, check and refuse."""

import json
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import toco_py
from tests.cli.support import run_file
from tests.deploy.metadata import models
from tests.deploy.metadata.models import CENTRED, IMAGENET, NAMES, PLAIN, photos, save
from tests.support import DIGITS, tf
from toco_py.exporters.tflite import write_model
from toco_py.importers.tflite.metadata import first_subgraph, read_metadata, write_metadata
from toco_py.importers.tflite.source import read_tflite

pytestmark = pytest.mark.usefixtures("toco")
CLASSIFY = {"task": "classify", "labels": NAMES, **CENTRED}
DETECT = {"task": "detect", "labels": NAMES[2:], **CENTRED}
DIM = {"quantize": "int8", "calibration": np.minimum(photos(), 150) / 127.5 - 1}


def described(path="m.tflite"):
    return toco_py.inspect(path)["app_metadata"]


def input_of(path="m.tflite"):
    (signature,) = toco_py.inspect(path)["signatures"].values()
    return signature["inputs"][0]


def test_from_the_command_line(toco):
    save(models.classifier)
    Path("labels.txt").write_text("".join(f"{number} {name}\r\n" for number, name in enumerate(NAMES)))
    flags = "--task classify --labels labels.txt --mean 127.5 --std 127.5 --name Colours --author Ada --license MIT"
    summary = toco.succeeds("convert", "m.pb", "-o", "m.tflite", *flags.split())
    assert "float32[1,16,32,3]" in summary and "metadata:  classify; 4 labels; mean 127.5 and std 127.5" in summary
    assert zipfile.ZipFile("m.tflite").read("labels.txt") == b"night\nslate\nsnow\nbrick red\n"
    assert json.loads(toco.succeeds("inspect", "m.tflite", "--json"))["app_metadata"] == {
        "name": "Colours",
        "author": "Ada",
        "license": "MIT",
        "inputs": [{"tensor": "in0", "name": "image", "content": "RGB", "mean": [127.5], "std": [127.5]}],
        "outputs": [{"tensor": "out0", "name": "probability", "labels": NAMES}],
    }
    text = toco.succeeds("inspect", "m.tflite")
    assert "in0: image, RGB, mean 127.5, std 127.5" in text and "4: 'night', 'slate', 'snow', 'brick red'" in text
    assert "is an input itself" in toco.refuses("convert", "m.pb", "-o", "labels.txt", *flags.split())


def test_a_described_file_keeps_what_is_not_given_again():
    toco_py.convert(**save(models.classifier), **CLASSIFY, author="Ada")
    model = read_tflite(Path("m.tflite"))
    fields = read_metadata(model)
    threshold = {"options_type": "ScoreThresholdingOptions", "options": {"global_score_threshold": 0.25}}
    first_subgraph(fields)["output_tensor_metadata"][0] |= {"process_units": [threshold], "dimension_names": ["a", "b"]}
    write_metadata(model, fields)
    model.appended_files["notes.txt"] = b"kept"
    with open("theirs.tflite", "wb") as file:
        write_model(model, file)

    toco_py.convert("theirs.tflite", "same.tflite", task="classify")
    assert read_metadata(read_tflite(Path("same.tflite"))) == fields
    toco_py.convert("theirs.tflite", "m.tflite", task="classify", labels=list("abcd"))
    again = read_tflite(Path("m.tflite"))
    assert read_metadata(again) == fields
    assert again.appended_files == {"notes.txt": b"kept", "labels.txt": b"a\nb\nc\nd\n"}


@pytest.mark.parametrize(("input_type", "zero_point"), [("uint8", 128), ("int8", 0)])
def test_the_scaling_given_or_kept_fixes_the_scale_of_the_input(input_type, zero_point):
    arguments = save(models.classifier)
    toco_py.convert(**arguments, **CLASSIFY)
    toco_py.convert("m.tflite", "kept.tflite", **DIM, input_type=input_type)
    toco_py.convert(**arguments, **DIM, **CENTRED, input_type=input_type)
    for path in ("kept.tflite", "m.tflite"):
        assert (input_of(path)["scale"], input_of(path)["zero_point"]) == (np.float32(1 / 127.5), zero_point)


def test_a_float_model_can_take_bytes():
    toco_py.convert(**save(models.classifier), **CLASSIFY, input_type="uint8")
    assert [run_file("m.tflite", image[None])[0].argmax() for image in PLAIN] == [0, 1, 2, 3]


def test_a_scaling_for_each_channel_is_applied_once():
    toco_py.convert(**save(partial(models.classifier, scaling=IMAGENET)), **CLASSIFY | IMAGENET)
    assert described()["inputs"][0]["std"] == [1]
    assert toco_py.verify("m.pb", "m.tflite") and toco_py.verify("m.pb", "m.tflite", reference="numpy")
    scaled = (photos() - np.array(IMAGENET["mean"])) / IMAGENET["std"]
    toco_py.convert("m.tflite", "q.tflite", task="classify", **IMAGENET, quantize="uint8", calibration=scaled)
    assert [run_file("q.tflite", image[None])[0].argmax() for image in PLAIN] == [0, 1, 2, 3]
    assert toco_py.verify("m.tflite", "q.tflite", samples=photos())
    with pytest.raises(toco_py.ConversionError, match="takes raw pixels, and the model scales them"):
        toco_py.convert("m.tflite", **CLASSIFY)


def test_grey_images_without_an_axis_of_channels():
    arguments = save(lambda x: tf.reduce_max(x, 1), shape=[None, 8, 8])
    toco_py.convert(**arguments, task="embed", mean=0, std=255, verify=True)
    (features,) = run_file("m.tflite", np.broadcast_to(np.float32([255, 0, 0]), (1, 8, 8, 3)))
    np.testing.assert_allclose(features, np.full((1, 8), 0.299), rtol=1e-5)


def test_an_input_that_is_no_image_gets_labels_too():
    toco_py.convert(**save(tf.nn.softmax, shape=[None, 4]), task="classify", labels=NAMES)
    assert described()["outputs"][0]["labels"] == NAMES and input_of()["shape"] == [1, 4]


def test_a_cut_model():
    result = toco_py.convert(**save(models.classifier) | {"outputs": "Mean"}, task="embed", **CENTRED)
    assert result.signatures["serving_default"].outputs[0].shape == (1, 4)


def opaque_detector(x, names=("a", "b", "c", "d")):
    """Nothing in its graph tells the classes from the scores."""
    flat = tf.reshape(tf.sigmoid(x), [1, -1])
    parts = flat[:, :3], flat[0, :1], tf.reshape(flat[:, :12], [1, 3, 4]), flat[:, 3:6]
    return [tf.identity(part, name) for part, name in zip(parts, names, strict=True)]


def roles():
    return {each["name"]: each["tensor"] for each in described()["outputs"]}


def test_a_detectors_outputs_by_their_names():
    names = ["confidences", "n", "rects", "ids"]
    toco_py.convert(**save(partial(opaque_detector, names=names)) | {"outputs": names}, **DETECT)
    assert roles() == {"location": "rects", "category": "ids", "score": "confidences", "number of detections": "n"}


def test_a_detectors_outputs_as_given_or_kept():
    arguments = save(opaque_detector)
    with pytest.raises(toco_py.ConversionError, match=r"cannot tell .* detector_outputs=\[BOXES, CLASSES"):
        toco_py.convert(**arguments, **DETECT)
    with pytest.raises(toco_py.ConversionError, match=r"a detector gives \[1,N,4\]"):
        toco_py.convert(**arguments, **DETECT, detector_outputs=arguments["outputs"])
    given = ["out2", "out3", "out0", "out1"]
    toco_py.convert(**arguments | {"output": "a.tflite"}, **DETECT, detector_outputs=given, box_format="xyxy")
    toco_py.convert("a.tflite", "m.tflite", task="detect")
    assert [roles()[role] for role in ("location", "category", "score", "number of detections")] == given
    assert described()["outputs"][2]["content"] == "xyxy boxes"


@pytest.mark.parametrize(
    "make",
    [
        models.save_post_processed_detector,
        partial(save, models.ranking_detector),
        partial(save, models.suppressing_detector),
        partial(
            save,
            lambda x: tf.image.combined_non_max_suppression(x[:, :4, :1, :1] + [0, 0, 1, 1], x[:, :4, 0, :2], 2, 9),
        ),
    ],
)
def test_a_detectors_classes_are_counted(make):
    with pytest.raises(toco_py.ConversionError, match=r"has 3 labels, but output '\w+' has 2 classes"):
        toco_py.convert(**make(), **DETECT | {"labels": NAMES[1:]})


def test_a_detectors_outputs_stay_floats():
    toco_py.convert(**models.save_post_processed_detector(), **DETECT)
    with pytest.raises(toco_py.ConversionError, match="class numbers exactly"):
        toco_py.convert("m.tflite", **DIM, output_type="uint8")
    result = toco_py.convert("m.tflite", quantize="uint8", calibration=photos())
    assert {each.dtype for each in result.signatures["serving_default"].outputs} == {"float32"}


def branching(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: models.classifier(x), lambda: models.classifier(-x))


@pytest.mark.parametrize(
    ("function", "shape", "options", "message"),
    [
        (models.classifier, [1, 16, 32, 3], {"mean": None, "std": None}, "Add --mean 127.5 --std 127.5 for -1 to 1"),
        (models.classifier, [1, 16, 32, 3], {"mean": [1, 2]}, "have 2 values, but input 'in0' has 3"),
        (models.classifier, [1, 16, 32, 3], {"mean": 0.5, "std": 0.25}, "Give --mean 127.5 --std 63.75"),
        (models.classifier, [1, 16, 32, 3], {"labels": NAMES[:2]}, "has 2 labels, but output 'out0' has 4 classes"),
        (models.classifier, [8, 16, 32, 3], {}, "Add --input NAME=1,16,32,3"),
        (models.classifier, [1, None, None, 3], {}, "Give its shape"),
        (models.classifier, [1, 16, 32, 3], {"task": "segment"}, "a score for each pixel"),
        (models.classifier, [1, 16, 32, 3], {"task": "detect"}, "a detector gives boxes"),
        (models.classifier, [1, 16, 32, 3], {"input_type": "uint8", "input_stats": {"in0": (0, 255)}}, "contradicts"),
        (models.logits, [1, 16, 32, 3], {}, "a score for each class"),
        (lambda x: tf.argmax(models.logits(x), -1), [1, 16, 32, 3], {"task": "segment"}, "is int64"),
        (lambda x: [models.classifier(x), x], [1, 16, 32, 3], {}, "Choose the one with the scores"),
        (lambda x: tf.reduce_mean(x, [2, 3]), [1, 3, 16, 32], {}, "Add --channels-last"),
        (branching, [1, 16, 32, 3], {}, "is a branch"),
        (lambda x: models.classifier(x[None]), [16, 32, 3], {}, "takes one image"),
        (tf.nn.softmax, [1, 4], {"input_type": "uint8"}, "only to a float image"),
        (tf.nn.softmax, [1, 4], {"task": "segment"}, "takes one image"),
    ],
)
def test_models_that_do_not_fit(function, shape, options, message):
    with pytest.raises(toco_py.ConversionError) as caught:
        toco_py.convert(**save(function, shape), **CLASSIFY | options)
    assert message in caught.value.with_flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--labels x", "--labels needs a task"),
        ("--author x", "need a task"),
        ("--mean 0 --std 255", "have no effect"),
        ("--task classify --mean 0", "go together"),
        ("--task classify --mean 0 --std 0", "--std must be a number above 0"),
        ("--task classify --mean 1,2,3 --std 1,2", "differ in their number"),
        ("--task classify --mean grey --std 1", "is not numbers"),
        ("--task classify --mean 0 --std 255 --labels missing.txt", "cannot read missing.txt"),
        ("--task classify --quantize int8 --input-type int8", "Choose --input-type uint8"),
        ("--task segment --quantize int8 --output-type int8", "Choose --output-type uint8"),
        ("--task detect --detector-outputs a,b", "boxes, classes, scores and count"),
        ("--task classify --box-format xyxy", "need --task detect"),
    ],
)
def test_flags_that_do_not_fit(toco, flags, message):
    assert message in toco.refuses("convert", DIGITS, "-o", "m.tflite", *flags.split())
