"""Finds the weights that were clustered or pruned, so that they compress well. Rounding to nearest keeps them so."""

import numpy as np

from toco_py.model import Operator, weights
from toco_py.transforms.quantize.kernels import has_stored_weights

_MOST_CLUSTERS = 64
_LEAST_REPEATS = 4  # of each value, on average
_LEAST_SPARSITY = 0.25
_PROBED_CHANNELS, _PROBED_WEIGHTS = 4, 512


def has_compressible_weights(op: Operator) -> bool:
    """A batch norm that was folded in gives each channel values of its own."""
    if not has_stored_weights(op):
        return False
    stored = op.inputs[1].base  # without the factors that are pending
    channels = stored[:: -(-len(stored) // _PROBED_CHANNELS)]
    probes = [np.array(channel.flat[:_PROBED_WEIGHTS]) for channel in channels]
    first_weights = np.array(stored.flat[:_PROBED_WEIGHTS])
    weights.release(stored)
    if all(np.mean(probe == 0) >= _LEAST_SPARSITY for probe in probes):
        return True
    return all(map(_repeats, probes)) or _repeats(first_weights)


def _repeats(values: np.ndarray) -> bool:
    return len(set(values.tolist())) <= min(_MOST_CLUSTERS, values.size / _LEAST_REPEATS)
