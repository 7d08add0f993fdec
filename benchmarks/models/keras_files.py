"""Full-size Keras models with seeded random weights, each as a Keras file and as a SavedModel."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from benchmarks.arrays import Array
from benchmarks.models.recurrent import SIZES
from benchmarks.models.reference import as_samples, record_saved_model
from benchmarks.models.synthetic import random_images, randomize_gains_and_biases
from benchmarks.models.vision import (
    CALIBRATION_IMAGES,
    imitate_training,
    untrained_application,
    untrained_keras2_application,
)
from benchmarks.source import SAMPLE_COUNT, SAVED_MODEL

SIZE = 224


def application(folder: Path, name: str, brightest_pixel: int = 1) -> None:
    model = untrained_application(name, SIZE)
    images = imitate_training(model, brightest_pixel)
    model.save(folder / "model.keras")
    model.export(str(folder / SAVED_MODEL), verbose=False)
    record_saved_model(folder, {"image": as_samples(images)})


def keras2_application(folder: Path, name: str) -> None:
    model = untrained_keras2_application(name)
    _save_as_h5(folder, model, imitate_training(model, brightest_pixel=255))


def teachable_machine(folder: Path) -> None:
    """As that site exports an image model: a narrow MobileNetV2 and a head, nested, in Keras 2's HDF5."""
    tf_keras.utils.set_random_seed(0)
    layers, images = tf_keras.layers, random_images(CALIBRATION_IMAGES, SIZE)
    base = tf_keras.applications.MobileNetV2((SIZE, SIZE, 3), alpha=0.35, include_top=False, weights=None)
    features = tf_keras.Sequential([base, layers.GlobalAveragePooling2D()])
    head = tf_keras.Sequential([layers.Dense(100, "relu"), layers.Dense(3, "softmax", use_bias=False)], name="head")
    model = tf_keras.Sequential([tf_keras.Input((SIZE, SIZE, 3), name="image"), features, head])
    randomize_gains_and_biases(model)
    for layer in base.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    _save_as_h5(folder, model, images)


def _save_as_h5(folder: Path, model: tf_keras.Model, images: Array) -> None:
    model.save(folder / "model.h5")
    serve = tf.function(lambda image: {model.output_names[0]: model(image)})
    holder = tf.Module()  # Saving the model itself would trace each of its layers.
    holder.weights = model.weights
    tf.saved_model.save(holder, folder / SAVED_MODEL, serve.get_concrete_function(tf.TensorSpec(model.input_shape)))
    record_saved_model(folder, {"image": as_samples(images)})


def lstm_stack(folder: Path) -> None:
    """With a fixed batch of 1, as the peer refuses an open one."""
    keras.utils.set_random_seed(0)
    size, layers = SIZES["medium"], keras.layers
    frames = keras.Input((size.steps, size.features), batch_size=1, name="frames")
    x = layers.Bidirectional(layers.LSTM(size.bidirectional_units, return_sequences=True))(frames)
    model = keras.Model(frames, layers.Dense(10)(layers.LSTM(size.final_units)(x)))
    randomize_gains_and_biases(model)
    model.save(folder / "model.keras")
    fixed_batch = [tf.TensorSpec(model.input_shape, name="frames")]
    model.export(str(folder / SAVED_MODEL), input_signature=fixed_batch, verbose=False)
    samples = np.random.default_rng(0).standard_normal((SAMPLE_COUNT, *model.input_shape), np.float32)
    record_saved_model(folder, {"frames": samples})
