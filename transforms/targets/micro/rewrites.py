"""Says what Micro has no kernel for with operators that it has."""

import math
from functools import reduce
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, Sym, costs, dims
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, LARGEST_INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize import integer_quirks, ranks
from toco_py.transforms.match import made_by
from toco_py.transforms.simplify import internal
from toco_py.transforms.targets import spellings
from toco_py.transforms.targets.firmware_forms import ScaledBuilder, gelu_cubic
from toco_py.transforms.targets.micro import integer_forms, kernels
from toco_py.transforms.targets.micro.kernels import MOST_JOINED, builtin, takes, takes_data, type_name
from toco_py.transforms.targets.spellings import is_modelled, is_static

_MOST_DENSE_AXES = 4
_MOST_STORED_BYTES = 1 << 20
_EXACT_IN_FLOAT32 = 1 << 24  # as are all smaller whole numbers


@transformation(ops.Builtin)
def widen_weights(graph: Graph, op_index: int) -> bool:
    """Float16 and integer weights of float layers. Widening them as the model runs would take the arena."""
    op = graph[op_index]
    if isinstance(op.kind, ops.Dequantize):
        wide = spellings.widened(Builder(graph), op.inputs[0])
        return wide is not None and graph.replace(op_index, wide)
    widened = {x: wide for x in kernels.packed_weights(op) if (wide := spellings.widened(Builder(graph), x))}
    if widened:
        graph.set_inputs(op, [widened.get(x, x) for x in op.inputs])
    return bool(widened)


@transformation(ops.BroadcastTo, ops.Fill, ops.Tile)
def store_repeated_constant(graph: Graph, op_index: int) -> bool:
    """Flash is less scarce than the arena."""
    op = graph[op_index]
    is_known = is_modelled(op) and all(x.is_constant for x in op.inputs)
    if not is_known or costs.array_bytes(op.output) > _MOST_STORED_BYTES:
        return False
    whole = graph.constant(op.kind.evaluate(*(x.data for x in op.inputs)).copy())
    whole.quantization = op.output.quantization
    return graph.replace(op_index, whole)


@transformation(ops.Builtin)
def compute_in_float(graph: Graph, op_index: int) -> bool:
    """For a quantized operator of which Micro has only the float kernel, or a float spelling."""
    op = graph[op_index]
    if not is_modelled(op) or takes_data(op) or isinstance(op.kind, ops.Converting | ops.Layer | ops.OnResource):
        return False
    if type_name(op.inputs[builtin(op).data_input]) not in ("quantized_int8", "quantized_int16"):
        return False
    if not takes(op.kind.code, "float32") and not isinstance(op.kind, _SPELT_IN_FLOAT):
        return False
    return graph.replace(op_index, *spellings.in_float(Builder(graph), op))


@transformation(ops.Builtin)
def use_wider_kernel(graph: Graph, op_index: int) -> bool:
    """Only in a dtype that gives the same values."""
    op, g = graph[op_index], Builder(graph)
    if not is_modelled(op) or takes_data(op) or isinstance(op.kind, ops.Converting):
        return False
    x = op.inputs[builtin(op).data_input]
    is_small_constant = x.is_constant and x.dtype == INT32 and (abs(x.data) < _EXACT_IN_FLOAT32).all()
    is_small = x.dtype in (BOOL, INT8, INT16) or is_small_constant
    only_chooses = builtin(op).scaling is ops.Scaling.SAME and not isinstance(op.kind, ops.Pool | ops.Resize)
    is_exact = only_chooses or isinstance(op.kind, ops.ArgExtremum)
    choices = [INT32, FLOAT32] if is_exact and (x.dtype != INT32 or isinstance(op.kind, ops.Gather)) else [INT32]
    wider = next((each for each in choices if takes(op.kind.code, each.name)), None)
    if x.quantization or not is_small or wider is None:
        return False
    return graph.replace(op_index, *spellings.in_dtype(g, op, wider))


