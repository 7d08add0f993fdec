"""Lets large 16-bit layers be measured on LiteRT's fast kernels, which take only biases of 32 bits.

The sums are the same as in the slow kernels, unless they overflow. The file keeps its biases of 64 bits, which cannot.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from toco_py import ops
from toco_py.model import Graph, Operator, costs
from toco_py.schema.dtypes import INT16, INT32, INT64

_LEAST_MULTIPLY_ADDS = 1_000_000
_LARGEST_SUM = 2**28  # in steps, of a result within its range: one far beyond it must not overflow either


@contextmanager
def narrow_biases(graph: Graph) -> Iterator[None]:
    wide = {op.inputs[2]: op.inputs[2].base for op in graph if _gains_from_32_bits(op)}
    for bias, values in wide.items():
        bias.dtype, bias.base = INT32, values.astype(INT32)
    try:
        yield
    finally:
        for bias, values in wide.items():
            bias.dtype, bias.base = INT64, values


def _gains_from_32_bits(op: Operator) -> bool:
    if not isinstance(op.kind, ops.Conv2D | ops.FullyConnected) or costs.multiply_adds(op) < _LEAST_MULTIPLY_ADDS:
        return False
    bias, result = op.inputs[-1], op.output
    if bias.dtype != INT64 or not bias.is_constant or not bias.quantization or not result.quantization:
        return False
    largest_sums = np.iinfo(INT16).max * result.quantization.scale / bias.quantization.scale
    return bool((largest_sums + np.abs(bias.data) < _LARGEST_SUM).all())
