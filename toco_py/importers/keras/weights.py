"""Gives each layer its weights, from either of the two ways in which Keras lays them out in HDF5."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from toco_py.importers.keras.hdf5 import Hdf5, text_of
from toco_py.importers.keras.layers import MODELS, QUANTIZE_WRAPPERS, Layer
from toco_py.importers.keras.slots import Slot, own_slots, quantized_roles
from toco_py.schema.dtypes import FLOAT32

_OPTIMIZATION_WRAPPERS = {*QUANTIZE_WRAPPERS, "PruneLowMagnitude"}
_RANDOM_STATES = re.compile(r"StateVar|seed_generator_state")
_AssetReader = Callable[[str], np.ndarray | None]


class _Place(NamedTuple):
    layer: Layer
    slot: Slot


def _fill(file: Hdf5, places: Sequence[_Place], items: Sequence[str]) -> None:
    for (layer, slot), item in zip(places, items, strict=True):
        data = file.array(item)
        if data.dtype.kind == "V":  # bfloat16, which HDF5 has no type for
            data = (data.view(np.uint16).astype(np.uint32) << 16).view(FLOAT32)
        layer.weights[slot.role] = data.astype(FLOAT32, copy=False) if data.dtype.kind == "f" else data


def _refuse(layer: Layer, found: int, wanted: int) -> None:
    for each in layer.descendants():
        if each is layer or own_slots(each):
            each.problem = f"the file has {found} weights for {layer.name!r}, where Keras's own layers have {wanted}"


# An .h5 file has a group for each layer of the outermost model, with a list of all the weights inside that layer.


def bind_listed_weights(model: Layer, file: Hdf5) -> None:
    parents = {item.rpartition("/")[0] for item in file.links}
    for layer in model.members:
        group = f"model_weights/{layer.name}"
        names = _weight_names(file, group) if group in parents else []
        places = _places_by_name(layer, names) or _places_in_order(layer)
        if len(places) == len(names):
            _fill(file, places, [f"{group}/{name}" for name in names])
            _share_by_name(layer)
        else:
            _refuse(layer, len(names), len(places))


def _weight_names(file: Hdf5, group: str) -> list[str]:
    attributes = file.attributes(group)
    names = attributes.get("weight_names")
    if names is None:  # a long list is saved in pieces
        keys = itertools.takewhile(attributes.__contains__, (f"weight_names{index}" for index in itertools.count()))
        names = [name for key in keys for name in attributes[key]]
    return [name.replace("\\", "/") for name in map(text_of, names) if not _RANDOM_STATES.search(name)]


def _places_in_order(layer: Layer) -> list[_Place]:
    """First the weights that train, then the others."""
    places = _all_places(layer, is_trained=True)
    return [place for place in places if place.slot.is_trainable] + [
        place for place in places if not place.slot.is_trainable
    ]


def _all_places(layer: Layer, is_trained: bool) -> list[_Place]:
    # Of a frozen model of Keras 2, the layers that were thawed still come first.
    is_trained &= bool(layer.is_trainable) or (layer.is_keras_2 and layer.class_name in MODELS)
    slots = sorted(own_slots(layer), key=lambda slot: not slot.is_trainable)
    own = [_Place(layer, slot._replace(is_trainable=slot.is_trainable and is_trained)) for slot in slots]
    inner = [place for each in (*layer.children.values(), *layer.members) for place in _all_places(each, is_trained)]
    if layer.class_name == "QuantizeWrapper":
        inner.sort(key=lambda place: place.slot.role in quantized_roles(layer))
    return inner + own if layer.class_name in _OPTIMIZATION_WRAPPERS else own + inner


def _plain_layers(model: Layer) -> list[Layer]:
    """Those that are not models, at any depth."""
    if model.class_name not in MODELS:
        return [model]
    return [layer for member in model.members for layer in _plain_layers(member)]


def _places_by_name(model: Layer, names: Sequence[str]) -> list[_Place] | None:
    """Where the names show each weight's layer, they are surer than the order: that depends on what was frozen."""
    if model.class_name not in MODELS:
        return None
    layers: dict[str, Layer] = {}
    for layer in _plain_layers(model):
        if layers.setdefault(layer.name, layer).class_name != layer.class_name:
            return None
    remaining = {name: _places_in_order(layer)[::-1] for name, layer in layers.items()}
    places = []
    for name in names:
        owner = next((path for path in _scopes(name) if path in layers), None)
        if owner is None:
            return None
        if remaining[owner]:
            places.append(remaining[owner].pop())
        elif _places_in_order(layers[owner]):
            return None
        else:  # a custom layer's: that one is refused, and the others can be cut out
            places.append(_Place(layers[owner], Slot("custom_weights")))
    return None if any(remaining.values()) else places


def _scopes(name: str) -> list[str]:
    """Each run of a weight's scopes, longest first, since a layer's name may have slashes too."""
    parts = name.split("/")[:-1]
    lengths = range(len(parts), 0, -1)
    return ["/".join(parts[start : start + length]) for length in lengths for start in range(len(parts) - length + 1)]


