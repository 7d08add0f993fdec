"""Fits the arrays that a user gave to a model's inputs: by name, by shape and by dtype."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from toco_py.errors import ConversionError, listing, suggestion
from toco_py.model import Array, Model, Signature, dims
from toco_py.model.quantized import stored_values
from toco_py.runtimes.samples.scaling import COMMON_SCALINGS, channel_axis
from toco_py.schema.dtypes import STRING, UINT8, dtype_name


class Item(NamedTuple):
    """One file's arrays, or one element of an iterable."""

    label: str  # for messages
    contents: Any
    is_stack: bool  # it is known to hold many samples along its first axis
    is_raw: bool = False  # it is known not to be scaled yet


def by_signature(model: Model, item: Item) -> list[tuple[Signature, list[Any]]]:
    """An item serves the signature that it names, or else each one whose inputs it has."""
    label, contents = item.label, item.contents
    signatures = list({each.graph: each for each in model.signatures}.values())
    match contents:
        case (str(key), Mapping() as contents):
            signatures = [each for each in model.signatures if each.key == key]
            if not signatures:
                hint = suggestion(key, [each.key for each in model.signatures])
                raise ConversionError(f"{label} is for signature {key!r}, which the model does not have. {hint}")
    wanted = signatures[0].inputs
    if has_targets(contents, len(wanted)):
        contents = contents[0]
    if isinstance(contents, Mapping) and list(contents) == [f"arr_{index}" for index in range(len(wanted))]:
        contents = list(contents.values())  # numpy.savez's names for arrays given by position
    if isinstance(contents, Mapping):
        return _by_name(signatures, contents, label)
    is_listed = isinstance(contents, list | tuple) and (len(contents) == 1 or len(wanted) > 1)
    values = list(contents) if is_listed else [contents]
    if len(values) != len(wanted):
        raise ConversionError(
            f"{label} has {len(values)} arrays, but the model's inputs are {listing(wanted)}. Key them by name"
        )
    return [(each, values) for each in signatures if each.inputs == wanted]


def has_targets(contents: Any, input_count: int) -> bool:
    """Whether it is `(x, y)` or `(x, y, weights)`, as for training."""
    if not isinstance(contents, list | tuple) or len(contents) not in (2, 3):
        return False
    x, y = contents[:2]
    if isinstance(x, Mapping):
        return True
    if input_count > 1:
        return isinstance(x, list | tuple) and len(x) == input_count and all(hasattr(each, "shape") for each in x)
    if not len(getattr(x, "shape", ())):
        return False
    return isinstance(contents, tuple) or tuple(x.shape) != tuple(getattr(y, "shape", ()))  # a list may hold rows


def _by_name(signatures: list[Signature], given: Mapping[Any, Any], label: str) -> list[tuple[Signature, list[Any]]]:
    arrays = {str(name).removesuffix(":0"): value for name, value in given.items()}
    named = [(each, [name.removesuffix(":0") for name in each.inputs]) for each in signatures]
    found = [(each, [arrays[name] for name in names]) for each, names in named if arrays.keys() >= set(names)]
    if found:
        return found
    first, names = named[0]
    if len(names) == 1:  # the name does not matter where only one array can be meant
        candidates = list(arrays.values())
        if len(candidates) > 1:
            candidates = [each for each in candidates if _fits(first.graph.inputs[0], each)]
        if len(candidates) == 1:
            return [(each, candidates) for each in signatures if each.inputs == first.inputs]
    missing = listing(name for name in names if name not in arrays)
    raise ConversionError(f"{label} has nothing for input {missing}, only {listing(arrays)}. Key it by input name")


def _fits(x: Array, given: Any) -> bool:
    try:
        stacked(x, given, "", is_stack=True)
    except ConversionError:
        return False
    return True


def stacked(x: Array, given: Any, label: str, is_stack: bool) -> np.ndarray:
    """The value with samples along a first axis."""
    try:
        value = np.asarray(given)
    except (ValueError, TypeError):
        raise ConversionError(f"{label} is not an array. Give a NumPy array of one shape") from None
    is_untyped = not isinstance(given, np.ndarray | np.generic)
    if is_untyped and value.dtype.kind == "i" and x.dtype.kind == "f":
        value = value.astype(x.dtype)
    if not value.size:
        raise ConversionError(f"{label} is empty, with shape {dims.show(value.shape)}. Give samples of real inputs")
    if x.known_shape is None:
        return value[:, None] if is_stack and value.ndim else value[None]
    sizes = dims.with_wildcards(x.shape)
    if (stack := _in_shape(sizes, value, is_stack)) is not None:
        return stack
    for axis in (len(sizes) - 1, 1) if len(sizes) > 1 else ():  # a single channel may have no axis
        if sizes[axis] == 1 and (stack := _in_shape(sizes[:axis] + sizes[axis + 1 :], value, is_stack)) is not None:
            return np.expand_dims(stack, axis + 1)
    if channel_axis(x) == -1 and value.ndim >= 3:  # as for the source of a model whose channels were moved
        stack = _in_shape(sizes, np.moveaxis(value, -3, -1), is_stack)
        if stack is not None:
            return stack
    raise ConversionError(
        f"{label} has shape {dims.show(value.shape)}, but the model takes {dims.show(x.shape)}."
        " Give that shape, with any number of samples along the first axis"
    )


def _in_shape(sizes: list[int], value: np.ndarray, is_stack: bool) -> np.ndarray | None:
    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == len(sizes) and all(size in (-1, got) for size, got in zip(sizes, shape, strict=True))

    if is_stack and len(sizes) > 1 and fits(value.shape) and fits((1, *value.shape[1:])):
        return value[:, None]
    if fits(value.shape):
        return value[None]
    if value.ndim and fits(value.shape[1:]):
        return value
    batch = sizes[0] if sizes else 0
    if value.ndim and 0 < batch <= len(value) and fits((batch, *value.shape[1:])):
        return value[: len(value) // batch * batch].reshape(-1, batch, *value.shape[1:])
    return value[None, None] if fits((1, *value.shape)) else None


def checked(x: Array, value: np.ndarray, label: str, where: str) -> np.ndarray:
    """One sample in the input's dtype. Reals for a quantized input are put on its grid."""
    if x.dtype == STRING and value.dtype.kind in "SUO":
        return np.array(value)
    if x.quantization and value.dtype.kind == "f" and np.isfinite(value).all():
        return stored_values(x, value)
    if value.dtype.kind not in ("iub" if x.dtype.kind in "iu" else x.dtype.kind):
        are_pixels = value.dtype == UINT8 and x.dtype.kind == "f"
        way_out = f"For pixels, add {COMMON_SCALINGS}" if are_pixels else "Prepare them as the model's real inputs are"
        raise ConversionError(f"{label} is {value.dtype}, but the model takes {dtype_name(x.dtype)}. {way_out}")
    with np.errstate(over="ignore"):
        result = np.array(value, x.dtype, order="C")
    if x.dtype.kind in "fc" and not np.isfinite(result).all():
        raise ConversionError(f"{label} has a value that is NaN or infinite{where}. Remove or mend that sample")
    if x.dtype.kind in "iu" and value.dtype != x.dtype and not np.array_equal(result, value):
        raise ConversionError(f"{label} has a value that does not fit {x.dtype}{where}. Remove or mend that sample")
    return result
