"""A parsed program: functions and the bodies inside them, whose nodes become source ops."""

from __future__ import annotations

import graphlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toco_py.errors import NodeError
from toco_py.model import Array, Graph
from toco_py.ops.source import SourceOp
from toco_py.schema import dtypes
from toco_py.schema.dtypes import DType

MAX_INLINED_NODES = 2_000_000
Description: TypeAlias = dict[str, Any]  # as parser_process.py writes it

_DTYPES = {
    "i1": dtypes.BOOL, "i8": dtypes.INT8, "i16": dtypes.INT16, "i32": dtypes.INT32, "i64": dtypes.INT64,
    "ui8": dtypes.UINT8, "ui16": dtypes.UINT16, "ui32": dtypes.UINT32, "ui64": dtypes.UINT64,
    "f16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16, "f32": dtypes.FLOAT32, "f64": dtypes.FLOAT64,
    "complex<f32>": dtypes.COMPLEX64, "complex<f64>": dtypes.COMPLEX128,
}  # fmt: skip
_TENSOR = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(.*)>")
_ATTRIBUTES_WITH_CALLEES = ("callee", "decomposition", "called_computations")
OPS_WITH_EFFECTS = frozenset({"send", "recv", "infeed", "outfeed"})


class TensorType(NamedTuple):
    dtype: DType
    shape: tuple[int | None, ...]  # None is an open size


class StableHloOp(SourceOp):
    """Beside its own attributes it has `regions`, if it calls any, and `result`, the type of its first result.

    Its last operands are the values that its regions read from outside.
    """

    dialect = ".stablehlo"
    unknown_type: str = ""  # of a result, if TFLite has no such type


class Node(NamedTuple):
    kind: StableHloOp
    name: str
    operands: list[int]
    results: list[int]


@dataclass(frozen=True, eq=False)
class Region:
    """A function or a body, on numbered values. The captured values follow its own arguments."""

    arguments: list[int]
    types: list[TensorType | None]  # of its own arguments
    captured: list[int]
    nodes: list[Node]
    returned: list[int]
    has_effects: bool
    inlined_nodes: int

    @property
    def arity(self) -> int:
        return len(self.arguments) + len(self.captured)

    def instantiate(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        values = dict(zip([*self.arguments, *self.captured], arguments, strict=True))
        caller = graph.anchor.origin if graph.anchor else ""
        for kind, name, operands, results in self.nodes:
            if kind.op == "constant" and not kind.unknown_type:
                outputs = [graph.constant(kind.attrs["value"])]
            else:
                outputs = graph.add_operator(kind, [values[each] for each in operands], _origin(caller, name)).outputs
            values.update(zip(results, outputs, strict=False))
        return [values[each] for each in self.returned]


def _origin(caller: str, name: str) -> str:
    """JAX names a node from the outermost jit, or else from the function that it is in."""
    if caller and name and not name.startswith("jit("):
        return f"{caller}/{name}"
    return name or caller


def main_function(functions: Mapping[str, Description], constants: memoryview) -> Region:
    calls = {name: list(_callees(function)) for name, function in functions.items()}
    reader = _Reader(constants)
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            reader.functions[name] = reader.region(functions[name], captured=[])
    except graphlib.CycleError as error:
        raise NodeError(f"its function {error.args[1][0]!r} calls itself. Rewrite the recursion as a loop") from None
    if reader.functions["main"].inlined_nodes > MAX_INLINED_NODES:
        raise NodeError(f"it has over {MAX_INLINED_NODES:,} nodes once its calls are inlined. Use jax.lax.scan")
    return reader.functions["main"]


def _all_nodes(region: Description) -> Iterator[Description]:
    for node in region["nodes"]:
        yield node
        for inner in node["regions"]:
            yield from _all_nodes(inner)


def _callees(region: Description) -> Iterator[str]:
    for node in _all_nodes(region):
        yield from _named_functions(node)


def _named_functions(node: Description) -> Iterator[str]:
    for attribute in _ATTRIBUTES_WITH_CALLEES:
        names = node["attributes"].get(attribute, [])
        yield from [names] if isinstance(names, str) else names


def _free_values(region: Description) -> list[int]:
    defined = set(region["arguments"])
    read = []
    for node in region["nodes"]:
        defined.update(node["results"])
        read += node["operands"] + [value for inner in node["regions"] for value in _free_values(inner)]
    return [value for value in (*read, *region["returned"]) if value not in defined]


@lru_cache(maxsize=1024)
def _tensor_type(text: str) -> TensorType | None:
    parts = _TENSOR.fullmatch(text)
    if not parts or parts[2] not in _DTYPES:
        return None
    return TensorType(_DTYPES[parts[2]], tuple(None if size == "?" else int(size) for size in parts[1].split("x")[:-1]))


class _Reader:
    def __init__(self, constants: memoryview) -> None:
        self.constants = constants
        self.functions: dict[str, Region] = {}
        self._constant_nodes: dict[int, Node] = {}

    def region(self, region: Description, captured: list[int]) -> Region:
        """A body gets its own copy of each outer constant, so that a reducer or a comparator captures nothing."""
        outer = [self._constant_nodes[each] for each in dict.fromkeys(_free_values(region)) if each not in captured]
        nodes = outer + [self._node(node) for node in region["nodes"]]
        return Region(
            region["arguments"],
            [_tensor_type(text) for text in region["types"]],
            captured,
            nodes,
            region["returned"],
            has_effects=any(node.kind.writes for node in nodes),
            inlined_nodes=len(nodes) + sum(each.inlined_nodes for node in nodes for each in _regions_of(node)),
        )

    def _node(self, node: Description) -> Node:
        attrs = {name: self._attribute(value) for name, value in node["attributes"].items()}
        free = dict.fromkeys(value for inner in node["regions"] for value in _free_values(inner))
        captured = [value for value in free if value not in self._constant_nodes]
        regions = [self.region(inner, captured) for inner in node["regions"]]
        regions += [self.functions[name] for name in _named_functions(node)]
        for name in _ATTRIBUTES_WITH_CALLEES:
            attrs.pop(name, None)
        if regions:
            attrs["regions"] = regions
        if node["types"]:
            attrs["result"] = _tensor_type(node["types"][0])
        op = node["op"].removeprefix("stablehlo.").removeprefix("func.")
        if op == "custom_call":
            op = f"@{attrs.pop('call_target_name')}"
        has_effects = attrs.pop("has_side_effect", False) or op in OPS_WITH_EFFECTS
        kind = StableHloOp(
            op=op,
            attrs=attrs,
            result_count=len(node["results"]),
            writes=has_effects or any(each.has_effects for each in regions),
            unknown_type=next((text for text in node["types"] if _tensor_type(text) is None), ""),
        )
        result = Node(kind, node["name"], node["operands"] + captured, node["results"])
        if op == "constant":
            self._constant_nodes[result.results[0]] = result
        return result

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, dict) or "tensor type" not in value:
            return value
        declared = _tensor_type(value["tensor type"])
        if declared is None:
            return None
        shape = [size or 0 for size in declared.shape]
        data = np.frombuffer(self.constants[value["start"] : value["end"]], declared.dtype)
        return data.reshape(shape) if data.size == math.prod(shape) else np.broadcast_to(data.reshape(()), shape)


def _regions_of(node: Node) -> list[Region]:
    return list(node.kind.attrs.get("regions", ()))
