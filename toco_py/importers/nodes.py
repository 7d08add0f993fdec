"""Turns the nodes of a GraphDef, or of one of its functions, into opaque operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property

from toco_py.errors import ConversionError, NodeError
from toco_py.importers.attributes import Attributes, decode_dtype
from toco_py.model import Array, Graph
from toco_py.ops.source import Enter, Exit, Merge, NextIteration, Resource, Switch, TensorFlowOp
from toco_py.schema.dtypes import DType
from toco_py.schema.protos import Message, op_definitions

MAX_CALL_DEPTH = 20_000
MAX_INLINED_NODES = 2_000_000

Port = tuple[str, int]  # a node's name, and which of its outputs; -1 is its control output

_FLOW_KINDS: dict[str, type[TensorFlowOp]] = {
    prefix + kind.__name__: kind for kind in (Switch, Merge, Enter, Exit, NextIteration) for prefix in ("", "Ref")
}
VARIABLE_OPS = frozenset({"VarHandleOp", "VariableV2", "Variable"})
TABLE_OPS = frozenset(
    f"{prefix}{table}{suffix}"
    for prefix in ("", "Anonymous")
    for table in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for suffix in ("", "V2")
)
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_CALLERS = CALL_OPS | {prefix + op for op in ("If", "Case", "While") for prefix in ("", "Stateless")} | {"For"}
_WRITER_PREFIXES = (
    "Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter", "Scatter",
    "StridedSliceAssign", "ResourceStridedSliceAssign", "CountUpTo", "ResourceCountUpTo", "RngReadAndSkip", "RngSkip",
    "InitializeTable", "LookupTableImport", "LookupTableInsert", "LookupTableRemove",
    "StatefulUniform", "StatefulStandardNormal", "StatefulTruncatedNormal", "StatefulRandomBinomial",
)  # fmt: skip
# Ops that only check or log: how many of their first inputs pass through. The others just say when they run.
_DIAGNOSTICS = {"Assert": 0, "PrintV2": 0, "Print": 1}


@cache
def writes_state(op: str) -> bool:
    return op.startswith(_WRITER_PREFIXES) and op not in ("ScatterNd", "ScatterNdNonAliasingAdd")


def port(tensor: str) -> Port:
    """Parses `node`, `node:1` or `^node`."""
    if tensor.startswith("^"):
        return tensor[1:], -1
    node, _, index = tensor.rpartition(":")
    return (node, int(index)) if node and index.isdecimal() else (tensor, 0)


class Library:
    """A GraphDef's functions, each looked at only when something calls it."""

    def __init__(self, library: Message, find_resource: Callable[[Message], Resource]) -> None:
        self.definitions = {function.signature.name: function for function in library.function}
        self.find_resource = find_resource
        self._functions: dict[str, LibraryFunction] = {}
        self._has_effects: dict[str, bool] = {}
        self._sizes: dict[str, int] = {}  # once inlined

    def function(self, name: str) -> LibraryFunction:
        if name not in self._functions:
            if name not in self.definitions:
                raise ConversionError(f"function {name!r} is called but not in the model. Export the model again")
            self._functions[name] = LibraryFunction(self.definitions[name], self)
        return self._functions[name]

    def callees(self, node: Message) -> list[str]:
        if node.op not in _CALLERS:
            return [node.op] if node.op in self.definitions else []
        values = node.attr.values()
        return sorted(func.name for value in values for func in (value.func, *value.list.func) if func.name)

    def has_effects(self, node: Message) -> bool:
        effects = [self.function_has_effects(name) for name in self.callees(node)]
        return writes_state(node.op) or any(effects)

    def function_has_effects(self, name: str) -> bool:
        """Also refuses recursion and runaway calls, which inlining would never finish."""
        known = self._has_effects
        path = {} if name in known else {name: iter(self.function(name).callees)}
        while path:
            current = next(reversed(path))
            callee = next((callee for callee in path[current] if callee not in known), None)
            if callee is None:
                function = self.function(current)
                known[current] = function.writes_itself or any(known[callee] for callee in function.callees)
                size = self._sizes[current] = len(function.scope.nodes) + sum(
                    self._sizes[each] for each in function.callees
                )
                if size > MAX_INLINED_NODES:
                    raise ConversionError(
                        f"function {current!r} has over {MAX_INLINED_NODES:,} nodes once its calls are inlined."
                        " Use a tf.while_loop for what repeats"
                    )
                del path[current]
            elif callee in path:
                raise ConversionError(f"function {callee!r} calls itself. Rewrite the recursion as a tf.while_loop")
            elif len(path) >= MAX_CALL_DEPTH:
                raise ConversionError(f"calls from function {name!r} nest deeper than {MAX_CALL_DEPTH}. Flatten them")
            else:
                path[callee] = iter(self.function(callee).callees)
        return known[name]


