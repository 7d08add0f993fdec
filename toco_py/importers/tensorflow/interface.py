"""Imports the part of a TensorFlow graph between chosen tensors."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from toco_py.errors import ConversionError, NodeError, listing, suggestion
from toco_py.importers.request import Sizes, bound_value, natural_order, requested_shape
from toco_py.importers.tensorflow.kinds import TensorFlowOp
from toco_py.importers.tensorflow.nodes import NodeImporter
from toco_py.importers.tensorflow.scope import TABLE_OPS, VARIABLE_OPS, Port, Scope, port
from toco_py.model import Graph, Shape, Signature, Type

PLACEHOLDER_OPS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_STORED = {"Const", *VARIABLE_OPS}
_NEVER_OUTPUTS = {"Const", "NoOp", "Assert", "Save", "SaveV2", "Switch", "Exit", "IsVariableInitialized"}
_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21  # older graphs write an unknown shape as a scalar's


class Tensor(NamedTuple):
    """An input or output: the user's name for it, where it is, and its shape if a signature declares one."""

    name: str
    port: Port
    shape: Shape | None = None


class Interface:
    def __init__(self, scope: Scope, producer: int) -> None:
        self.scope = scope
        self._producer = producer

    def find(self, name: str, role: str, others: Mapping[str, Tensor] = {}) -> Tensor:
        """A tensor by its key in a signature, or else by its name in the graph."""
        if name in others:
            return others[name]
        node, index = port(name)
        if node not in self.scope.nodes or index < 0:
            hint = suggestion(name, others or self.scope.nodes)
            raise ConversionError(f"the model has no {role} {name!r}. {hint}")
        count = self.scope.result_count(self.scope.nodes[node])
        if index >= count:
            raise ConversionError(f"the model has no {role} {name!r}: node {node!r} has {count} outputs")
        known = next((tensor for tensor in others.values() if tensor.port == (node, index)), None)
        return known or Tensor(name if index else node, (node, index))

    def likely_outputs(self) -> list[str]:
        """The nodes that compute something which no other node reads. Those that only weights decide come last."""
        nodes, library = self.scope.nodes, self.scope.library
        read = {port(tensor)[0] for node in nodes.values() for tensor in node.input}
        sources = {*_NEVER_OUTPUTS, *PLACEHOLDER_OPS, *VARIABLE_OPS, *TABLE_OPS}
        unread = [node for name, node in nodes.items() if name not in read and node.op not in sources]
        computed = [
            node
            for node in unread
            if not node.op.endswith("Summary") and (node.op.endswith("PyFunc") or not library.has_effects(node))
        ]
        housekeeping = re.compile(r"(^|/)save(_\d+)?/|/(read|Read/ReadVariableOp|VarIsInitializedOp)$|/switch_[tf]$")
        names = [node.name for node in computed if not housekeeping.search(node.name) and self.scope.result_count(node)]
        fed = self._fed_nodes() if len(names) > 1 else set()
        return sorted(names, key=lambda name: (name not in fed, natural_order(name)))

    def _fed_nodes(self) -> set[str]:
        """The nodes that data reaches, from a placeholder, a queue or a data set. It reaches no regulariser."""
        readers: dict[str, list[str]] = {}
        for name, node in self.scope.nodes.items():
            for source, index in map(port, node.input):
                if index >= 0:
                    readers.setdefault(source, []).append(name)
        pending = [name for name, node in self.scope.nodes.items() if not node.input and node.op not in _STORED]
        fed = set(pending)
        while pending:
            reached = set(readers.get(pending.pop(), ())) - fed
            fed |= reached
            pending += reached
        return fed

    def infer_outputs(self) -> list[Tensor]:
        names = self.likely_outputs()
        # A traced function marks its results with nodes of these names.
        if len(names) != 1 and not (names and all(re.fullmatch(r"Identity(_\d+)?", name) for name in names)):
            raise ConversionError(f"name the outputs with --output NAME. The candidates are {listing(names, 20)}")
        return [Tensor(name, (name, 0)) for name in sorted(names, key=natural_order)]

    def placeholders_for(self, outputs: list[Tensor], given: list[Tensor]) -> list[Tensor]:
        """The placeholders that the outputs depend on, short of the given tensors, in the graph's order."""
        nodes, cut = self.scope.nodes, {tensor.port for tensor in given}
        if self.scope.op_types.isdisjoint(PLACEHOLDER_OPS[:2]):
            return []
        pending, seen = [tensor.port for tensor in outputs], set()
        pending += [(name, -1) for name in self.stateful_nodes(outputs, given)]
        while pending:
            name, index = each = pending.pop()
            if name not in seen and name in nodes and each not in cut and (index >= 0 or (name, 0) not in cut):
                seen.add(name)
                pending += map(port, nodes[name].input if nodes[name].op != "Assert" else ())
        return [
            Tensor(name, (name, 0)) for name, node in nodes.items() if name in seen and node.op in PLACEHOLDER_OPS[:2]
        ]

    def stateful_nodes(self, outputs: list[Tensor], given: list[Tensor]) -> list[str]:
        """Those that must run in this order, though no edge says so."""
        return []

    def is_placeholder(self, tensor: Tensor) -> bool:
        return self.scope.nodes[tensor.port[0]].op in PLACEHOLDER_OPS

    def declared_type(self, tensor: Tensor) -> Type:
        name, index = tensor.port
        node = self.scope.nodes[name]
        attrs = self.scope.attributes(node)
        try:
            dtype = self.scope.result_dtype(node, index)
        except NodeError as error:
            raise ConversionError(f"input {tensor.name!r}: {error}") from None
        if dtype is None:
            raise ConversionError(
                f"input {tensor.name!r} has no known dtype. Choose a tensor that a TensorFlow op makes"
            )
        shapes = attrs.shapes("shape" if node.op in PLACEHOLDER_OPS else "_output_shapes")
        shape = shapes[index] if index < len(shapes) else None
        if shape == () and node.op == "Placeholder" and self._producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK:
            shape = None
        return dtype, shape if tensor.shape is None else tensor.shape

    def build(
        self,
        key: str,
        inputs: list[Tensor],
        outputs: list[Tensor],
        shapes: Mapping[Port, Sizes] = {},
        bindings: Mapping[Port, tuple[Tensor, Any]] = {},
        inferred: Mapping[str, Type] = {},
    ) -> Signature:
        graph = Graph(key)
        feeds = {}
        for tensor in inputs:
            if tensor.port in feeds or tensor.port in bindings:
                raise ConversionError(f"input {tensor.name!r} is given twice. Name it once, as an input or with --bind")
            dtype, shape = self.declared_type(tensor)
            if shape is None:
                shape = inferred.get(tensor.name, (dtype, None))[1]
            if tensor.port in shapes:
                shape = requested_shape(tensor.name, shape, shapes[tensor.port])
            feeds[tensor.port] = graph.add_input(dtype, shape, tensor.name)
        for where, (tensor, value) in bindings.items():
            feeds[where] = graph.constant(bound_value(tensor.name, value, *self.declared_type(tensor)))
        importer = NodeImporter(self.scope, graph, feeds)
        for name in self.stateful_nodes(outputs, [*inputs, *(tensor for tensor, _ in bindings.values())]):
            importer.fetch((name, -1))
        snapshot = TensorFlowOp(op="Snapshot", attrs={}, result_count=1)  # reads an output that is a variable
        fetched = [importer.fetch(tensor.port) for tensor in outputs]
        graph.outputs = [
            graph.add_operator(snapshot, [array], tensor.name).output
            for array, tensor in zip(fetched, outputs, strict=True)
        ]
        return Signature(key, graph, [tensor.name for tensor in inputs], [tensor.name for tensor in outputs])
