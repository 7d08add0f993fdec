"""The layers that a Keras file describes, with their settings decoded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from toco_py.errors import ConversionError

MAX_NESTING = 64
MODELS = frozenset({"Sequential", "Functional", "Pipeline"})
QUANTIZE_WRAPPERS = frozenset({"QuantizeWrapper", "QuantizeWrapperV2"})
Version = tuple[int, int]

_OWN_MODULES = re.compile(r"((tf_)?keras|tensorflow|tensorflow_model_optimization)(\.|$)")
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
_OLD_NAMES = {
    "Model": "Functional",
    "BatchNormalizationV1": "BatchNormalization",
    "GroupQueryAttention": "GroupedQueryAttention",
}
# For each wrapper, the setting that holds its layer.
_WRAPPERS = {
    "RNN": "cell",
    **dict.fromkeys(["TimeDistributed", "SpectralNormalization", "PruneLowMagnitude", *QUANTIZE_WRAPPERS], "layer"),
}


class UnknownModelError(ConversionError):
    """The reader cannot follow the model as a whole, though Keras may."""


class Link(NamedTuple):
    """A result of one call of a layer."""

    layer: str
    call: int
    result: int
    dtype: str | None = None  # Keras 3 records these
    shape: list[int | None] | None = None


class Layer:
    def __init__(self, class_name: str, name: str, settings: dict[str, Any], version: Version) -> None:
        self.class_name = class_name  # an operator's is like `ops.Add` or `tf.math.add`
        self.name = name
        self.settings = settings
        self.version = version  # of the Keras that saved it
        self.policy = "float32"  # such as mixed_float16, or int8_from_float32
        self.is_trainable = True
        self.input_shape: list[int | None] | None = None  # if it says what its model takes
        self.calls: list[Any] = []  # the arguments of each, as the file spells them
        self.children: dict[str, Layer] = {}  # what it wraps, by the attribute that Keras keeps it in
        self.members: list[Layer] = []  # a model's layers, or stacked cells
        self.weights: dict[str, np.ndarray] = {}
        self.problem: str | None = None  # why it is refused, should the outputs need it
        self.states: dict[int, Any] = {}  # a stateful RNN's variables, once it is lowered

    @property
    def is_keras_2(self) -> bool:
        return self.version < (3, 0)

    @property
    def is_int8(self) -> bool:
        return self.policy.startswith("int8_from")

    def descendants(self) -> Iterator[Layer]:
        """Itself, and all the layers inside it."""
        pending = [self]
        for layer in pending:
            yield layer
            pending += [*layer.children.values(), *layer.members]


def parse_version(text: str) -> Version:
    found = re.match(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (2, 0)


def parse_layer(entry: dict[str, Any], version: Version, depth: int = 0) -> Layer:
    if depth > MAX_NESTING:
        raise ConversionError(f"layers nest deeper than {MAX_NESTING} levels. Flatten the model")
    config = entry["config"]
    config = {"layers": config} if isinstance(config, list) else config  # a Sequential, up to Keras 2.2.2
    settings = {key: value for key, value in config.items() if not key.endswith(_TRAINING_ONLY)}
    name = settings.pop("name", None)
    layer = Layer(_class_name(entry, settings, version), str(entry.get("name") or name), settings, version)
    layer.calls = entry.get("inbound_nodes", [])
    layer.is_trainable = settings.pop("trainable", True)
    if not layer.class_name.startswith("ops."):  # an operator's dtype is its result's
        layer.policy = _policy(settings.pop("dtype", None))
    shapes = [settings.pop(key, None) for key in ("batch_input_shape", "batch_shape", "build_input_shape")]
    if layer.class_name == "Sequential":
        shapes.append((entry.get("build_config") or {}).get("input_shape"))
    layer.input_shape = next((decode(shape) for shape in shapes if shape is not None), None)
    _parse_inner_layers(layer, lambda inner: parse_layer(inner, version, depth + 1))
    for key, value in settings.items():
        if isinstance(value, dict | list):
            settings[key] = decode(value)
    return layer


def _class_name(entry: dict[str, Any], settings: dict[str, Any], version: Version) -> str:
    name, module = str(entry["class_name"]), entry.get("module", "keras")
    if not _OWN_MODULES.match(module or ""):  # a user's class may be named like one of Keras's
        return f"{module or 'custom'}.{name}"
    if name in ("TFOpLambda", "SlicingOpLambda"):
        return "tf." + str(settings.pop("function")).removeprefix("compat.v1.")
    # An HDF5 file names no modules. Of Keras 3's layers, only a few do not say whether they train.
    is_nameless_operator = (
        "module" not in entry
        and version >= (3, 0)
        and "trainable" not in settings
        and not name.startswith(("InputLayer", "Discretization", "SpatialDropout", *MODELS))
    )
    if is_nameless_operator or re.match(r"keras(\.src)?\.(ops|activations)\b", module):
        return f"ops.{name}"
    return _OLD_NAMES.get(name, name)


def _policy(dtype: Any) -> str:
    if not isinstance(dtype, dict):
        return str(dtype or "float32")
    config = dtype["config"]
    if "policy_map" in config:  # for the layers inside it
        inner = {_policy(each) for each in config["policy_map"].values()}
        return " and ".join(sorted(inner)) or _policy(config["default_policy"])
    if "mode" in config:
        return f"{config['mode']}_from_{config['source_name'] or 'float32'}"
    return str(config.get("name", dtype["class_name"]))


def _parse_inner_layers(layer: Layer, parse: Callable[[Any], Layer]) -> None:
    settings, class_name = layer.settings, layer.class_name
    if class_name in MODELS or class_name == "StackedRNNCells":
        layer.members = [parse(entry) for entry in settings.pop("layers" if class_name in MODELS else "cells")]
    elif class_name in _WRAPPERS:
        layer.children[_WRAPPERS[class_name]] = parse(settings.pop(_WRAPPERS[class_name]))
    elif class_name == "Bidirectional":
        entry, own_backward = settings.pop("layer"), settings.pop("backward_layer", None)
        forward, backward = parse(entry), parse(own_backward or entry)
        if not own_backward:
            backward.settings["go_backwards"] = not forward.settings.get("go_backwards")
        layer.children = {"forward_layer": forward, "backward_layer": backward}
    activation = settings.get("activation")
    if isinstance(activation, dict) and isinstance(activation["config"], dict) and "name" in activation["config"]:
        settings["activation"] = layer.children["activation"] = parse(activation)


def decode(value: Any) -> Any:
    """The Python value that a piece of JSON stands for. What is not known stays a dict."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "ndarray":  # as Keras 2.2 wrote a ReLU's settings
        return value["value"]
    config: Any = value.get("config")
    match value.get("class_name"):
        case "__keras_tensor__":
            layer, call, result = decode(config["keras_history"])
            return Link(layer, call, result, config["dtype"], decode(config["shape"]))
        case "__tuple__" | "TensorShape":  # as a list, so that only an index can tell
            items = value["items"] if "items" in value else config["value"] if isinstance(config, dict) else config
            return decode(items)
        case "__numpy__" | "__tensor__" if config["dtype"] in np.sctypeDict:
            return np.array(config["value"], config["dtype"])
        case "__slice__":
            return slice(*(decode(config[key]) for key in ("start", "stop", "step")))
        case "__ellipsis__":
            return Ellipsis
    return {key: decode(item) for key, item in value.items()}


def flatten(structure: Any) -> list[Any]:
    """The leaves of lists and dicts, in Keras's order: a dict's by key."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    return [leaf for item in structure for leaf in flatten(item)] if isinstance(structure, list) else [structure]


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, list):
        return [map_leaves(function, item) for item in structure]
    if isinstance(structure, dict):
        return {key: map_leaves(function, item) for key, item in structure.items()}
    if isinstance(structure, slice):
        return slice(*map_leaves(function, [structure.start, structure.stop, structure.step]))
    return function(structure)


def leaves_of_type(structure: Any, wanted: type) -> list[Any]:
    """In the order in which `map_leaves` meets them."""
    leaves: list[Any] = []
    map_leaves(leaves.append, structure)
    return [leaf for leaf in leaves if isinstance(leaf, wanted)]
