"""Truncating division, and bitwise ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from toco_py.model import Array
from toco_py.transforms.compose import bits
from toco_py.transforms.compose.arithmetic import truncate_div, truncate_mod
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_COMPOSITIONS: dict[str, Callable[..., Array]] = {
    "TruncateDiv": truncate_div,
    "TruncateMod": truncate_mod,
    "Mod": truncate_mod,
    "Invert": bits.invert,
    "BitwiseAnd": partial(bits.and_or, is_or=False),
    "BitwiseOr": partial(bits.and_or, is_or=True),
    "LeftShift": partial(bits.shift, is_left=True),
    "RightShift": partial(bits.shift, is_left=False),
    "PopulationCount": bits.population_count,
}


@lowers(*_COMPOSITIONS)
def composed(g: Lowering, *inputs: Array) -> Array:
    return _COMPOSITIONS[g.op](g, *inputs)
