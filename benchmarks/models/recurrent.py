"""LSTM and GRU stacks with seeded random weights and a fixed batch of 1, as the peer refuses a None batch."""

from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from benchmarks.models.reference import record_saved_model
from benchmarks.models.synthetic import randomize_gains_and_biases
from benchmarks.source import SAMPLE_COUNT, SAVED_MODEL


class Size(NamedTuple):
    steps: int
    features: int
    bidirectional_units: int
    final_units: int


SIZES = {"small": Size(50, 16, 32, 32), "medium": Size(200, 40, 96, 128), "large": Size(400, 80, 256, 384)}


def keras3_stack(folder: Path, cell: str, size: str) -> None:
    model = _stack(keras, cell, SIZES[size])
    fixed_batch = [tf.TensorSpec(model.input_shape, name="frames")]
    model.export(str(folder / SAVED_MODEL), input_signature=fixed_batch, verbose=False)
    _record(folder, model)


def keras2_stack(folder: Path, cell: str, size: str) -> None:
    model = _stack(tf_keras, cell, SIZES[size])
    signature = tf.function(model, input_signature=[tf.TensorSpec(model.input_shape, name="frames")])
    model.save(str(folder / SAVED_MODEL), save_format="tf", signatures=signature)
    _record(folder, model)


def _stack(library: ModuleType, cell: str, size: Size) -> Any:
    library.utils.set_random_seed(0)
    recurrent_layer = getattr(library.layers, cell)
    frames = library.Input((size.steps, size.features), batch_size=1, name="frames")
    x = library.layers.Bidirectional(recurrent_layer(size.bidirectional_units, return_sequences=True))(frames)
    model = library.Model(frames, library.layers.Dense(10)(recurrent_layer(size.final_units)(x)))
    randomize_gains_and_biases(model)
    return model


def _record(folder: Path, model: Any) -> None:
    frames = np.random.default_rng(0).standard_normal((SAMPLE_COUNT, *model.input_shape), np.float32)
    record_saved_model(folder, {"frames": frames})
