"""Cuts a part out of a graph, to serve as a branch or a loop body."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from toco_py.model import Array, Graph, Operator
from toco_py.model.graph import dependencies
from toco_py.schema.dtypes import BOOL, UNTYPED


class Where:
    """The arrays that meet a condition, as a container."""

    def __init__(self, condition: Callable[[Array], bool]) -> None:
        self._condition = condition

    def __contains__(self, array: object) -> bool:
        return isinstance(array, Array) and self._condition(array)


class Region:
    """A Function made of copies of a graph's operators."""

    def __init__(
        self, ops: Sequence[Operator], parameters: Mapping[Array, int], arity: int, results: Sequence[Array]
    ) -> None:
        """`parameters` says which argument each array from outside is. Any other one only carried a control edge."""
        self.arity = arity
        self._template = template = Graph()
        inputs = [template.add_input(UNTYPED, None) for _ in range(arity)]
        mapping = {}
        inside = set(ops)
        for x in (*(x for op in ops for x in op.inputs), *results):
            if x in parameters:
                mapping[x] = inputs[parameters[x]]
            elif x.producer not in inside:
                mapping[x] = template.copy_constant(x) if x.is_constant else template.constant(True, BOOL)
        template.copy_operators(ops, mapping)
        template.outputs = [mapping[x] for x in results]

    def __del__(self) -> None:
        self._template.dismantle()

    def instantiate(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        return graph.inline(self._template, arguments)


def operators_for(
    results: Iterable[Array], effects: Iterable[Operator], is_outside: Callable[[Array], bool]
) -> list[Operator]:
    """The effects, and all operators inside that they or the results depend on, in order."""
    roots = [x.producer for x in results if x.producer and not is_outside(x)]
    return sorted(dependencies([*effects, *roots], Where(is_outside)), key=lambda op: op.order)
