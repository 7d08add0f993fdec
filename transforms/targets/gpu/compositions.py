"""Spells out the arithmetic that the accelerator lacks or gets wrong. It runs before quantizing."""

import math
from functools import reduce
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Kind, Operator
from toco_py.schema.dtypes import BOOL, FLOAT32, INT32
from toco_py.transforms.match import is_plain, made_by
from toco_py.transforms.targets import spellings
from toco_py.transforms.targets.gpu.building import StaticBuilder, rewrite, shape_of, size_of
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK

_MOST_OFFERS = 1 << 22  # elements of a tensor that pairs rows with segments
_LONGEST_RUNNING_SUM = 256  # in float16, a longer one stops growing


@rewrite(
    ops.AddN, ops.LogSoftmax, ops.L2Normalization, ops.Softmax, ops.LocalResponseNormalization, ops.L2Pool,
    ops.LeakyRelu, ops.Prelu, ops.FakeQuant, ops.ArgMin,
)  # fmt: skip
def spell_out_float(g: StaticBuilder, op: Operator) -> Array | None:
    if op.inputs[0].dtype != FLOAT32:
        return None
    match op:
        case Operator(ops.AddN(), terms):
            return reduce(g.plus, terms)
        case Operator(ops.LogSoftmax(), [x]):
            shifted = g.sub(x, g.reduce(ops.ReduceMax, x, [-1], keep_dims=True))
            return g.sub(shifted, g.add(ops.Log(), g.reduce(ops.Sum, g.add(ops.Exp(), shifted), [-1], keep_dims=True)))
        case Operator(ops.L2Normalization(least_norm=least), [x]):
            squares = g.reduce(ops.Sum, g.add(ops.Square(), x), [-1], keep_dims=True)
            return g.mul(x, g.add(ops.Rsqrt(), g.maximum(squares, least**2)))
        case Operator(ops.Softmax(beta=beta), [x]) if beta != 1:
            return g.add(ops.Softmax(), g.mul(x, beta))
        case Operator(ops.LocalResponseNormalization() as kind, [x]):
            channels = np.arange(shape_of(x)[-1])
            window = (np.abs(channels[:, None] - channels) <= kind.radius).astype(FLOAT32)
            energy = g.dense(g.mul(g.mul(x, kind.alpha), x), g.constant(window))
            return g.mul(x, g.add(ops.Pow(), g.plus(energy, kind.bias), -kind.beta))
        case Operator(ops.L2Pool() as kind, [x]) if is_plain(op):
            return g.add(ops.Sqrt(), g.add(ops.AveragePool(**kind.options()), g.add(ops.Square(), x)))
        case Operator(ops.LeakyRelu(alpha=slope), [x]) if not 0 <= slope <= 1:
            return g.add(ops.Minimum() if slope > 1 else ops.Maximum(), x, g.mul(x, slope))
        case Operator(ops.Prelu(), [x, slopes]) if not has_slope_for_each_channel(op):
            return g.plus(g.add(ops.Relu(), x), g.mul(g.minimum(x, 0), slopes))
        case Operator(ops.FakeQuant() as kind, [x]):
            return spellings.fake_quant(g, kind, x)
        case Operator(ops.ArgMin(output_type=dtype), [x, axis]):
            return g.add(ops.ArgMax(output_type=dtype), g.add(ops.Neg(), x), axis)
    return None


def has_slope_for_each_channel(op: Operator) -> bool:
    x, slopes = op.inputs
    is_stored = slopes.is_constant or made_by(slopes, ops.Dequantize) is not None
    return is_stored and 2 <= x.rank <= FULL_RANK and slopes.shape[-1:] == x.shape[-1:] == (slopes.size,)


