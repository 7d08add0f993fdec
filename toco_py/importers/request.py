"""Which part of a model the user wants, and what every reader offers."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from toco_py.errors import ConversionError, NodeError
from toco_py.model import Graph, Model, Shape, Type, dims
from toco_py.schema.dtypes import STRING, DType, dtype_name

Sizes = Sequence[int | None]  # None or -1 where a size is unknown


class Request(NamedTuple):
    """Names are tensors' names or a signature's keys. Whatever is left empty is inferred."""

    inputs: Mapping[str, Sizes | None] = {}
    outputs: Sequence[str] = ()
    signatures: Sequence[str] = ()
    bindings: Mapping[str, Any] = {}
    shapes: Mapping[str, Sizes] = {}  # like `inputs`, without a say in which tensors are inputs or in their order
    opens_changed_sizes: bool = False  # sizes that contradict the declared ones are read as unknown


class Source(Protocol):
    def initializer(self) -> Graph | None:
        """The graph that runs once on loading, to fill tables and variables."""

    def upstream_of_inputs(self, request: Request) -> Model | None:
        """A model whose outputs are the inputs that cut the graph where no shape is declared, to infer them."""

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        """A fresh model of the requested part. `inferred` has the output types of `upstream_of_inputs`."""


def changed_axes(declared: Shape | None, wanted: Shape) -> list[int]:
    """Where a wanted shape contradicts sizes that the model declares, rather than fixing unknown ones."""
    pairs = enumerate(zip(declared or (), wanted, strict=False))
    return [axis for axis, (old, new) in pairs if isinstance(old, int) and old != new]


def with_changes_open(declared: Shape | None, wanted: Shape) -> Shape:
    """The wanted shape with symbols for the changed sizes. All inputs share the one for the batch."""
    shape = list(wanted)
    for axis in changed_axes(declared, wanted):
        shape[axis] = dims.unknown_size() if axis else dims.derived_size("batch")
    return tuple(shape)


def natural_order(name: str) -> list[Any]:
    """A sort key that puts `output_2` before `output_10`."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))]


def bound_value(name: str, value: Any, dtype: DType, shape: Shape | None) -> np.ndarray:
    """A value of `Request.bindings`, as a constant for a tensor of this type."""
    try:
        if dtype == STRING:
            texts = np.array(value, STRING)
            data = np.array([text.encode() if isinstance(text, str) else text for text in texts.flat], STRING)
            data = data.reshape(texts.shape)
        else:
            given = np.asarray(json.loads(value.lower()) if isinstance(value, str) else value)
            data = given.astype(dtype)
            if dtype.kind not in "fc" and not np.array_equal(data, given):
                raise ValueError
        if shape is None:
            return data
        sizes = dims.static(shape)
        if sizes is None:
            dims.unify(shape, data.shape)
        return data if sizes is None else np.broadcast_to(data, sizes)
    except (ValueError, TypeError, OverflowError, NodeError):
        raise ConversionError(
            f"{name!r} cannot be bound to {value!r}: it is {dtype_name(dtype)}{dims.show(shape)}."
            " Write a value such as false, 0.5 or [1,2]"
        ) from None
