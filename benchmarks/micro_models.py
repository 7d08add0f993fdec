"""Microcontroller-sized CNNs with seeded random weights, and the peer's int8 file of each.

python -m benchmarks.micro_models FOLDER NAME...
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks.models.vision import double_convolution, imitate_training, start_model
from benchmarks.source import SAVED_MODEL

Tensor = keras.KerasTensor


def _convolution(x: Tensor, filters: int, size: int = 3, stride: int = 1) -> Tensor:
    x = layers.Conv2D(filters, size, stride, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization()(x))


def _classifier(image: Tensor, x: Tensor) -> keras.Model:
    return keras.Model(image, layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x)))


def _application(name: str, size: int, **settings: object) -> keras.Model:
    image = start_model(size)
    return getattr(keras.applications, name)(weights=None, input_tensor=image, input_shape=image.shape[1:], **settings)


def resnet() -> keras.Model:
    image = start_model(96)
    x = _convolution(image, 16)
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        path = layers.BatchNormalization()(
            layers.Conv2D(filters, 3, padding="same")(_convolution(x, filters, 3, stride))
        )
        x = layers.ReLU()(path + (x if stride == 1 else layers.Conv2D(filters, 1, stride)(x)))
    return _classifier(image, x)


def squeezenet() -> keras.Model:
    image = start_model(128)
    x = layers.MaxPooling2D(3, 2)(_convolution(image, 64, 3, 2))
    for index, filters in enumerate((16, 16, 32, 32)):
        x = _convolution(x, filters, 1)
        x = layers.Concatenate()([_convolution(x, 4 * filters, size) for size in (1, 3)])
        x = layers.MaxPooling2D(3, 2)(x) if index % 2 else x
    return _classifier(image, x)


def inception() -> keras.Model:
    image = start_model(96)
    x = _convolution(image, 24, 3, 2)
    for filters in (8, 16, 24):
        wide = [_convolution(_convolution(x, 6 * filters, 1), filters, size) for size in (3, 5)]
        pooled = _convolution(layers.AveragePooling2D(3, 1, padding="same")(x), filters, 1)
        x = layers.MaxPooling2D()(layers.Concatenate()([_convolution(x, 2 * filters, 1), *wide, pooled]))
    return _classifier(image, x)


def unet() -> keras.Model:
    x = image = start_model(80)
    skips = []
    for filters in (8, 16):
        skips.append(double_convolution(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = double_convolution(x, 32)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = double_convolution(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(2, 1)(x))


MODELS = {
    "mobilenet_v2": lambda: _application("MobileNetV2", 128, alpha=0.35),
    "mobilenet_v1": lambda: _application("MobileNet", 160, alpha=0.5, classes=10),
    "resnet": resnet,
    "squeezenet": squeezenet,
    "inception": inception,
    "unet": unet,
}


def build(folder: Path, model: keras.Model) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    images = imitate_training(model)
    np.savez(folder / "calibration.npz", image=images)
    model.export(
        str(folder / SAVED_MODEL), verbose=False, input_signature=[tf.TensorSpec(images[:1].shape, name="image")]
    )
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / SAVED_MODEL))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / "peer.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    for name in sys.argv[2:]:
        build(Path(sys.argv[1], name), MODELS[name]())
