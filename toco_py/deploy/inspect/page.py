"""One self-contained HTML page about a model. The model's text reaches it only as JSON data."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toco_py import ops
from toco_py.deploy.inspect import report_text
from toco_py.exporters.text import describe, options_text
from toco_py.model import Array, Graph, Model, Operator, costs
from toco_py.model.array import ANONYMOUS
from toco_py.model.model import with_subgraphs
from toco_py.schema.dtypes import ABSENT

_SAYS_NOTHING = r"saved_?model(\.pb(txt)?)?|model|export|\d+"
_SCRIPT_SAFE = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026"})
# What an operator's subgraphs are to it, in their order.
_ROLES = {"WHILE": ("condition", "body"), "IF": ("then branch", "else branch"), "CALL_ONCE": ("initializer",)}
Node = dict[str, Any]


def title_of(path: Path) -> str:
    """A SavedModel's own file and folder seldom say which model it is, so the title reaches back to one that does."""
    parts = path.resolve().parts[1:]
    telling = [index for index, part in enumerate(parts) if not re.fullmatch(_SAYS_NOTHING, part, re.IGNORECASE)]
    return "/".join(parts[max(telling, default=0) :])


def to_html(model: Model | None, title: str, report: Mapping[str, Any]) -> str:
    outputs = report.get("app_metadata", {}).get("outputs", [])
    data = {
        "title": title,
        # The table of layers shows weights and errors in full.
        "rows": list(report_text.rows({**report, "largest_weights": [], "tensor_errors": {}})),
        "labels": {each["tensor"]: each["labels"] for each in outputs if "labels" in each},
        "hasErrors": "tensor_errors" in report,
        "graphs": _Graphs(model, report.get("tensor_errors", {})).described() if model else [],
    }
    parts = {
        "style": _asset("page.css"),
        "script": _asset("page.js"),
        "data": json.dumps(data, separators=(",", ":")).translate(_SCRIPT_SAFE),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _asset("page.html"))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


class _Graphs:
    def __init__(self, model: Model, errors: Mapping[str, float]) -> None:
        self._model, self._errors = model, errors
        self._numbers = {graph: number for number, graph in enumerate(model.graphs)}
        self._weights: Counter[Operator] = Counter()
        for x, op in costs.parameters(model).items():
            self._weights[op] += costs.array_bytes(x)
        self._keys: dict[Array, str] = {}  # the report knows outputs by their keys in the signature
        for _, graph, inputs, outputs in model.signatures:
            self._keys.update(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))

    def described(self) -> list[dict[str, Any]]:
        keys = {each.graph: each.key for each in reversed(self._model.signatures)}
        return [{"name": keys.get(graph) or graph.name, "nodes": self._nodes(graph)} for graph in self._numbers]

    def _name(self, x: Array) -> str:
        return self._keys.get(x, x.name)

    def _nodes(self, graph: Graph) -> list[Node]:
        """The inputs, the operators in the order in which they run, and the outputs. `from` lists earlier nodes."""
        sources = {x: index for index, x in enumerate(graph.inputs)}

        def producers(arrays: list[Array]) -> list[int]:
            return list(dict.fromkeys(sources[x] for x in arrays if x in sources))

        def end(kind: str, position: int, x: Array) -> Node:
            return {"kind": kind, "name": f"{kind} {position}" if x.is_anonymous else self._name(x)}

        nodes = [end("input", at, x) | {"from": [], "out": _types([x])} for at, x in enumerate(graph.inputs)]
        for op, live in zip(graph, costs.live_bytes(graph), strict=True):
            nodes.append(self._operator(op) | {"from": producers(op.inputs), "memory": live})
            sources.update(dict.fromkeys(op.outputs, len(nodes) - 1))
        for at, x in enumerate(graph.outputs):
            nodes.append(end("output", at, x) | {"from": producers([x]), "in": _types([x])})
        return nodes

    def _operator(self, op: Operator) -> Node:
        """Its costs include those of its subgraphs, each run once."""
        included = [op, *(inner for graph in with_subgraphs(op.kind.subgraphs) for inner in graph)]
        roles = dict(enumerate(_ROLES.get(op.kind.code, ())))
        calls = enumerate(op.kind.subgraphs)
        return {
            "kind": op.kind.code_name,
            "name": op.origin,
            "in": _types(op.inputs),
            "out": _types(op.outputs),
            "options": "" if roles else options_text(op.kind, self._numbers),
            "calls": [{"role": roles.get(at, "subgraph"), "graph": self._numbers[graph]} for at, graph in calls],
            "weights": sum(self._weights[each] for each in included),
            "macs": sum(map(costs.multiply_adds, included)),
            "error": self._error(op),
        }

    def _error(self, op: Operator) -> float | None:
        """A layer's result may have its counterpart in the source only after its last part, or a reshape."""
        if op not in self._model.signatures[0].graph:  # a subgraph's names may repeat those that were measured
            return None
        reached, seen, found = list(op.outputs), set(op.outputs), []
        for x in reached:
            if self._name(x) in self._errors:
                found.append(self._errors[self._name(x)])
            elif self._errors:
                later = [y for user in x.users if _continues(op, x, user) for y in user.outputs if y not in seen]
                reached += later
                seen.update(later)
        return max(found, default=None)


def _continues(layer: Operator, x: Array, op: Operator) -> bool:
    """Whether an operator that reads `x` stands for the same source node as the layer, or only moves the values."""
    if op.origin.partition(ANONYMOUS)[0] == layer.origin.partition(ANONYMOUS)[0]:
        return True
    if x.dtype.kind != "f" and not x.quantization:  # it may be the shape, and not the values
        return False
    return isinstance(op.kind, ops.Reshaping | ops.Transpose | ops.Splitter | ops.Unpack | ops.Dequantize)


def _types(arrays: list[Array]) -> list[str]:
    present = [x for x in arrays if x.is_typed and x.dtype != ABSENT]
    return [f"{describe(x)} constant" if x.is_constant else describe(x) for x in present]
