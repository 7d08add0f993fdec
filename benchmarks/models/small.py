"""Small Keras 3 models of the kinds that tutorials build, with seeded random weights."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks.arrays import Array
from benchmarks.models.reference import as_samples, record_saved_model
from benchmarks.models.synthetic import random_images, randomize_gains_and_biases
from benchmarks.source import SAMPLE_COUNT, SAVED_MODEL

VOCABULARY_SIZE = 20_000


def cifar_cnn(folder: Path) -> None:
    stack = []
    for filters in (32, 64, 128):
        stack += [layers.Conv2D(filters, 3, padding="same", activation="relu") for _ in range(2)]
        stack += [layers.MaxPooling2D(), layers.Dropout(0.25)]
    stack += [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)]
    _export(folder, stack, "image", random_images(SAMPLE_COUNT, 32))


def autoencoder(folder: Path) -> None:
    stack = [layers.Dense(units, "elu") for units in (256, 64, 16, 64, 256)]
    _export(folder, [*stack, layers.Dense(512)], "spectrum", _noise(512))


def text_classifier(folder: Path) -> None:
    stack = [
        layers.Embedding(VOCABULARY_SIZE, 64),
        layers.Conv1D(64, 5, activation="relu"),
        layers.MaxPooling1D(4),
        layers.Bidirectional(layers.GRU(48)),
        layers.Dense(4),
    ]
    tokens = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=(SAMPLE_COUNT, 200), dtype=np.int32)
    _export(folder, stack, "tokens", tokens, batch_size=1)


def forecaster(folder: Path) -> None:
    stack = [
        layers.SimpleRNN(64, return_sequences=True),
        layers.LayerNormalization(),
        layers.SimpleRNN(32),
        layers.Dense(24),
    ]
    _export(folder, stack, "history", _noise(168, 8), batch_size=1)


def _noise(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal((SAMPLE_COUNT, *shape), np.float32)


def _export(folder: Path, stack: list[keras.Layer], name: str, batch: Array, batch_size: int | None = None) -> None:
    """As a Keras file and as a SavedModel. The peer needs a fixed batch size for an RNN."""
    model = keras.Sequential([keras.Input(batch.shape[1:], batch_size, batch.dtype.name, name=name), *stack])
    randomize_gains_and_biases(model)
    model.save(folder / "model.keras")
    spec = tf.TensorSpec((batch_size, *batch.shape[1:]), batch.dtype, name)
    model.export(str(folder / SAVED_MODEL), input_signature=[spec], verbose=False)
    record_saved_model(folder, {name: as_samples(batch)})


keras.utils.set_random_seed(0)  # Each model is built in a process of its own.
