"""The stable text form of a model, for golden files and diffs."""

from enum import Enum
from typing import Any

import google_crc32c
import numpy as np

from toco_py.errors import printable
from toco_py.model import Array, Graph, Kind, Model, dims, weights
from toco_py.model.model import with_subgraphs
from toco_py.ops.custom import Custom
from toco_py.ops.opaque import Opaque
from toco_py.ops.source import SourceOp, resource_of
from toco_py.schema.dtypes import ABSENT, dtype_name

_MOST_ELEMENTS_SHOWN = 12
_DERIVED = "min_runtime_version"  # it follows from the operators


def dump(model: Model | Graph) -> str:
    """One line for each operator. Arrays are numbered by position, so that renaming changes nothing."""
    graphs = model.graphs if isinstance(model, Model) else with_subgraphs([model])
    numbers = {graph: number for number, graph in enumerate(graphs)}
    signatures = model.signatures if isinstance(model, Model) else []
    lines = [
        f"signature {signature.key!r} = graph {numbers[signature.graph]}: {signature.inputs} -> {signature.outputs}"
        for signature in signatures
    ]
    if isinstance(model, Model):
        metadata = {name: data for name, data in (model.metadata | model.stale_metadata).items() if name != _DERIVED}
        for what, entries in (("metadata", metadata), ("file", model.appended_files)):
            lines += [f"{what} {name!r} = {_digest(data)}" for name, data in entries.items()]
    for graph in graphs:
        lines += _graph_lines(graph, numbers)
    return "\n".join(lines) + "\n"


def describe(array: Array) -> str:
    """An array's dtype, shape and quantization."""
    text = dtype_name(array.dtype) + dims.show(array.known_shape)
    if array.quantization:
        scale, zero_point, axis = array.quantization[:3]
        text += f"<{scale.item():.6g}, {zero_point.item()}>" if scale.size == 1 else f"<per axis {axis}>"
    return text


def _graph_lines(graph: Graph, numbers: dict[Graph, int]) -> list[str]:
    names: dict[Array, str] = {}

    def declare(arrays: list[Array]) -> str:
        return ", ".join(f"{names.setdefault(array, f'%{len(names)}')}: {describe(array)}" for array in arrays)

    def mention(arrays: list[Array]) -> str:
        return ", ".join(_constant(x) if x.is_constant else names.get(x) or declare([x]) for x in arrays)

    lines = [f"graph {numbers[graph]}({declare(graph.inputs)})"]
    for op in graph:
        call = f"{printable(op.kind.name)}{options_text(op.kind, numbers)}({mention(op.inputs)})"
        lines.append(f"  {declare(op.outputs)} = {call}" if op.outputs else f"  {call}")
    return [*lines, f"  return {mention(graph.outputs)}"]


def options_text(kind: Kind, numbers: dict[Graph, int]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, Graph):
            return f"graph {numbers[value]}"
        if isinstance(value, np.dtype):
            return dtype_name(value)
        if isinstance(value, bytes) and len(value) > _MOST_ELEMENTS_SHOWN:
            return _digest(value)
        if isinstance(value, np.ndarray):
            return repr(value.tolist())
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return f"({', '.join(map(show, value))})"
        return value.name if isinstance(value, Enum) else f"{value:.6g}" if isinstance(value, float) else repr(value)

    if isinstance(kind, Custom):
        changed: dict[str, Any] = {"options": kind.custom_options} if kind.custom_options else {}
    elif isinstance(kind, Opaque):
        changed = kind.settings
    else:
        values = {} if isinstance(kind, SourceOp) else {name: getattr(kind, name) for name in kind.fields}
        changed = {
            name: x for name, x in values.items() if not hasattr(type(kind), name) or getattr(type(kind), name) != x
        }
    return f"{{{', '.join(f'{name}={show(value)}' for name, value in changed.items())}}}" if changed else ""


def _digest(data: bytes) -> str:
    return f"{len(data)} bytes #{google_crc32c.value(data):08x}"


def _constant(array: Array) -> str:
    if array.dtype == ABSENT:
        return "none"
    if resource := resource_of(array):
        return f"&{resource.name!r}"
    if array.base.size <= _MOST_ELEMENTS_SHOWN or array.dtype.hasobject:
        values = (
            f"{value:.6g}" if isinstance(value, float) else repr(value) for value in array.data.reshape(-1).tolist()
        )
        return f"{describe(array)}{{{' '.join(values)}}}"
    checksum = google_crc32c.value(array.quantization.scale.astype("<f4").tobytes()) if array.quantization else 0
    for stripe in weights.stripes(array):
        checksum = google_crc32c.extend(checksum, stripe.tobytes())
    return f"{describe(array)}#{checksum:08x}"
