"""A model: signatures over graphs, and metadata."""

from collections.abc import Iterable
from typing import NamedTuple

from toco_py.model.graph import Graph


class Signature(NamedTuple):
    """An entry point, with the user's names for its graph's inputs and outputs."""

    key: str
    graph: Graph
    inputs: list[str]
    outputs: list[str]


class Model:
    def __init__(self, signatures: list[Signature]) -> None:
        self.signatures = signatures
        self.metadata: dict[str, bytes] = {}
        self.notes: list[str] = []  # lines for the summary

    @property
    def graphs(self) -> list[Graph]:
        """The signatures' graphs, then the bodies, branches and initializers that they call."""
        return with_subgraphs(signature.graph for signature in self.signatures)


def with_subgraphs(roots: Iterable[Graph]) -> list[Graph]:
    graphs = list(dict.fromkeys(roots))
    seen = set(graphs)
    for graph in graphs:
        for op in graph:
            for subgraph in op.kind.subgraphs:
                if subgraph not in seen:
                    seen.add(subgraph)
                    graphs.append(subgraph)
    return graphs
