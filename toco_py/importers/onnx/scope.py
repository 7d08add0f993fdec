"""The nodes of a graph, a branch, a loop's body or a function, and how they become source ops."""

from __future__ import annotations

import graphlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from toco_py.errors import ConversionError, NodeError, damaged
from toco_py.importers.onnx.tensors import Tensors
from toco_py.model import Array, Graph
from toco_py.model.array import ANONYMOUS
from toco_py.ops.source import SourceOp
from toco_py.schema.onnx_protos import NEWEST_OPSET, AttributeProto, Message

MAX_INLINED_NODES = 2_000_000
CALL = "FunctionCall"  # the op of a node that calls one of the model's own functions
_DEFAULT_DOMAINS = ("", "ai.onnx")
Attributes = Mapping[str, Any]


class OnnxOp(SourceOp):
    """An op of another domain than the default one is named like `com.microsoft.Gelu`."""

    dialect = ".onnx"
    opset: int = NEWEST_OPSET  # of the default domain
    captured: int = 0  # this many last inputs are the outer values that its subgraphs read


class Unreadable(NamedTuple):
    """An attribute that is refused if its node is ever lowered."""

    reason: str


def op_name(node: Message) -> str:
    return str(node.op_type) if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"


def subgraphs_of(node: Message) -> list[Message]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def with_nested(nodes: Iterable[Message]) -> Iterator[Message]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for subgraph in subgraphs_of(node):
            yield from with_nested(subgraph.node)


class Library:
    """What all the scopes of a model share: its tensors and its functions."""

    def __init__(self, path: Path, model: Message, tensors: Tensors) -> None:
        self.path = path
        self.tensors = tensors
        self.opset = self.opset_of(model, NEWEST_OPSET)
        self.definitions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._scopes: dict[tuple[str, str, str], Scope] = {}
        self._check_calls()

    def opset_of(self, owner: Message, default: int) -> int:
        """The version of the default domain that a model or a function imports."""
        opset: int = next((each.version for each in owner.opset_import if each.domain in _DEFAULT_DOMAINS), default)
        if opset > NEWEST_OPSET:
            raise ConversionError(
                f"{self.path} has opset {opset}, and toco_py reads opsets up to {NEWEST_OPSET}."
                " Export it with one of those, or change it with onnx.version_converter"
            )
        return opset

    def function(self, node: Message) -> Scope | None:
        """The function that a node calls, if it is one of the model's."""
        key = (node.domain, node.op_type, node.overload)
        if key in self.definitions and key not in self._scopes:
            definition = self.definitions[key]
            self._scopes[key] = Scope(self, definition, self.opset_of(definition, self.opset), str(definition.name))
        return self._scopes.get(key)

    def _check_calls(self) -> None:
        """Refuses recursion and runaway calls, which inlining would never finish."""
        called = {
            key: [(node.domain, node.op_type, node.overload) for node in with_nested(definition.node)]
            for key, definition in self.definitions.items()
        }
        try:
            callees_first = list(graphlib.TopologicalSorter(called).static_order())
        except graphlib.CycleError as error:
            name = error.args[1][0][1]
            raise ConversionError(f"function {name!r} calls itself. Rewrite the recursion as a loop") from None
        sizes: dict[tuple[str, str, str], int] = {}
        for key in callees_first:
            sizes[key] = 1 + sum(sizes[callee] for callee in called.get(key, ()))
            if sizes[key] > MAX_INLINED_NODES:
                raise ConversionError(
                    f"function {key[1]!r} has over {MAX_INLINED_NODES:,} nodes once its calls are inlined."
                    " Use a loop for what repeats"
                )


class _Node(NamedTuple):
    message: Message
    inputs: list[str]  # an empty name is an optional input that is left out
    outputs: list[str]
    subgraphs: dict[str, Scope]  # by attribute
    captured: list[str]


