"""Calls of layers and their results, once all the models inside a model are spelt out."""

from __future__ import annotations

from typing import Any

from toco_py.errors import ConversionError
from toco_py.importers.keras.layers import Layer, leaves_of_type

MAX_CALLS = 1_000_000
_MAX_RESULTS = 1 << 16


class Tensor:
    __slots__ = ("call", "dtype", "mask", "name", "shape")

    def __init__(self, name: str, call: Call | None = None) -> None:
        self.name = name
        self.call = call  # None for an input of the model
        self.mask: Tensor | None = None
        # Where the file states them:
        self.dtype: str | None = None
        self.shape: list[int | None] | None = None


class Call:
    def __init__(self, layer: Layer, name: str, args: list[Any], kwargs: dict[str, Any], result_count: int) -> None:
        self.layer = layer
        self.args = args
        self.kwargs = kwargs
        self.operands: list[Tensor] = leaves_of_type([args, kwargs], Tensor)
        self.results = [Tensor(f"{name}:{index}" if index else name, self) for index in range(result_count)]


class Calls(list[Call]):
    """In an order in which they can run."""

    def add(self, layer: Layer, name: str, args: list[Any], kwargs: dict[str, Any], count: int = 1) -> list[Tensor]:
        if len(self) >= MAX_CALLS or count > _MAX_RESULTS:
            raise ConversionError(f"the model makes over {MAX_CALLS:,} calls, or one has over {_MAX_RESULTS:,} results")
        self.append(Call(layer, name, args, kwargs, count))
        return self[-1].results

    def add_step(self, op: str, layer: Layer, name: str, *args: Any, **settings: Any) -> Tensor:
        """A part of a layer's work that is an operator of its own."""
        return self.add(Layer(op, layer.name, settings, layer.version), name, list(args), {})[0]
