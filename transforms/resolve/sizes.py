"""Refuses the sizes that a TFLite file cannot hold."""

import math
from collections.abc import Iterator

from toco_py.errors import ConversionError
from toco_py.model import Array, Model, dims
from toco_py.schema.litert import MAX_SIZE


def check_sizes(model: Model) -> None:
    for origin, x in _results(model):
        for size in x.known_shape or ():
            if isinstance(size, int) and size < 0:
                raise ConversionError(f"node {origin!r} gives a size of {size}. Check that the source model runs")
            if isinstance(size, int) and size > MAX_SIZE:
                raise _too_large(origin, x)


def check_element_counts(model: Model) -> None:
    """A rule that merges the axes of so large a tensor fails."""
    for origin, x in _results(model):
        if math.prod(size for size in x.known_shape or () if isinstance(size, int) and size) > MAX_SIZE:
            raise _too_large(origin, x)


def _results(model: Model) -> Iterator[tuple[str, Array]]:
    return ((op.origin, x) for graph in model.graphs for op in graph for x in op.outputs)


def _too_large(origin: str, x: Array) -> ConversionError:
    shape = dims.show(x.known_shape)
    return ConversionError(f"node {origin!r} gives {shape}, which is larger than TFLite allows. Use a smaller input")
