"""Trains small models of everyday kinds: `python -m benchmarks.quantization_small_models FOLDER`.

Each gets a folder with a SavedModel, samples to calibrate with, and other samples with TensorFlow's answers to them.
The data come with scikit-learn: the UCI handwritten digits and wines, and two photos.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras
from sklearn import datasets
from tf_keras import layers

from benchmarks.source import CALIBRATION_FILE, EXPECTED_FILE, INPUTS_FILE, SAVED_MODEL, SIGNATURE

CALIBRATION_SAMPLES, TEST_SAMPLES = 200, 500
TRAINING_STEPS, BATCH = 700, 32


class Data(NamedTuple):
    """In random order. Integer targets are classes."""

    inputs: np.ndarray
    targets: np.ndarray


def normed(x: Any, layer: Any, activation: Any = "relu") -> Any:
    return layers.Activation(activation)(layers.BatchNormalization(momentum=0.9)(layer(x)))


def cnn(x: Any, width: int) -> Any:
    for channels in (width // 2, width):
        x = layers.MaxPool2D()(layers.Conv2D(channels, 3, padding="same", activation="relu")(x))
    return layers.Dense(2 * width, "relu")(layers.Flatten()(x))


def separable_cnn(x: Any, width: int) -> Any:
    x = normed(x, layers.Conv2D(width, 5, 2, "same"))
    for stride in (2, 1, 1):
        x = normed(normed(x, layers.DepthwiseConv2D(3, stride, "same")), layers.Conv2D(2 * width, 1))
    return layers.GlobalAveragePooling2D()(x)


def inverted_residuals(x: Any, width: int) -> Any:
    x = normed(x, layers.Conv2D(width // 2, 3, 2, "same"), "swish")
    for stride in (2, 1):
        y = normed(x, layers.Conv2D(2 * width, 1), "swish")
        y = normed(y, layers.DepthwiseConv2D(3, stride, "same"), "swish")
        squeezed = layers.Conv2D(width // 2, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        y = normed(y * layers.Conv2D(2 * width, 1, activation="sigmoid")(squeezed), layers.Conv2D(width, 1), None)
        x = x + y if stride == 1 else y
    return layers.GlobalAveragePooling2D()(normed(x, layers.Conv2D(3 * width, 1), "swish"))


def resnet(x: Any, width: int) -> Any:
    x = normed(x, layers.Conv2D(width, 3, 2, "same"))
    for _ in range(2):
        x = layers.AveragePooling2D()(x)
        y = normed(normed(x, layers.Conv2D(width, 3, padding="same")), layers.Conv2D(width, 3, padding="same"), None)
        x = layers.ReLU()(x + y)
    return layers.GlobalAveragePooling2D()(x)


def mlp(x: Any, width: int) -> Any:
    return layers.Dense(2 * width, "relu")(layers.Dense(3 * width, "relu")(layers.Flatten()(x)))


def conv1d(x: Any, width: int) -> Any:
    for stride in (1, 2, 1):
        x = layers.Conv1D(width + 8, 3, stride, "same", activation="relu")(x)
    return layers.GlobalAveragePooling1D()(x)


def transformer(x: Any, width: int) -> Any:
    x = layers.Conv1D(width + 8, 3, padding="same")(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, width)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(width + 8)(layers.Dense(3 * width, "gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


def lstm(x: Any, width: int) -> Any:
    return layers.LSTM(width + 8)(x)


def stacked_lstm(x: Any, width: int) -> Any:
    return layers.LSTM(width)(layers.LSTM(width, return_sequences=True)(x))


def denoiser(x: Any, width: int) -> Any:
    x = layers.Conv2D(width // 2, 3, padding="same", activation="relu")(x)
    return layers.Conv2D(width // 2, 3, padding="same", activation="relu")(x)


def digits(rng: np.random.Generator, side: int) -> Data:
    """Enlarged, shifted and noisy. Each digit is used once, so that none is in two sets."""
    images, labels = datasets.load_digits(return_X_y=True)
    order = rng.permutation(len(images))
    images = tf.image.resize(images[order].reshape(-1, 8, 8, 1) / 16, (side, side)).numpy()
    images = np.stack([np.roll(image, rng.integers(-1, 2, 2), (0, 1)) for image in images])
    return Data(np.clip(images + rng.normal(0, 0.1, images.shape), 0, 1), labels[order])


def digit_rows(rng: np.random.Generator) -> Data:
    images, labels = digits(rng, 20)
    return Data((images[..., 0] - images.mean()) / images.std(), labels)


def wines(rng: np.random.Generator) -> Data:
    """The alcohol in a wine, from its other standardized measurements."""
    table = rng.permutation(datasets.load_wine().data)
    table = (table - table.mean(0)) / table.std(0)
    return Data(table[:, 1:], table[:, :1])


def noisy_patches(rng: np.random.Generator) -> Data:
    photos = [photo[:416, :640] / 255 for photo in datasets.load_sample_images().images]
    patches = rng.permutation(np.reshape(photos, (-1, 16, 40, 16, 3)).swapaxes(1, 2).reshape(-1, 16, 16, 3))
    return Data(patches + rng.normal(0, 0.1, patches.shape), patches)


def build(body: Callable[[Any, int], Any], width: int, data: Data, folder: Path) -> None:
    """Trains on all but the test samples. Some of the training samples calibrate, as is usual."""
    keras.utils.set_random_seed(width)
    inputs, tests = data.inputs.astype(np.float32), min(TEST_SAMPLES, len(data.inputs) // 3)
    is_classifier = data.targets.dtype.kind == "i"
    x = keras.Input(inputs.shape[1:])
    head = layers.Dense(data.targets.max() + 1, "softmax") if is_classifier else layers.Dense(data.targets.shape[-1])
    model = keras.Model(x, head(body(x, width)))
    model.compile(keras.optimizers.Adam(0.004), "sparse_categorical_crossentropy" if is_classifier else "mse")
    chosen = np.random.default_rng(0).integers(tests, len(inputs), TRAINING_STEPS * BATCH)
    model.fit(inputs[chosen], data.targets[chosen], BATCH, verbose=0)

    spec = tf.TensorSpec((1, *inputs.shape[1:]), name="x")
    serve = tf.function(lambda x: {"output": model(x)}, input_signature=[spec])
    tf.saved_model.save(model, str(folder / SAVED_MODEL), signatures={SIGNATURE: serve})
    np.savez(folder / CALIBRATION_FILE, x=inputs[tests:][:CALIBRATION_SAMPLES])
    np.savez(folder / INPUTS_FILE, x=inputs[:tests])
    np.savez(folder / EXPECTED_FILE, output=model(inputs[:tests]))


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    images, sequences = digits(rng, 16), digit_rows(rng)
    for body in (cnn, separable_cnn, inverted_residuals, resnet, mlp):
        build(body, 32, images, folder / body.__name__)
    for body in (conv1d, transformer, lstm, stacked_lstm):
        build(body, 32, sequences, folder / body.__name__)
    build(mlp, 16, wines(rng), folder / "regression")
    build(denoiser, 32, noisy_patches(rng), folder / "denoiser")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
