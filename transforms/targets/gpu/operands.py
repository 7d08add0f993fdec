"""Gives operands the ranks, dtypes and kinds of storage that the accelerator reads rightly.

It holds each tensor as [batch, height, width, channels], and takes axis 0 for the batch at any rank.
A constant of reals is aligned with the last axes instead. At rank 4 the two agree.
"""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, UINT8, UINT16
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.ranks import Merger
from toco_py.transforms.targets import spellings
from toco_py.transforms.targets.gpu.building import StaticBuilder, is_stored, rewrite, shape_of, size_of
from toco_py.transforms.targets.litert.gpu_merges import computed_copy
from toco_py.transforms.targets.litert.gpu_operands import CHANNEL_GROUP, FULL_RANK, fits_float32
from toco_py.transforms.targets.spellings import stored_half

_MOST_STORED_BYTES = 1 << 24
_LARGEST_EXACT_INTEGER = 1 << 24  # in float32, through which an integer scalar passes
_SHORT_INTEGERS = (INT8, UINT8, INT16, UINT16)
_READ_HALVES = (ops.Layer, ops.BatchMatMul, ops.Binary, ops.Concatenation, ops.Gather, ops.Reshaping)


@rewrite(ops.Builtin)
def store_constant_result(g: StaticBuilder, op: Operator) -> Array | None:
    """Each operator needs an operand that is computed. These were left to the runtime to keep the file small."""
    y = op.output
    if not all(x.is_constant for x in op.inputs) or len(op.outputs) > 1 or op.kind.is_stateful:
        return None
    has_scales = any(x.quantization for x in op.inputs) and not isinstance(op.kind, ops.Mover)
    if has_scales or size_of(y) * y.dtype.itemsize > _MOST_STORED_BYTES:
        return None
    with np.errstate(all="ignore"):
        try:
            value = op.kind.evaluate(*(x.data for x in op.inputs))
        except (IndexError, ZeroDivisionError):  # the kernel fails too, but only if it ever runs
            return None
    return None if value is NotImplemented else g.like(y, np.asarray(value))


@rewrite(ops.Builtin)
def widen_half_constant(g: StaticBuilder, op: Operator) -> list[Array] | None:
    """Other operators misread a float16 constant, or refuse it."""
    if isinstance(op.kind, _READ_HALVES) or not any(map(stored_half, op.inputs)):
        return None
    return g.add_all(op.kind, *(spellings.without_half(g, x) for x in op.inputs))


@rewrite(ops.Elementwise, ops.Reduction, ops.AlongLastAxis, ops.Transpose, ops.Concatenation, ops.BatchMatMul)
def merge_axes(g: StaticBuilder, op: Operator) -> list[Array] | None:
    if op.inputs[0].rank <= FULL_RANK >= op.output.rank or not all(map(size_of, op.inputs)):
        return None
    if isinstance(op.kind, ops.Dequantize) and op.inputs[0].is_constant:  # its reader gives it another shape
        return None
    return Merger(g.graph, op, FULL_RANK).results()


@rewrite(ops.Binary, ops.Mover, ops.SelectV2, ops.Reduction)
def compute_short_integers_in_32_bits(g: StaticBuilder, op: Operator) -> list[Array] | None:
    """Constants of these dtypes are read as reals, and results do not wrap around."""
    assert isinstance(op.kind, ops.Builtin)
    x = op.inputs[op.kind.data_input]
    if x.quantization or x.dtype not in _SHORT_INTEGERS or INT32 not in op.kind.dtypes:
        return None
    only_moves = isinstance(op.kind, ops.Reshaping | ops.Cutter | ops.Transpose)
    if only_moves or isinstance(op.kind, ops.RightShift):
        return None
    return spellings.in_dtype(g, op, INT32)


