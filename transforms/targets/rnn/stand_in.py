"""LiteRT has no 16-bit LSTM. The float kernel stands in for it, with the same rounded weights."""

from __future__ import annotations

from toco_py import ops
from toco_py.model import Graph, Model
from toco_py.ops.fused_lstm import is_plain_lstm
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import INT16
from toco_py.transforms import driver
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.targets.editing import edited
from toco_py.transforms.targets.rnn.imported import float_lstm
from toco_py.transforms.targets.spellings import quantized_like


def without_16_bit_lstms(contents: bytes) -> bytes:
    return edited(contents, _replace_lstms)


def _replace_lstms(model: Model) -> bool:
    changed = [graph for graph in model.graphs if driver.run(graph, [compute_lstm_in_float])]
    return bool(changed)


@transformation(Opaque)
def compute_lstm_in_float(graph: Graph, op_index: int) -> bool:
    op = graph[op_index]
    if not is_plain_lstm(op) or op.output.dtype != INT16:
        return False
    result = float_lstm(graph, op, graph.add(ops.Dequantize(), op.inputs[0]))
    return result is not None and graph.replace(op_index, quantized_like(Builder(graph), result, op.output))
