"""The resolve phase: lowering, folding and Switch/Merge, in one fixed point."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from toco_py.errors import ConversionError, NodeError
from toco_py.importers.tensorflow.attributes import Attributes
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import Enter, Merge, Switch, TensorFlowOp, Variable, operands, resource_of
from toco_py.schema.dtypes import BOOL
from toco_py.transforms import driver
from toco_py.transforms.lower.attributes import refuse_unread
from toco_py.transforms.lower.registry import Lowering, find_lowering
from toco_py.transforms.lower.variables import forget_value, values_of
from toco_py.transforms.options import Options
from toco_py.transforms.refusals import NodesRefusedError, Refusal
from toco_py.transforms.resolve.leftovers import remaining_refusals, unsupported
from toco_py.transforms.resolve.switches import resolve_merge, resolve_switch

MAX_NESTING = 64  # of loops and branches
MAX_LOWERED_NODES = 5_000_000  # after inlining, and counting each attempt at a loop's body
MAX_REPEATS = 4096  # of lowering one body, as the attempts at loops inside each other multiply
_FLOW = (Switch, Merge)  # these have rules of their own


class Resolver:
    """Resolves the graphs of one model, and holds what they share."""

    def __init__(self, options: Options, log: driver.Log | None = None) -> None:
        self.log = log
        self.options = options
        self.is_initializing = False  # writes then set initial values
        self.variables: dict[str, Variable] = {}  # those that the file keeps, by shared name
        self.tables: dict[object, tuple[int, np.ndarray, np.ndarray]] = {}  # the id, keys and values of each
        self._rules = [resolve_switch, resolve_merge, driver.Transformation("Lower", (TensorFlowOp,), self._lower)]
        self._refusals: dict[Operator, list[Refusal]] = {}
        self._depth = 0
        self._lowered = 0
        self._repeats = 1

    def resolve(self, graph: Graph) -> None:
        """Leaves only builtins, or refuses."""
        self.resolve_what_can_be(graph)
        self.refuse_leftovers([graph])

    def refuse_leftovers(self, graphs: Sequence[Graph]) -> None:
        if refusals := [refusal for graph in graphs for refusal in remaining_refusals(graph, self._refusals)]:
            raise NodesRefusedError(refusals)

    def initialize(self, graph: Graph) -> None:
        """Runs what the model does on loading. A table that this cannot fill is refused only if it is used."""
        self.is_initializing = True
        self.resolve_what_can_be(graph)
        self.is_initializing = False
        for op in graph:
            if isinstance(op.kind, TensorFlowOp) and op.kind.writes:
                for variable in map(resource_of, operands(op)[: 1 if op.kind.op.startswith("Assign") else None]):
                    if isinstance(variable, Variable):
                        forget_value(variable)

    def resolve_what_can_be(self, graph: Graph) -> None:
        if self._depth > MAX_NESTING:
            raise ConversionError(f"loops and branches nest deeper than {MAX_NESTING} levels. Flatten them")
        self._depth += 1
        try:
            _recover_loops(graph)
            driver.run(graph, self._rules, self.log)
            while _recover_loops(graph) or _recover_conds(graph) or _drop_control_edges(graph):
                driver.run(graph, self._rules, self.log)
        finally:
            self._depth -= 1

    @contextmanager
    def attempt(self, number: int) -> Iterator[None]:
        """Around the lowering of a loop's body for the `number`th time."""
        before, self._repeats = self._repeats, self._repeats * number
        try:
            if self._repeats > MAX_REPEATS:
                raise ConversionError("too many loops inside each other change their variables' shapes. Flatten them")
            yield
        finally:
            self._repeats = before

    def _lower(self, graph: Graph, op_index: int) -> bool:
        """Waits until the node's inputs are typed, which also shows that it is in no dead branch."""
        op = graph[op_index]
        if isinstance(op.kind, _FLOW) or op in self._refusals or not all(x.is_typed for x in op.inputs):
            return False
        self._lowered += 1
        if self._lowered > MAX_LOWERED_NODES:
            raise ConversionError(f"the model has over {MAX_LOWERED_NODES} nodes once calls are inlined. Use a loop")
        try:
            return graph.replace(op_index, *self._results(Lowering(graph, op, self)))
        except NodesRefusedError as error:
            self._refusals[op] = error.refusals
        except NodeError as error:
            self._refusals[op] = [Refusal(op.origin, op.kind.name, str(error))]
        return False

    def _results(self, g: Lowering) -> list[Array]:
        op, kind = g.node, g.node.kind
        assert isinstance(kind, TensorFlowOp)
        entry, inputs = find_lowering(kind.op), operands(op)
        if not (entry and entry.takes_handles):
            inputs = values_of(g, *inputs)

        def lower() -> list[Array]:
            if entry is None:
                raise NodesRefusedError([unsupported(op)])
            if entry.all_attributes is not None and isinstance(kind.attrs, Attributes):
                refuse_unread(kind.attrs.node, entry.all_attributes)
            given = {name: value for name in entry.attributes if (value := kind.attrs.get(name, self)) is not self}
            results = entry.function(g, *inputs, **given)
            return _complete(g, [results] if isinstance(results, Array) else results or [])

        if (self.options.flex_ops or self.options.custom_ops) and not (entry and entry.takes_handles):
            from toco_py.transforms.lower.custom import lower_or_keep

            return _complete(g, lower_or_keep(g, inputs, lower))
        return lower()


def _complete(g: Lowering, results: Sequence[Array | None]) -> list[Array]:
    """One array for each output. Those that only carry control edges get a token."""
    completed = []
    for index in range(len(g.node.outputs)):
        result = results[index] if index < len(results) else None
        if result is None and g.is_used(index):
            raise NodeError(f"its output {index} has no TFLite form. Export a graph that does not read it")
        completed.append(result or g.constant(True, BOOL))
    return completed


def _recover_loops(graph: Graph) -> bool:
    if not any(isinstance(op.kind, Enter) for op in graph):
        return False
    from toco_py.transforms.control_flow.frames import recover_loops

    return recover_loops(graph)


def _recover_conds(graph: Graph) -> bool:
    if not any(isinstance(op.kind, Switch) for op in graph):
        return False
    from toco_py.transforms.control_flow.conds import recover_conds

    return recover_conds(graph)


def _drop_control_edges(graph: Graph) -> bool:
    """Once nothing can be dead, nodes need not wait for what only checks or logs, which may have no lowering."""
    waiting = [op for op in graph if isinstance(op.kind, TensorFlowOp) and op.kind.controls]
    if not waiting or any(isinstance(op.kind, Switch) for op in graph):
        return False
    graph.sort()  # from here on, the order says what the edges did
    for op in waiting:
        if op in graph:
            inputs, op.kind = operands(op), op.kind.but(controls=0)
            graph.set_inputs(op, inputs)
    graph.remove_dead()
    return True