@rewrite(ops.Cast)
def wrap_before_narrowing(g: StaticBuilder, op: Operator) -> Array | None:
    """CAST saturates where the CPU drops the high bits."""
    (x,), dtype = op.inputs, op.output.dtype
    if x.dtype.kind not in "iu" or dtype not in _SHORT_INTEGERS or np.can_cast(x.dtype, dtype) or x.dtype.itemsize > 4:
        return None
    lowest, count = int(np.iinfo(dtype).min), 1 << 8 * dtype.itemsize
    wrapped = g.add(ops.FloorMod(), g.cast(x, INT32), count)
    if lowest:
        wrapped = g.plus(g.add(ops.FloorMod(), g.sub(wrapped, lowest), count), lowest)
    return g.cast(wrapped, dtype)


@rewrite(ops.Binary)
def align_operands(g: StaticBuilder, op: Operator) -> Array | None:
    """Operands get one rank: the result's, or 4 if a constant of reals would be misread at that."""
    if isinstance(op.kind, ops.Prelu) or op.output.rank > FULL_RANK:
        return None
    x, other = sorted(op.inputs, key=is_stored)
    rank = op.output.rank
    if is_stored(other) and size_of(other) == 1:
        return None if other.rank <= x.rank else g.add(op.kind, *(g.with_rank(each, rank) for each in op.inputs))
    if is_stored(other) and (x.dtype == FLOAT32 or x.quantization):
        if not is_stored(x) and size_of(x) < size_of(op.output):
            # It would be fused into the kernel that makes `x`, and computed for so many elements only.
            return g.add(op.kind, *(g.spread(x, shape_of(op.output)) if each is x else each for each in op.inputs))
        varies_by_channel_only = size_of(other) == other.shape[-1]
        is_aligned = rank > 1 if varies_by_channel_only else rank == 3 and (other.rank < 3 or other.shape[0] == 1)
        rank = rank if is_aligned else FULL_RANK
    if all(each.rank == rank for each in op.inputs):
        return None
    return g.add(op.kind, *(g.with_rank(each, rank) for each in op.inputs))


@rewrite(ops.Binary)
def compute_misread_constant(g: StaticBuilder, op: Operator) -> Array | None:
    """Integers are misread as a first operand, or as a large scalar. A scalar flag is refused."""
    assert isinstance(op.kind, ops.Binary)
    x, constant = sorted(op.inputs, key=is_stored)
    if not constant.is_constant or x.is_constant or x.dtype not in (INT32, BOOL):
        return None
    is_scalar = size_of(constant) == 1
    if x.dtype == BOOL:
        if not is_scalar:
            return None
        is_true = g.add(ops.LogicalOr(), x, g.add(ops.LogicalNot(), x))
        computed = is_true if constant.data.any() else g.add(ops.LogicalNot(), is_true)
    elif is_scalar:
        (value,) = constant.ints()
        if fits_float32(value):
            return None
        low = value % _LARGEST_EXACT_INTEGER
        computed = _computed_sum(g, x, g.constant(value - low, INT32), g.constant(low, INT32))
    elif constant is op.inputs[0] and not op.kind.commutes:
        computed = _computed_sum(g, x, constant)
    else:
        return None
    return g.add(op.kind, *(computed if each is constant else each for each in op.inputs))


def _computed_sum(g: StaticBuilder, x: Array, *constants: Array) -> Array:
    """Added to `x * 0`, in the graph itself, as the builder would fold it."""
    total = g.graph.add(ops.Mul(), x, g.constant(0, INT32))
    for constant in constants:
        total = g.graph.add(ops.Add(), total, constant)
    return total


