"""Random functional models, with shared, nested and frozen parts. For a long run: `python -m` this, FIRST LAST."""

import random
import sys
import tempfile
from pathlib import Path

import keras
import tf_keras

from tests.importers.keras.support import check, randomize
from tests.support import floats, ints

WIDTH = 4


def _step(k, rng):
    """A layer that keeps the shape of a sequence."""
    layers, activation = k.layers, rng.choice(["relu", "tanh", "hard_sigmoid", "swish", None])
    rnn = rng.choice([layers.SimpleRNN, layers.GRU, layers.LSTM])
    return rng.choice(
        [
            lambda: layers.Dense(WIDTH, activation, use_bias=rng.random() < 0.7),
            lambda: layers.Conv1D(WIDTH, rng.randint(1, 3), padding=rng.choice(["same", "causal"])),
            lambda: layers.SeparableConv1D(WIDTH, 3, padding="same", activation=activation),
            lambda: layers.BatchNormalization(),
            lambda: layers.LayerNormalization(),
            lambda: layers.AveragePooling1D(3, 1, "same"),
            lambda: layers.PReLU(shared_axes=[1]),
            lambda: layers.Dropout(0.3),
            lambda: layers.TimeDistributed(layers.Dense(WIDTH)),
            lambda: rnn(WIDTH, return_sequences=True, go_backwards=rng.random() < 0.3, unroll=True),
        ]
    )()


def _grow(k, rng, tensors, size, depth):
    made = []
    for _ in range(size):
        x, choice = rng.choice(tensors[-3:]), rng.random()
        if choice < 0.2:
            merge = rng.choice([k.layers.Add, k.layers.Multiply, k.layers.Maximum, k.layers.Average])
            tensors.append(merge()([x, rng.choice(tensors)]))
            continue
        if choice < 0.3 and made:
            layer = rng.choice(made)
        elif choice < 0.4 and depth:
            layer = k.Sequential([_step(k, rng), _step(k, rng)])
        elif choice < 0.55 and depth:
            start = k.Input(x.shape[1:])
            layer = k.Model(start, _grow(k, rng, [start], 3, depth - 1))
        else:
            layer = _step(k, rng)
        tensors.append(layer(x))
        made.append(layer)
    for layer in made:
        if rng.random() < 0.3:
            layer.trainable = False
    return tensors[-1]


def check_random_model(k, seed, folder):
    rng = random.Random(seed)
    frames, ids = k.Input((5, WIDTH)), k.Input((5,), dtype="int32")
    tensors = [frames, k.layers.Embedding(4, WIDTH, mask_zero=seed % 2 == 0)(ids)]
    joined = k.layers.Add()([_grow(k, rng, tensors, 8, depth=2), k.layers.Add()(tensors[:2])])
    model = k.Model([frames, ids], [joined, k.layers.GlobalAveragePooling1D()(tensors[-1])])
    tokens = ints(2, 5, low=0, high=4, seed=seed)
    tokens[:, 2] = 1
    check(randomize(model, seed), folder, floats(2, 5, WIDTH, seed=seed), tokens, tolerance=1e-3)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        for library in (keras, tf_keras):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    check_random_model(library, number, Path(scratch))
                except Exception as error:
                    print(f"seed {number}, Keras {library.__version__}: {error!r:.300}", flush=True)
