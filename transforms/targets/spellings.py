"""Other spellings of builtins, for any target that lacks a kernel or gets it wrong."""

from collections.abc import Collection
from itertools import chain

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator, Sym, costs
from toco_py.model.quantized import real_values
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import FLOAT16, FLOAT32, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.legalize.dtypes import applied_to

_HIGHEST_POWER = 64
_UNMODELLED = (Opaque, ops.Custom, ops.Caller)


def is_static(op: Operator) -> bool:
    shapes = [x.known_shape for x in op.inputs + op.outputs]
    return None not in shapes and Sym not in map(type, chain(*shapes))  # type: ignore[arg-type]


def is_modelled(op: Operator) -> bool:
    """Whether it is a builtin whose meaning is known, with operands, and with static shapes."""
    return not isinstance(op.kind, _UNMODELLED) and bool(op.inputs) and is_static(op)


def in_dtype(g: Builder, op: Operator, dtype: DType) -> list[Array]:
    """The results of an operator without scales, computed in another dtype and cast back."""
    results = applied_to(g, op, lambda x: g.cast(x, dtype))
    return [g.cast(new, old.dtype) for new, old in zip(results, op.outputs, strict=True)]


def in_float(g: Builder, op: Operator) -> list[Array]:
    """The results of a quantized operator, computed between DEQUANTIZE and QUANTIZE."""
    results = applied_to(g, op, lambda x: widened(g, x) or g.graph.add(ops.Dequantize(), x))
    return [
        quantized_like(g, new, old) if old.quantization else new for new, old in zip(results, op.outputs, strict=True)
    ]


def widened(g: Builder, x: Array) -> Array | None:
    """The real values of a dense constant."""
    if not x.is_constant or "sparsity" in (x.file_fields or ()):
        return None
    return g.constant(real_values(x, x.data), FLOAT32)


def stored_half(x: Array) -> Array | None:
    """The float16 constant that `x` is widened from."""
    match x.producer:
        case Operator(ops.Dequantize(), [half]) if half.is_constant and half.dtype == FLOAT16:
            return half
    return None


def without_half(g: Builder, x: Array) -> Array:
    """A float32 constant in the place of one that is widened from float16. Any other array stays."""
    half = stored_half(x)
    return g.constant(half.data, FLOAT32) if half else x


def quantized_like(g: Builder, x: Array, like: Array) -> Array:
    result = g.graph.add(ops.Quantize(to=like.dtype), x)
    result.quantization = like.quantization
    return result


def whole_power(g: Builder, x: Array, exponent: float) -> Array | None:
    """By products. Needs a small whole exponent other than 0, which for integers must be positive."""
    if not 0 < abs(exponent) <= _HIGHEST_POWER or exponent % 1 or (exponent < 0 and x.dtype != FLOAT32):
        return None
    product = g.power(x, int(abs(exponent)))
    return product if exponent > 0 else g.div(1, product)


def sign(g: Builder, x: Array) -> Array:
    return g.sub(g.cast(g.add(ops.Greater(), x, 0), x.dtype), g.cast(g.less(x, 0), x.dtype))


def fake_quant(g: Builder, kind: ops.FakeQuant, x: Array) -> Array:
    low, high, step = ops.nudged_range(kind.min, kind.max, kind.num_bits, kind.narrow_range)
    steps = g.mul(g.sub(g.clip(x, low, high), low), 1 / step)
    return g.plus(g.mul(g.add(ops.Floor(), g.plus(steps, 0.5)), step), low)


def one_hot(g: Builder, op: Operator) -> Array:
    """By comparing with each class. Needs static shapes."""
    assert isinstance(op.kind, ops.OneHot)
    indices, _, on, off = op.inputs
    axis = op.kind.axis % op.output.rank
    classes = np.arange(costs.smallest_shape(op.output)[axis], dtype=indices.dtype)
    return g.where(g.equal(g.expand(indices, axis), classes.reshape(-1, *[1] * (indices.rank - axis))), on, off)


def select_by_broadcasting(g: Builder, op: Operator) -> Array:
    """SELECT aligns its condition with the first axes, and SELECT_V2 with the last. Needs static shapes."""
    condition, a, b = op.inputs
    sizes = [*costs.smallest_shape(condition), *[1] * (op.output.rank - condition.rank)]
    return g.where(g.reshape(condition, sizes), a, b)


def reversed_by_slice(g: Builder, x: Array, axes: Collection[int]) -> Array:
    every_axis, zeros = (1 << x.rank) - 1, [0] * x.rank
    steps = [-1 if axis in axes else 1 for axis in range(x.rank)]
    return g.add(ops.StridedSlice(begin_mask=every_axis, end_mask=every_axis), x, zeros, zeros, steps)
