"""What must follow a rewrite of a model that was already legal."""

from toco_py.model import Model
from toco_py.transforms.legalize import aliasing, boundaries


def tidy_up(model: Model) -> None:
    for signature in {signature.graph: signature for signature in model.signatures}.values():
        boundaries.name_interface(signature)
    for graph in model.graphs:
        aliasing.protect_shared_memory(graph)
        graph.sort()
