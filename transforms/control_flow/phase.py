"""Simplifies graphs together with the loops and branches in them."""

from collections.abc import Callable, Sequence

from toco_py import ops
from toco_py.model import Graph, Model, Operator
from toco_py.transforms.control_flow import hoisting, variables
from toco_py.transforms.driver import Transformation
from toco_py.transforms.target import Target

RULES = [
    variables.inline_taken_branch,
    variables.trim_branches,
    variables.remove_unused_variables,
    variables.bypass_fixed_variables,
    variables.merge_twin_variables,
    hoisting.hoist_invariants,
]
PROJECTION_RULES = [hoisting.separate_input_weights, hoisting.hoist_input_projection]
_MOST_ROUNDS = 16  # the graph is right after each


def optimize_with_subgraphs(
    model: Model,
    simplify: Callable[[Graph], None],
    run: Callable[[Graph, Sequence[Transformation]], bool],
    target: Target,
) -> None:
    rules = RULES + PROJECTION_RULES if target.has_ample_memory else RULES
    settled: set[Operator] = set()  # a rule that edits a subgraph replaces its caller

    def optimize(graph: Graph) -> None:
        for _ in range(_MOST_ROUNDS):
            for op in graph:
                if op.kind.subgraphs and op not in settled:
                    settled.add(op)
                    for subgraph in op.kind.subgraphs:
                        optimize(subgraph)
            simplify(graph)
            if not any(op.kind.subgraphs for op in graph) or not run(graph, rules):
                return

    for graph in model.entry_graphs:
        optimize(graph)
    for graph in model.graphs:
        if [op for op in graph if isinstance(op.kind, ops.While) and target.restructure_loop(graph, op)]:
            optimize(graph)
    settled.clear()  # `optimize` refers to itself, and would keep them all until the collector runs