@rewrite(ops.Binary, ops.BatchMatMul, ops.SelectV2, ops.Gather, ops.Layer)
def copy_repeated_operand(g: StaticBuilder, op: Operator) -> Array | None:
    """Only ADD, MUL and CONCATENATION may read one tensor twice."""
    repeated = [at for at, x in enumerate(op.inputs) if not is_stored(x) and x in op.inputs[:at]]
    if not repeated or isinstance(op.kind, ops.Add | ops.Mul):
        return None
    if isinstance(op.kind, ops.NotEqual):  # the test for NaN. Any comparison with one is false on the GPU
        return g.add(ops.LogicalNot(), g.equal(*op.inputs))
    return g.add(op.kind, *(computed_copy(g.graph, x) if at in repeated else x for at, x in enumerate(op.inputs)))


@rewrite(ops.Select, ops.SelectV2)
def align_choices(g: StaticBuilder, op: Operator) -> Array | None:
    """Each choice is a scalar or has the result's shape. The condition may broadcast at the result's rank."""
    condition, *choices = op.inputs
    shape = shape_of(op.output)
    if isinstance(op.kind, ops.Select):
        return spellings.select_by_broadcasting(g, op)
    if len(shape) > FULL_RANK:
        return None
    if len(shape) == 3 and shape[0] > 1 and any(is_stored(x) and size_of(x) > 1 for x in choices):
        shape = (1, *shape)
    aligned = [g.with_rank(condition, len(shape))]
    aligned += [g.reshape(x, []) if is_stored(x) and size_of(x) == 1 else g.spread(x, shape) for x in choices]
    if all(x.shape != shape for x in aligned):
        aligned[0] = g.spread(condition, shape)
    return None if aligned == op.inputs else g.where(*aligned)


@rewrite(ops.Softmax, ops.Cumsum, ops.ArgMax)
def move_axis_out_of_the_way(g: StaticBuilder, op: Operator) -> Array | None:
    """A vector lies along the batch, CUMSUM counts its axis as if at rank 4, and ARG_MAX sees padded channels."""
    x = op.inputs[0]
    if isinstance(op.kind, ops.Softmax):
        return g.add(op.kind, g.with_rank(x, 2)) if x.rank == 1 else None
    if not op.inputs[1].is_constant:
        return None
    axis = op.inputs[1].ints()[0] % x.rank
    if isinstance(op.kind, ops.Cumsum):
        is_right = x.rank == FULL_RANK and op.inputs[1].ints() == [axis]
    else:
        is_padded = 0 < axis == x.rank - 1 and shape_of(x)[axis] % CHANNEL_GROUP != 0
        is_right = x.rank <= FULL_RANK and not is_padded and op.inputs[1].dtype == INT32
    return None if is_right else g.add(op.kind, g.around(x, axis), 2)


@rewrite(ops.Bitcast)
def keep_on_the_cpu(g: StaticBuilder, op: Operator) -> Array | None:
    """The accelerator takes it, and gets it wrong. It leaves what has more than 4 axes."""
    (x,) = op.inputs
    return g.add(op.kind, g.with_rank(x, FULL_RANK + 1)) if x.rank <= FULL_RANK else None


@transformation(ops.ReadVariable, ops.AssignVariable)
def keep_scalar_variable_as_vector(graph: Graph, op_index: int) -> bool:
    """Reading a scalar gives a dynamic tensor, with which no model loads."""
    op, g = graph[op_index], StaticBuilder(graph)
    if isinstance(op.kind, ops.ReadVariable):
        if op.kind.shape != ():
            return False
        vector = graph.add(op.kind.but(shape=(1,)), *op.inputs)
        vector.quantization = op.output.quantization
        return graph.replace(op_index, g.reshape(vector, []))
    handle, value = op.inputs
    if value.known_shape != ():
        return False
    graph.set_inputs(op, [handle, g.reshape(value, [1])])
    return True


RULES = [
    keep_scalar_variable_as_vector,
    widen_half_constant,
    store_constant_result,
    compute_short_integers_in_32_bits,
    merge_axes,
    align_choices,
    align_operands,
    compute_misread_constant,
    copy_repeated_operand,
    move_axis_out_of_the_way,
    keep_on_the_cpu,
]
