"""Turns the nodes of a GraphDef, or of one of its functions, into opaque operators."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterator

from toco_py.errors import ConversionError, NodeError
from toco_py.importers.tensorflow.cudnn import CUDNN_OPS, keras_gates
from toco_py.importers.tensorflow.kinds import FLOW_KINDS, Merge, NextIteration, Switch, TensorFlowOp
from toco_py.importers.tensorflow.scope import TABLE_OPS, VARIABLE_OPS, Port, Scope, fixed_count
from toco_py.model import Array, Graph
from toco_py.schema.protos import Message, op_definitions

# Ops that only check or log: how many of their first inputs pass through. The others just say when they run.
_DIAGNOSTICS = {"Assert": 0, "PrintV2": 0, "Print": 1}


class NodeImporter:
    """Imports nodes on demand, each after all that it depends on, and stops at the tensors that are fed."""

    def __init__(
        self, scope: Scope, graph: Graph, feeds: dict[Port, Array], custom_effects: Container[str] = ()
    ) -> None:
        """`custom_effects` names the nodes without an op definition that must run even if nothing reads them."""
        self._custom_effects = custom_effects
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
        if FLOW_KINDS.get(node.op) is Merge:
            return [each for each in ports if not self._is_back_edge(each[0])]
        return ports

    def _is_back_edge(self, name: str) -> bool:
        return name in self.scope.nodes and FLOW_KINDS.get(self.scope.nodes[name].op) is NextIteration

    def _import(self, node: Message, ports: list[Port]) -> list[Array]:
        scope, name, op = self.scope, node.name, node.op
        data_count = _DIAGNOSTICS[op] if op in _DIAGNOSTICS else sum(index >= 0 for _, index in ports)
        inputs = [self._array(each, name) for each in (ports if scope.keeps_controls else ports[:data_count])]
        wanted = None if op in _DIAGNOSTICS else fixed_count(op, "input_arg")
        if wanted not in (None, data_count) or (op.endswith("Merge") and not data_count):
            raise ConversionError(f"node {name!r} ({op}) has {data_count} inputs, not {wanted or 2}. Export it again")
        if FLOW_KINDS.get(op) is NextIteration:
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
        kind = FLOW_KINDS.get(op, TensorFlowOp)(
            op=op,
            attrs=attrs,
            result_count=count,
            controls=len(inputs) - data_count,
            writes=scope.library.has_effects(node),
        )
        if op in scope.library.definitions:
            kind = kind.but(op="PartitionedCall", attrs={"f": scope.library.function(op)})
        elif op in CUDNN_OPS:
            kind = kind.but(attrs=ChainMap({"keras_gates": keras_gates(scope, node)}, attrs))  # type: ignore[arg-type]
        elif op not in op_definitions():
            kind = kind.but(writes=name in self._custom_effects)
        names = [name] if count < 2 else [name, *(f"{name}:{index}" for index in range(1, count))]
        results = self.graph.add_operator(kind, inputs, name, names).outputs
        if isinstance(kind, Merge):
            sources = [source for source, _ in map(scope.port, node.input) if self._is_back_edge(source)]
            self._back_edges += [(scope.nodes[source], results[0]) for source in sources]
        return results
