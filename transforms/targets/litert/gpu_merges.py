"""Keeps apart the operators that LiteRT's GPU accelerator would merge into something else."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator
from toco_py.model.quantized import real_values
from toco_py.schema.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8
from toco_py.transforms.driver import transformation
from toco_py.transforms.legalize.boundaries import copy_of
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK, GPU_DTYPES, LARGEST_HALF

_LAYER_NORM_BACKWARDS = (ops.Rsqrt, ops.Add, ops.Mean, ops.Square | ops.Mul | ops.Pow, ops.Sub, ops.Mean)


def computed_copy(graph: Graph, x: Array) -> Array:
    """The same values from an operator that the accelerator does not see through."""
    if x.quantization:
        copy = graph.add(ops.Quantize(to=x.dtype), x)
        copy.quantization = x.quantization
        return copy
    if x.dtype == FLOAT32:  # a product with 1 would clamp infinities on a CPU
        return graph.add(ops.LeakyRelu(alpha=1.0), x)
    if x.dtype in (INT8, UINT8):
        return graph.add(ops.Cast(to=x.dtype), graph.add(ops.Cast(to=INT32), x))
    mirror = ops.LogicalNot() if x.dtype == BOOL else ops.Neg()
    return graph.add(mirror, graph.add(mirror, x))


def _read_copy(graph: Graph, op: Operator, position: int) -> bool:
    """Makes the operator read a copy of one operand, if the accelerator can hold that."""
    x, operands = op.inputs[position], list(op.inputs)
    if x.dtype not in GPU_DTYPES or len(x.known_shape or ()) > FULL_RANK:
        return False
    operands[position] = computed_copy(graph, x)
    graph.set_inputs(op, operands)
    return True


@transformation(ops.Pad)
def keep_border_apart(graph: Graph, op_index: int) -> bool:
    """A PAD is merged into its reader, whatever its value: a pool skips the border, and a layer or a sum sees zeros."""
    pad = graph[op_index]
    if not pad.output.has_one_use or not all(x.is_constant for x in pad.inputs[1:]):
        return False
    ((reader, position),) = pad.output.uses
    if isinstance(reader.kind, ops.Add):
        is_misread = not pad.inputs[1].data[:-1].any() and border_value(pad) != 0
    elif isinstance(reader.kind, ops.Layer):
        is_misread = _pads_only_pixels(pad) and border_value(pad) != 0
    else:
        is_misread = isinstance(reader.kind, ops.Pool) and _pads_only_pixels(pad) and not is_skipped_by_pool(pad)
    return is_misread and _read_copy(graph, reader, position)


def border_value(pad: Operator) -> float:
    """As a real number. Needs constant operands."""
    if not isinstance(pad.kind, ops.PadV2):
        return 0
    value = pad.inputs[2]
    return float(real_values(value, value.data).item())


def is_skipped_by_pool(pad: Operator) -> bool:
    """Whether it is merged into a max pool, and rightly. Needs constant operands."""
    is_pooled = pad.output.has_one_use and isinstance(pad.output.users[0].kind, ops.MaxPool)
    return is_pooled and _pads_only_pixels(pad) and border_value(pad) <= _lower_bound(pad.inputs[0])


def _pads_only_pixels(pad: Operator) -> bool:
    amounts = pad.inputs[1].data
    return len(amounts) > 2 and not amounts[[0, -1]].any()


def _lower_bound(x: Array) -> float:
    """Of the values that a model can be expected to hold."""
    if x.quantization:
        return float(real_values(x, np.array(np.iinfo(x.dtype).min)))
    match x.producer:
        case Operator(ops.Clamp(bounds=bounds)):
            return bounds[0]
        case Operator(ops.Activated(fused_activation_function=activation)) if activation:
            return ops.ACTIVATION_RANGES[activation][0]
    return -LARGEST_HALF


@transformation(ops.Splitter, ops.Unpack)
def keep_join_of_split(graph: Graph, op_index: int) -> bool:
    """A join of the parts of one split is removed with it, in whatever order they come."""
    split = graph[op_index]
    for join in dict.fromkeys(user for part in split.outputs for user in part.users):
        if isinstance(join.kind, ops.Concatenation | ops.Pack) and all(x.producer is split for x in join.inputs):
            return _read_copy(graph, join, 0)
    return False


@transformation(ops.Conv2D, ops.FullyConnected)
def keep_spreading_apart(graph: Graph, op_index: int) -> bool:
    """A scale or shift is merged into the layer before it, even if it spreads one channel over several."""
    y = graph[op_index].output
    if y.shape[-1:] != (1,) or not y.has_one_use:
        return False
    ((reader, position),) = y.uses
    return _scales_or_shifts(reader) and reader.output.shape[-1] != 1 and _read_copy(graph, reader, position)


@transformation(ops.ReduceMin)
def keep_minimum_of_sum_apart(graph: Graph, op_index: int) -> bool:
    """The sum of two computed tensors is merged into the reduction, which then misses some terms."""
    op = graph[op_index]
    x = op.inputs[0]
    total = x.producer
    if not total or not isinstance(total.kind, ops.Add) or any(term.is_constant for term in total.inputs):
        return False
    return all(user in (op, graph.sink) for user in x.users) and _read_copy(graph, op, 0)


@transformation(ops.BatchMatMul)
def copy_repeated_factor(graph: Graph, op_index: int) -> bool:
    """The product of a tensor with itself aborts the process."""
    op = graph[op_index]
    a, b = op.inputs
    return a is b and not a.is_constant and _read_copy(graph, op, 1)


@transformation(ops.Mul)
def keep_norm_with_outputs_apart(graph: Graph, op_index: int) -> bool:
    """The steps of a layer norm are merged, even if the result of one is an output. It is then never written."""
    op = graph[op_index]
    for position, x in enumerate(op.inputs):
        steps = _steps_of_layer_norm(x)
        if any(graph.sink in y.users for y in steps):
            return _read_copy(graph, op, position)
    return False


def _steps_of_layer_norm(x: Array) -> list[Array]:
    """The results from the inverse deviation `x` back to the mean, if that is how it is computed."""
    steps = []
    for kinds in _LAYER_NORM_BACKWARDS:
        op = x.producer
        if op is None or not isinstance(op.kind, kinds):
            return []
        steps.append(x)
        x = next((y for y in reversed(op.inputs) if not y.is_constant), x)
    return steps


def keep_outputs_apart(graph: Graph) -> bool:
    """An output is never written if the operators on both sides of it are merged. Says whether it changed the graph."""
    has_changed = False
    for y in dict.fromkeys(graph.outputs):
        uses = [(user, position) for user, position in y.uses if user is not graph.sink]
        if y.producer and len({user for user, _ in uses}) == 1 and _may_be_merged(y.producer, uses[0][0]):
            graph.anchor = y.producer
            has_changed |= _read_copy(graph, *uses[0])
    graph.anchor = None
    return has_changed


def copy_inputs_that_are_outputs(graph: Graph) -> bool:
    """`CompiledModel` would give such a tensor the output's empty buffer. Says whether it changed the graph."""
    copies = {x: copy_of(graph, x) for x in graph.inputs if x in graph.outputs}
    graph.outputs = [copies.get(y, y) for y in graph.outputs]
    return bool(copies)


def _may_be_merged(first: Operator, second: Operator) -> bool:
    if isinstance(first.kind, ops.Pad):
        return isinstance(second.kind, ops.Layer | ops.Pool | ops.Add)
    if _has_weights(first):
        return _scales_or_shifts(second)
    return _scales_or_shifts(first) and _has_weights(second)


def _has_weights(op: Operator) -> bool:
    return isinstance(op.kind, ops.Layer) or (isinstance(op.kind, ops.BatchMatMul) and op.inputs[1].is_constant)


def _scales_or_shifts(op: Operator) -> bool:
    """By one number for each channel, or for all, as `x + x` does."""
    if not isinstance(op.kind, ops.Add | ops.Mul):
        return False
    is_doubling = isinstance(op.kind, ops.Add) and op.inputs[0] is op.inputs[1]
    return is_doubling or any(x.is_constant and x.size in (1, *x.shape[-1:]) for x in op.inputs)


RULES = [
    keep_border_apart,
    keep_join_of_split,
    keep_spreading_apart,
    keep_minimum_of_sum_apart,
    copy_repeated_factor,
    keep_norm_with_outputs_apart,
]
