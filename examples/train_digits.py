"""Train the example model: a small CNN that reads 8x8 handwritten digits.

Needs tensorflow and scikit-learn. Writes, beside this file:

    digits/              the SavedModel: `image` [None, 8, 8, 1] in 0..1 -> `probabilities` [None, 10]
    digits_samples.npz   200 held-out images under the key `image`, usable as calibration data
    digits_labels.npy    the digits that they show

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository:
https://archive.ics.uci.edu/ml/datasets/Optical+Recognition+of+Handwritten+Digits
"""

from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
HELD_OUT = 200
BRIGHTEST_PIXEL = 16


def build_model() -> keras.Model:
    image = keras.Input((8, 8, 1), name="image")
    x = image
    for filters in (16, 24):
        x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = keras.layers.BatchNormalization(momentum=0.9)(x)
        x = keras.layers.ReLU()(x)
        x = keras.layers.MaxPooling2D()(x)
    x = keras.layers.Dropout(0.2)(keras.layers.Flatten()(x))
    return keras.Model(image, {"probabilities": keras.layers.Dense(10, activation="softmax")(x)})


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order, :, :, None] / BRIGHTEST_PIXEL).astype(np.float32)
    labels = digits.target[order].astype(np.int32)

    model = build_model()
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")
    model.fit(images[HELD_OUT:], {"probabilities": labels[HELD_OUT:]}, epochs=30, verbose=0)
    guesses = np.argmax(model(images[:HELD_OUT])["probabilities"], axis=1)
    print(f"{np.sum(guesses == labels[:HELD_OUT])} of {HELD_OUT} held-out digits are read correctly")

    # An uncompiled view of the same layers leaves the optimizer's state out of the export.
    keras.Model(model.input, model.output).export(str(HERE / "digits"), verbose=False)
    np.savez_compressed(HERE / "digits_samples.npz", image=images[:HELD_OUT])
    np.save(HERE / "digits_labels.npy", labels[:HELD_OUT])


if __name__ == "__main__":
    main()