class Scope:
    """The nodes of a GraphDef or of a function, by name."""

    def __init__(self, nodes: Iterable[Message], library: Library, is_function: bool = False) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.library = library
        self.is_function = is_function
        self.op_types = {node.op for node in self.nodes.values()}
        # Without Switch nothing is ever dead, and the order of the operators says all that control edges do.
        self.keeps_controls = not self.op_types.isdisjoint(("Switch", "RefSwitch"))

    def attributes(self, node: Message) -> Attributes:
        return Attributes(node, self.library.function)

    def port(self, tensor: str) -> Port:
        """Inside a function, a tensor is spelt `node:output_name:index`."""
        if not self.is_function or ":" not in tensor:
            return port(tensor)
        name, output, index = [*tensor.split(":"), "0"][:3]
        position = int(index) if index.isdecimal() else 0
        if name in self.nodes:
            arguments = self._output_arguments(self.nodes[name]) or ()
            for argument in arguments if len(arguments) > 1 else ():
                if argument.name == output:
                    break
                position += self._width(self.nodes[name], argument)
        return name, position

    def result_count(self, node: Message) -> int:
        count = _fixed_count(node.op, "output_arg")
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
        definition = function.signature if function else op_definitions().get(node.op)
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
            for name, index in map(self.port, node.input):
                counts[name] = max(counts.get(name, 1), min(index, 1024) + 1)
        return counts


@cache
def _fixed_count(op: str, side: str) -> int | None:
    """How many inputs or outputs every node of an op has."""
    arguments = getattr(op_definitions().get(op), side, None)
    if arguments is None or any(argument.number_attr or argument.type_list_attr for argument in arguments):
        return None
    return len(arguments)


