"""Which part of a model the user wants, and what every reader offers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from toco_py.model import Graph, Model, Type

Sizes = Sequence[int | None]  # None or -1 where a size is unknown


class Request(NamedTuple):
    """Names are tensors' names or a signature's keys. Whatever is left empty is inferred."""

    inputs: Mapping[str, Sizes | None] = {}
    outputs: Sequence[str] = ()
    signatures: Sequence[str] = ()
    bindings: Mapping[str, Any] = {}
    shapes: Mapping[str, Sizes] = {}  # like `inputs`, without a say in which tensors are inputs or in their order


class Source(Protocol):
    def initializer(self) -> Graph | None:
        """The graph that runs once on loading, to fill tables and variables."""

    def upstream_of_inputs(self, request: Request) -> Model | None:
        """A model whose outputs are the inputs that cut the graph where no shape is declared, to infer them."""

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        """A fresh model of the requested part. `inferred` has the output types of `upstream_of_inputs`."""


def natural_order(name: str) -> list[Any]:
    """A sort key that puts `output_2` before `output_10`."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))]
