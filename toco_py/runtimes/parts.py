"""Finds the parts of a tensor that hold different quantities, such as boxes in pixels beside scores.

An error that is small against the whole can wipe out the smaller part. The parts are told from the values alone, so
that any file can be verified.
"""

from typing import NamedTuple

import numpy as np

_SIZE_RATIO = 12.0  # between the RMS of the largest index of a part, and of any index of the next
_SPREAD_RATIO = 6.0  # between their standard deviations: a value that merely happens to lie near zero varies as much
_LEAST_VALUES = 4  # at each index
_FEW_VALUES = 32  # with so many, the ratio must be twice as large
_LEAST_ACTIVITY = 0.9  # of the larger part's share of nonzero values
_LONGEST_AXIS = 1 << 16
_SHORT_AXIS = 32  # a last axis that is no longer is a record of fields, in any order
_STEP_RATIO = 4.0  # on other axes, between the neighbours at a border: spectra and images fade gradually
_MOST_RUN_LENGTHS = 3  # a layout is regular, as that of key points is; idle features are scattered
_LEAST_SHARE = 1 / 16  # of the axis, for a part that is at neither end


class Part(NamedTuple):
    axis: int  # from the end
    indices: np.ndarray
    energy: float  # the sum of its squares, over all calls

    def __str__(self) -> str:
        runs = np.split(self.indices, np.flatnonzero(np.diff(self.indices) > 1) + 1)
        spans = [f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs]
        listed = ", ".join(spans[:3]) + (" and so on" if len(spans) > 3 else "")
        return f"{listed} of {'the last axis' if self.axis == -1 else f'axis {self.axis}'}"


def sums_by_index(values: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(values.sum(tuple(each for each in range(-values.ndim, 0) if each != axis)))


class _AxisStatistics:
    def __init__(self, size: int) -> None:
        self.count = 0
        self.sums, self.squares, self.nonzeros, self.improbables = np.zeros((4, size))

    def add(self, values: np.ndarray, axis: int) -> None:
        self.count += values.size // len(self.sums)
        self.sums += sums_by_index(values, axis)
        self.squares += sums_by_index(np.square(values), axis)
        self.nonzeros += sums_by_index(values != 0, axis)
        self.improbables += sums_by_index((values < 0) | (values > 1), axis)

    def bands(self, is_last: bool) -> list[np.ndarray]:
        """The indices of each part, from the largest values to the smallest."""
        sizes = np.sqrt(self.squares / self.count)
        spreads = np.sqrt(np.maximum(sizes**2 - (self.sums / self.count) ** 2, 0))
        bands, rest = [], np.arange(len(sizes))
        while self.improbables[rest].any():  # probabilities are one quantity, however rare a class is
            is_small = sizes[rest] < sizes[rest].max() / (_SIZE_RATIO * (1 + _FEW_VALUES / self.count))
            small, large = rest[is_small], rest[~is_small]
            if not small.size or spreads[small].max() * _SPREAD_RATIO > max(spreads[large].max(), 1e-3 * sizes.max()):
                break
            if self._are_idle(small, large):
                break
            if not (is_last and len(sizes) <= _SHORT_AXIS) and not _is_layout(is_small, sizes[rest]):
                break
            bands.append(large)
            rest = small
        return [*bands, rest]

    def _are_idle(self, small: np.ndarray, large: np.ndarray) -> bool:
        """Whether the small values are always zero, or are units that a ReLU seldom lets through."""
        activity = self.nonzeros[small].max()
        is_rectified = self.nonzeros[large].min() < self.count
        return bool(not activity or (is_rectified and activity < _LEAST_ACTIVITY * self.nonzeros[large].max()))


def _is_layout(is_small: np.ndarray, sizes: np.ndarray) -> bool:
    borders = np.flatnonzero(np.diff(is_small))
    before, after = sizes[borders], sizes[borders + 1]
    is_sharp = (np.maximum(before, after) > _STEP_RATIO * np.minimum(before, after)).all()
    run_lengths = np.diff([-1, *borders, len(sizes) - 1])
    is_regular = len(set(run_lengths)) <= _MOST_RUN_LENGTHS
    is_substantial = is_small[0] or is_small[-1] or is_small.mean() >= _LEAST_SHARE
    return bool(is_sharp and is_regular and is_substantial)


class PartFinder:
    """Accumulates over calls. It follows each axis but the batch's, for as long as its size stays the same."""

    def __init__(self) -> None:
        self._statistics: dict[int, _AxisStatistics] | None = None

    @property
    def axes(self) -> list[int]:
        return list(self._statistics or ())

    def add(self, values: np.ndarray) -> None:
        """Takes finite reals."""
        sizes = {-back: values.shape[-back] for back in range(1, max(values.ndim, 2)) if back <= values.ndim}
        if self._statistics is None:
            self._statistics = {axis: _AxisStatistics(n) for axis, n in sizes.items() if 1 < n <= _LONGEST_AXIS}
        self._statistics = {axis: each for axis, each in self._statistics.items() if len(each.sums) == sizes.get(axis)}
        for axis, statistics in self._statistics.items():
            statistics.add(values, axis)

    def parts(self) -> list[Part]:
        """There are none if the tensor is one quantity."""
        for axis, statistics in (self._statistics or {}).items():
            if statistics.count >= _LEAST_VALUES and len(bands := statistics.bands(axis == -1)) > 1:
                return [Part(axis, band, float(statistics.squares[band].sum())) for band in bands]
        return []
