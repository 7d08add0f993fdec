"""Turns a path, arrays or an iterable into checked samples."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from toco_py.errors import ConversionError, listing
from toco_py.input_files import callers_code
from toco_py.model import Array, Model, Signature, weights
from toco_py.runtimes.samples.files import items_in
from toco_py.runtimes.samples.fitting import Item, by_signature, checked, has_targets, stacked
from toco_py.runtimes.samples.limits import MOST_BYTES, MOST_SAMPLES
from toco_py.runtimes.samples.scaling import Normalization, are_pixels, check_unscaled, is_image, takes_reals

Sample = list[np.ndarray]  # a value for each input of a graph
_PROBED_BYTES, _LEAST_PROBED = 1 << 23, 16


class SampleSet:
    """A user's samples, with the scaling of raw values for the model's image input, or else for its only one."""

    def __init__(self, source: Any, normalization: Normalization | None = None) -> None:
        self.source, self.normalization = source, normalization

    def read(self, model: Model) -> Iterator[tuple[Signature, Sample]]:
        """What the user should know of how they were read goes into the model's notes."""

        def note(text: str) -> None:
            if (line := f"samples:   {text}") not in model.notes:
                model.notes.append(line)

        splitter = _Splitter(self.normalization)
        may_be_endless = not isinstance(self.source, str | os.PathLike) and _length(self.source) is None
        count = size = 0
        for item in _items(self.source, model.signatures[0], self.normalization, note):
            if may_be_endless and (count >= MOST_SAMPLES or size >= MOST_BYTES):
                note(f"stopped after {count:,}; an iterable without a length is read up to {MOST_SAMPLES:,} or 1 GiB")
                return
            for signature, values in by_signature(model, item):
                for sample in splitter.split(signature, values, item):
                    count += 1
                    size += sum(value.nbytes for value in sample)
                    yield signature, sample
        if not count:
            raise ConversionError("the calibration data is empty. Give samples of real inputs: 100 are usually enough")


def read_samples(source: Any, model: Model) -> Iterator[tuple[Signature, Sample]]:
    """The checked samples in a SampleSet, path, array, mapping or iterable."""
    return (source if isinstance(source, SampleSet) else SampleSet(source)).read(model)


def scaled_input(signature: Signature) -> Array:
    """The one that a mean and a standard deviation are for."""
    inputs = dict(zip(signature.inputs, signature.graph.inputs, strict=True))
    images = [x for x in inputs.values() if is_image(x)]
    candidates = images or [x for x in inputs.values() if takes_reals(x)] or list(inputs.values())
    if len(candidates) != 1:
        raise ConversionError(
            f"--mean and --std describe one input, and the model has {listing(inputs)}."
            " Leave them out, and give arrays that are already scaled"
        )
    return candidates[0]


def _length(source: Any) -> int | None:
    with suppress(TypeError):  # which an endless tf.data.Dataset raises too
        return len(source)
    return None


def _items(
    source: Any, signature: Signature, normalization: Normalization | None, note: Callable[[str], None]
) -> Iterator[Item]:
    if isinstance(source, str | os.PathLike):
        yield from items_in(Path(source), signature, normalization, note)
    elif isinstance(source, Mapping) or hasattr(source, "__array__") or _is_training_set(source, signature):
        yield Item("the calibration data", source, is_stack=True)
    elif callable(source) or hasattr(source, "__iter__") or hasattr(source, "__getitem__"):
        with callers_code():
            source = source() if callable(source) else source
            for number, contents in enumerate(islice(source, _length(source))):  # Keras's iterators start over
                yield Item(f"calibration sample {number}", contents, is_stack=False)
    else:
        raise ConversionError("calibration must be a path, an array, or an iterable of samples")


def _is_training_set(source: Any, signature: Signature) -> bool:
    """`(x, y)` with all the samples, rather than a tuple of two samples."""
    if not isinstance(source, tuple) or not has_targets(source, len(signature.inputs)):
        return False
    x, y = source[:2]
    return isinstance(y, np.ndarray) and (not isinstance(x, np.ndarray) or x.ndim != y.ndim)


def _probed(stack: np.ndarray) -> np.ndarray:
    """Evenly spread samples, enough to tell the scaling of a mapped file that is too large to read at once."""
    count = max(_PROBED_BYTES // stack[:1].nbytes, _LEAST_PROBED)
    return stack[:: max(len(stack) // count, 1)]


class _Splitter:
    def __init__(self, normalization: Normalization | None) -> None:
        self._normalization = normalization
        self._floats_are_raw: bool | None = None  # the first item that is not blank decides for all

    def split(self, signature: Signature, values: list[Any], item: Item) -> Iterator[Sample]:
        """The samples in an item. An input that is given once goes with each sample of the others."""
        inputs = signature.graph.inputs
        labels = {x: f"input {name!r} of {item.label}" for x, name in zip(inputs, signature.inputs, strict=True)}
        stacks = {x: stacked(x, value, labels[x], item.is_stack) for x, value in zip(inputs, values, strict=True)}
        count = max(map(len, stacks.values()), default=1)
        for x, stack in stacks.items():
            if len(stack) not in (1, count):
                raise ConversionError(
                    f"{labels[x]} has {len(stack)} samples where another has {count}. Give as many of each"
                )
        raw = None
        if self._normalization:
            x = scaled_input(signature)
            self._normalization.check_against(signature.inputs[inputs.index(x)], x)
            raw = x if self._is_raw(x, _probed(stacks[x]), self._normalization, labels[x], item) else None
        for index in range(count):
            sample = {x: stack[index % len(stack), ...] for x, stack in stacks.items()}
            if raw and self._normalization:
                sample[raw] = self._normalization.apply(sample[raw], raw)
            where = f" in its sample {index}" if count > 1 else ""
            yield [checked(x, value, labels[x], where) for x, value in sample.items()]
            for stack in stacks.values():
                weights.release(stack)

    def _is_raw(self, x: Array, stack: np.ndarray, normalization: Normalization, label: str, item: Item) -> bool:
        if not takes_reals(x) or stack.dtype.kind not in "iuf":
            return False
        if stack.dtype.kind != "f":
            return stack.dtype != x.dtype or x.dtype.kind == "u"  # int8 for an int8 input is already on its grid
        if not is_image(x):
            if not item.is_raw and self._floats_are_raw is None:
                check_unscaled(stack, normalization, label)
            self._floats_are_raw = True
            return True
        if self._floats_are_raw or not stack.any():
            return bool(self._floats_are_raw)
        is_raw = are_pixels(stack, normalization, label)
        if is_raw and self._floats_are_raw is False:
            raise ConversionError(f"{label} holds raw pixels, but earlier samples look scaled. Give all as uint8")
        self._floats_are_raw = is_raw
        return is_raw
