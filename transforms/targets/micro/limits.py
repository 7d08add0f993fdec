"""Splits a model until its activations, or its whole arena, fit into a limit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import Graph, Model, Operator
from toco_py.transforms.targets.micro.plan import Plan, plan_memory
from toco_py.transforms.targets.micro.splits import FEW_TRIALS, Outcome, Split, SplitSearch

_PERCENTS_OF_LIMIT = 100, 90  # a smaller budget can lead to regions that pack better
_MOST_CORRECTIONS = 5  # of the activations' budget, for the bookkeeping that the stripes add
_SCANNED_BUDGETS = 10


def fit_activations(model: Model, order: list[Operator], limit: int) -> tuple[Plan, tuple[Split, ...]]:
    """Adds stripes to the graph. The operators that they replace go with the next sort."""
    search = SplitSearch(model, order)
    if not any(search.within(limit * percent // 100) for percent in _PERCENTS_OF_LIMIT):
        least = min(each.activations for each in _tried_afresh(search, SplitSearch.minimize))
        if all(each.activations > limit for each in search.tried.values()):
            raise ConversionError(
                f"the activations do not fit into {limit:,} bytes. The least that splitting reaches is {least:,}:"
                f" pass --activation-limit {least}, {_advice(search.graph)}"
            )
    return _cheapest(search, [splits for splits, each in search.tried.items() if each.activations <= limit])


def fit_arena(model: Model, order: list[Operator], limit: int) -> tuple[Plan, tuple[Split, ...]]:
    """Like `fit_activations`. Each stripe adds bookkeeping, so the fewest activations seldom give the least arena."""
    search = SplitSearch(model, order)
    outcome: Outcome | None = search.outcome(())
    for _ in range(_MOST_CORRECTIONS):
        if outcome and outcome.arena > limit:
            outcome = search.within(outcome.activations - (outcome.arena - limit))
    if all(each.arena > limit for each in search.tried.values()):
        least = min(each.arena for each in _tried_afresh(search, _scan))
        if least > limit:
            raise ConversionError(
                f"the model does not fit into an arena of {limit:,} bytes. The least that it reaches is {least:,}:"
                f" pass --arena-limit {least}, {_advice(search.graph)}"
            )
    return _cheapest(search, [splits for splits, each in search.tried.items() if each.arena <= limit])


def _scan(search: SplitSearch) -> None:
    search.minimize()
    sizes = [each.activations for each in search.tried.values()]
    for budget in np.geomspace(max(min(sizes), 1), max(*sizes, 1), _SCANNED_BUDGETS, endpoint=False):
        search.within(int(budget), FEW_TRIALS)


def _tried_afresh(search: SplitSearch, explore: Callable[[SplitSearch], None]) -> list[Outcome]:
    """What it finds does not depend on the limit, so the least that a refusal names is found again."""
    earlier, search.tried = search.tried, {}
    explore(search)
    outcomes = list(search.tried.values())
    search.tried |= earlier
    return outcomes


def _cheapest(search: SplitSearch, fitting: list[tuple[Split, ...]]) -> tuple[Plan, tuple[Split, ...]]:
    splits = min(fitting, key=lambda splits: sum(split.cost for split in splits))
    return plan_memory(search.graph, search.write(splits)[0]), splits


def _advice(graph: Graph) -> str:
    if not any(x.quantization for op in graph for x in op.outputs):
        return "or quantize with --quantize int8"
    has_float_input = any(x.dtype.kind == "f" for x in graph.inputs)
    return "or add --input-type int8" if has_float_input else "or use a smaller input"
