"""Gives up on a model that is slow to measure, as soon as it is unlikely to beat the best one so far.

It runs first where that one is at its worst, so chance favours it.
"""

import math
from typing import NamedTuple

import numpy as np

from toco_py.model import Array
from toco_py.runtimes.parts import Part

_LEAST_SHARE, _LEAST_CALLS = 0.25, 2  # that a model is judged on
_MARGIN = 1.05  # of the error, for what chance remains


class Rival(NamedTuple):
    """The best model so far, where its error is highest."""

    array: Array
    part: Part | None
    squares: np.ndarray  # its squared error in each call
    error_to_beat: float


class HopelessError(Exception):
    """The model would not beat its rival."""


class Screening:
    """`expected` has the float model's value of the rival's array, for each call."""

    def __init__(self, rival: Rival, expected: list[np.ndarray]) -> None:
        self._rival, self._expected = rival, expected
        self.order = [int(index) for index in np.argsort(-rival.squares, kind="stable")]
        self._expected_energy = sum(map(self._energy, expected)) or 1
        self._rival_shares = rival.squares / rival.squares.sum()
        self._calls, self._error_energy, self._rival_share = 0, 0.0, 0.0

    def add(self, index: int, answers: dict[Array, np.ndarray]) -> None:
        """Raises HopelessError. The model's errors are taken to be to its rival's as they were so far."""
        got, expected = answers[self._rival.array], self._expected[index]
        if got.shape != expected.shape:
            return
        self._calls += 1
        self._error_energy += self._energy(got - expected)
        self._rival_share += self._rival_shares[index]
        if self._calls >= max(_LEAST_SHARE * len(self.order), _LEAST_CALLS) and self._rival_share:
            projected = math.sqrt(self._error_energy / self._rival_share / self._expected_energy)
            if projected > _MARGIN * self._rival.error_to_beat:
                raise HopelessError

    def _energy(self, values: np.ndarray) -> float:
        if part := self._rival.part:
            values = values.take(part.indices, part.axis)
        return float(np.square(np.abs(values[np.isfinite(values)]), dtype=float).sum())
