"""Named sample arrays, and the measure of error."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.source import SAMPLE_COUNT

Array = NDArray[Any]
Arrays = dict[str, Array]


def samples_of(stacked: Arrays) -> list[Arrays]:
    return [{name: values[index] for name, values in stacked.items()} for index in range(SAMPLE_COUNT)]


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference as a share of the largest expected value; infinite for a wrong shape or a NaN."""
    if actual.shape != expected.shape:
        return np.inf
    error = float(np.abs(actual - expected).max() / np.abs(expected).max())
    return np.inf if np.isnan(error) else error
