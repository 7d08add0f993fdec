"""A dialect is a source's table of lowerings, with the rules that resolve its control flow."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias, TypeVar

from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import SourceOp, operands
from toco_py.transforms.driver import Transformation
from toco_py.transforms.refusals import UNSUPPORTED, NodesRefusedError, Refusal
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.precision import widened_attribute

# A result that is None, or left off the end, is refused if the graph uses it.
Results: TypeAlias = Array | Sequence[Array | None] | None
LoweringFunction: TypeAlias = Callable[..., Results]
_Function = TypeVar("_Function", bound=LoweringFunction)


class Entry(NamedTuple):
    function: LoweringFunction
    attributes: tuple[str, ...]  # its keyword-only parameters
    takes_handles: bool = False
    also_reads: tuple[str, ...] = ()

    @staticmethod
    def of(function: LoweringFunction, takes_handles: bool = False, also_reads: Sequence[str] = ()) -> Entry:
        code = getattr(function, "__wrapped__", function).__code__
        attributes = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        return Entry(function, attributes, takes_handles, tuple(also_reads))

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("toco_py.")


class Dialect:
    """A dialect's package has one of these, named DIALECT. The methods after `entries` are there to be overridden."""

    rules: Sequence[Transformation] = ()  # they run beside lowering, and resolve the ops that have none
    structural_ops: Collection[str] = ()  # the ops that those rules, or `restructure`, take away
    function_attributes: Sequence[str] = ()  # the attributes that hold Functions

    def __init__(self, name: str, package: str, modules: Sequence[str] = ()) -> None:
        """`modules` hold the lowerings. They are imported in order, and only as far as a model needs."""
        self.name = name
        self._modules = [f"{package}.{module}" for module in modules]
        self._entries: dict[str, Entry] = {}
        self._loading = threading.RLock()  # an entry appears before its module has defined the helpers that it calls

    def lowers(
        self, *ops: str, takes_handles: bool = False, also_reads: Sequence[str] = ()
    ) -> Callable[[_Function], _Function]:
        """Registers `function(g, *inputs, **attributes)`. Its keyword-only parameters name the attributes it gets.

        Unless it `takes_handles`, an input that is a variable is read first.
        It `also_reads` the attributes that it takes from the node itself.
        """

        def register(function: _Function) -> _Function:
            entry = Entry.of(function, takes_handles, also_reads)
            for op in ops:
                if op not in self._entries or not entry.is_built_in:  # a user's wins, whenever ours is imported
                    self._entries[op] = entry
            return function

        return register

    def find(self, op: str) -> Entry | None:
        with self._loading:
            for module in self._modules:
                if op in self._entries:
                    break
                importlib.import_module(module)
            return self._entries.get(op)

    def entries(self) -> dict[str, Entry]:
        with self._loading:
            for module in self._modules:
                importlib.import_module(module)
            return dict(self._entries)

    def lower(self, g: Lowering, entry: Entry | None, inputs: Sequence[Array]) -> list[Array]:
        """One array for each result of the node."""
        if entry is None:
            raise NodesRefusedError([self.unsupported(g.node)])
        attrs = g.attributes
        given = {name: value for name in entry.attributes if (value := attrs.get(name, g)) is not g}
        if g.resolver.widens_halves:
            given = {name: widened_attribute(value) for name, value in given.items()}
        return g.completed(entry.function(g, *inputs, **given))

    def unsupported(self, op: Operator) -> Refusal:
        """Why an op has no lowering."""
        return Refusal(op.origin, op.kind.name, UNSUPPORTED, "Cut them off with --input and --output")

    def prepare(self, graph: Graph) -> None:
        """Runs before anything in a graph is lowered."""

    def restructure(self, graph: Graph) -> bool:
        """Runs whenever nothing more can be lowered. Says whether it changed the graph."""
        return False

    def written_variables(self, op: Operator) -> list[Array]:
        """The handles that an op with effects may write to."""
        return operands(op)


@cache
def find_dialect(package: str) -> Dialect:
    dialect: Dialect = importlib.import_module(package, "toco_py.transforms.lower").DIALECT
    return dialect


def dialect_of(op: Operator) -> Dialect:
    assert isinstance(op.kind, SourceOp)
    return find_dialect(op.kind.dialect)
