"""A GraphDef's functions: what each calls, whether it writes state, and its body on demand."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

from toco_py.errors import ConversionError, NodeError
from toco_py.importers.tensorflow.nodes import NodeImporter
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES, Scope
from toco_py.model import Array, Graph
from toco_py.ops.source import Resource
from toco_py.schema.protos import Message, op_definition

MAX_CALL_DEPTH = 20_000
MAX_INLINED_NODES = 2_000_000
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_CALLERS = (
    CALL_OPS
    | {prefix + op for op in ("If", "Case", "While") for prefix in ("", "Stateless")}
    | {"For", "BatchFunction"}
)
_WRITER_PREFIXES = (
    "Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter", "Scatter",
    "StridedSliceAssign", "ResourceStridedSliceAssign", "CountUpTo", "ResourceCountUpTo", "RngReadAndSkip", "RngSkip",
    *TABLE_FILLER_PREFIXES, "LookupTableInsert", "LookupTableRemove",
    "StatefulUniform", "StatefulStandardNormal", "StatefulTruncatedNormal", "StatefulRandomBinomial",
)  # fmt: skip
_CALLING_OUT_PREFIXES = ("PyFunc", "EagerPyFunc", "RemoteCall", "Collective", "Nccl", "WorkerHeartbeat")
# Ops without results that only wait, check, log or free memory. Compiling this is left to the few models with one.
_DROPPABLE = (
    r"ControlTrigger|SyncDevice|ConsumeMutexLock|DisableCopyOnRead|TPUReplicateMetadata|Assert|Abort|PrintV2"
    r"|\w*Summary\w*|ImportEvent|(TensorArray|Stack)Close\w*|Delete\w+|DestroyResourceOp"
)


@cache
def writes_state(op: str) -> bool:
    return op.startswith(_WRITER_PREFIXES) and op not in ("ScatterNd", "ScatterNdNonAliasingAdd")


@cache
def acts_outside(op: str) -> bool:
    """Whether running it matters beyond the model, as writing a file does. An op without results is there for that."""
    definition = op_definition(op)
    if definition is None or writes_state(op):
        return False
    if definition.output_arg:
        return definition.is_stateful and op.startswith(_CALLING_OUT_PREFIXES)
    return op != "NoOp" and not re.fullmatch(_DROPPABLE, op)


@cache
def has_effects(op: str) -> bool:
    return writes_state(op) or acts_outside(op)


def named_functions(node: Message) -> list[str]:
    """Those in the node's attributes."""
    return sorted(func.name for value in node.attr.values() for func in (value.func, *value.list.func) if func.name)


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
        return named_functions(node)

    def with_called(self, nodes: Iterable[Message]) -> list[Message]:
        """These nodes, and once each those of all the functions that they name."""
        found, unseen = list(nodes), dict(self.definitions)
        for node in found:
            for name in (node.op, *named_functions(node)):
                if name in unseen:
                    found += unseen.pop(name).node_def
        return found

    def has_effects(self, node: Message) -> bool:
        op = node.op
        if op not in _CALLERS and op not in self.definitions:
            return has_effects(op)
        effects = [self.function_has_effects(name) for name in self.callees(node)]  # each is checked for recursion
        return any(effects)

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


class LibraryFunction:
    def __init__(self, definition: Message, library: Library) -> None:
        self.definition = definition
        self.name: str = definition.signature.name
        self.scope = Scope(definition.node_def, library, is_function=True)
        # Of an op without a definition, only the function says that it must run.
        required = [self.scope.nodes[name] for name in definition.control_ret.values() if name in self.scope.nodes]
        self._custom_effects = {
            node.name for node in required if not op_definition(node.op) and node.op not in library.definitions
        }
        self.writes_itself = bool(self._custom_effects) or any(map(has_effects, self.scope.op_types))
        calling = {op for op in self.scope.op_types if op in _CALLERS or op in library.definitions}
        callers = [self.scope.nodes[name] for name, op in self.scope.ops.items() if op in calling]
        self.callees = [callee for node in callers for callee in library.callees(node)]

    @property
    def has_effects(self) -> bool:
        return self.scope.library.function_has_effects(self.name)

    @property
    def arity(self) -> int:
        return len(self.definition.signature.input_arg)

    @cached_property
    def parameters(self) -> list[str]:
        return [argument.name for argument in self.definition.signature.input_arg]

    @property
    def returned(self) -> list[str]:
        return [self.definition.ret[argument.name] for argument in self.definition.signature.output_arg]

    def instantiate(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        parameters, scope = self.parameters, self.scope
        if len(parameters) != len(arguments):
            raise NodeError(f"function {self.name!r} takes {len(parameters)} inputs, not {len(arguments)}")
        importer = NodeImporter(
            scope, graph, {(name, 0): x for name, x in zip(parameters, arguments, strict=True)}, self._custom_effects
        )
        for name, node in scope.nodes.items() if self.has_effects else ():
            if name in self._custom_effects or scope.library.has_effects(node):  # in a function, every write runs
                importer.fetch((name, -1))
        return [importer.fetch(scope.port(tensor), self.name) for tensor in self.returned]
