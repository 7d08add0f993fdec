"""Operators around a model that give it the interface which apps need.

Where they change what an input or output holds, the file says so, and `verify` can still compare it with its source.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.importers.request import Request
from toco_py.importers.source import Source, Values
from toco_py.model import Array, Graph, Model, Quantization, Shape, Signature, dims
from toco_py.model.quantized import stored_values
from toco_py.runtimes.samples.reading import Sample, SampleSet, scaled_input
from toco_py.runtimes.samples.scaling import BRIGHTEST, Normalization, is_image
from toco_py.schema.dtypes import FLOAT32, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.targets.spellings import quantized_like

_ENTRY_NAME = "toco_py_adapters"
_LUMA = np.array([0.299, 0.587, 0.114], FLOAT32)  # of red, green and blue, by ITU-R BT.601


class PixelInput(NamedTuple):
    """An input that takes raw pixels, and computes from them what the source takes."""

    name: str
    normalization: Normalization
    grey_shape: list[int] | None  # the source's, if that takes grey images where the file takes RGB

    def for_source(self, pixels: np.ndarray, x: Array) -> np.ndarray:
        if self.grey_shape:
            pixels = (pixels @ _LUMA).reshape(self.grey_shape)
        return self.normalization.apply(pixels, x)

    def for_file(self, real: np.ndarray, x: Array) -> np.ndarray:
        pixels = self.normalization.undo(real, x)
        return pixels.reshape(*pixels.shape[:3], 1).repeat(len(_LUMA), -1) if self.grey_shape else pixels


class OutputChange(NamedTuple):
    shape: Sequence[int]
    factors: Sequence[float] = (1.0,)

    def for_file(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(value.reshape(self.shape) * self.factors, np.float32)


class Adapters(NamedTuple):
    pixels: PixelInput | None = None
    outputs: Mapping[str, OutputChange] = {}

    @staticmethod
    def of(model: Model) -> Adapters:
        if _ENTRY_NAME not in model.metadata:
            return Adapters()
        try:
            pixels, outputs = json.loads(model.metadata[_ENTRY_NAME])
            if pixels:
                name, normalization, grey_shape = pixels
                pixels = PixelInput(name, Normalization.of(*normalization), grey_shape)
            signature = model.signatures[0]  # a cut may have removed them
            return Adapters(
                pixels if pixels and pixels.name in signature.inputs else None,
                {name: OutputChange(*change) for name, change in outputs.items() if name in signature.outputs},
            )
        except (ValueError, TypeError, AttributeError):
            raise ConversionError(f"the metadata entry {_ENTRY_NAME!r} is damaged. Convert the source again") from None

    def record_in(self, model: Model) -> None:
        model.metadata[_ENTRY_NAME] = json.dumps(self).encode()

    @staticmethod
    def added(source: Source, model: Model) -> Adapters:
        """Those that a file has and its source has not."""
        own = Adapters.of(model)
        if not any(own) or not source.holds_builtins:
            return own
        earlier = Adapters.of(source.read(Request(), {}))
        outputs = {name: change for name, change in own.outputs.items() if earlier.outputs.get(name) != change}
        return Adapters(None if earlier.pixels else own.pixels, outputs)

    def request_of_source(self, request: Request) -> Request:
        if self.pixels and self.pixels.grey_shape and self.pixels.name in request.inputs:
            return request._replace(inputs={**request.inputs, self.pixels.name: self.pixels.grey_shape})
        return request

    def inputs_of_source(self, signature: Signature, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = zip(signature.inputs, signature.graph.inputs, values, strict=True)
        pixels = self.pixels
        return [pixels.for_source(value, x) if pixels and name == pixels.name else value for name, x, value in inputs]

    def outputs_of_file(self, values: Values) -> Values:
        return values | {name: change.for_file(values[name]) for name, change in self.outputs.items() if name in values}


class PixelSamples(SampleSet):
    """Samples for a source, as the raw pixels that its file takes."""

    def __init__(self, source: Any, pixels: PixelInput) -> None:
        super().__init__(source, pixels.normalization)
        self._pixels = pixels

    def read(self, model: Model) -> Iterator[tuple[Signature, Sample]]:
        signature = model.signatures[0]
        position = signature.inputs.index(self._pixels.name)
        x = signature.graph.inputs[position]
        interface = Graph()
        interface.inputs = list(signature.graph.inputs)
        interface.inputs[position] = interface.new_array(FLOAT32, tuple(self._pixels.grey_shape or x.shape))
        as_source = Model([each._replace(graph=interface) for each in model.signatures])
        as_source.notes = model.notes
        for _, sample in super().read(as_source):
            sample[position] = stored_values(x, self._pixels.for_file(sample[position], x))
            yield signature, sample


def byte_grid(normalization: Normalization) -> Quantization | None:
    """The scale and zero point with which uint8 pixels stand for their real values, to within half a step."""
    mean, std = normalization.mean[0], normalization.std[0]
    if not normalization.is_uniform or not 0 <= mean <= BRIGHTEST:
        return None
    return Quantization(np.array([1 / std], FLOAT32), np.array([mean + 0.5], np.int64))


def image_input(model: Model) -> tuple[str, Array] | None:
    """With its name, if the model has just one."""
    signature = model.signatures[0]
    if len(model.entry_graphs) > 1 or sum(map(is_image, signature.graph.inputs)) != 1:
        return None
    x = scaled_input(signature)
    return signature.inputs[signature.graph.inputs.index(x)], x


def take_raw_pixels(model: Model, name: str, x: Array, normalization: Normalization, makes_grey: bool) -> None:
    """Scales the pixels in the graph. An integer input becomes uint8."""
    grey_shape = dims.with_wildcards(x.shape) if makes_grey else None
    dtype = x.dtype if x.dtype.kind == "f" else UINT8

    def compute(g: Builder, pixels: Array) -> Array:
        if dtype == UINT8:
            pixels.quantization = Quantization(np.ones(1, FLOAT32), np.zeros(1, np.int64))
        real = _as_float(g, pixels)
        if grey_shape:
            real = g.reshape(g.dense(real, g.constant(_LUMA[None])), grey_shape)
        mean, std = normalization.for_channels_of(x)
        real = g.mul(g.sub(real, mean.astype(FLOAT32)), (1 / std).astype(FLOAT32))
        if x.quantization:
            return quantized_like(g, real, x)
        return g.cast(g.add(ops.Round(), real), UINT8) if x.dtype == UINT8 else real

    shape = (*x.shape[:3], len(_LUMA)) if makes_grey else x.shape
    _put_before(model.signatures[0].graph, x, (dtype, shape), compute)
    Adapters.of(model)._replace(pixels=PixelInput(name, normalization, grey_shape)).record_in(model)


def take_bytes_on_grid(graph: Graph, x: Array, grid: Quantization) -> None:
    """Gives a quantized input the type uint8, with another scale and zero point."""

    def compute(g: Builder, pixels: Array) -> Array:
        pixels.quantization = grid
        return quantized_like(g, pixels, x)

    _put_before(graph, x, (UINT8, x.shape), compute)


def give_as_floats(model: Model, position: int, change: OutputChange) -> None:
    signature = model.signatures[0]
    graph, g = signature.graph, Builder(signature.graph)
    x = graph.outputs[position]
    graph.anchor = x.producer
    result = g.reshape(_as_float(g, x), change.shape)
    is_scaled = any(factor != 1 for factor in change.factors)
    if is_scaled:
        result = g.mul(result, np.array(change.factors, FLOAT32))
    graph.outputs = [*graph.outputs[:position], result, *graph.outputs[position + 1 :]]
    graph.sort()
    if result is not x:
        graph.pass_name(x, result)
    if is_scaled or result.shape != x.shape:
        adapters = Adapters.of(model)
        adapters._replace(outputs={**adapters.outputs, signature.outputs[position]: change}).record_in(model)


def _as_float(g: Builder, x: Array) -> Array:
    return g.add(ops.Dequantize(), x) if x.quantization else g.cast(x, FLOAT32)


def _put_before(
    graph: Graph, x: Array, new_type: tuple[Any, Shape], compute: Callable[[Builder, Array], Array]
) -> None:
    """Replaces an input by a new one, from which the old one is computed."""
    new = graph.new_array(*new_type)
    graph.pass_name(x, new)
    first = len(graph.operators)
    graph.redirect(x, compute(Builder(graph), new))
    for op in filter(None, graph.operators[first:]):
        op.origin = f"{new.name}/preprocessing"
    graph.inputs[graph.inputs.index(x)] = new
    graph.sort()
