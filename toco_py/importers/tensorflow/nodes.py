"""Turns the nodes of a GraphDef, or of one of its functions, into opaque operators."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterator

from toco_py.errors import ConversionError, NodeError
from toco_py.importers.tensorflow.cudnn import CUDNN_OPS, keras_gates
from toco_py.importers.tensorflow.kinds import FLOW_KINDS, Merge, NextIteration, Switch, TensorFlowOp
from toco_py.importers.tensorflow.scope import TABLE_OPS, VARIABLE_OPS, Port, Scope, fixed_count
from toco_py.model import Array, Graph
from toco_py.schema.protos import Message, op_definition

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
            ports = self.scope.ports(node)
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
        if wanted in self.feeds:
            return self.feeds[wanted]
        name, index = wanted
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
        path = [self._visit(root, user)]
        on_path, results = {root}, self._results
        while path:
            name, ports, pending = path[-1]
            for each in pending:
                source = each[0]
                if source not in results and self._is_missing(each):
                    if source in on_path:
                        raise ConversionError(
                            f"node {source!r} depends on itself through {name!r}. Export the graph again"
                        )
                    on_path.add(source)
                    path.append(self._visit(source, name))
                    break
            else:
                results[name] = self._import(name, ports)
                on_path.remove(name)
                path.pop()

    def _visit(self, name: str, user: str) -> tuple[str, list[Port], Iterator[Port]]:
        """A node, the ports that it needs, and those of them that are yet to be looked at."""
        scope = self.scope
        if name not in scope.nodes:
            raise ConversionError(f"node {user!r} reads {name!r}, which is not in the graph. Export it again")
        op, ports = scope.ops[name], scope.ports(scope.nodes[name])
        if op in _DIAGNOSTICS:
            waits = [each for each in ports if each[1] < 0 or (each is ports[0] and scope.keeps_controls)]
            ports = ports[: _DIAGNOSTICS[op]] + waits
        elif FLOW_KINDS.get(op) is Merge:
            ports = [each for each in ports if not self._is_back_edge(each[0])]
        return name, ports, iter(ports)

    def _is_back_edge(self, name: str) -> bool:
        return FLOW_KINDS.get(self.scope.ops.get(name, "")) is NextIteration

    def _import(self, name: str, ports: list[Port]) -> list[Array]:
        scope = self.scope
        node, op = scope.nodes[name], scope.ops[name]
        data_count = _count_operands(name, op, ports)
        inputs = [self._array(each, name) for each in (ports if scope.keeps_controls else ports[:data_count])]
        if op == "Const" and not inputs:
            try:
                return [self.graph.constant(scope.constant(name), name=name)]
            except (NodeError, KeyError):  # lowering reports it, if the constant is needed after all
                pass
        if op in VARIABLE_OPS or op in TABLE_OPS:
            return [scope.library.find_resource(node).handle(self.graph)]
        kind = self._kind(name, controls=len(inputs) - data_count)
        names = [name]
        if kind.result_count > 1:
            names += [f"{name}:{index}" for index in range(1, kind.result_count)]
        results = self.graph.add_operator(kind, inputs, name, names).outputs
        if isinstance(kind, Merge):
            sources = [source for source, _ in scope.ports(node) if self._is_back_edge(source)]
            self._back_edges += [(scope.nodes[source], results[0]) for source in sources]
        return results

    def _kind(self, name: str, controls: int) -> TensorFlowOp:
        scope, library = self.scope, self.scope.library
        node, op = scope.nodes[name], scope.ops[name]
        kind = FLOW_KINDS.get(op, TensorFlowOp)(
            op=op,
            attrs=scope.attributes(node),
            result_count=scope.result_count(node),
            controls=controls,
            writes=library.has_effects(node),
        )
        if isinstance(kind, NextIteration):
            raise ConversionError(f"node {name!r} lies inside a loop. Choose inputs and outputs outside it")
        if op in library.definitions:
            return kind.but(op="PartitionedCall", attrs={"f": library.function(op)})
        if op in CUDNN_OPS:
            return kind.but(attrs=ChainMap({"keras_gates": keras_gates(scope, node)}, kind.attrs))  # type: ignore[arg-type]
        if not op_definition(op):
            return kind.but(writes=name in self._custom_effects)
        return kind


def _count_operands(name: str, op: str, ports: list[Port]) -> int:
    """The other ports are control edges."""
    if op in _DIAGNOSTICS:
        return _DIAGNOSTICS[op]
    count = 0
    for _, index in ports:
        count += index >= 0
    wanted = fixed_count(op, "input_arg")
    if count != wanted and (wanted is not None or (not count and op.endswith("Merge"))):
        raise ConversionError(f"node {name!r} ({op}) has {count} inputs, not {wanted or 2}. Export it again")
    return count
