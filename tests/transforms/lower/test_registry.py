"""Every lowering has a differential test, and the table in the docs is current."""

import importlib
from pathlib import Path

from docs.generate_supported_ops import PAGE, page
from tests.support import trace
from toco_py.transforms.lower.tensorflow.dialect import DIALECT

# These have their tests beside those of the loops, state and quantization that they belong to.
TESTED_ELSEWHERE = (
    "functional",
    "lists",
    "tables",
    "variables",
    "recurrent",
    "state_updates",
    "optimizers",
    "fake_quant",
)


def ops_of(function, inputs):
    graph_def = trace(function, inputs)[0].as_graph_def()
    nodes = [*graph_def.node, *(node for each in graph_def.library.function for node in each.node_def)]
    return {node.op for node in nodes}


def test_every_lowering_has_a_differential_test():
    tested = set()
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        module = importlib.import_module(f"tests.transforms.lower.{path.stem}")
        tested.update(getattr(module, "EDITED", ()), getattr(module, "DRAWS", ()))
        for each in module.CASES if hasattr(module, "test_agrees_with_tensorflow") else ():
            tested |= ops_of(each.function, each.inputs)
    lowered = {
        op for op, entry in DIALECT.entries().items() if not entry.function.__module__.endswith(TESTED_ELSEWHERE)
    }
    assert sorted(lowered - tested) == []


def test_the_table_of_ops_is_current():
    assert PAGE.read_text() == page(), "run python -m docs.generate_supported_ops"
