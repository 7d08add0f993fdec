"""The legalize phase."""

from toco_py.model import Model
from toco_py.transforms import driver
from toco_py.transforms.legalize import boundaries, operands
from toco_py.transforms.legalize.check import check_kernels
from toco_py.transforms.options import Options

RULES = [operands.narrow_indices, operands.drop_zero_bias, *boundaries.RULES]


def legalize(model: Model, options: Options, log: driver.Log | None = None) -> None:
    for graph in model.graphs:
        operands.keep_broadcasts_small(graph)
        driver.run(graph, RULES, log)
    for signature in {signature.graph: signature for signature in model.signatures}.values():
        boundaries.name_interface(signature)
    for graph in model.graphs:
        graph.sort()
    check_kernels(model)
