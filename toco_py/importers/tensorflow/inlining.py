"""The calls of a TF2 graph replaced by their bodies, so that every node outside a loop or a branch has a name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toco_py.importers.tensorflow.functions import CALL_OPS, LibraryFunction
from toco_py.importers.tensorflow.scope import VARIABLE_OPS, Port, Scope, port
from toco_py.schema.protos import Message, message


class _Frame(NamedTuple):
    """The main graph, or one call of a function."""

    scope: Scope
    pending: Iterator[Message]
    names: dict[str, str]  # the new name of each of its nodes, and the tensor behind each parameter
    call: Message = None  # as it was renamed
    function: LibraryFunction | None = None


class Inlined:
    """A node keeps its name unless another has it too. Then it is prefixed with that of its call."""

    def __init__(self, scope: Scope, roots: Iterable[str]) -> None:
        self._library = scope.library
        self._nodes = dict(scope.nodes)
        self.order: list[str] = []  # of the nodes that the roots need, each after those that it reads
        self.copies: dict[str, list[str]] = defaultdict(list)  # the names that each inner node's name has become
        self._results: dict[Port, Port] = {}
        needed = in_order(scope, roots)
        self._counts = self._count_names(needed)
        self._expand(_Frame(scope, iter(needed), {}))
        self.scope = Scope(self._nodes.values(), scope.library)

    def _callee(self, node: Message) -> LibraryFunction | None:
        if node.op not in CALL_OPS:
            return None
        function = self._library.function(node.attr["f"].func.name)
        self._library.function_has_effects(function.name)  # it refuses recursion and runaway calls
        return None if function.scope.keeps_controls or "_implements" in function.definition.attr else function

    def _count_names(self, needed: list[Message]) -> Counter[str]:
        counts, pending = Counter(self._nodes.keys()), list(needed)
        for node in pending:
            if function := self._callee(node):
                counts.update(function.scope.nodes.keys())
                pending += function.scope.nodes.values()
        return counts

    def _expand(self, main: _Frame) -> None:
        stack = [main]
        while stack:
            frame = stack[-1]
            node = next(frame.pending, None)
            if node is None:
                stack.pop()
                if frame.function:
                    results = [self._renamed(frame, each) for each in frame.function.returned]
                    self._results |= {(frame.call.name, index): port(each) for index, each in enumerate(results)}
                    self._add(_as_identity(frame.call, results))
                continue
            node = self._copy(frame, node) if frame.function else node
            if function := self._callee(node):
                arguments = dict(zip(function.parameters, node.input, strict=False))
                body = in_order(function.scope, function.scope.nodes)
                stack.append(_Frame(function.scope, iter(body), arguments, node, function))
            else:
                self._add(node)

    def _copy(self, frame: _Frame, node: Message) -> Message:
        """Without its control edges, which tie every result of a function to all its checks and look-ups."""
        copy = message("NodeDef")()
        copy.CopyFrom(node)
        if self._counts[node.name] > 1:
            copy.name = f"{frame.call.name}/{node.name}"
            while self._counts[copy.name]:
                copy.name += "_"
            self._counts[copy.name] = 1
        copy.input[:] = [self._renamed(frame, tensor) for tensor in node.input if not tensor.startswith("^")]
        frame.names[node.name] = copy.name
        self.copies[node.name].append(copy.name)
        return copy

    def _renamed(self, frame: _Frame, tensor: str) -> str:
        name, index = frame.scope.port(tensor)
        new, own_index = port(frame.names.get(name, name))
        return spelt(self.origin((new, index or own_index)))

    def origin(self, tensor: Port) -> Port:
        """The tensor that a call returns there, so that one of its results does not need the others."""
        return self._results.get(tensor, tensor)

    def _add(self, node: Message) -> None:
        self._nodes[node.name] = node
        self.order.append(node.name)

    def variables_of(self, name: str) -> set[str]:
        """Those whose handles a node takes."""
        sources = (source for source, index in map(port, self._nodes[name].input) if index >= 0)
        return {source for source in sources if source in self._nodes and self._nodes[source].op in VARIABLE_OPS}

    def upstream(self, wanted: Iterable[Port], given: Iterable[Port] = ()) -> set[str]:
        """The nodes that these tensors need, short of the given ones."""
        pending, cut, found = list(wanted), set(given), set[str]()
        while pending:
            name, _ = tensor = pending.pop()
            if tensor not in cut and name not in found and name in self._nodes:
                found.add(name)
                pending += (each for each in map(port, self._nodes[name].input) if each[1] >= 0)
        return found

    def stateful_nodes(self, outputs: list[Port], given: list[Port]) -> list[str]:
        """In order, the reads that a part needs of variables that are written, and the writes to those."""
        writers = [name for name in self.order if self._library.has_effects(self._nodes[name])]
        written = {variable for name in writers for variable in self.variables_of(name)}
        roots: list[str] = []
        while True:
            needed = self.upstream([*outputs, *((name, -1) for name in roots)], given)
            more = [name for name in writers if self.variables_of(name) & needed]
            if len(more) == len(roots):
                return [name for name in self.order if name in needed and self.variables_of(name) & written]
            roots = more


def spelt(tensor: Port) -> str:
    name, index = tensor
    return f"{name}:{index}" if index else name


def _as_identity(call: Message, results: list[str]) -> Message:
    node = message("NodeDef")(name=call.name, op="IdentityN" if results else "NoOp", input=results)
    if results:
        node.attr["T"].CopyFrom(call.attr["Tout"])
    if "_output_shapes" in call.attr:
        node.attr["_output_shapes"].CopyFrom(call.attr["_output_shapes"])
    return node


def in_order(scope: Scope, roots: Iterable[str]) -> list[Message]:
    """These nodes and all that they wait for, each after its inputs, except around a loop."""
    ordered: list[Message] = []
    seen: set[str] = set()
    stack: list[tuple[Message, Iterator[str]]] = [(None, iter(roots))]
    while stack:
        _, sources = stack[-1]
        name = next((each for each in sources if each not in seen and each in scope.nodes), None)
        if name is None:
            ordered.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((scope.nodes[name], (scope.port(tensor)[0] for tensor in scope.nodes[name].input)))
    return ordered[:-1]
