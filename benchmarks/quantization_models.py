"""Builds a trained model with real inputs: `python -m benchmarks.quantization_models NAME FOLDER`.

The folder gets a SavedModel, samples to calibrate with, and other samples with TensorFlow's answers to them.
Photos come with scikit-image and scikit-learn; texts are paragraphs of Python's reference manual.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import skimage
import tensorflow as tf
import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

from benchmarks.arrays import Arrays
from benchmarks.models.pretrained import SEQUENCE_LENGTH, load_pretrained
from benchmarks.quantization import MODELS
from benchmarks.source import CALIBRATION_FILE, EXPECTED_FILE, INPUTS_FILE, SAVED_MODEL, SIGNATURE

CALIBRATION_SAMPLES, TEST_SAMPLES = 64, 32
CALIBRATION_PHOTOS = "astronaut coffee china.jpg immunohistochemistry hubble_deep_field brick stereo_motorcycle coins"
TEST_PHOTOS = "chelsea rocket flower.jpg camera"


def crops(photos: str, count: int) -> np.ndarray:
    rng, names, images = np.random.default_rng(0), photos.split(), []
    for index in range(count):
        name = names[index % len(names)]
        photo = load_sample_image(name) if "." in name else getattr(skimage.data, name)()
        photo = photo[0] if isinstance(photo, tuple) else photo
        photo = np.stack([photo] * 3, -1) if photo.ndim == 2 else photo
        side = int(min(photo.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
        images.append(tf.image.resize(photo[top : top + side, left : left + side], (224, 224), antialias=True))
    return ((np.stack(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


def photos() -> tuple[Arrays, Arrays]:
    return {"image": crops(CALIBRATION_PHOTOS, CALIBRATION_SAMPLES)}, {"image": crops(TEST_PHOTOS, TEST_SAMPLES)}


def texts(repository: str) -> tuple[Arrays, Arrays]:
    paragraphs = sorted({" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")})
    prose = [each for each in paragraphs if len(each) > 80 and each[0].isupper() and each.endswith(".")]
    chosen = np.random.default_rng(0).permutation(prose)[: CALIBRATION_SAMPLES + TEST_SAMPLES].tolist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokens = tokenizer(chosen, padding="max_length", truncation=True, max_length=SEQUENCE_LENGTH)
    arrays = {name: np.array(tokens[name], np.int32) for name in ("input_ids", "attention_mask")}
    return tuple({name: x[part] for name, x in arrays.items()} for part in np.s_[:CALIBRATION_SAMPLES, -TEST_SAMPLES:])


class Timm:
    """The forward pass of timm's ResNets and inverted-residual networks, from their published weights."""

    def __init__(self, repository: str) -> None:
        self.weights = load_file(hf_hub_download(repository, "model.safetensors"))

    def conv(self, x: Any, name: str, norm: str = "", stride: int = 1) -> Any:
        filters = self.weights[f"{name}.weight"]
        if border := filters.shape[-1] // 2:
            x = tf.pad(x, [[0, 0], [border, border], [border, border], [0, 0]]) if stride > 1 else x
        padding = "VALID" if stride > 1 else "SAME"
        if filters.shape[1] == 1:
            x = tf.nn.depthwise_conv2d(x, filters.transpose(2, 3, 0, 1), [1, stride, stride, 1], padding)
        else:
            x = tf.nn.conv2d(x, filters.transpose(2, 3, 1, 0), stride, padding)
        if not norm:
            return tf.nn.bias_add(x, self.weights[f"{name}.bias"])
        parts = (self.weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "bias", "weight"))
        return tf.nn.batch_normalization(x, *parts, 1e-5)

    def dense(self, x: Any, name: str) -> Any:
        return tf.reduce_mean(x, [1, 2]) @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def blocks(self, prefix: str) -> list[str]:
        depth = prefix.count(".") + 2
        return sorted({".".join(name.split(".")[:depth]) for name in self.weights if name.startswith(prefix)})

    def resnet18(self, image: Any) -> Any:
        x = tf.nn.relu(self.conv(image, "conv1", "bn1", 2))
        x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        for block in self.blocks("layer"):
            stride = 2 if f"{block}.downsample.0.weight" in self.weights else 1
            y = tf.nn.relu(self.conv(x, f"{block}.conv1", f"{block}.bn1", stride))
            x = self.conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x
            x = tf.nn.relu(x + self.conv(y, f"{block}.conv2", f"{block}.bn2"))
        return self.dense(x, "fc")

    def inverted_residual(self, x: Any, block: str, stride: int, activate: Callable, gate: tuple[Callable, ...]) -> Any:
        expands = f"{block}.conv_pwl.weight" in self.weights
        y = activate(self.conv(x, f"{block}.conv_pw", f"{block}.bn1")) if expands else x
        y = activate(self.conv(y, f"{block}.conv_dw", f"{block}.bn{1 + expands}", stride))
        if f"{block}.se.conv_reduce.weight" in self.weights:
            squeezed = gate[0](self.conv(tf.reduce_mean(y, [1, 2], keepdims=True), f"{block}.se.conv_reduce"))
            y *= gate[1](self.conv(squeezed, f"{block}.se.conv_expand"))
        y = self.conv(y, f"{block}.conv_pw{'l' * expands}", f"{block}.bn{2 + expands}")
        return x + y if x.shape == y.shape else y

    def efficientnet_b0(self, image: Any) -> Any:
        x = swish(self.conv(image, "conv_stem", "bn1", 2))
        for block in self.blocks("blocks."):
            x = self.inverted_residual(x, block, 1 + (block[-3:] in "1.0 2.0 3.0 5.0"), swish, (swish, tf.sigmoid))
        return self.dense(swish(self.conv(x, "conv_head", "bn2")), "classifier")

    def mobilenet_v3_small(self, image: Any) -> Any:
        x = hard_swish(self.conv(image, "conv_stem", "bn1", 2))
        for block in self.blocks("blocks.")[:-1]:
            activate = tf.nn.relu if block < "blocks.2" else hard_swish
            stride = 1 + (block[-3:] in "0.0 1.0 2.0 4.0")
            x = self.inverted_residual(x, block, stride, activate, (tf.nn.relu, hard_sigmoid))
        x = tf.reduce_mean(hard_swish(self.conv(x, "blocks.5.0.conv", "blocks.5.0.bn1")), [1, 2], keepdims=True)
        return self.dense(hard_swish(self.conv(x, "conv_head")), "classifier")


