"""The whole arena that TFLite Micro needs to load a model, worked out as its allocator would, and rounded up."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from toco_py import ops
from toco_py.exporters.tflite import tensors_of
from toco_py.model import Array, Graph, Model, Operator, costs
from toco_py.model.model import with_subgraphs
from toco_py.ops import fused_lstm
from toco_py.schema.dtypes import ABSENT, INT32, RESOURCE
from toco_py.transforms.targets.micro import placement
from toco_py.transforms.targets.micro.overheads import TENSOR_BYTES, bookkeeping_bytes, scratch_bytes
from toco_py.transforms.targets.micro.placement import Extent
from toco_py.transforms.targets.micro.plan import is_too_large_to_plan
from toco_py.transforms.targets.micro.sharing import aligned, arena_bytes

# What lasts, on a 64-bit host.
_INTERPRETER_BYTES = 528
_GRAPH_BYTES = 24
_VARIABLE_BYTES = 56  # of a resource variable, besides its value
_FULL_TENSOR_BYTES = 72  # inputs and outputs have one for good, and other tensors while their operators are prepared
_PADDING_BYTES = 8  # of those
_QUANTIZATION_BYTES = 32
# What is needed only while loading, where the activations will be.
_LIFETIME_BYTES = 32  # for each tensor and scratch buffer
_PLANNER_BYTES = 40  # for each of those that is in the arena
_SCRATCH_REQUEST_BYTES = 16
_SPARE_SCRATCH_REQUESTS = 14


class ArenaSize(NamedTuple):
    total: int
    activations: int  # with the kernels' scratch buffers


def arena_size(model: Model, activations: int, order: Sequence[Operator] | None = None) -> ArenaSize:
    """`order` stands for the operators of the first graph."""
    main, *others = graphs = model.graphs
    operators = [*(main if order is None else order), *(op for graph in others for op in graph)]
    used = {x for op in operators for x in (*op.inputs, *op.outputs) if x.dtype != ABSENT}
    passed_on = {x for graph in graphs for x in (*graph.inputs, *graph.outputs)} - used
    lasting = _INTERPRETER_BYTES + _GRAPH_BYTES * len(graphs) + TENSOR_BYTES * len(passed_on)
    lasting += bookkeeping_bytes(operators) + _state_bytes(operators, used)
    interface = sum(map(_full_tensor_bytes, [*main.inputs, *main.outputs]))
    loading = _loading_bytes(operators, used | passed_on)
    return ArenaSize(aligned(lasting + max(activations + interface, loading)), activations)


def _state_bytes(operators: list[Operator], arrays: set[Array]) -> int:
    assigned = [op.inputs for op in operators if isinstance(op.kind, ops.AssignVariable)]
    values = {handle.producer.kind.key() if handle.producer else handle: x for handle, x in assigned}
    states = [*values.values(), *(x for x in arrays if x.is_variable)]
    return _VARIABLE_BYTES * len(values) + sum(aligned(costs.array_bytes(x)) for x in states)


def _full_tensor_bytes(x: Array) -> int:
    if x.quantization is None:
        return _FULL_TENSOR_BYTES
    return _FULL_TENSOR_BYTES + _QUANTIZATION_BYTES + INT32.itemsize * (x.quantization.scale.size - 1)


def _loading_bytes(operators: list[Operator], arrays: set[Array]) -> int:
    """The runtime prepares each operator in turn, and then plans."""
    scratch = sum(len(scratch_bytes(op)) for op in operators)
    in_arena = sum(bool(arena_bytes(x)) or x.dtype == RESOURCE for x in arrays)
    intermediates = sum(len(set(getattr(op.kind, "intermediates", ()))) for op in operators)
    planning = _LIFETIME_BYTES * (len(arrays) + intermediates + scratch) + _PLANNER_BYTES * (in_arena + scratch)
    preparing = max(map(_preparing_bytes, operators), default=0)
    return _SCRATCH_REQUEST_BYTES * (scratch + _SPARE_SCRATCH_REQUESTS) + max(planning, preparing)


def _preparing_bytes(op: Operator) -> int:
    """Most kernels fetch their tensors twice."""
    tensors = [x for x in (*op.inputs, *op.outputs) if x.dtype != ABSENT]
    if op.kind.code == fused_lstm.CODE and not op.output.quantization:  # nothing lies between them to be padded
        return (_FULL_TENSOR_BYTES - _PADDING_BYTES) * len(tensors)
    once = sum(map(_full_tensor_bytes, tensors))
    return once if op.kind.code in ("FULLY_CONNECTED", fused_lstm.CODE) else 2 * once


def unplanned_bytes(main: Graph) -> int:
    """The activations of a graph and of those that it calls, as the runtime's own planner places them."""
    if is_too_large_to_plan(main):
        return costs.peak_bytes(main)
    spans: dict[Array, tuple[int, int]] = {}
    scratch: list[Extent] = []
    clock = count()

    def touch(arrays: Sequence[Array], step: int) -> None:
        spans.update({x: (spans.get(x, (step, step))[0], step) for x in arrays})

    def visit(graph: Graph, step: int) -> int:
        touch(graph.inputs, step)
        for op in graph:
            first = step = next(clock)
            touch(op.outputs, step)
            for callee in op.kind.subgraphs:
                step = visit(callee, next(clock))
            touch([*op.inputs, *op.outputs], step)
            scratch.extend(Extent(first, step, 0, aligned(size)) for size in scratch_bytes(op))
        touch(graph.outputs, step)
        return step

    visit(main, next(clock))
    in_file_order = [x for graph in with_subgraphs([main]) for x in tensors_of(graph) if arena_bytes(x)]
    extents = [Extent(*spans[x], 0, aligned(arena_bytes(x))) for x in in_file_order]
    return placement.greedy_size([*extents, *scratch])
