"""Full-size Keras CNNs with seeded random weights."""

from pathlib import Path

import keras
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks.arrays import Array
from benchmarks.models.reference import as_samples, record_frozen_graph, record_saved_model
from benchmarks.models.synthetic import random_images, randomize_gains_and_biases
from benchmarks.source import SAVED_MODEL

CALIBRATION_IMAGES = 8


def application(folder: Path, name: str, brightest_pixel: int = 1) -> None:
    """One of keras.applications. Those that scale their own input expect pixels up to 255."""
    _export(folder, untrained_application(name, size=224), brightest_pixel)


def keras2_application(folder: Path, name: str) -> None:
    """One of Keras 2's that scale their own input, saved as `model.save` does: with a trace of each layer."""
    model = untrained_keras2_application(name)
    images = imitate_training(model, brightest_pixel=255)
    model.save(str(folder / SAVED_MODEL), save_format="tf")
    record_saved_model(folder, {"image": as_samples(images)})


def frozen_application(folder: Path, name: str, size: int) -> None:
    model = untrained_application(name, size)
    images = imitate_training(model)
    function = tf.function(lambda image: model(image, training=False))
    traced = function.get_concrete_function(tf.TensorSpec(model.input_shape, name="image"))
    frozen = convert_variables_to_constants_v2(traced)
    record_frozen_graph(folder, frozen.graph.as_graph_def(), {"image": as_samples(images)}, frozen.outputs[0].op.name)


def unet(folder: Path) -> None:
    x = image = start_model(size=256)
    skips = []
    for filters in (32, 64, 128, 256):
        skips.append(double_convolution(x, filters))
        x = keras.layers.MaxPooling2D()(skips[-1])
    x = double_convolution(x, 512)
    for skip in reversed(skips):
        x = keras.layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = double_convolution(keras.layers.Concatenate()([x, skip]), skip.shape[-1])
    _export(folder, keras.Model(image, keras.layers.Conv2D(3, 1, activation="softmax")(x)))


def double_convolution(x: keras.KerasTensor, filters: int) -> keras.KerasTensor:
    for _ in range(2):
        x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization()(x))
    return x


def start_model(size: int) -> keras.KerasTensor:
    keras.utils.set_random_seed(0)
    return keras.Input((size, size, 3), name="image")


def untrained_application(name: str, size: int) -> keras.Model:
    image = start_model(size)
    return getattr(keras.applications, name)(weights=None, input_tensor=image, input_shape=image.shape[1:])


def untrained_keras2_application(name: str) -> tf_keras.Model:
    tf_keras.utils.set_random_seed(0)
    image = tf_keras.Input((224, 224, 3), name="image")
    return getattr(tf_keras.applications, name)(weights=None, input_tensor=image, input_shape=image.shape[1:])


def imitate_training(model: keras.Model, brightest_pixel: int = 1) -> Array:
    """Give each batch norm the statistics of what reaches it, so that activations stay in range. Returns the images."""
    randomize_gains_and_biases(model)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization | tf_keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Dropout | tf_keras.layers.Dropout):
            layer.rate = 0.0  # It would skew the statistics, and plays no part in inference.
    images = random_images(CALIBRATION_IMAGES, model.input_shape[1]) * brightest_pixel
    model(images, training=True)
    return images


def _export(folder: Path, model: keras.Model, brightest_pixel: int = 1) -> None:
    images = imitate_training(model, brightest_pixel)
    model.export(str(folder / SAVED_MODEL), verbose=False)
    record_saved_model(folder, {"image": as_samples(images)})
