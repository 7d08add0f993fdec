"""How far a tensor is from what it should be, and how far it may be."""

import math
from typing import NamedTuple

import numpy as np

from toco_py.model import Model
from toco_py.runtimes.parts import Part, PartFinder, sums_by_index
from toco_py.schema.dtypes import FLOAT16, PACKED_BITS

_SMALLEST_SCALE = 1e-3  # what should be zero is held to the tolerance times this


class Tolerance(NamedTuple):
    most: float
    is_overall: bool = False  # the RMS error over the RMS value, instead of the worst element's error

    def __str__(self) -> str:
        return f"{self.most:g} {'relative RMS error' if self.is_overall else 'relative error of any element'}"


def default_tolerance(model: Model) -> Tolerance:
    """Follows from the coarsest numbers in the model."""
    arrays = [x for graph in model.graphs for op in graph for x in (*op.inputs, *op.outputs)]
    if any(x.dtype in PACKED_BITS for x in arrays):
        return Tolerance(0.3, is_overall=True)
    if any(x.quantization and x.dtype.kind != "f" for x in arrays):
        return Tolerance(0.1, is_overall=True)
    return Tolerance(0.01, is_overall=True) if any(x.dtype == FLOAT16 for x in arrays) else Tolerance(1e-3)


class PartError(NamedTuple):
    part: Part | None  # None is the whole tensor
    squares: np.ndarray  # the squared relative RMS error in each call; their mean is that of all calls

    @property
    def error(self) -> float:
        return math.sqrt(self.squares.mean())


class Difference:
    """Accumulates over calls. The error of integers, booleans and strings is the share of them that is wrong.

    The relative RMS error is that of the worst part, where the tensor has parts of different magnitudes.
    """

    def __init__(self, tolerance: Tolerance, has_parts: bool = True) -> None:
        self._tolerance = tolerance
        self.largest = 0.0
        self._problem = ""
        self._worst_element = self._squared_value = 0.0
        self._exact = self._unequal = 0
        self._finder = PartFinder() if has_parts and tolerance.is_overall else None
        self._squared_errors: list[float] = []  # of each call
        self._squared_errors_by_index: list[dict[int, np.ndarray]] = []  # of each call, along each axis

    def add(self, got: np.ndarray, want: np.ndarray) -> None:
        if got.shape != want.shape:
            self._problem = self._problem or f"shape {list(got.shape)}, expected {list(want.shape)}"
        elif want.dtype.kind not in "fc":
            self._exact += want.size
            self._unequal += int(np.sum(got != want))
        elif want.size:
            self._add_reals(*(x.astype(np.result_type(x.dtype, np.float64)) for x in (got, want)))

    def _add_reals(self, got: np.ndarray, want: np.ndarray) -> None:
        finite = np.isfinite(got) & np.isfinite(want)
        if not finite.all():
            odd = ~finite & (got != want) & ~(np.isnan(got) & np.isnan(want))
            if odd.any():
                self._problem = self._problem or f"{got[odd][0]:g} where {want[odd][0]:g} is expected"
            got, want = np.where(finite, got, 0), np.where(finite, want, 0)
        errors, sizes, count = np.abs(got - want), np.abs(want), int(np.count_nonzero(finite))
        squared = float(np.vdot(sizes, sizes))
        self.largest = max(self.largest, float(errors.max()))
        self._squared_errors.append(float(np.vdot(errors, errors)))
        self._squared_value += max(squared, count * 1e-12)
        if not self._tolerance.is_overall:
            scale = max(math.sqrt(squared / max(count, 1)), _SMALLEST_SCALE)
            self._worst_element = max(self._worst_element, float((errors / (sizes + scale)).max()))
        if self._finder:
            self._finder.add(sizes if want.dtype.kind == "c" else want)
            squares = np.square(errors)
            self._squared_errors_by_index.append({axis: sums_by_index(squares, axis) for axis in self._finder.axes})

    def by_part(self) -> list[PartError]:
        """Of reals that were compared without a problem."""
        calls = len(self._squared_errors)
        if self._problem or not calls:
            return []
        found = []
        parts = self._finder.parts() if self._finder else []
        for part in parts:
            squares = np.array([each[part.axis][part.indices].sum() for each in self._squared_errors_by_index])
            found.append(PartError(part, squares * calls / part.energy))
        return found or [PartError(None, np.array(self._squared_errors) * calls / (self._squared_value or 1))]

    @property
    def error(self) -> float:
        if self._problem:
            return math.inf
        if self._exact:
            return self._unequal / self._exact
        if self._tolerance.is_overall:
            return max((each.error for each in self.by_part()), default=0.0)
        return self._worst_element

    @property
    def passed(self) -> bool:
        must_be_equal = self._exact and not self._tolerance.is_overall
        return not self._problem and self.error <= (0 if must_be_equal else self._tolerance.most)

    def __str__(self) -> str:
        if self._problem:
            return self._problem
        if self._exact:
            return f"{self._unequal} of {self._exact} elements differ"
        worst = max(self.by_part(), key=lambda each: each.error, default=None)
        where = f" in {worst.part}" if worst and worst.part else ""
        return f"error {self.error:.2g}{where}, largest difference {self.largest:.2g}"