class NodeImporter:
    """Imports nodes on demand, each after all that it depends on, and stops at the tensors that are fed."""

    def __init__(self, scope: Scope, graph: Graph, feeds: dict[Port, Array]) -> None:
        self.scope = scope
        self.graph = graph
        self.feeds = feeds
        self._fed_nodes = {name: array for (name, _), array in feeds.items()}
        self._results: dict[str, list[Array]] = {}
        self._back_edges: list[tuple[Message, Array]] = []

    def fetch(self, wanted: Port, user: str = "") -> Array:
        if self._is_missing(wanted):
            self._import_with_dependencies(wanted[0], user)
        while self._back_edges:
            node, merged = self._back_edges.pop()
            ports = [self.scope.port(tensor) for tensor in node.input]
            for name, _ in filter(self._is_missing, ports):
                self._import_with_dependencies(name, node.name)
            if not ports:
                raise ConversionError(f"node {node.name!r} ({node.op}) has no input. Export the graph again")
            value, *controls = (self._array(each, node.name) for each in ports)
            kind = NextIteration(op="NextIteration", attrs={}, result_count=0, controls=len(controls))
            self.graph.add_operator(kind, [value, merged, *controls], node.name)
        return self._array(wanted, user)

    def _is_missing(self, wanted: Port) -> bool:
        name, index = wanted
        return not (name in self._results or wanted in self.feeds or (index < 0 and name in self._fed_nodes))

    def _array(self, wanted: Port, user: str) -> Array:
        name, index = wanted
        if wanted in self.feeds:
            return self.feeds[wanted]
        if index < 0:
            if name in self._fed_nodes:
                return self._fed_nodes[name]
            first = self._results[name][0]
            # A Switch runs whichever of its outputs is dead.
            return first.producer.inputs[0] if first.producer and isinstance(first.producer.kind, Switch) else first
        if index >= len(self._results[name]):
            reader = f"node {user!r} reads" if user else "there is no"
            raise ConversionError(f"{reader} output {index} of {name!r}, which has {len(self._results[name])}")
        return self._results[name][index]

    def _import_with_dependencies(self, root: str, user: str) -> None:
        path: dict[str, tuple[list[Port], Iterator[Port]]] = {}
        stack: list[str] = []

        def enter(name: str, user: str) -> None:
            if name not in self.scope.nodes:
                raise ConversionError(f"node {user!r} reads {name!r}, which is not in the graph. Export it again")
            if name in path:
                raise ConversionError(f"node {name!r} depends on itself through {user!r}. Export the graph again")
            ports = self._ports(self.scope.nodes[name])
            path[name] = ports, iter(ports)
            stack.append(name)

        enter(root, user)
        while stack:
            name = stack[-1]
            ports, pending = path[name]
            for each in pending:
                if self._is_missing(each):
                    enter(each[0], name)
                    break
            else:
                self._results[name] = self._import(self.scope.nodes[name], ports)
                del path[stack.pop()]

    def _ports(self, node: Message) -> list[Port]:
        ports = list(map(self.scope.port, node.input))
        if node.op in _DIAGNOSTICS:
            kept = _DIAGNOSTICS[node.op]
            waits = [each for each in ports if each[1] < 0 or (each is ports[0] and self.scope.keeps_controls)]
            return ports[:kept] + waits
        if _FLOW_KINDS.get(node.op) is Merge:
            return [each for each in ports if not self._is_back_edge(each[0])]
        return ports

    def _is_back_edge(self, name: str) -> bool:
        return name in self.scope.nodes and _FLOW_KINDS.get(self.scope.nodes[name].op) is NextIteration

    def _import(self, node: Message, ports: list[Port]) -> list[Array]:
        scope, name, op = self.scope, node.name, node.op
        data_count = _DIAGNOSTICS[op] if op in _DIAGNOSTICS else sum(index >= 0 for _, index in ports)
        inputs = [self._array(each, name) for each in (ports if scope.keeps_controls else ports[:data_count])]
        wanted = None if op in _DIAGNOSTICS else _fixed_count(op, "input_arg")
        if wanted not in (None, data_count) or (op.endswith("Merge") and not data_count):
            raise ConversionError(f"node {name!r} ({op}) has {data_count} inputs, not {wanted or 2}. Export it again")
        if _FLOW_KINDS.get(op) is NextIteration:
            raise ConversionError(f"node {name!r} lies inside a loop. Choose inputs and outputs outside it")
        attrs = scope.attributes(node)
        if op in VARIABLE_OPS or op in TABLE_OPS:
            return [scope.library.find_resource(node).handle(self.graph)]
        if op == "Const" and not inputs:
            try:
                return [self.graph.constant(attrs["value"], name=name)]
            except (NodeError, KeyError):  # lowering reports it, if the constant is needed after all
                pass
        count = scope.result_count(node)
        kind = _FLOW_KINDS.get(op, TensorFlowOp)(
            op=op,
            attrs=attrs,
            result_count=count,
            controls=len(inputs) - data_count,
            writes=scope.library.has_effects(node),
        )
        if op in scope.library.definitions:
            kind = kind.but(op="PartitionedCall", attrs={"f": scope.library.function(op)})
        elif op not in op_definitions():
            kind = kind.but(writes=False)
        names = [name, *(f"{name}:{index}" for index in range(1, count))]
        results = self.graph.add_operator(kind, inputs, name, names).outputs
        if isinstance(kind, Merge):
            sources = [source for source, _ in map(scope.port, node.input) if self._is_back_edge(source)]
            self._back_edges += [(scope.nodes[source], results[0]) for source in sources]
        return results


class LibraryFunction:
    def __init__(self, definition: Message, library: Library) -> None:
        self.definition = definition
        self.name: str = definition.signature.name
        self.scope = Scope(definition.node_def, library, is_function=True)
        self.writes_itself = any(map(writes_state, self.scope.op_types))
        calling = {op for op in self.scope.op_types if op in _CALLERS or op in library.definitions}
        callers = [node for node in definition.node_def if node.op in calling] if calling else []
        self.callees = [callee for node in callers for callee in library.callees(node)]

    @property
    def has_effects(self) -> bool:
        return self.scope.library.function_has_effects(self.name)

    @property
    def arity(self) -> int:
        return len(self.definition.signature.input_arg)

    @property
    def parameters(self) -> list[str]:
        return [argument.name for argument in self.definition.signature.input_arg]

    @property
    def returned(self) -> list[str]:
        return [self.definition.ret[argument.name] for argument in self.definition.signature.output_arg]

    def instantiate(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        parameters, scope = self.parameters, self.scope
        if len(parameters) != len(arguments):
            raise NodeError(f"function {self.name!r} takes {len(parameters)} inputs, not {len(arguments)}")
        importer = NodeImporter(scope, graph, {(name, 0): x for name, x in zip(parameters, arguments, strict=True)})
        for name, node in scope.nodes.items() if self.has_effects else ():
            if scope.library.has_effects(node):  # in a function, every write runs
                importer.fetch((name, -1))
        return [importer.fetch(scope.port(tensor), self.name) for tensor in self.returned]