class Scope:
    def __init__(self, library: Library, body: Message, opset: int, function: str = "") -> None:
        """`body` is a GraphProto or a FunctionProto. `function` names the one that it is, or is inside of."""
        self.library = library
        self.body = body
        self.opset = opset
        self.function = function
        is_graph = hasattr(body, "initializer")
        self.initializers = {tensor.name: tensor for tensor in body.initializer} if is_graph else {}
        self.sparse_initializers = {each.values.name: each for each in body.sparse_initializer} if is_graph else {}
        inputs = [each.name for each in body.input] if is_graph else list(body.input)
        self.inputs: list[str] = [name for name in inputs if not self.is_stored(name)]
        self.outputs: list[str] = [each.name for each in body.output] if is_graph else list(body.output)
        self.nodes = [self._node(message) for message in body.node]
        self.producers = {name: index for index, node in enumerate(self.nodes) for name in node.outputs if name}
        self.names = {*self.inputs, *self.initializers, *self.sparse_initializers, *self.producers}
        if not all(isinstance(name, str) for name in (*self.names, *self.outputs)):
            raise damaged(library.path, "a tensor's name is not text")

    def _node(self, message: Message) -> _Node:
        subgraphs = {
            attribute.name: Scope(self.library, attribute.g, self.opset, self.function)
            for attribute in message.attribute
            if attribute.type == AttributeProto.GRAPH
        }
        captured = list(dict.fromkeys(name for scope in subgraphs.values() for name in scope.captured))
        return _Node(message, list(message.input), list(message.output), subgraphs, captured)

    def is_stored(self, name: str) -> bool:
        return name in self.initializers or name in self.sparse_initializers

    @cached_property
    def captured(self) -> list[str]:
        """The values of outer scopes that the outputs need."""
        return [name for name in self.upstream(self.outputs) if name not in self.names]

    def upstream(self, outputs: Iterable[str], given: Container[str] = ()) -> list[str]:
        """These tensors and all that they depend on, up to the given ones."""
        names = list(dict.fromkeys(outputs))
        seen = {"", *names}
        for name in names:
            if name in self.producers and name not in given:
                node = self.nodes[self.producers[name]]
                for operand in (*node.inputs, *node.captured):
                    if operand not in seen:
                        seen.add(operand)
                        names.append(operand)
        return names

    def add_to(
        self, graph: Graph, feeds: Mapping[str, Array], outputs: Sequence[str], attributes: Mapping[str, Any] = {}
    ) -> list[Array]:
        """Adds the nodes that the outputs need, in the file's order where that is one in which they can run.

        `attributes` are those of the call, which a function's nodes may refer to.
        """
        values = dict(feeds)
        needed = set()
        for name in self.upstream(outputs, feeds):
            if name in feeds:
                continue
            if name in self.producers:
                needed.add(self.producers[name])
            else:
                values[name] = self._stored(graph, name)
        pending, entered = sorted(needed, reverse=True), set()
        while pending:
            index = pending[-1]
            node = self.nodes[index]
            missing = [name for name in (*node.inputs, *node.captured) if name and name not in values]
            if missing and index in entered:
                raise ConversionError(f"node {self._origin(node)!r} is part of a cycle. Export the model again")
            entered.add(index)
            if missing:
                pending += [self.producers[name] for name in missing]
            elif pending.pop() in needed:
                needed.remove(index)
                for name, x in zip(node.outputs, self._add_node(graph, node, values, attributes), strict=False):
                    values.setdefault(name, x)
        return [values[name] for name in outputs]

    def _stored(self, graph: Graph, name: str) -> Array:
        tensors = self.library.tensors
        if not self.is_stored(name):
            raise damaged(self.library.path, f"nothing computes the tensor {name!r}")
        try:
            if name in self.initializers:
                return graph.constant(tensors.value(self.initializers[name]), name=name)
            return graph.constant(tensors.dense_value(self.sparse_initializers[name]), name=name)
        except NodeError as error:
            raise ConversionError(f"tensor {name!r}: {error}") from None

    def _origin(self, node: _Node) -> str:
        name = str(node.message.name or next(filter(None, node.outputs), ""))
        return f"{self.function}/{name}" if self.function else name

    def _add_node(self, graph: Graph, node: _Node, values: Mapping[str, Array], given: Attributes) -> list[Array]:
        message = node.message
        attributes = self._attributes(message.attribute, given)
        for name, scope in node.subgraphs.items():
            attributes[name] = Body(scope, [*scope.inputs, *node.captured], given)
        op = op_name(message)
        if self.library.definitions and (function := self.library.function(message)):
            defaults = function._attributes(function.body.attribute_proto, {})
            op, attributes = CALL, {"body": Body(function, function.inputs, defaults | attributes)}
        kind = OnnxOp(
            op=op, attrs=attributes, result_count=len(node.outputs), opset=self.opset, captured=len(node.captured)
        )
        inputs = [values[name] if name else graph.absent() for name in (*node.inputs, *node.captured)]
        # Each call of a function has tensors of the same names.
        names = [] if self.function else [name or ANONYMOUS for name in node.outputs]
        return graph.add_operator(kind, inputs, self._origin(node), names).outputs

    def _attributes(self, messages: Iterable[Message], given: Attributes) -> dict[str, Any]:
        attributes = {}
        for message in messages:
            if not message.ref_attr_name:
                attributes[message.name] = self._attribute(message)
            elif message.ref_attr_name in given:
                attributes[message.name] = given[message.ref_attr_name]
        return attributes

    def _attribute(self, message: Message) -> Any:
        try:
            match message.type:
                case AttributeProto.INT:
                    return message.i
                case AttributeProto.INTS:
                    return list(message.ints)
                case AttributeProto.FLOAT:
                    return message.f
                case AttributeProto.FLOATS:
                    return list(message.floats)
                case AttributeProto.STRING:
                    return message.s.decode(errors="surrogateescape")
                case AttributeProto.STRINGS:
                    return [text.decode(errors="surrogateescape") for text in message.strings]
                case AttributeProto.TENSOR:
                    return self.library.tensors.value(message.t)
                case AttributeProto.SPARSE_TENSOR:
                    return self.library.tensors.dense_value(message.sparse_tensor)
                case AttributeProto.TYPE_PROTO:
                    return message.tp
        except NodeError as error:
            return Unreadable(str(error))
        return Unreadable(f"its attribute {message.name!r} is of a kind that no op takes. Export the model again")


class Body:
    """A subgraph, whose last parameters are the outer values that its node captures; or a function."""

    def __init__(self, scope: Scope, parameters: list[str], attributes: Attributes) -> None:
        self.scope = scope
        self.parameters = parameters
        self.attributes = attributes

    @property
    def arity(self) -> int:
        return len(self.parameters)

    def instantiate(self, graph: Graph, arguments: Sequence[Array], wanted: Sequence[int] | None = None) -> list[Array]:
        """The results at the `wanted` positions, or all of them."""
        scope = self.scope
        if len(arguments) != self.arity:
            raise NodeError(f"its body takes {self.arity} inputs, not {len(arguments)}. Export the model again")
        # A value that only another branch captures may have the name of one of this scope's own.
        feeds = dict(zip(self.parameters, arguments, strict=True))
        feeds = {name: x for name, x in feeds.items() if name not in scope.names}
        feeds.update(zip(scope.inputs, arguments, strict=False))
        outputs = scope.outputs if wanted is None else [scope.outputs[position] for position in wanted]
        return scope.add_to(graph, feeds, outputs, self.attributes)
