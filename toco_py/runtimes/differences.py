"""How far a tensor is from what it should be, and how far it may be."""

import math
from typing import NamedTuple

import numpy as np

from toco_py.model import Model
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


class Difference:
    """Accumulates over calls. The error of integers, booleans and strings is the share of them that is wrong."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.largest = 0.0
        self._problem = ""
        self._worst_element = self._squared_error = self._squared_value = 0.0
        self._exact = self._unequal = 0

    def add(self, got: np.ndarray, want: np.ndarray) -> None:
        if got.shape != want.shape:
            self._problem = self._problem or f"shape {list(got.shape)}, expected {list(want.shape)}"
        elif want.dtype.kind not in "fc":
            self._exact += want.size
            self._unequal += int(np.sum(got != want))
        elif want.size:
            self._add_reals(*(x.astype(np.result_type(x.dtype, np.float64)).reshape(-1) for x in (got, want)))

    def _add_reals(self, got: np.ndarray, want: np.ndarray) -> None:
        finite = np.isfinite(got) & np.isfinite(want)
        if not finite.all():
            odd = ~finite & (got != want) & ~(np.isnan(got) & np.isnan(want))
            if odd.any():
                self._problem = self._problem or f"{got[odd][0]:g} where {want[odd][0]:g} is expected"
            got, want = got[finite], want[finite]
        errors, sizes = np.abs(got - want), np.abs(want)
        squared = float(sizes @ sizes)
        scale = max(math.sqrt(squared / max(sizes.size, 1)), _SMALLEST_SCALE)
        self.largest = max(self.largest, float(errors.max(initial=0)))
        self._worst_element = max(self._worst_element, float((errors / (sizes + scale)).max(initial=0)))
        self._squared_error += float(errors @ errors)
        self._squared_value += max(squared, sizes.size * 1e-12)

    @property
    def error(self) -> float:
        if self._problem:
            return math.inf
        if self._exact:
            return self._unequal / self._exact
        if self._tolerance.is_overall:
            return math.sqrt(self._squared_error / (self._squared_value or 1))
        return self._worst_element

    @property
    def passed(self) -> bool:
        must_be_equal = self._exact and not self._tolerance.is_overall
        return not self._problem and self.error <= (0 if must_be_equal else self._tolerance.most)

    def __str__(self) -> str:
        if self._exact and not self._problem:
            return f"{self._unequal} of {self._exact} elements differ"
        return self._problem or f"error {self.error:.2g}, largest difference {self.largest:.2g}"
