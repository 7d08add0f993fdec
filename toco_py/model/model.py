"""A model: signatures over graphs, and metadata."""

from collections.abc import Iterable
from typing import NamedTuple

from toco_py.model.array import Array
from toco_py.model.dims import Shape
from toco_py.model.graph import Graph
from toco_py.schema.dtypes import DType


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
        self.description = "toco_py"
        self.notes: list[str] = []  # lines for the summary
        self.quantization_error: float | None = None  # as measured on samples
        self.source_precision: DType | None = None  # the 16-bit float that float32 has replaced
        self.least_runtime_version: str | None = None  # once it is written
        self.quantized_layers: set[str] | None = None  # if it is to stay quantized, the nodes with integer weights
        self.resized: dict[Array, Shape] = {}  # inputs whose sizes the user changed, with the shapes that they had
        # What only a model that was read from a .tflite file has:
        self.unnamed_metadata: list[bytes] = []
        self.appended_files: dict[str, bytes] = {}  # labels and vocabularies, in a zip archive behind the model
        self.tensor_names: dict[Graph, list[str]] = {}  # of inputs, then outputs, where signatures have other names
        self.stale_metadata: dict[str, bytes] = {}  # it numbers tensors as the file did, so it cannot be written

    def signature(self, key: str) -> Signature:
        return next(each for each in self.signatures if each.key == key)

    @property
    def entry_graphs(self) -> list[Graph]:
        """The signatures' graphs, each once."""
        return list(dict.fromkeys(signature.graph for signature in self.signatures))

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