def _share_by_name(model: Layer) -> None:
    """A layer that several models inside this one share is listed once."""
    first: dict[tuple[str, str], Layer] = {}
    for layer in _plain_layers(model):
        _share(layer, first.setdefault((layer.class_name, layer.name), layer))


def _share(layer: Layer, original: Layer) -> None:
    for each, source in zip(layer.descendants(), original.descendants(), strict=False):
        each.weights = each.weights or source.weights


# A .keras file has a group for each Python object, named by its attribute, or by its class if it is in a list.


class _Tree:
    def __init__(self, file: Hdf5, read_asset: _AssetReader) -> None:
        self._file = file
        self._read_asset = read_asset
        self._groups: set[str] = set()
        self._variables: dict[str, dict[int, str]] = defaultdict(dict)
        self._seen: dict[tuple[str, str], Layer] = {}
        for item in file.links:
            # Releases differ in whether they find an object by a private attribute or by its property.
            path = "/" + item.replace("_layer_checkpoint_dependencies", "layers").replace("/_", "/")
            self._groups.add(path)
            group, _, index = path.rpartition("/vars/")
            if index.isdecimal():
                self._variables[group][int(index)] = item
            elif path.endswith("/vars"):
                self._groups.add(path.removesuffix("/vars"))

    def _items(self, group: str) -> list[str]:
        return [item for _, item in sorted(self._variables.get(group, {}).items())]

    def bind(self, layer: Layer, group: str) -> None:
        self._seen.setdefault((layer.class_name, layer.name), layer)
        if self._items(f"{group}/query_dense")[1 + layer.settings.get("use_bias", True) :]:
            layer.policy = "int8_from_float32"  # only the weights of an attention layer show that it is quantized
        places = [_Place(layer, slot) for slot in own_slots(layer)]
        owners = dict.fromkeys(["", *(slot.owner for _, slot in places)])
        items = [item for owner in owners for item in self._items(f"{group}/{owner}" if owner else group)]
        if layer.class_name in QUANTIZE_WRAPPERS:
            self._bind_quantized(layer, group, places, items)
            return
        if layer.class_name in ("PruneLowMagnitude", "SpectralNormalization"):  # they repeat their layer's kernels
            items = items[-len(places) :]
        if len(items) == len(places):
            _fill(self._file, places, items)
        else:
            _refuse(layer, len(items), len(places))
        words = self._read_asset(f"assets{group}/vocabulary.txt") if layer.class_name == "IntegerLookup" else None
        if words is not None:
            layer.weights["saved_vocabulary"] = np.array(list(map(int, words.tobytes().split())), np.int64)
        for attribute, child in layer.children.items():
            self.bind(child, f"{group}/{attribute}")
        self._bind_members(layer, f"{group}/{'layers' if layer.class_name in MODELS else 'cells'}")

    def _bind_quantized(self, wrapper: Layer, group: str, places: list[_Place], items: list[str]) -> None:
        """The wrapper starts with the trained weights of its layer, which keeps only the others."""
        inner = _places_in_order(wrapper.children["layer"])
        trained = sum(slot.is_trainable for _, slot in inner)
        kept = self._items(f"{group}/layer")
        found = items[:trained] + kept[len(kept) - len(inner) + trained :] + items[-len(places) :]
        wanted = trained + len(quantized_roles(wrapper)) + len(places)
        if len(items) == wanted and len(found) == len(inner) + len(places):
            _fill(self._file, inner + places, found)
        else:
            _refuse(wrapper, len(items), wanted)

    def _bind_members(self, model: Layer, container: str) -> None:
        """A layer that another model has too is saved once. Keras 3 then skips its number, and Keras 2 does not."""
        counts: Counter[str] = Counter()
        layers = [layer for layer in model.members if not layer.class_name.startswith(("ops.", "tf."))]
        names = [layer.class_name.rpartition(".")[2] for layer in layers]
        remaining = Counter(names)
        for layer, name in zip(layers, names, strict=True):
            original = self._seen.get((layer.class_name, layer.name))
            remaining[name] -= 1
            last = counts[name] + remaining[name] if layer.is_keras_2 else counts[name]
            if original and _numbered(container, name, last) not in self._groups:
                _share(layer, original)
                counts[name] += not layer.is_keras_2
            else:
                self.bind(layer, _numbered(container, name, counts[name]))
                counts[name] += 1


def bind_weights_by_class(model: Layer, file: Hdf5, read_asset: _AssetReader) -> None:
    _Tree(file, read_asset).bind(model, "")


def _numbered(container: str, class_name: str, number: int) -> str:
    return f"{container}/{_snake_case(class_name)}{f'_{number}' if number else ''}"


@cache
def _snake_case(class_name: str) -> str:
    words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name)
    return words.lower()
