"""Synthetic Keras files of a given number of layers, in the shapes that tempt a converter into quadratic time.

python -m benchmarks.models.scale_keras SHAPE LAYERS MODEL.keras|MODEL.h5 [SAMPLE.npz]

Keras takes minutes to build models this large, so the files are written directly, as Keras 2 lays them out. Each
layer is computed in NumPy as it is added.
"""

import io
import json
import sys
import zipfile
from collections import Counter
from typing import Any, NamedTuple

import h5py
import numpy as np

WIDTH = 8
VERSION = "2.15.0"
LAYERS_PER_BLOCK = 10
NAMES_PER_ATTRIBUTE = 1000  # HDF5 limits an attribute to 64 KiB


class Layer:
    def __init__(self, class_name: str, name: str, **settings: Any) -> None:
        self.class_name, self.name, self.settings = class_name, name, settings
        self.calls: list[Any] = []
        self.weights: dict[str, np.ndarray] = {}
        self.members: list[Layer] = []

    def entry(self, names_modules: bool) -> dict[str, Any]:
        config = {"name": self.name, **self.settings}
        if self.members:
            config["layers"] = [member.entry(names_modules) for member in self.members]
        entry = {"class_name": self.class_name, "name": self.name, "config": config, "inbound_nodes": self.calls}
        if names_modules:
            entry["module"] = "keras.src.engine.functional" if self.members else "keras.layers"
        return entry

    def all_weights(self) -> dict[str, np.ndarray]:
        inner = {name: value for member in self.members for name, value in member.all_weights().items()}
        return {f"{self.name}/{role}:0": value for role, value in self.weights.items()} | inner


class Tensor(NamedTuple):
    link: list[Any]  # a layer's name, which of its calls, and which of that call's results
    value: np.ndarray


class ScaleModel:
    """Writes a functional model in one of several shapes."""

    def __init__(self, layer_count: int) -> None:
        self.layer_count = layer_count
        self.written = 0
        self.rng = np.random.default_rng(0)
        self.model = Layer("Functional", "model")

    def write(self, shape: str, sample: np.ndarray) -> np.ndarray:
        """Returns the model's result for the sample."""
        x = self._start(self.model, "x", sample)
        y = getattr(self, shape)(x)
        self.model.settings["output_layers"] = [y.link]
        return y.value

    def chain(self, x: Tensor) -> Tensor:
        while self.written < self.layer_count:
            x = self._residual(self.model, self._dense(self.model), x)
        return x

    def wide_concat(self, x: Tensor) -> Tensor:
        parts = [self._project(self._dense(self.model), x) for _ in range(self.layer_count)]
        joined = np.concatenate([part.value for part in parts], axis=1)
        return self._call(self._layer(self.model, "Concatenate", axis=1), parts, joined)

    def shared(self, x: Tensor) -> Tensor:
        """One dense layer is called again and again."""
        dense = self._dense(self.model)
        for _ in range(self.layer_count // 2):
            x = self._residual(self.model, dense, x)
        return x

    def nested(self, x: Tensor) -> Tensor:
        """One model inside the model holds a row of small models."""
        base = self._layer(self.model, "Functional")
        y = self._start(base, "base_input", x.value)
        while self.written < self.layer_count:
            block = self._layer(base, "Functional")
            z = self._start(block, f"{block.name}_input", y.value)
            for _ in range(LAYERS_PER_BLOCK // 2):
                z = self._residual(block, self._dense(block), z)
            block.settings["output_layers"] = [z.link]
            y = self._call(block, [y], z.value)
        base.settings["output_layers"] = [y.link]
        return self._call(base, [x], y.value)

    def _start(self, model: Layer, name: str, value: np.ndarray) -> Tensor:
        model.members.append(Layer("InputLayer", name, batch_input_shape=[None, WIDTH], dtype="float32"))
        model.settings["input_layers"] = [[name, 0, 0]]
        return Tensor([name, 0, 0], value)

    def _layer(self, model: Layer, class_name: str, **settings: Any) -> Layer:
        self.written += 1
        model.members.append(Layer(class_name, f"{class_name.lower()}_{self.written}", **settings))
        return model.members[-1]

    def _dense(self, model: Layer) -> Layer:
        """Its weights are small, so that thousands in a row do not amplify rounding errors."""
        layer = self._layer(model, "Dense", units=WIDTH, activation="tanh")
        for role, shape in (("kernel", (WIDTH, WIDTH)), ("bias", (WIDTH,))):
            layer.weights[role] = self.rng.normal(0, 0.001, shape).astype(np.float32)
        return layer

    def _project(self, dense: Layer, x: Tensor) -> Tensor:
        return self._call(dense, [x], np.tanh(x.value @ dense.weights["kernel"] + dense.weights["bias"]))

    def _residual(self, model: Layer, dense: Layer, x: Tensor) -> Tensor:
        change = self._project(dense, x)
        return self._call(self._layer(model, "Add"), [x, change], x.value + change.value)

    def _call(self, layer: Layer, inputs: list[Tensor], value: np.ndarray) -> Tensor:
        """A model's own definition counts as its first call."""
        call = len(layer.calls) + 1 if layer.members else len(layer.calls)
        layer.calls.append([[*x.link, {}] for x in inputs])
        return Tensor([layer.name, call, 0], value)


def save_hdf5(model: Layer, path: str) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=VERSION, model_config=json.dumps(model.entry(names_modules=False)))
        all_layers = file.create_group("model_weights")
        all_layers.attrs["keras_version"] = VERSION
        _list_names(all_layers, "layer_names", [layer.name for layer in model.members])
        for layer in model.members:
            group, weights = all_layers.create_group(layer.name), layer.all_weights()
            _list_names(group, "weight_names", list(weights))
            group.update(weights)


def _list_names(group: h5py.Group, key: str, names: list[str]) -> None:
    for piece, start in enumerate(range(0, len(names), NAMES_PER_ATTRIBUTE)):
        piece_key = f"{key}{piece}" if len(names) > NAMES_PER_ATTRIBUTE else key
        group.attrs[piece_key] = np.array(names[start : start + NAMES_PER_ATTRIBUTE], "S")


def save_archive(model: Layer, path: str) -> None:
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        _store_by_class(model, file)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": VERSION}))
        archive.writestr("config.json", json.dumps(model.entry(names_modules=True)))
        archive.writestr("model.weights.h5", weights.getvalue())


def _store_by_class(layer: Layer, group: h5py.Group) -> None:
    group.create_group("vars").update({str(index): value for index, value in enumerate(layer.weights.values())})
    counts: Counter[str] = Counter()
    for member in layer.members:
        name = member.class_name.lower().replace("inputlayer", "input_layer")
        _store_by_class(member, group.create_group(f"layers/{name}_{counts[name]}".removesuffix("_0")))
        counts[name] += 1


def main(shape: str, layer_count: str, model_path: str, sample_path: str = "") -> None:
    writer, x = ScaleModel(int(layer_count)), np.random.default_rng(1).standard_normal((3, WIDTH), np.float32)
    y = writer.write(shape, x)
    (save_hdf5 if model_path.endswith(".h5") else save_archive)(writer.model, model_path)
    if sample_path:
        np.savez(sample_path, x=x, y=y)


if __name__ == "__main__":
    main(*sys.argv[1:])
