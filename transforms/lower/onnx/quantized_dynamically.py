"""Products that quantize their input as they run. They become hybrid layers, which do so row by row."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.scope import OnnxOp
from toco_py.model import Array, Graph, Operator, Quantization
from toco_py.schema.dtypes import ABSENT, FLOAT32, INT8, INT16, INT64
from toco_py.schema.onnx_protos import TensorProto
from toco_py.transforms.compose.arithmetic import with_bias
from toco_py.transforms.compose.products import matmul
from toco_py.transforms.lower.onnx.convolution import convolution
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.quantized import LARGEST_WEIGHT, Grid, dequantized
from toco_py.transforms.lower.onnx.recurrent import lstm
from toco_py.transforms.lower.onnx.windows import WINDOW_ATTRIBUTES
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering

_DYNAMIC_PRODUCT = "com.microsoft.DynamicQuantizeMatMul"
_DYNAMIC_CONVOLUTION = "toco_py.DynamicQuantizeConv"  # the same for a convolution, which no domain has
_FUSED = {"MatMulInteger": _DYNAMIC_PRODUCT, "ConvInteger": _DYNAMIC_CONVOLUTION}
_NOTE = "hybrid:    layers with integer weights quantize their inputs row by row, so they round unlike onnxruntime"


def fuse_dynamic_products(graph: Graph) -> None:
    """Before lowering. DynamicQuantizeLinear, an integer product and the scaling of its sums become one node."""
    for quantizer in graph:
        if quantizer.kind.name == "DynamicQuantizeLinear" and len(quantizer.outputs) == 3:
            for product in quantizer.output.users:
                graph.anchor = product
                if product.kind.name in _FUSED:
                    _fuse_with_scaling(graph, quantizer, product)
                elif product.kind.name == "com.microsoft.MatMulIntegerToFloat":
                    _fuse_scaled_product(graph, quantizer, product)
                elif product.kind.name == "com.microsoft.QAttention":
                    _fuse_attention(graph, quantizer, product)
    graph.anchor = None
    graph.remove_dead()


def _inputs(graph: Graph, op: Operator, count: int) -> list[Array]:
    return [*op.inputs, *(graph.absent() for _ in range(count - len(op.inputs)))][:count]


def _add_node(graph: Graph, like: Operator, name: str, *inputs: Array) -> Array:
    assert isinstance(like.kind, OnnxOp)
    return graph.add(like.kind.but(op=name), *inputs)


def _sole_reader(x: Array, name: str) -> Operator | None:
    return x.users[0] if x.has_one_use and x.users[0].kind.name == name else None


def _fuse_with_scaling(graph: Graph, quantizer: Operator, product: Operator) -> None:
    steps, scale, zero_point = quantizer.outputs
    a, weights, a_zero, weight_zero = _inputs(graph, product, 4)
    cast = _sole_reader(product.output, "Cast")
    scaling = cast and _sole_reader(cast.output, "Mul")
    if not cast or not scaling or len(scaling.inputs) != 2 or (a, a_zero) != (steps, zero_point):
        return
    scales = scaling.inputs[scaling.inputs[0] is cast.output].producer
    if not isinstance(cast.kind, OnnxOp) or cast.kind.attrs.get("to") != TensorProto.FLOAT:
        return
    if scales and scales.kind.name == "Mul" and len(scales.inputs) == 2 and scale in scales.inputs:
        operands = quantizer.inputs[0], weights, scales.inputs[scales.inputs[0] is scale], weight_zero
        graph.replace(scaling.index, _add_node(graph, product, _FUSED[product.kind.name], *operands))


def _fuse_scaled_product(graph: Graph, quantizer: Operator, product: Operator) -> None:
    a, weights, a_scale, weight_scale, a_zero, weight_zero, bias = _inputs(graph, product, 7)
    if [a, a_scale, a_zero] == quantizer.outputs:
        operands = quantizer.inputs[0], weights, weight_scale, weight_zero, bias
        graph.replace(product.index, _add_node(graph, product, _DYNAMIC_PRODUCT, *operands))


def _fuse_attention(graph: Graph, quantizer: Operator, attention: Operator) -> None:
    x, weights, bias, x_scale, scale, mask, x_zero, *others = _inputs(graph, attention, 9)
    if [x, x_scale, x_zero] == quantizer.outputs:
        absent = graph.absent()
        graph.set_inputs(attention, [quantizer.inputs[0], weights, bias, absent, scale, mask, absent, *others])


def has_hybrid_layers(g: Lowering) -> bool:
    return "dynamic" in g.resolver.target.modes


def note_hybrid_layer(g: Lowering) -> None:
    if not g.resolver.options.quantize and _NOTE not in g.resolver.notes:
        g.resolver.notes.append(_NOTE)


def _hybrid_weights(g: Lowering, rows: np.ndarray, grid: Grid) -> Array | None:
    """`rows` have the output channels first. A channel that a zero point takes out of int8 is rounded again."""
    parameters = [x for x in (grid.scale, grid.zero_point) if x]
    if not has_hybrid_layers(g) or not rows.size or rows.dtype.kind not in "iu" or rows.itemsize != 1:
        return None
    if not all(x.is_constant and x.size in (1, len(rows)) for x in parameters) or not (grid.scale.data > 0).all():
        return None
    scales = np.resize(grid.scale.data, len(rows))
    zero_points = grid.zero_point.data if grid.zero_point else np.zeros(1, INT8)
    if rows.dtype != INT8 or zero_points.any() or rows.min() < -LARGEST_WEIGHT:
        steps = rows.reshape(len(rows), -1).astype(INT16) - zero_points.reshape(-1, 1)
        peaks = np.abs(steps).max(1)
        shrinks = np.where(peaks > LARGEST_WEIGHT + 1, peaks / LARGEST_WEIGHT, 1).astype(FLOAT32)
        rounded = np.clip(np.rint(steps / shrinks[:, None]), -LARGEST_WEIGHT, LARGEST_WEIGHT)
        rows, scales = rounded.astype(INT8).reshape(rows.shape), scales * shrinks
    weights = g.constant(rows)
    weights.quantization = Quantization(scales, np.zeros(len(rows), INT64))
    note_hybrid_layer(g)
    return weights


def hybrid_dense(g: Lowering, x: Array, weights: Array) -> Array:
    kind = ops.FullyConnected(keep_num_dims=x.rank != 2, asymmetric_quantize_inputs=True)
    return g.add(kind, x, weights, g.graph.absent())


@lowers(_DYNAMIC_PRODUCT)
def dynamic_product(
    g: Lowering, x: Array, weights: Array, scale: Array, zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    grid = Grid(scale, zero_point, -1)
    is_matrix = weights.is_constant and weights.rank == 2 and x.rank > 1
    if is_matrix and (stored := _hybrid_weights(g, weights.data.T, grid)):
        y = hybrid_dense(g, x, stored)
    else:
        y = matmul(g, x, dequantized(g, weights, grid))
    return with_bias(g, y, bias)


@lowers("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    g: Lowering,
    a: Array,
    weights: Array,
    a_scale: Array,
    scale: Array,
    a_zero: Array | None = None,
    zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = matmul(
        g, dequantized(g, a, Grid(a_scale, a_zero, -2), []), dequantized(g, weights, Grid(scale, zero_point, -1))
    )
    return with_bias(g, y, bias)


@lowers(_DYNAMIC_CONVOLUTION, also_reads=WINDOW_ATTRIBUTES)
def dynamic_convolution(
    g: Lowering, x: Array, weights: Array, scale: Array, zero_point: Array | None = None, *, group: int = 1
) -> Array:
    """`scale` broadcasts to the result."""
    if scale.size != 1:
        steps = dequantized(g, weights, Grid(g.constant(1, FLOAT32), zero_point, 0))
        return g.mul(convolution(g, x, steps, group=group), scale)
    grid = Grid(scale, zero_point, 0)
    is_plain = group == 1 and weights.is_constant and weights.rank in (3, 4)
    stored = _hybrid_weights(g, _as_filters(weights.data), grid) if is_plain else None
    if stored is None:
        return convolution(g, x, dequantized(g, weights, grid), group=group)
    y = layer_output = convolution(g, x, g.zeros(g.sizes(weights), FLOAT32))
    while step := made_by(layer_output, (ops.Transpose, ops.Reshaping)):
        layer_output = step.inputs[0]
    layer = made_by(layer_output, ops.Conv2D)
    assert layer and layer.inputs[1].shape == stored.shape and layer.inputs[2].dtype != ABSENT
    g.graph.set_inputs(layer, [layer.inputs[0], stored, layer.inputs[2]])
    return y


def _as_filters(weights: np.ndarray) -> np.ndarray:
    """[out, in, *window] as CONV_2D has them."""
    return np.moveaxis(weights if weights.ndim == 4 else weights[:, :, None], 1, -1)


@lowers(
    "com.microsoft.DynamicQuantizeLSTM",
    also_reads=["activations", "activation_alpha", "activation_beta", "clip", "direction", "hidden_size"],
)
def dynamic_lstm(g: Lowering, x: Array, *operands: Array | None, input_forget: int = 0) -> list[Array | None]:
    """Its weights have a column for each unit, where LSTM's have a row."""
    weights, recurrent_weights, *others, scale, zero_point, recurrent_scale, recurrent_zero_point = operands

    def reals(steps: Array | None, step: Array | None, zero: Array | None) -> Array:
        if not steps or not step or not zero:
            raise NodeError("it lacks weights or their scales. Check that the source model runs")
        sizes = [g.dim(steps, 0), 1, -1]
        grid = Grid(g.reshape(step, sizes), g.reshape(zero, sizes))
        return g.move_axis(dequantized(g, steps, grid), 1, 2)

    matrices = reals(weights, scale, zero_point), reals(recurrent_weights, recurrent_scale, recurrent_zero_point)
    return lstm(g, x, *matrices, *others, input_forget=input_forget)
