"""Unrolls short loops. The accelerator has no WHILE, so each step of one goes to the GPU and back."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.transforms.builder import Builder

MOST_OPERATORS = 4096  # that one loop may become
_MOST_WEIGHT_BYTES = 1 << 28  # the file has the weights once, but the GPU holds them again for each step


class _NotUnrolledError(Exception):
    """The number of steps depends on the inputs, or there are too many."""


def unroll(graph: Graph, op: Operator) -> bool:
    if op.kind.is_stateful:
        return False
    graph.anchor, count = op, len(graph.operators)
    try:
        return graph.replace(op.index, *_Unroller(graph).apply(op, op.inputs))
    except _NotUnrolledError:
        return False
    finally:
        graph.remove_dead(filter(None, graph.operators[count:]))
        graph.anchor = None


class _Unroller:
    def __init__(self, graph: Graph) -> None:
        self.g = Builder(graph)
        self.operators = self.weight_bytes = 0
        self.constants: dict[Array, Array] = {}

    def apply(self, op: Operator, operands: Sequence[Array]) -> list[Array]:
        match op.kind:
            case ops.While(cond=cond, body=body):
                variables = list(operands)
                while self._holds(self._inline(cond, variables)[0]):
                    self._count(1, 0)
                    variables = self._inline(body, variables)
                return variables
            case ops.If(then_branch=then, else_branch=otherwise):
                return self._inline(then if self._holds(operands[0]) else otherwise, operands[1:])
        if op.kind.subgraphs or any(x.quantization for x in op.outputs):
            raise _NotUnrolledError
        is_layer = isinstance(op.kind, ops.Layer | ops.BatchMatMul)
        results = self.g.add_all(op.kind, *operands)
        if results[0].producer:
            results[0].producer.origin = op.origin
            self._count(1, sum(weights.stored_bytes(x) for x in operands if is_layer and x.is_constant))
        return results

    def _inline(self, source: Graph, arguments: Sequence[Array]) -> list[Array]:
        copies = dict(zip(source.inputs, arguments, strict=True))

        def copy_of(x: Array) -> Array:
            if x.is_constant and x not in self.constants:
                self.constants[x] = self.g.graph.copy_constant(x)
            return self.constants[x] if x.is_constant else copies[x]

        for op in source:
            copies.update(zip(op.outputs, self.apply(op, list(map(copy_of, op.inputs))), strict=True))
        return list(map(copy_of, source.outputs))

    def _holds(self, condition: Array) -> bool:
        if not condition.is_constant:
            raise _NotUnrolledError
        return bool(condition.data.any())

    def _count(self, operators: int, weight_bytes: int) -> None:
        self.operators += operators
        self.weight_bytes += weight_bytes
        if self.operators > MOST_OPERATORS or self.weight_bytes > _MOST_WEIGHT_BYTES:
            raise _NotUnrolledError
