"""The nodes of a GraphDef or of one of its functions, and how they name each other's results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from toco_py.errors import ConversionError
from toco_py.importers.tensorflow.attributes import Attributes, decode_dtype, decode_tensor
from toco_py.schema.dtypes import DType
from toco_py.schema.protos import Message, op_definition

if TYPE_CHECKING:
    from toco_py.importers.tensorflow.functions import Library


Port = tuple[str, int]  # a node's name, and which of its outputs; -1 is its control output
VARIABLE_OPS = frozenset({"VarHandleOp", "VariableV2", "Variable"})
TABLE_OPS = frozenset(
    f"{prefix}{table}{suffix}"
    for prefix in ("", "Anonymous")
    for table in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for suffix in ("", "V2")
)
TABLE_FILLER_PREFIXES = ("InitializeTable", "LookupTableImport")


def port(tensor: str) -> Port:
    """Parses `node`, `node:1` or `^node`."""
    if tensor[:1] == "^":
        return tensor[1:], -1
    node, _, index = tensor.rpartition(":")
    return (node, int(index)) if node and index.isdecimal() else (tensor, 0)


class Scope:
    """The nodes of a GraphDef or of a function, by name."""

    def __init__(self, nodes: Iterable[Message], library: Library, is_function: bool = False) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.library = library
        self.mapped_contents: dict[str, memoryview] = {}  # where large constants lie in the model's file
        self.is_function = is_function
        self.ops: dict[str, str] = {name: node.op for name, node in self.nodes.items()}
        self.op_types = set(self.ops.values())
        # Without Switch nothing is ever dead, and the order of the operators says all that control edges do.
        self.keeps_controls = not self.op_types.isdisjoint(("Switch", "RefSwitch"))

    def attributes(self, node: Message) -> Attributes:
        return Attributes(node, self.library.function)

    def constant(self, name: str) -> np.ndarray:
        """The value of a Const node."""
        node = self.nodes[name]
        if name in self.mapped_contents:
            return decode_tensor(node.attr["value"].tensor, self.mapped_contents[name])
        value: np.ndarray = self.attributes(node)["value"]
        return value

    def port(self, tensor: str) -> Port:
        """Inside a function, a tensor is spelt `node:output_name:index`."""
        name, colon, rest = tensor.partition(":")
        if not colon or not self.is_function:
            return port(tensor)
        output, _, index = rest.partition(":")
        position = int(index) if index.isdecimal() else 0
        if name in self.ops and fixed_count(self.ops[name], "output_arg") != 1:
            for argument in self._earlier_arguments(self.nodes[name], output):
                position += self._width(self.nodes[name], argument)
        return name, position

    def ports(self, node: Message) -> list[Port]:
        """What a node reads or waits for."""
        return [self.port(tensor) for tensor in node.input[:]]

    def _earlier_arguments(self, node: Message, output: str) -> Iterable[Message]:
        arguments = self._output_arguments(node) or ()
        return takewhile(lambda argument: argument.name != output, arguments) if len(arguments) > 1 else ()

    def upstream(self, *roots: str) -> list[Message]:
        """These nodes and all that they depend on."""
        names, seen = list(dict.fromkeys(roots)), set(roots)
        for name in names:
            for source, _ in self.ports(self.nodes[name]) if name in self.nodes else ():
                if source not in seen:
                    seen.add(source)
                    names.append(source)
        return [self.nodes[name] for name in names if name in self.nodes]

    def result_count(self, node: Message) -> int:
        count = fixed_count(node.op, "output_arg")
        if count is not None:
            return count
        arguments = self._output_arguments(node)
        if arguments is None:
            return self._ports_read.get(node.name, 1)
        return sum(self._width(node, argument) for argument in arguments)

    def result_dtype(self, node: Message, index: int) -> DType | None:
        attrs = self.attributes(node)
        for argument in self._output_arguments(node) or ():
            if index < self._width(node, argument):
                if argument.type_list_attr:
                    return decode_dtype(attrs.raw(argument.type_list_attr).list.type[index])
                return attrs.dtype(argument.type_attr) if argument.type_attr else decode_dtype(argument.type)
            index -= self._width(node, argument)
        declared = self._declared_dtypes(node)
        return decode_dtype(declared[index]) if index < len(declared) else None

    @staticmethod
    def _declared_dtypes(node: Message) -> Sequence[int]:
        """Of the outputs of an op that has no definition."""
        return list(node.attr["_output_types"].list.type) if "_output_types" in node.attr else []

    def _output_arguments(self, node: Message) -> Sequence[Message] | None:
        function = self.library.definitions.get(node.op)
        definition = function.signature if function else op_definition(node.op)
        return definition.output_arg if definition else None

    def _width(self, node: Message, argument: Message) -> int:
        """How many tensors an output argument stands for."""
        if argument.number_attr:
            count: int = node.attr[argument.number_attr].i
            if not 0 <= count <= 1 << 20:
                raise ConversionError(f"node {node.name!r} claims {count} outputs. Export the model again")
            return count
        return len(node.attr[argument.type_list_attr].list.type) if argument.type_list_attr else 1

    @cached_property
    def _ports_read(self) -> dict[str, int]:
        """For ops without a definition, the only evidence of how many outputs they have."""
        counts: dict[str, int] = {}
        for node in self.nodes.values():
            counts[node.name] = max(counts.get(node.name, 1), len(self._declared_dtypes(node)))
            for name, index in self.ports(node):
                counts[name] = max(counts.get(name, 1), min(index, 1024) + 1)
        return counts


@cache
def fixed_count(op: str, side: str) -> int | None:
    """How many inputs or outputs every node of an op has."""
    arguments = getattr(op_definition(op), side, None)
    if arguments is None or any(argument.number_attr or argument.type_list_attr for argument in arguments):
        return None
    return len(arguments)
