"""A model as Graphviz text: a cluster for each graph, a box for each operator, and types on the edges."""

from collections.abc import Iterator

from toco_py.errors import printable
from toco_py.exporters.text import describe
from toco_py.model import Array, Graph, Model
from toco_py.schema.dtypes import ABSENT

_MOST_CHARACTERS = 80
_MOST_CONSTANTS = 4
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "<": "&lt;", ">": "&gt;"})


def to_dot(model: Model, title: str = "") -> str:
    numbers = {graph: number for number, graph in enumerate(model.graphs)}
    lines = [
        "digraph {",
        f'  graph [fontname="Helvetica", labelloc=t, label={_quoted(title)}]',
        '  node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", fillcolor="#dce9f9"]',
        '  edge [fontname="Helvetica", fontsize=8]',
    ]
    for graph, number in numbers.items():
        lines.append(f"  subgraph cluster_{number} {{")
        lines += [f"    {line}" for line in _statements(graph, numbers)]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """A label that shows these lines literally, whatever they hold."""
    short = (line if len(line) <= _MOST_CHARACTERS else "..." + line[-_MOST_CHARACTERS:] for line in lines)
    return '"' + "\\n".join(printable(line).translate(_ESCAPES) for line in short) + '"'


def _statements(graph: Graph, numbers: dict[Graph, int]) -> Iterator[str]:
    prefix = f"g{numbers[graph]}"
    sources = {x: f"{prefix}_in{index}" for index, x in enumerate(graph.inputs)}
    sources.update((x, f"{prefix}_op{op.index}") for op in graph for x in op.outputs)

    def edges(arrays: list[Array], target: str) -> Iterator[str]:
        for x in dict.fromkeys(arrays):
            if x in sources:
                yield f"{sources[x]} -> {target} [label={_quoted(describe(x) if x.is_typed else '')}]"

    yield f"label={_quoted(f'graph {numbers[graph]}: {graph.name}')}"
    for x in graph.inputs:
        yield f'{sources[x]} [label={_quoted(x.name)}, shape=ellipse, fillcolor="#dff2dc"]'
    for op in graph:
        constants = [describe(x) for x in op.inputs if x.is_constant and x.dtype != ABSENT][:_MOST_CONSTANTS]
        calls = [f"calls graph {numbers[each]}" for each in op.kind.subgraphs]
        yield f"{prefix}_op{op.index} [label={_quoted(op.kind.name, op.origin, *constants, *calls)}]"
        yield from edges(op.inputs, f"{prefix}_op{op.index}")
    for index, x in enumerate(graph.outputs):
        yield f'{prefix}_out{index} [label={_quoted(x.name)}, shape=ellipse, fillcolor="#fbe8d3"]'
        yield from edges([x], f"{prefix}_out{index}")
