"""One self-contained HTML page about a model. The model's text reaches it only as JSON data."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toco_py.deploy.inspect import report_text
from toco_py.exporters.text import describe, options_text
from toco_py.model import Array, Graph, Model, Operator, costs
from toco_py.schema.dtypes import ABSENT

_SAYS_NOTHING = r"saved_?model(\.pb(txt)?)?|model|export|\d+"
_SCRIPT_SAFE = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026"})


def title_of(path: Path) -> str:
    """A SavedModel's own file and folder seldom say which model it is, so the title reaches back to one that does."""
    parts = path.resolve().parts[1:]
    telling = [index for index, part in enumerate(parts) if not re.fullmatch(_SAYS_NOTHING, part, re.IGNORECASE)]
    return "/".join(parts[max(telling, default=0) :])


def to_html(model: Model | None, title: str, report: Mapping[str, Any]) -> str:
    graphs = model.graphs if model else []
    numbers = {graph: number for number, graph in enumerate(graphs)}
    weights: dict[Operator, int] = {}
    for x, op in costs.parameters(model).items() if model else ():
        weights[op] = weights.get(op, 0) + costs.array_bytes(x)
    errors = report.get("tensor_errors", {})
    # The report knows outputs by their keys in the signature.
    keys: dict[Array, str] = {}
    for _, graph, inputs, outputs in model.signatures if model else ():
        keys.update(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
    data = {
        "title": title,
        # The table of layers shows weights and errors in full.
        "rows": list(report_text.rows({**report, "largest_weights": [], "tensor_errors": {}})),
        "graphs": [{"name": graph.name, "nodes": _nodes(graph, numbers, weights, errors, keys)} for graph in graphs],
    }
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    return template.replace("{{data}}", json.dumps(data, separators=(",", ":")).translate(_SCRIPT_SAFE))


def _nodes(
    graph: Graph,
    numbers: dict[Graph, int],
    weights: Mapping[Operator, int],
    errors: Mapping[str, float],
    keys: Mapping[Array, str],
) -> list[dict[str, Any]]:
    """The inputs, the operators in the order in which they run, and the outputs. `from` lists earlier nodes."""
    sources = {x: index for index, x in enumerate(graph.inputs)}

    def types(arrays: list[Array]) -> list[str]:
        return [describe(x) + " constant" * x.is_constant for x in arrays if x.is_typed and x.dtype != ABSENT]

    def producers(arrays: list[Array]) -> list[int]:
        return list(dict.fromkeys(sources[x] for x in arrays if x in sources))

    nodes: list[dict[str, Any]] = [
        {"kind": "input", "name": keys.get(x, x.name), "from": [], "out": types([x])} for x in graph.inputs
    ]
    for op, live in zip(graph, costs.live_bytes(graph), strict=True):
        known = [errors[name] for x in op.outputs if (name := keys.get(x, x.name)) in errors]
        nodes.append(
            {
                "kind": op.kind.code_name,
                "name": op.origin,
                "from": producers(op.inputs),
                "in": types(op.inputs),
                "out": types(op.outputs),
                "options": options_text(op.kind, numbers),
                "calls": [numbers[each] for each in op.kind.subgraphs],
                "weights": weights.get(op, 0),
                "macs": costs.multiply_adds(op),
                "memory": live,
                "error": max(known, default=None),
            }
        )
        sources.update(dict.fromkeys(op.outputs, len(nodes) - 1))
    outputs = [
        {"kind": "output", "name": keys.get(x, x.name), "from": producers([x]), "in": types([x])} for x in graph.outputs
    ]
    return nodes + outputs
