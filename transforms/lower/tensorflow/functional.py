"""If, Case and While."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py.importers.tensorflow.kinds import without_identities
from toco_py.model import Array, Graph
from toco_py.ops.source import Function
from toco_py.schema.dtypes import RESOURCE, UNTYPED
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import truth
from toco_py.transforms.compose.loops import Block, branch, case, loop
from toco_py.transforms.control_flow.variables import effect_operands, needed_inputs
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import values_of


def _results_at(function: Function, positions: Sequence[int]) -> Block:
    def block(inner: Builder, arguments: list[Array]) -> list[Array]:
        results = function.instantiate(inner.graph, arguments)
        return [results[position] for position in positions]

    return block


def _used_positions(g: Lowering) -> list[int]:
    return [index for index in range(len(g.node.outputs)) if g.is_used(index)]


def _placed(g: Lowering, positions: Sequence[int], results: Sequence[Array]) -> list[Array | None]:
    by_position = dict(zip(positions, results, strict=True))
    return [by_position.get(index) for index in range(len(g.node.outputs))]


@lowers("If", "StatelessIf", takes_handles=True)
def lower_if(
    g: Lowering, predicate: Array, *values: Array, then_branch: Function, else_branch: Function
) -> list[Array | None]:
    used = _used_positions(g)
    predicate = truth(g, *values_of(g, predicate))
    return _placed(
        g, used, branch(g, predicate, _results_at(then_branch, used), _results_at(else_branch, used), values)
    )


@lowers("Case", "StatelessCase", takes_handles=True)
def lower_case(g: Lowering, index: Array, *values: Array, branches: list[Function]) -> list[Array | None]:
    used = _used_positions(g)
    return _placed(g, used, case(g, index, [_results_at(function, used) for function in branches], values))


@lowers("While", "StatelessWhile", takes_handles=True)
def lower_while(g: Lowering, *values: Array, cond: Function, body: Function) -> list[Array | None]:
    changing, fixed = _needed_variables(values, cond, body, _used_positions(g))

    def calling(function: Function, positions: Sequence[int]) -> Block:
        def block(inner: Builder, arguments: list[Array]) -> Sequence[Array]:
            given = dict(zip([*changing, *fixed], arguments, strict=True))
            every = [given.get(index) or inner.graph.new_array(UNTYPED, None) for index in range(len(values))]
            return _results_at(function, positions)(inner, every)

        return block

    captured = [values[index] for index in fixed]
    results = loop(g, calling(cond, [0]), calling(body, changing), [values[index] for index in changing], captured)
    return _placed(g, [*changing, *fixed], [*results, *captured])


def _needed_variables(
    values: Sequence[Array], cond: Function, body: Function, used: list[int]
) -> tuple[list[int], list[int]]:
    """The variables that the results, the condition or an effect depend on: those that change, and the others."""
    sketch = Graph()
    inputs = [sketch.add_input(UNTYPED, None) for _ in values]
    tests, results = cond.instantiate(sketch, inputs), body.instantiate(sketch, inputs)
    needed = needed_inputs(inputs, [*tests, *effect_operands(sketch), *(inputs[index] for index in used)], results)
    fixed = [i for i in sorted(needed) if values[i].dtype is RESOURCE or without_identities(results[i]) is inputs[i]]
    return [index for index in sorted(needed) if index not in fixed], fixed