def swish(x: Any) -> Any:
    return x * tf.sigmoid(x)


def hard_sigmoid(x: Any) -> Any:
    return tf.nn.relu6(x + 3) * (1 / 6)


def hard_swish(x: Any) -> Any:
    return x * tf.nn.relu6(x + 3) * (1 / 6)


def main(name: str, folder: Path) -> None:
    repository, is_cnn = MODELS[name]
    module = tf.Module()
    if repository.startswith("timm/"):
        forward = getattr(Timm(repository), name)
    else:
        head = {"resnet50": "ForImageClassification", "distilbert_sst2": "ForSequenceClassification"}.get(name, "")
        model = load_pretrained(getattr(transformers, f"TFAutoModel{head}"), repository)
        module.weights = list(model.weights)

        def forward(image: Any = None, **tokens: Any) -> Any:
            return model(**(tokens or {"pixel_values": tf.transpose(image, [0, 3, 1, 2])}), training=False)[0]

    calibration, test = photos() if is_cnn else texts(repository)
    specs = {key: tf.TensorSpec((1, *values.shape[1:]), values.dtype, key) for key, values in test.items()}
    serve = tf.function(lambda inputs: {"output": forward(**inputs)}, input_signature=[specs])
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signatures={SIGNATURE: serve})
    answers = [serve({key: x[index, None] for key, x in test.items()})["output"] for index in range(TEST_SAMPLES)]
    np.savez(folder / CALIBRATION_FILE, **calibration)
    np.savez(folder / INPUTS_FILE, **test)
    np.savez(folder / EXPECTED_FILE, output=np.concatenate(answers))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
