"""Seeded inputs for a model of which only the types are known."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.deploy.evaluation import EndlessLoopError, Evaluator
from toco_py.errors import ConversionError
from toco_py.importers.request import Sizes
from toco_py.model import Array, Model, Signature, dims
from toco_py.model.quantized import real_values
from toco_py.schema.dtypes import BOOL, STRING, UINT8

Call = tuple[Signature, list[np.ndarray]]


class _Recipe(NamedTuple):
    floats: tuple[float, float]
    integers: tuple[int, int]
    batches: tuple[int, ...]  # for an unknown first size, by call
    size: int  # for other unknown sizes


# From the most searching to the most modest: a model may take logarithms, index small tables or need large images.
_RECIPES = (
    _Recipe((-1.0, 1.0), (0, 9), (1, 2, 3), 32),
    _Recipe((0.1, 0.9), (0, 1), (1, 2), 32),
    _Recipe((0.1, 0.9), (1, 1), (1,), 1),
    _Recipe((0.1, 0.9), (0, 0), (1,), 224),
)
_MOST_ITERATIONS = 10_000  # of a loop, beyond one for each element of the inputs


def attempts(model: Model, count: int, seed: int, shapes: Mapping[str, Sizes]) -> Iterator[list[Call]]:
    """Sequences of calls, to be tried until the model takes one. None keeps a loop running for ever."""
    endless = []
    for recipe in _RECIPES:
        calls = _calls(model, count, seed, recipe, shapes)
        try:
            _rehearse(model, calls)
        except EndlessLoopError as error:
            endless.append(error)
        else:
            yield calls
    if len(endless) == len(_RECIPES):
        raise endless[0]


def _rehearse(model: Model, calls: list[Call]) -> None:
    """A runtime cannot be stopped inside a loop, so loops run in NumPy first."""
    if any(isinstance(op.kind, ops.While) for graph in model.graphs for op in graph):
        evaluator = Evaluator(_MOST_ITERATIONS + max(sum(x.size for x in inputs) for _, inputs in calls))
        try:
            for signature, inputs in calls:
                evaluator.run(signature.graph, inputs)
        except EndlessLoopError:
            raise
        except ConversionError:
            pass  # the runtime will say whether it minds


def _calls(model: Model, count: int, seed: int, recipe: _Recipe, shapes: Mapping[str, Sizes]) -> list[Call]:
    """Calls each signature in turn, `count` times over, so that they see each other's state."""
    rng = np.random.default_rng(seed)
    has_state = any(op.kind.is_stateful for graph in model.graphs for op in graph)
    words = _vocabulary(model)
    calls = []
    for number in range(count):
        batch = 1 if has_state else recipe.batches[number % len(recipe.batches)]
        for signature in model.signatures:
            inputs = [
                _values(rng, x, _shape(name, x, shapes.get(name), batch, recipe.size), recipe, words)
                for name, x in zip(signature.inputs, signature.graph.inputs, strict=True)
            ]
            calls.append((signature, inputs))
    return calls


def _shape(name: str, x: Array, given: Sizes | None, batch: int, size: int) -> list[int]:
    shape = x.known_shape if given is None else dims.declared_shape(given)
    if shape is None:
        raise ConversionError(f"input {name!r} has no known shape. Give one with --input {name}=1,224,224,3")
    return [dim if isinstance(dim, int) else size if axis else batch for axis, dim in enumerate(shape)]


def _values(rng: np.random.Generator, x: Array, shape: list[int], recipe: _Recipe, words: list[bytes]) -> np.ndarray:
    quantized = [x, *(op.output for op in x.users if isinstance(op.kind, ops.Quantize))]
    for each in quantized:
        if each.quantization and each.dtype.kind in "iu":  # the range that the model was made for
            limits = np.iinfo(each.dtype)
            return real_values(each, rng.integers(limits.min, limits.max, shape, each.dtype, endpoint=True))
    if x.dtype == STRING:
        return np.asarray(np.array(words, STRING)[rng.integers(len(words), size=shape)], STRING)
    if x.dtype.kind in "fc":
        real, imaginary = rng.uniform(*recipe.floats, [2, *shape])
        return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)
    low, high = (
        (0, 1) if x.dtype == BOOL else (0, 255) if x.dtype == UINT8 and recipe is _RECIPES[0] else recipe.integers
    )
    return np.asarray(rng.integers(low, high, shape, endpoint=True), x.dtype)


def _vocabulary(model: Model) -> list[bytes]:
    """Words that the model's tables know, and one that they do not."""
    texts = [x for graph in model.graphs for op in graph for x in op.inputs if x.is_constant and x.dtype == STRING]
    return [b"?unknown?", *(word for x in texts for word in x.data.flat[:100])]
