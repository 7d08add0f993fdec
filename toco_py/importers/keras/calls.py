"""The calls of layers inside one functional model, from the way in which Keras 2 or 3 writes them down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from typing import Any, NamedTuple

from toco_py.errors import ConversionError
from toco_py.importers.keras.layers import Layer, Link, decode, leaves_of_type, map_leaves

_CONSTANT = "_CONSTANT_VALUE"
NodeKey = tuple[str, int]  # a layer's name, and which of its calls


class Node(NamedTuple):
    layer: Layer
    args: list[Any]
    kwargs: dict[str, Any]
    links: list[Link]  # those among its arguments


class Wiring:
    """`inputs` and `outputs` are links, in the lists or dicts that the model has them in."""

    def __init__(self, model: Layer) -> None:
        layers = {layer.name: layer for layer in model.members}
        self.nodes: dict[NodeKey, Node] = {}
        for layer in model.members:
            for index, call in enumerate(layer.calls):
                args, kwargs = _arguments(layer, decode(call), layers)
                self.nodes[layer.name, index] = Node(layer, args, kwargs, leaves_of_type([args, kwargs], Link))
        self.layers = layers
        self.inputs = _with_links(model.settings["input_layers"], layers)
        self.outputs = _with_links(model.settings["output_layers"], layers)
        if not model.is_keras_2:  # only here does Keras 3 count a model's own definition as its first call
            self.outputs = map_leaves(self._without_definition, self.outputs)
        links = [*leaves_of_type(self.outputs, Link), *(link for node in self.nodes.values() for link in node.links)]
        # Keras 2 counts it everywhere, but not for every model. The last call is always read, which tells.
        self._skipped: Counter[str] = Counter()
        for link in links:
            self._skipped[link.layer] = max(self._skipped[link.layer], link.call + 1 - len(layers[link.layer].calls))
        self.result_counts: Counter[NodeKey] = Counter()
        for link in links:
            self.result_counts[self.key(link)] = max(self.result_counts[self.key(link)], link.result + 1)

    def _without_definition(self, link: Link) -> Link:
        is_functional = self.layers[link.layer].class_name == "Functional"
        return link._replace(call=max(link.call - 1, 0)) if is_functional else link

    def key(self, link: Link) -> NodeKey:
        return link.layer, max(link.call - self._skipped[link.layer], 0)

    def in_order(self) -> list[NodeKey]:
        """The calls that the outputs need, each after those that it reads."""
        is_finished = {self.key(link): True for link in leaves_of_type(self.inputs, Link)}
        order: list[NodeKey] = []
        stack: list[tuple[NodeKey | None, Any]] = [(None, iter(leaves_of_type(self.outputs, Link)))]
        while stack:
            key, links = stack[-1]
            needed = next((each for each in map(self.key, links) if not is_finished.get(each)), None)
            if needed in is_finished:
                raise ConversionError(f"layer {needed[0]!r} depends on itself. Save the model again")
            if needed:
                is_finished[needed] = False
                stack.append((needed, iter(self.nodes[needed].links)))
                continue
            stack.pop()
            if key:
                is_finished[key] = True
                order.append(key)
        return order


def _arguments(layer: Layer, call: Any, layers: Container[str]) -> tuple[list[Any], dict[str, Any]]:
    if not layer.is_keras_2:
        return call["args"], call["kwargs"]
    kwargs: dict[str, Any] = {}

    def first_argument(item: Any) -> Any:
        """Each of its tensors comes with a copy of all the other arguments."""
        if isinstance(item, dict):
            return {key: first_argument(each) for key, each in item.items()}
        if not isinstance(item[0], str):
            return [first_argument(each) for each in item]
        kwargs.update(*item[3:])
        return item[2] if item[0] == _CONSTANT else Link(*item[:3])

    first = first_argument(call)
    if isinstance(call, list) and len(call) == 1 and not layer.class_name.startswith("tf."):
        (first,) = first
    return [first], _with_links(kwargs, layers)


def _with_links(value: Any, layers: Container[str]) -> Any:
    match value:
        case [str(layer), int(call), int(result)] if layer in layers:
            return Link(layer, call, result)
        case list():
            return [_with_links(item, layers) for item in value]
        case dict():
            return {key: _with_links(item, layers) for key, item in value.items()}
    return value
