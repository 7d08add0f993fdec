"""Looks for random inputs that a source takes, and that make its outputs vary."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from toco_py.deploy.verify.input_ranges import by_normalization
from toco_py.deploy.verify.random_inputs import Call, Recipe, alternatives, attempts, draw_calls, guessed
from toco_py.deploy.verify.variation import follows_inputs, variation
from toco_py.errors import ConversionError
from toco_py.importers.request import Sizes
from toco_py.importers.source import Values
from toco_py.model import Array, Model, Signature
from toco_py.runtimes.differences import Tolerance

Output = tuple[str, str]  # a signature's key, and the output's name

_FEW_CALLS, _MORE_CALLS = 3, 8


class Trial(NamedTuple):
    calls: list[Call]
    expected: Sequence[Values]
    got: list[list[np.ndarray]] | None = None  # the file's outputs, if it has run on these calls already
    variations: dict[Output, float] = {}  # of the outputs that should vary

    @property
    def has_nans(self) -> bool:
        return any(np.isnan(x).any() for each in self.expected for x in each.values() if x.dtype.kind in "fc")


class InputSearch:
    """`sources` has, for each signature's key, the source's in builtins, with inputs and outputs in the same order.

    `answer` runs the source from a fresh state, and raises ConversionError if it does not take the inputs.
    """

    def __init__(
        self,
        part: Model,
        sources: Mapping[str, Signature],
        answer: Callable[[list[Call]], Trial],
        tolerance: Tolerance,
        shapes: Mapping[str, Sizes],
        seed: int,
    ) -> None:
        self._part, self._answer, self._tolerance, self._shapes, self._seed = part, answer, tolerance, shapes, seed
        self._source_inputs: dict[Array, Array] = {}
        self._dependent: list[Output] = []
        for key, graph, _, names in part.signatures:
            theirs = sources[key].graph
            self._source_inputs.update(zip(graph.inputs, theirs.inputs, strict=True))
            following = follows_inputs(theirs)
            self._dependent += [(key, name) for name, x in zip(names, theirs.outputs, strict=True) if x in following]

    def run(self, runs: int | None) -> Trial:
        count = max(runs or 0, _FEW_CALLS)  # fewer cannot tell whether outputs vary
        recipe, best = self._first_taken(count)
        if ranges := guessed(by_normalization, self._source_inputs):
            normalized = self._try(recipe._replace(ranges=ranges), max(runs or _MORE_CALLS, count))
            if normalized and self._varying(normalized) >= self._varying(best):
                recipe, best = recipe._replace(ranges=ranges), normalized
        others = alternatives(recipe, self._source_inputs)
        while self._varying(best) < len(self._dependent) and (other := next(others, None)):
            trial = self._try(other, max(runs or _MORE_CALLS, count))
            if trial and self._merit(trial) > self._merit(best):
                best = trial
        end = runs and runs * len(self._part.signatures)
        return best._replace(calls=best.calls[:end], expected=best.expected[:end], got=best.got and best.got[:end])

    def _first_taken(self, count: int) -> tuple[Recipe, Trial]:
        with_nans, failures = [], []
        for recipe, calls in attempts(self._part, count, self._seed, self._shapes):
            try:
                trial = self._trial(calls)
            except ConversionError as error:
                failures.append(error)
                continue
            if not trial.has_nans:
                return recipe, trial
            with_nans.append((recipe, trial))
        if not with_nans:
            raise failures[0]
        return with_nans[0]

    def _try(self, recipe: Recipe, count: int) -> Trial | None:
        with suppress(ConversionError):
            trial = self._trial(draw_calls(self._part, count, self._seed, recipe, self._shapes))
            return None if trial.has_nans else trial
        return None

    def _trial(self, calls: list[Call]) -> Trial:
        trial = self._answer(calls)
        pairs = list(zip(calls, trial.expected, strict=True))
        variations = {}
        for key, name in self._dependent:
            answers = [each[name] for (signature, _), each in pairs if signature.key == key]
            variations[key, name] = variation(answers, self._tolerance)
        return trial._replace(variations=variations)

    def _varying(self, trial: Trial) -> int:
        return sum(each > self._tolerance.most for each in trial.variations.values())

    def _merit(self, trial: Trial) -> tuple[int, float]:
        """How many outputs vary enough; if none does, how near one comes."""
        varying = self._varying(trial)
        return varying, 0.0 if varying else max(trial.variations.values())
