"""Calls, branches, loops, and ops that pass their operands on."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.stablehlo.regions import Region
from toco_py.model import Array
from toco_py.schema.dtypes import BOOL
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.loops import Block, branch, case, loop
from toco_py.transforms.lower.stablehlo.counters import drop_index_guards
from toco_py.transforms.lower.stablehlo.dialect import lowers
from toco_py.transforms.match import made_by
from toco_py.transforms.resolve.lowering import Lowering


def _block(region: Region) -> Block:
    return lambda inner, arguments: region.instantiate(inner.graph, arguments)


@lowers("call")
def call(g: Lowering, *arguments: Array, regions: list[Region]) -> list[Array]:
    return regions[0].instantiate(g.graph, arguments)


@lowers("composite", also_reads=["version"])
def composite(
    g: Lowering, *arguments: Array, name: str, regions: list[Region], composite_attributes: Mapping[str, Any] = {}
) -> list[Array]:
    """Its decomposition says all that it means. Two have a better form."""
    if name == "chlo.erf":
        return [g.add(ops.Erf(), *arguments)]
    if name == "chlo.top_k" and composite_attributes.keys() <= {"k", "is_stable"}:
        return g.add_all(ops.TopK(), *arguments, composite_attributes["k"])
    return regions[-1].instantiate(g.graph, arguments)


@lowers("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "@Sharding", "@LayoutConstraint")
def pass_on(g: Lowering, *values: Array) -> Sequence[Array]:
    return values


@lowers("@shape_assertion")
def shape_assertion(g: Lowering, holds: Array, *sizes: Array, error_message: str = "") -> None:
    """Like TensorFlow's assertions, it is not checked at run time."""
    if holds.scalar() is False:
        known = {f"{{{index}}}": str(size.scalar()) for index, size in enumerate(sizes) if size.is_constant}
        text = re.sub(r"\{\d+\}", lambda field: known.get(field[0], "?"), error_message.partition(" Please see")[0])
        raise NodeError(f"JAX rejects these input shapes: {text[:400]!r}. Give --input shapes that the export allows")


@lowers("if")
def lower_if(g: Lowering, predicate: Array, *captured: Array, regions: list[Region]) -> list[Array]:
    if_true, if_false = map(_block, regions)
    return branch(g, predicate, if_true, if_false, captured)


@lowers("case")
def lower_case(g: Lowering, index: Array, *captured: Array, regions: list[Region]) -> list[Array]:
    cast = made_by(index, ops.Cast)
    if cast and cast.inputs[0].dtype == BOOL and len(regions) == 2:  # as jax.lax.cond spells it
        return lower_if(g, cast.inputs[0], *captured, regions=regions[::-1])
    return case(g, index, [_block(region) for region in regions], captured)


@lowers("while")
def lower_while(g: Lowering, *values: Array, regions: list[Region]) -> list[Array]:
    """JAX passes weights through a loop as variables. Taken as captured values, they stay constants."""
    cond, body = regions
    count = len(body.arguments)
    changing = [index for index in range(count) if body.returned[index] != body.arguments[index]]
    order = changing + [index for index in range(len(values)) if index not in changing]

    def in_source_order(arguments: Sequence[Array]) -> list[Array]:
        by_index = dict(zip(order, arguments, strict=True))
        return [by_index[index] for index in range(len(values))]

    def test(inner: Builder, arguments: list[Array]) -> list[Array]:
        return cond.instantiate(inner.graph, in_source_order(arguments))

    def step(inner: Builder, arguments: list[Array]) -> list[Array]:
        results = body.instantiate(inner.graph, in_source_order(arguments))
        return [results[index] for index in changing]

    fixed = [values[index] for index in order[len(changing) :]]
    results = loop(g, test, step, [values[index] for index in changing], fixed)
    if results and (loop_op := made_by(results[0], ops.While)):
        drop_index_guards(loop_op)
    return in_source_order([*results, *fixed])[:count]
