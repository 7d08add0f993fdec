"""Writes out the steps of a loop whose number of steps follows from constants."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.transforms.folding import folded


class Limits(NamedTuple):
    """Of one loop, with the loops inside it."""

    steps: float = math.inf  # of each
    operators: float = math.inf
    weight_bytes: float = math.inf  # counting a layer's weights again for each step


class _NotUnrolledError(Exception):
    """The number of steps, or a branch, depends on the inputs, or a limit is passed."""


def unroll(graph: Graph, op: Operator, limits: Limits) -> bool:
    """Says whether it replaced the loop. The graph is left unsorted."""
    if op.kind.is_stateful:
        return False
    graph.anchor, count = op, len(graph.operators)
    try:
        return graph.replace(op.index, *_Unroller(graph, limits).apply(op, op.inputs))
    except _NotUnrolledError:
        return False
    finally:
        graph.remove_dead(filter(None, graph.operators[count:]))
        graph.anchor = None


class _Unroller:
    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph, self.limits = graph, limits
        self.operators = self.weight_bytes = 0
        self.constants: dict[Array, Array] = {}

    def apply(self, op: Operator, operands: Sequence[Array]) -> list[Array]:
        match op.kind:
            case ops.While(cond=cond, body=body):
                variables, steps = list(operands), 0
                while _holds(self._inline(cond, variables)[0]):
                    steps += 1
                    self._count(steps, weight_bytes=0)  # so that a loop that only counts ends too
                    variables = self._inline(body, variables)
                return variables
            case ops.If(then_branch=then, else_branch=otherwise):
                return self._inline(then if _holds(operands[0]) else otherwise, operands[1:])
        if op.kind.subgraphs:
            raise _NotUnrolledError
        copy = self.graph.add_operator(op.kind, operands, op.origin)
        for old, new in zip(op.outputs, copy.outputs, strict=True):
            new.quantization = old.quantization
        if constants := folded(self.graph, copy):
            return constants
        is_layer = isinstance(op.kind, ops.Layer | ops.BatchMatMul)
        self._count(0, sum(weights.stored_bytes(x) for x in operands if is_layer and x.is_constant))
        return copy.outputs

    def _inline(self, source: Graph, arguments: Sequence[Array]) -> list[Array]:
        copies = dict(zip(source.inputs, arguments, strict=True))

        def copy_of(x: Array) -> Array:
            if x.is_constant and x not in self.constants:
                self.constants[x] = self.graph.copy_constant(x)
            return self.constants[x] if x.is_constant else copies[x]

        for op in source:
            copies.update(zip(op.outputs, self.apply(op, list(map(copy_of, op.inputs))), strict=True))
        return list(map(copy_of, source.outputs))

    def _count(self, step: int, weight_bytes: int) -> None:
        """One more operator."""
        self.operators += 1
        self.weight_bytes += weight_bytes
        limits = self.limits
        if step > limits.steps or self.operators > limits.operators or self.weight_bytes > limits.weight_bytes:
            raise _NotUnrolledError


def _holds(condition: Array) -> bool:
    if not condition.is_constant:
        raise _NotUnrolledError
    return bool(condition.data.any())
