"""Brings a model into the float form that quantization starts from."""

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Model, Operator, costs
from toco_py.model.quantized import real_values, stored_values
from toco_py.schema.dtypes import FLOAT32, INT16, UINT8
from toco_py.transforms import driver
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.folding import known_value, resolve_constant
from toco_py.transforms.quantize import compositions
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import Grid, step_count

_MOST_FOLDED_BYTES = 1 << 24


def prepare(model: Model, goal: Goal, log: driver.Log | None) -> None:
    rules = [widen_weights, resolve_constant]
    if model.quantized_layers is None:
        rules.append(widen_hybrid_weights)
    if goal.dtype != FLOAT32:
        rules += [fold_test_of_constants, recover_trained_range, spell_out_for_integers, use_leaky_relu]
    if goal.dtype == INT16 and not goal.may_promote:
        rules += compositions.FOR_16_BITS
    if goal.is_strict and goal.dtype != UINT8:
        rules.append(compositions.multiply_by_inverse_roots)
    for graph in model.graphs:
        driver.run(graph, rules, log)
        graph.sort()


def _widened(graph: Graph, x: Array) -> Array:
    return graph.constant(real_values(x, x.data), FLOAT32, x.name)


@transformation(ops.Dequantize)
def widen_weights(graph: Graph, op_index: int) -> bool:
    (x,) = graph[op_index].inputs
    match x.producer:
        case Operator(ops.Quantize(), [source]) if source.is_constant and source.dtype == FLOAT32:  # trained weights
            return graph.replace(op_index, graph.constant(real_values(x, stored_values(x, source.data))))
    return x.is_constant and not x.file_fields and graph.replace(op_index, _widened(graph, x))


@transformation(ops.Layer)
def widen_hybrid_weights(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    filters = op.inputs[1]
    if op.output.dtype != FLOAT32 or not filters.is_constant or not filters.quantization or filters.dtype.kind in "fu":
        return False
    graph.set_inputs(op, [op.inputs[0], _widened(graph, filters), *op.inputs[2:]])
    return True


@transformation(ops.Dequantize)
def recover_trained_range(graph: Graph, op_index: int) -> bool:
    """Other converters write a trained range as QUANTIZE followed by DEQUANTIZE."""
    (x,) = graph[op_index].inputs
    first, quantization = x.producer, x.quantization
    if not first or not isinstance(first.kind, ops.Quantize) or first.inputs[0].dtype != FLOAT32:
        return False
    if not quantization or quantization.scale.size > 1:
        return False
    low, high = Grid.of(x).bounds
    kind = ops.FakeQuant(min=low, max=high, num_bits=step_count(x.dtype).bit_length())
    return graph.replace(op_index, graph.add(kind, first.inputs[0]))


@transformation(ops.Comparison, ops.ArgExtremum)
def fold_test_of_constants(graph: Graph, op_index: int) -> bool:
    """One that was left to keep the file small has no activation to take a scale from, and rounding would change it."""
    op = graph[op_index]
    if not all(x.is_constant and not x.quantization for x in op.inputs):
        return False
    value = known_value(op.output) if costs.array_bytes(op.output) <= _MOST_FOLDED_BYTES else None
    return value is not None and graph.replace(op_index, graph.constant(value))


@transformation(ops.Prelu)
def use_leaky_relu(graph: Graph, op_index: int) -> bool:
    """Needs one slope for all channels. Integer PRELU has no 16-bit kernel, and XNNPACK leaves it.

    A slope above 1, which the GPU accelerator gets wrong, is one below 1 for the negated operand.
    """
    op, g = graph[op_index], Builder(graph)
    x, slopes = op.inputs
    slope = slopes.scalar()
    if slope is None or x.dtype != FLOAT32 or x.known_shape != op.output.known_shape:
        return False
    has_trained_range = any(isinstance(user.kind, ops.FakeQuant) for user in op.output.users)
    if slope <= 1 or has_trained_range:
        return graph.replace(op_index, g.add(ops.LeakyRelu(alpha=slope), x))
    return graph.replace(op_index, g.mul(g.add(ops.LeakyRelu(alpha=1 / slope), g.mul(x, -1)), -slope))


@transformation(ops.Square, ops.Neg, ops.Div, ops.AddN)
def spell_out_for_integers(graph: Graph, op_index: int) -> bool:
    """These have no integer kernels, but products and sums do."""
    op, g = graph[op_index], Builder(graph)
    x, *others = op.inputs
    if x.dtype != FLOAT32:
        return False
    match op.kind:
        case ops.Square():
            x = g.mul(x, x)
        case ops.Neg():
            x = g.mul(x, -1)
        case ops.AddN():
            for term in others:
                x = g.plus(x, term)
        case ops.Div(fused_activation_function=activation) if others[0].is_constant and others[0].data.all():
            x = g.add(ops.Mul(fused_activation_function=activation), x, np.asarray(1 / others[0].data))
        case _:
            return False
    return graph.replace(op_index, x)
