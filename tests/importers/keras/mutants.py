"""Mutations of Keras files, for tests/mutations.py: of their bytes, and of the model that they describe."""

import io
import json
import zipfile

import h5py
import keras
import tf_keras

from tests.importers.keras.support import SUFFIXES, save


def _model(k):
    layers, ids, image = k.layers, k.Input((4,), dtype="int32"), k.Input((4, 4, 2))
    base = k.Sequential([layers.Conv2D(2, 3, padding="same"), layers.BatchNormalization(), layers.MaxPooling2D()])
    words = layers.Bidirectional(layers.GRU(1, return_sequences=True))(layers.Embedding(3, 2, mask_zero=True)(ids))
    patches = layers.Reshape((4, 2))(base(image)) * 2
    attended = layers.MultiHeadAttention(1, 2)(words, patches[:, 1:])
    return k.Model([ids, image], layers.TimeDistributed(layers.Dense(2, "relu"))(layers.Add()([attended, patches])))


def seed_files(folder):
    models = [_model(keras), _model(tf_keras)]
    return [save(model, folder, suffix).read_bytes() for model in models for suffix in SUFFIXES]


def _mutate_json(rng, text, numbers):
    root = json.loads(text)
    places = [(root, key) for key in root]
    for holder, key in places:
        if isinstance(item := holder[key], dict | list) and not str(key).endswith(("initializer", "dtype")):
            places += [(item, each) for each in (item if isinstance(item, dict) else range(len(item)))]
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice([rng.choice(numbers), json.loads(json.dumps(other[other_key])), None, "x", [], True])
    return json.dumps(root)


def keras_mutant(folder, seeds, flip_bytes, numbers, rng):
    seed, path, flips = rng.choice(seeds), folder / "mutant", rng.random() < 0.25
    if not seed.startswith(b"PK"):
        path.write_bytes(flip_bytes(rng, seed) if flips else seed)
        if not flips:
            with h5py.File(path, "a") as file:
                file.attrs["model_config"] = _mutate_json(rng, file.attrs["model_config"], numbers)
        return path, {}
    with zipfile.ZipFile(io.BytesIO(seed)) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            data = source.read(name)
            if name == ("model.weights.h5" if flips else "config.json"):
                data = flip_bytes(rng, data) if flips else _mutate_json(rng, data, numbers)
            archive.writestr(name, data)
    return path, {}