@transformation(ops.Builtin)
def narrow_constant_indices(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    position = kernels.wide_index(op)
    if position is None or not op.inputs[position].is_constant:
        return False
    narrow = graph.constant(op.inputs[position].data.astype(INT32))
    graph.set_inputs(op, [narrow if at == position else x for at, x in enumerate(op.inputs)])
    return True


@transformation(ops.Cast)
def cast_from_narrow_index(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    match op.inputs[0].producer:
        case Operator(ops.ArgExtremum() as kind, operands) if kind.output_type == INT64:
            return graph.replace(op_index, g.cast(g.add(kind.but(output_type=INT32), *operands), op.output.dtype))
    return False


@transformation(ops.Builtin)
def merge_axes(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if not is_modelled(op) or kernels.rank(op) <= kernels.most_axes(op):
        return False
    results = ranks.Merger(graph, op, kernels.most_axes(op)).results()
    return results is not None and graph.replace(op_index, *results)


@transformation(ops.FullyConnected)
def flatten_in_dense_layer(graph: Graph, op_index: int) -> bool:
    """The kernel reads any shape as rows, so a reshape in front of it is only bookkeeping. Needs a result of rank 2."""
    op = graph[op_index]
    reshape = op.inputs[0].producer
    if not reshape or not isinstance(reshape.kind, ops.Reshape) or not is_static(op) or op.output.rank != 2:
        return False
    x = reshape.inputs[0]
    if not x.static_shape or x.rank > _MOST_DENSE_AXES or not reshape.output.has_one_use:
        return False
    kind = op.kind.but(keep_num_dims=False)
    return graph.replace(op_index, ScaledBuilder(graph, op.output).add(kind, x, *op.inputs[1:]))


@transformation(ops.Concatenation)
def join_fewer_at_once(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if len(op.inputs) <= MOST_JOINED:
        return False
    g = ScaledBuilder(graph, op.output)
    groups = [op.inputs[start : start + MOST_JOINED] for start in range(0, len(op.inputs), MOST_JOINED)]
    return graph.replace(op_index, g.add(op.kind, *(g.add(op.kind, *xs) if xs[1:] else xs[0] for xs in groups)))


@transformation(ops.Tile, ops.Select, ops.StridedSlice, ops.ExpandDims, ops.Pack, ops.Reverse)
def move_another_way(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if not is_static(op):
        return False
    g, shape = ScaledBuilder(graph, op.output), costs.smallest_shape(op.output)
    match op:
        case Operator(ops.Tile(), [x, _]) if 0 not in shape:
            for axis, size in enumerate(shape):
                sizes = costs.smallest_shape(x)
                if size != sizes[axis]:
                    outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis:])
                    repeated = g.broadcast_to(g.reshape(x, [outer, 1, inner]), [outer, size // sizes[axis], inner])
                    x = g.reshape(repeated, [*shape[: axis + 1], *sizes[axis + 1 :]])
            return graph.replace(op_index, x)
        case Operator(ops.Select()):
            return graph.replace(op_index, spellings.select_by_broadcasting(g, op))
        case Operator(ops.Reverse(), [x, axes]) if axes.is_constant and _can_slice(x):  # older releases lack it
            return graph.replace(op_index, spellings.reversed_by_slice(g, x, ops.reduced_axes(axes, x.rank)))
        case Operator(ops.ExpandDims(), [x, _]) | Operator(ops.Pack(), [x]):
            return graph.replace(op_index, g.add(ops.Reshape(), x, shape))
        case Operator(ops.StridedSlice() as kind, [x, *bounds]) if all(each.is_constant for each in bounds):
            if not (kind.ellipsis_mask or kind.new_axis_mask or bounds[0].size != x.rank):
                return False
            subscripts = kind.subscripts(x.rank, *(each.ints() for each in bounds))
            items: list[Any] = [item for item in subscripts if item is not None]
            spans = [
                range(size)[slice(item, item + 1 or None) if isinstance(item, int) else slice(*item)]
                for item, size in zip(items, costs.smallest_shape(x), strict=True)
            ]
            to_start = sum((span.stop < 0) << axis for axis, span in enumerate(spans))
            columns = zip(*((span.start, span.stop, span.step) for span in spans), strict=True)
            y = g.add(ops.StridedSlice(end_mask=to_start), x, *columns) if spans else x
            return graph.replace(op_index, g.reshape(y, shape))
    return False


def _can_slice(x: Array) -> bool:
    return takes("STRIDED_SLICE", type_name(x)) and 0 < x.rank <= kernels.MOST_STRIDED_AXES


@transformation(ops.StridedSlice)
def slice_at_computed_index(graph: Graph, op_index: int) -> bool:
    """Only SLICE reads its bounds as it runs. Needs a slice in which nothing but single indices is computed."""
    op = graph[op_index]
    kind, (x, *bounds) = op.kind, op.inputs
    assert isinstance(kind, ops.StridedSlice)
    if not is_static(op) or all(each.is_constant for each in bounds):
        return False
    g, plain = ScaledBuilder(graph, op.output), Builder(graph)
    begin, end, strides = (each.values() for each in bounds)
    items = [item for item in kind.subscripts(x.rank, begin, end, strides) if item is not None]
    spans = [item for item in items if isinstance(item, ops.Span)]
    if dims.static([bound or 0 for span in spans for bound in span]) is None:
        return False
    packed = made_by(bounds[0], ops.Pack)
    indices = dict(zip(begin, packed.inputs if packed else plain.elements(bounds[0]), strict=True))
    starts: list[Size] = [0] * x.rank
    sizes = list(costs.smallest_shape(x))
    for axis, item in enumerate(items):
        if isinstance(item, Sym):
            starts[axis], sizes[axis] = _within(plain, plain.array(indices[item]), sizes[axis]), 1
    rows = g.add(ops.Slice(), x, plain.vector(starts), sizes)
    if rows.size == op.output.size and all(span.step == 1 for span in spans):
        return graph.replace(op_index, g.reshape(rows, costs.smallest_shape(op.output)))
    # What is still symbolic is an index into an axis of size 1, or is ignored.
    fixed = [
        [value if isinstance(value, int) else default for value in values]
        for values, default in ((begin, 0), (end, 1), (strides, 1))
    ]
    return graph.replace(op_index, g.add(kind, rows, *fixed))


def _within(g: Builder, index: Array, size: int) -> Array:
    """A negative index counts from the end. One out of range is clamped, as SLICE would read any memory."""
    wrapped = g.plus(index, g.mul(g.cast(g.less(index, 0), INT32), size))
    return g.clip(wrapped, 0, size - 1)


_SPELT_IN_FLOAT = (ops.Clamp, ops.Gelu)


@transformation(ops.Elementwise, ops.AddN, ops.ReduceAny, ops.OneHot)
def spell_out(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    is_cast_to_bool = isinstance(op.kind, ops.Cast) and op.output.dtype == BOOL
    if not is_static(op) or any(x.quantization for x in op.inputs) or (takes_data(op) and not is_cast_to_bool):
        return False
    result = _spelt_out(Builder(graph), op)
    return result is not None and graph.replace(op_index, result)


@transformation(ops.Gelu)
def spell_out_gelu(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    (x,) = op.inputs
    if x.dtype != FLOAT32:
        return False
    if op.kind.options()["approximate"]:
        twice_gate = g.plus(g.add(ops.Tanh(), gelu_cubic(g, x)), 1)
    else:
        twice_gate = g.add(ops.Erfc(), g.mul(x, -math.sqrt(0.5)))
    return graph.replace(op_index, g.mul(g.mul(twice_gate, 0.5), x))


@transformation(ops.FakeQuant)
def spell_out_fake_quant(graph: Graph, op_index: int) -> bool:
    op, g = graph[op_index], Builder(graph)
    kind, (x,) = op.kind, op.inputs
    assert isinstance(kind, ops.FakeQuant)
    return x.dtype == FLOAT32 and graph.replace(op_index, spellings.fake_quant(g, kind, x))


def _spelt_out(g: Builder, op: Operator) -> Array | None:
    dtype = op.output.dtype
    match op:
        case Operator(ops.Cast(), [x]) if dtype == BOOL:
            return g.add(ops.NotEqual(), x, 0)
        case Operator(ops.ReduceAny(keep_dims=keep_dims), [x, axes]):
            return g.add(ops.LogicalNot(), g.add(ops.ReduceAll(keep_dims=keep_dims), g.add(ops.LogicalNot(), x), axes))
        case _ if dtype not in (FLOAT32, INT32):
            return None
        case Operator(ops.Clamp(bounds=(low, high)), [x]):
            return g.minimum(g.maximum(x, low), high)
        case Operator(ops.Sign(), [x]):
            return spellings.sign(g, x)
        case Operator(ops.Neg(), [x]):
            return g.sub(0, x)
        case Operator(ops.Abs(), [x]):
            return g.maximum(x, g.sub(0, x))
        case Operator(ops.AddN(), terms):
            return reduce(g.plus, terms)
        case Operator(ops.SelectV2(), [condition, a, b]):
            ones = g.cast(condition, dtype)
            return g.plus(g.mul(a, ones), g.mul(b, g.sub(1, ones)))
        case Operator(ops.FloorDiv() | ops.FloorMod() as kind, [a, b]):
            quotient = g.div(a, b)  # truncated, so one too high where the remainder's sign is not the divisor's
            rest = g.sub(a, g.mul(quotient, b))
            is_high = g.cast(g.less(g.mul(g.add(ops.Sign(), rest), g.add(ops.Sign(), b)), 0), dtype)
            return g.sub(quotient, is_high) if isinstance(kind, ops.FloorDiv) else g.plus(rest, g.mul(is_high, b))
        case Operator(ops.OneHot()):
            return spellings.one_hot(g, op)
        case Operator(ops.Pow(), [x, exponent]) if x.shape == op.output.shape and (power := exponent.scalar()):
            if power % 1:  # as in TensorFlow, a negative base gives NaN
                return g.add(ops.Exp(), g.mul(g.add(ops.Log(), x), power))
            return spellings.whole_power(g, x, power)
        case Operator(ops.Pow(), [base, x]) if base.is_constant and dtype == FLOAT32 and (base.data > 0).all():
            return g.add(ops.Exp(), g.mul(x, np.asarray(np.log(base.data))))
    return None


def narrow_integers(graph: Graph) -> None:
    """Turns every plain int64 into an int32, at the graph's inputs and outputs too."""
    for x in graph.arrays.values():
        if x.dtype == INT64 and not x.quantization:
            if x.is_constant:
                x.base = np.asarray(np.clip(x.data, -LARGEST_INT32 - 1, LARGEST_INT32), INT32)
            x.dtype = INT32
    for op in graph:
        wide = [field for field in ("to", "output_type", "out_type", "dtype") if getattr(op.kind, field, "") is INT64]
        op.kind = op.kind.but(**dict.fromkeys(wide, INT32)) if wide else op.kind


RULES = [
    *integer_quirks.RULES,
    integer_forms.pool_for_maximum,
    integer_forms.gather_16_bits,
    store_repeated_constant,
    narrow_constant_indices,
    cast_from_narrow_index,
    slice_at_computed_index,
    move_another_way,
    merge_axes,
    join_fewer_at_once,
    spell_out,
    use_wider_kernel,
    internal.spell_out_error_function,
]
