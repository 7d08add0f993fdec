"""Whether a model's answers depend on its earlier calls."""

from toco_py.model import Graph
from toco_py.model.model import with_subgraphs


def has_state(graph: Graph) -> bool:
    """In variables, or in the tensors that a recurrent kernel keeps."""
    operators = (op for each in with_subgraphs([graph]) for op in each)
    return any(op.kind.is_stateful or any(x.is_variable for x in op.inputs) for op in operators)
