"""Seeded stand-ins for pictures and for trained weights."""

from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.arrays import Array


def random_images(count: int, size: int) -> Array:
    """Channels-last pictures in 0..1 with detail at several scales: white noise all looks alike after pooling."""
    rng = np.random.default_rng(0)
    layers = [tf.image.resize(rng.normal(size=(count, cells, cells, 3)), (size, size)) for cells in (1, 4, 16, 64)]
    return np.asarray(tf.sigmoid(tf.add_n(layers)), np.float32)


def randomize_gains_and_biases(model: Any) -> None:
    """Replace a Keras model's initial ones and zeros, which a converter could drop or mishandle unnoticed."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        name = getattr(weight, "path", weight.name)  # Keras 2 has no `path`.
        shape = tuple(weight.shape)
        if "layer_scale" in name:
            change = rng.uniform(0.1, 0.5, shape)
        elif "gamma" in name:
            change = rng.uniform(-0.3, 0.3, shape)
        elif "beta" in name:
            # Leaning positive keeps most ReLUs open; otherwise a deep random net amplifies rounding errors.
            change = rng.normal(0.5, 0.3, shape)
        elif "bias" in name:
            change = rng.normal(0, 0.05, shape)
        else:
            continue
        weight.assign_add(change.astype(np.float32))
