"""What is decided about a quantized model before it is built."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from toco_py.model import Array, Operator, costs
from toco_py.transforms.quantize.grids import Grid
from toco_py.transforms.quantize.kernels import Use


class Plan(NamedTuple):
    integer: frozenset[Operator]
    storage: Mapping[Operator, str]  # for the others' weights: float16, dynamic, int4, or int8 to be widened on loading
    grids: Mapping[Array, Grid] = {}  # of activations, where integer operators make or read them
    wanted: Mapping[Use, Grid] = {}  # of operands that must have another's grid
    inputs: Mapping[Array, Grid] = {}  # of the graphs' inputs that are integers
    divisors: Mapping[Array, np.ndarray] = {}  # of the channels of an activation's integer form
    constants: Mapping[Use, np.ndarray] = {}  # what integer operators read in the place of masking constants
    corrects_biases: bool = False  # for the mean error of rounded weights
    plainly_rounded: frozenset[Operator] = frozenset()  # operators whose weights' errors are not made to cancel
    per_tensor: frozenset[Operator] = frozenset()  # layers whose weights must have one scale
    wide: frozenset[Operator] = frozenset()  # integer operators of an 8-bit model whose activations have 16 bits
    widens_by_cast: bool = True  # from 8 bits to 16, where the runtime's QUANTIZE cannot
    bias_offsets: Mapping[Operator, np.ndarray] = {}  # of integer layers
    smoothing: Mapping[Operator, np.ndarray] = {}  # of dynamic-range layers' inputs: divisors, or a rotation

    @property
    def rounds_weights(self) -> bool:
        return bool(self.storage) or any(map(costs.multiply_adds, self.integer))
