"""Which part of a model the user wants."""

import json
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from toco_py.errors import ConversionError, NodeError
from toco_py.model import Shape, dims
from toco_py.schema.dtypes import STRING, DType, dtype_name

Names = str | Iterable[str]
Sizes = Sequence[int | None]  # None or -1 where a size is unknown


class Request(NamedTuple):
    """Names are tensors' names or a signature's keys. Whatever is left empty is inferred."""

    inputs: Mapping[str, Sizes | None] = {}
    outputs: Sequence[str] = ()
    signatures: Sequence[str] = ()
    bindings: Mapping[str, Any] = {}
    shapes: Mapping[str, Sizes] = {}  # like `inputs`, without a say in which tensors are inputs or in their order
    opens_changed_sizes: bool = False  # sizes that contradict the declared ones are read as unknown


def requested_shape(name: str, declared: Shape | None, sizes: Sizes) -> Shape:
    """A graph may rely on the sizes that it declares, so only the batch size may be overridden."""
    wanted = dims.declared_shape(sizes)
    if declared is None:
        return wanted
    try:
        return (
            wanted[:1] + dims.unify(wanted[1:], declared[1:]) if declared and wanted else dims.unify(wanted, declared)
        )
    except NodeError:
        raise ConversionError(
            f"input {name!r} has shape {dims.show(declared)} in the model, which {dims.show(wanted)} contradicts."
            " Change only the batch size and the unknown sizes"
        ) from None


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


def as_names(names: Names, flag: str) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ConversionError(f"{flag} takes a name or several, and cannot be {names!r:.80}")
    return list(map(str, listed))


def make_request(
    inputs: Names | Mapping[str, Sizes | None] = (),
    outputs: Names = (),
    signatures: Names = (),
    shapes: Mapping[str, Sizes] = {},
    bind: Mapping[str, Any] = {},
) -> Request:
    for keyword, value in (("shapes", shapes), ("bind", bind)):
        if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
            raise ConversionError(f"{keyword} must be a dict with names for keys, and cannot be {value!r:.80}")
    named = {name: inputs[name] if isinstance(inputs, Mapping) else None for name in as_names(inputs, "--input")}
    return Request(
        inputs={name: None if shape is None else _sizes(name, shape) for name, shape in named.items()},
        outputs=as_names(outputs, "--output"),
        signatures=as_names(signatures, "--signature"),
        bindings=bind,
        shapes={name: _sizes(name, shape) for name, shape in shapes.items()},
    )


def _sizes(name: str, shape: Sizes) -> Sizes:
    try:
        return [None if size is None else operator.index(size) for size in shape]
    except TypeError:
        raise ConversionError(f"{shape!r} is not a shape for {name!r}. Write one like [None, 224, 224, 3]") from None
