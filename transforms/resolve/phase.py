"""The resolve phase: lowering, folding and a dialect's own rules, in one fixed point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from toco_py.errors import MALFORMED, ConversionError, InternalError, NodeError
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import SourceOp, Variable, operands, resource_of
from toco_py.transforms import driver
from toco_py.transforms.options import Options
from toco_py.transforms.refusals import NodesRefusedError, Refusal
from toco_py.transforms.resolve.dialect import Dialect, Entry, dialect_of
from toco_py.transforms.resolve.leftovers import remaining_refusals
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.precision import widened
from toco_py.transforms.resolve.variables import forget_value, values_of
from toco_py.transforms.target import Target

MAX_NESTING = 64  # of loops and branches
MAX_LOWERED_NODES = 5_000_000  # after inlining, and counting each attempt at a loop's body
MAX_REPEATS = 4096  # of lowering one body, as the attempts at loops inside each other multiply


class Resolver:
    """Resolves the graphs of one model, and holds what they share."""

    def __init__(self, dialect: Dialect, options: Options, target: Target, log: driver.Log | None = None) -> None:
        """`dialect` is the source's. A graph may also hold ops of other dialects, if those need only lowerings."""
        self.dialect = dialect
        self.options = options
        self.target = target
        self.log = log
        self.is_initializing = False  # writes then set initial values
        self.narrows_weights = False  # a float32 matrix was cast to 16 bits
        self.widens_halves = False
        self.is_quantized = False  # the source rounds its activations, or stores large weights as integers
        self.quantized_layers: set[str] = set()  # the nodes whose weights were integers
        self.notes: list[str] = []  # lines for the summary
        self.variables: dict[str, Variable] = {}  # those that the file keeps, by shared name
        self.tables: dict[object, tuple[int, np.ndarray, np.ndarray]] = {}  # the id, keys and values of each
        self._extra_entries = {op: Entry.of(function) for op, function in options.lowerings.items()}
        self._refusals: dict[Operator, list[Refusal]] = {}
        self._depth = 0
        self._lowered = 0
        self._repeats = 1
        self._rules = [*dialect.rules, driver.Transformation("Lower", (SourceOp,), self._lower)]

    def resolve(self, graph: Graph) -> None:
        """Leaves only builtins, or refuses."""
        self.resolve_what_can_be(graph)
        self.refuse_leftovers([graph])

    def refuse_leftovers(self, graphs: Sequence[Graph]) -> None:
        refusals = [each for graph in graphs for each in remaining_refusals(graph, self._refusals, self._find)]
        if refusals:
            raise NodesRefusedError(refusals)

    def initialize(self, graph: Graph) -> None:
        """Runs what the model does on loading. A table that this cannot fill is refused only if it is used."""
        self.is_initializing = True
        self.resolve_what_can_be(graph)
        self.is_initializing = False
        for op in graph:
            if isinstance(op.kind, SourceOp) and op.kind.writes:
                for variable in map(resource_of, self.dialect.written_variables(op)):
                    if isinstance(variable, Variable):
                        forget_value(variable)

    def resolve_what_can_be(self, graph: Graph) -> None:
        if self._depth > MAX_NESTING:
            raise ConversionError(f"loops and branches nest deeper than {MAX_NESTING} levels. Flatten them")
        self._depth += 1
        try:
            self.dialect.prepare(graph)
            driver.run(graph, self._rules, self.log)
            while self.dialect.restructure(graph):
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

    def _find(self, op: Operator) -> Entry | None:
        return self._extra_entries.get(op.kind.name) or dialect_of(op).find(op.kind.name)

    def _lower(self, graph: Graph, op_index: int) -> bool:
        """Waits until the node's inputs are typed, which also shows that it is in no dead branch."""
        op = graph[op_index]
        if op.kind.name in self.dialect.structural_ops or op in self._refusals:
            return False
        for x in op.inputs:
            if not x.is_typed:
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
        entry, inputs = self._find(g.node), operands(g.node)
        if not (entry and entry.takes_handles):
            inputs = values_of(g, *inputs)
            if self.widens_halves:
                inputs = [widened(g, x) for x in inputs]
        try:
            return dialect_of(g.node).lower(g, entry, inputs)
        except MALFORMED as error:  # only a lowering meets operands that nothing has checked
            if entry and not entry.is_built_in:
                raise InternalError.of(f"the lowering {entry.function.__name__}", g.node.origin, error) from error
            raise NodeError(
                f"its operands or attributes are not valid ({error!r})."
                " Check that the source model runs; if it does, please report this as a bug"
            ) from error
