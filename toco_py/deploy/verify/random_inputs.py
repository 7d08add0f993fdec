"""Seeded inputs for a model of which only the types are known."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.deploy.verify.input_ranges import Range, by_first_layer
from toco_py.errors import ConversionError
from toco_py.importers.request import Sizes
from toco_py.model import Array, Model, Signature, dims
from toco_py.model.quantized import real_values, stored_values
from toco_py.runtimes.evaluation import EndlessLoopError, Evaluator
from toco_py.runtimes.state import has_state
from toco_py.schema.dtypes import BOOL, STRING, UINT8

Call = tuple[Signature, Sequence[np.ndarray]]


class Recipe(NamedTuple):
    floats: Range
    integers: Range
    batches: tuple[int, ...]  # for an unknown first size, by call
    size: int  # for other unknown sizes
    ranges: Mapping[Array, Range] = {}  # for inputs that have one of their own
    is_coarse: bool = False  # a few values in large patches, as noise looks much the same to a trained model


# From the most searching to the most modest: a model may take logarithms, index small tables or need large images.
_RECIPES = (
    Recipe(Range(-1, 1), Range(0, 9), (1, 2, 3), 32),
    Recipe(Range(0.1, 0.9), Range(0, 1), (1, 2), 32),
    Recipe(Range(0.1, 0.9), Range(1, 1), (1,), 1),
    Recipe(Range(0.1, 0.9), Range(0, 0), (1,), 224),
)
_PIXELS = Range(0, 255)
_MOST_ITERATIONS = 10_000  # of a loop, beyond one for each element of the inputs
_PATCHES = 4  # along each axis of a coarse input
_LEVELS = 3  # the values in it: both ends of its range, and the middle


def attempts(model: Model, count: int, seed: int, shapes: Mapping[str, Sizes]) -> Iterator[tuple[Recipe, list[Call]]]:
    """Sequences of calls, to be tried until the model takes one."""
    endless = []
    for recipe in _RECIPES:
        try:
            yield recipe, draw_calls(model, count, seed, recipe, shapes)
        except EndlessLoopError as error:
            endless.append(error)
    if len(endless) == len(_RECIPES):
        raise endless[0]


def alternatives(recipe: Recipe, sources: Mapping[Array, Array]) -> Iterator[Recipe]:
    """Other values for the same shapes, the likeliest first. `sources` has each input's counterpart in the source."""
    if ranges := guessed(by_first_layer, sources):
        yield recipe._replace(ranges={**recipe.ranges, **ranges})
    yield recipe._replace(is_coarse=True)
    for floats in (Range(0, 1), _PIXELS, Range(-10, 10), Range(-1000, 1000)):
        integers = _PIXELS if floats is _PIXELS else recipe.integers
        yield recipe._replace(floats=floats, integers=integers, ranges={}, is_coarse=True)
    for x in sources:  # one at a time, as another may be an index or a divisor that keeps the recipe modest
        if x.dtype.kind in "iu":
            yield recipe._replace(ranges={**recipe.ranges, x: Range(1, 9)})


def guessed(guess: Callable[[Array], Range | None], sources: Mapping[Array, Array]) -> dict[Array, Range]:
    return {x: found for x, theirs in sources.items() if (found := guess(theirs))}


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


def draw_calls(model: Model, count: int, seed: int, recipe: Recipe, shapes: Mapping[str, Sizes]) -> list[Call]:
    """Calls each signature in turn, `count` times over, so that they see each other's state. None loops for ever."""
    rng = np.random.default_rng(seed)
    is_streaming = any(map(has_state, model.entry_graphs))
    words = _vocabulary(model)
    calls: list[Call] = []
    for number in range(count):
        batch = 1 if is_streaming else recipe.batches[number % len(recipe.batches)]
        for signature in model.signatures:
            inputs = [
                _values(rng, x, _shape(name, x, shapes.get(name), batch, recipe.size), recipe, words)
                for name, x in zip(signature.inputs, signature.graph.inputs, strict=True)
            ]
            calls.append((signature, inputs))
    _rehearse(model, calls)
    return calls


def _shape(name: str, x: Array, given: Sizes | None, batch: int, size: int) -> list[int]:
    shape = x.known_shape if given is None else dims.declared_shape(given)
    if shape is None:
        raise ConversionError(f"input {name!r} has no known shape. Give one with --input {name}=1,224,224,3")
    return [dim if isinstance(dim, int) else size if axis else batch for axis, dim in enumerate(shape)]


def _values(rng: np.random.Generator, x: Array, shape: list[int], recipe: Recipe, words: list[bytes]) -> np.ndarray:
    if x.dtype == STRING:
        return np.asarray(np.array(words, STRING)[rng.integers(len(words), size=shape)], STRING)
    low, high = _range(x, shape, recipe)

    def draw() -> np.ndarray:
        return np.asarray(low + (high - low) * (_patches(rng, shape) if recipe.is_coarse else rng.random(shape)))

    if x.quantization:
        return real_values(x, stored_values(x, draw()))
    if x.dtype.kind in "fc":
        return np.asarray(draw() + 1j * draw() if x.dtype.kind == "c" else draw(), x.dtype)
    return np.asarray(np.rint(draw()), x.dtype)


def _range(x: Array, shape: list[int], recipe: Recipe) -> Range:
    own = recipe.ranges.get(x)
    own = own and _fitted(own, shape)
    for each in (x, *(op.output for op in x.users if isinstance(op.kind, ops.Quantize))):
        if each.quantization and each.dtype.kind in "iu":  # the range that the model was made for
            limits = np.iinfo(each.dtype)
            low, high = (real_values(each, np.full(shape, end, each.dtype)) for end in (limits.min, limits.max))
            return Range(*(np.clip(end, low, high) for end in own)) if own else Range(low, high)
    if x.dtype.kind in "fc":
        return own or recipe.floats
    if x.dtype == BOOL:
        return Range(0, 1)
    usual = _PIXELS if x.dtype == UINT8 and recipe.integers == _RECIPES[0].integers else recipe.integers
    limits = np.iinfo(x.dtype)
    return Range(*(np.clip(end, max(limits.min, -(2**31)), min(limits.max, 2**31)) for end in own or usual))


def _fitted(wanted: Range, shape: list[int]) -> Range | None:
    """None if the range was found for the input in another shape, and does not carry over."""
    for sizes in (np.shape(wanted.low), np.squeeze(wanted.low).shape, shape[1:]):
        with suppress(ValueError):
            return Range(*(np.broadcast_to(np.reshape(end, sizes), shape) for end in wanted))
    return None


def _patches(rng: np.random.Generator, shape: list[int]) -> np.ndarray:
    """Between 0 and 1."""
    levels = rng.integers(_LEVELS, size=[min(size, _PATCHES) for size in shape]) / (_LEVELS - 1)
    return np.asarray(levels)[np.ix_(*(np.arange(size) * min(size, _PATCHES) // max(size, 1) for size in shape))]


def _vocabulary(model: Model) -> list[bytes]:
    """Words that the model's tables know, and some that they do not."""
    texts = [x for graph in model.graphs for op in graph for x in op.inputs if x.is_constant and x.dtype == STRING]
    return [b"?unknown?", b"?other?", b"?", *(word for x in texts for word in x.data.flat[:100])]