@rewrite(ops.AddN, ops.SquaredDifference, ops.Mean, ops.ArgExtremum)
def spell_out_integer(g: StaticBuilder, op: Operator) -> Array | None:
    if op.inputs[0].dtype != INT32:
        return None
    match op:
        case Operator(ops.AddN(), terms):
            return reduce(g.plus, terms)
        case Operator(ops.SquaredDifference(), [a, b]):
            return g.power(g.sub(a, b), 2)
        case Operator(ops.ArgExtremum() as kind, [x, axis]) if axis.is_constant:
            extremum = ops.ReduceMax if isinstance(kind, ops.ArgMax) else ops.ReduceMin
            is_best = g.equal(x, g.reduce(extremum, x, axis.ints(), keep_dims=True))
            return g.add(ops.ArgMax(output_type=kind.output_type), g.cast(is_best, FLOAT32), axis)
    return None


@rewrite(ops.OneHot)
def compare_with_classes(g: StaticBuilder, op: Operator) -> Array | None:
    return None if op.output.quantization else spellings.one_hot(g, op)


@rewrite(ops.UnsortedSegment, ops.ScatterNd)
def compare_with_segments(g: StaticBuilder, op: Operator) -> Array | None:
    """Each row is offered to every segment. Needs few enough of both."""
    shape, dtype = shape_of(op.output), op.output.dtype
    if dtype not in (FLOAT32, INT32):
        return None
    if isinstance(op.kind, ops.ScatterNd):
        coordinates, x, _ = op.inputs
        ids, count = g.offsets(coordinates, shape), math.prod(shape[: shape_of(coordinates)[-1]])
    else:
        (x, ids, _), count = op.inputs, shape[0]
    rows = size_of(ids)
    if not 0 < count * size_of(x) <= _MOST_OFFERS:
        return None
    limits = np.finfo(FLOAT32) if dtype == FLOAT32 else np.iinfo(INT32)
    reductions: dict[type[Kind], tuple[type[ops.Reduction], Any]] = {
        ops.UnsortedSegmentMax: (ops.ReduceMax, limits.min),
        ops.UnsortedSegmentMin: (ops.ReduceMin, limits.max),
        ops.UnsortedSegmentProd: (ops.ReduceProd, 1),
    }
    reduction, neutral = reductions.get(type(op.kind), (ops.Sum, 0))
    is_member = g.equal(g.reshape(ids, [1, 1, rows, 1]), np.arange(count, dtype=ids.dtype).reshape(1, count, 1, 1))
    return g.reduce(reduction, g.where(is_member, g.reshape(x, [1, 1, rows, size_of(x) // rows]), neutral), [2])


@rewrite(ops.MatrixDiag, ops.MatrixSetDiag)
def select_diagonal(g: StaticBuilder, op: Operator) -> Array | None:
    *matrix, diagonal = op.inputs
    rows, columns = shape_of(op.output)[-2:]
    if diagonal.quantization:
        return None
    line = g.expand(diagonal, -1 if rows <= columns else -2)
    return g.where(g.constant(np.eye(rows, columns, dtype=BOOL)), line, matrix[0] if matrix else 0)


@rewrite(ops.ReverseSequence)
def gather_reversed_sequences(g: StaticBuilder, op: Operator) -> Array:
    kind, (x, lengths) = op.kind, op.inputs
    assert isinstance(kind, ops.ReverseSequence)
    order = [kind.batch_dim, kind.seq_dim, *(at for at in range(x.rank) if at not in (kind.batch_dim, kind.seq_dim))]
    steps = np.arange(shape_of(x)[kind.seq_dim], dtype=INT32)
    mirrored = g.sub(g.expand(g.cast(lengths, INT32), 1), steps + 1)
    positions = g.where(g.less(mirrored, 0), steps, mirrored)
    result = g.add(ops.Gather(axis=1, batch_dims=1), g.transpose(x, order), positions)
    return g.transpose(result, np.argsort(order).tolist())


@rewrite(ops.Pow)
def raise_negative_base(g: StaticBuilder, op: Operator) -> Array | None:
    """POW gives NaN for any negative base, and 0 for `0 ** 0`. Both matter only for whole exponents."""
    base, exponent = op.inputs
    power = exponent.scalar()
    if power is not None and (product := spellings.whole_power(g, base, power)):
        return g.spread(product, shape_of(op.output))
    is_fractional = exponent.is_constant and (exponent.data % 1 != 0).all()
    if base.dtype != FLOAT32 or is_fractional or (base.is_constant and (base.data > 0).all()):
        return None
    parity = g.add(ops.FloorMod(), exponent, 2)
    is_odd = g.equal(parity, 1)
    is_whole = g.add(ops.LogicalOr(), is_odd, g.equal(parity, 0))
    magnitude = g.add(ops.Pow(), g.where(is_whole, g.add(ops.Abs(), base), base), exponent)
    signed = g.where(g.both(is_odd, g.less(base, 0)), g.add(ops.Neg(), magnitude), magnitude)
    return g.where(g.equal(exponent, 0), 1, signed)


@rewrite(ops.Cumsum)
def accumulate_in_doubling_steps(g: StaticBuilder, op: Operator) -> Array | None:
    """CUMSUM takes only floats, ignores its options, and adds term after term."""
    kind, (x, along) = op.kind, op.inputs
    assert isinstance(kind, ops.Cumsum)
    if not along.is_constant or x.dtype not in (FLOAT32, INT32):
        return None
    axis = along.ints()[0] % x.rank
    length = shape_of(x)[axis]
    if x.dtype == FLOAT32 and length <= _LONGEST_RUNNING_SUM and not (kind.exclusive or kind.reverse):
        return None

    def shifted(y: Array, distance: int) -> Array:
        kept = g.slice(y, 2, distance, None) if kind.reverse else g.slice(y, 2, 0, length - distance)
        return g.pad(kept, [(0, 0), (0, 0), (0, distance) if kind.reverse else (distance, 0), (0, 0)])

    total = g.around(x, axis)
    if kind.exclusive:
        total = shifted(total, 1)
    for step in range((length - 1).bit_length()):
        total = g.plus(total, shifted(total, 1 << step))
    return total


@rewrite(ops.Conv3D)
def convolve_frame_by_frame(g: StaticBuilder, op: Operator) -> Array | None:
    """The frames are a batch of images. Each layer of the window adds one 2-D convolution."""
    kind = op.kind
    assert isinstance(kind, ops.Conv3D)
    if isinstance(kind, ops.Conv3DTranspose):
        return None
    x, filters, bias = op.inputs
    if not is_plain(op) or x.dtype != FLOAT32:
        return None
    batch, depth, *image = shape_of(x)
    frames, channels = shape_of(op.output)[1], shape_of(op.output)[-1]
    padding = kind.pads(shape_of(x)[1:-1], shape_of(filters)[:3])[0]
    padded = g.pad(g.reshape(x, [batch, depth, image[0] * image[1], image[2]]), [(0, 0), padding, (0, 0), (0, 0)])
    planar = ops.Conv2D(**{name: value for name, value in kind.options().items() if name in ops.Conv2D.fields})
    zeros = np.zeros(channels, FLOAT32)
    terms = []
    for layer in range(shape_of(filters)[0]):
        weights = g.move_axis(g.take(filters, 0, layer), -1, 0)
        first = layer * kind.dilation_d_factor
        chosen = g.slice(padded, 1, first, first + (frames - 1) * kind.stride_d + 1, kind.stride_d)
        offset = bias if layer == 0 and size_of(bias) else zeros
        terms.append(g.add(planar, g.reshape(chosen, [batch * frames, *image]), weights, offset))
    return reduce(g.plus, terms)


RULES = [
    spell_out_float,
    spell_out_integer,
    compare_with_classes,
    compare_with_segments,
    select_diagonal,
    gather_reversed_sequences,
    accumulate_in_doubling_steps,
    convolve_frame_by_frame,
]
