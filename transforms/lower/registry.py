"""The table of lowerings, and what a lowering is given."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import operands
from toco_py.transforms.builder import Builder

if TYPE_CHECKING:
    from toco_py.transforms.resolve.phase import Resolver

# A result that is None, or left off the end, is refused if the graph uses it.
Results: TypeAlias = Array | Sequence[Array | None] | None
_Function = TypeVar("_Function", bound=Callable[..., Results])

# Searched in this order, and imported only as far as a model needs, which keeps start-up short.
_MODULES = (
    "lower.basics",
    "lower.arithmetic",
    "lower.arrays",
    "lower.matmul",
    "lower.convolution",
    "lower.normalization",
    "lower.variables",
    "control_flow.functional",
    "lower.lists",
    "lower.tables",
    "lower.recurrent",
    "lower.state_updates",
    "lower.fake_quant",
    "lower.special",
    "lower.matrices",
    "lower.rearranging",
    "lower.volumes",
    "lower.scatter",
    "lower.segments",
    "lower.searching",
    "lower.statistics",
    "lower.integers",
    "lower.random",
    "lower.packed",
    "lower.fourier",
    "lower.patches",
    "lower.sampling",
    "lower.colours",
    "lower.detection",
    "lower.linear_algebra",
    "lower.sparse",
    "lower.stateless_random",
    "lower.custom",
)


class Lowering(Builder):
    """The builder for one node."""

    def __init__(self, graph: Graph, node: Operator, resolver: Resolver) -> None:
        super().__init__(graph)
        self.node = node
        self.resolver = resolver

    @property
    def op(self) -> str:
        """The node's TensorFlow op."""
        return self.node.kind.name

    def is_used(self, index: int) -> bool:
        """Whether anything reads this result of the node, control edges aside."""
        return any(position < len(operands(user)) for user, position in self.node.outputs[index].uses)


class Entry(NamedTuple):
    function: Callable[..., Results]
    attributes: tuple[str, ...]
    takes_handles: bool
    all_attributes: tuple[str, ...] | None  # with those that it reads from the node; None for a user's lowering


_ENTRIES: dict[str, Entry] = {}
_loading = threading.RLock()  # an entry appears before its module has defined the helpers that it calls


def lowers(*ops: str, takes_handles: bool = False, also_reads: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    """Registers `function(g, *inputs, **attributes)`. Its keyword-only parameters name the attributes it gets.

    Unless it `takes_handles`, an input that is a TF1 variable is read first.
    It `also_reads` the attributes that it takes from the node itself.
    """

    def register(function: _Function) -> _Function:
        code = getattr(function, "__wrapped__", function).__code__
        attributes = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        is_built_in = function.__module__.startswith("toco_py.")
        for op in ops:
            if op not in _ENTRIES or not is_built_in:  # a user's lowering wins, whenever ours is imported
                _ENTRIES[op] = Entry(
                    function, attributes, takes_handles, (*attributes, *also_reads) if is_built_in else None
                )
        return function

    return register


@cache
def _load(module: str) -> Any:
    return importlib.import_module(f"toco_py.transforms.{module}")


def find_lowering(op: str) -> Entry | None:
    with _loading:
        for module in _MODULES:
            if op in _ENTRIES:
                break
            _load(module)
        return _ENTRIES.get(op)


def all_lowerings() -> dict[str, Entry]:
    with _loading:
        for module in _MODULES:
            _load(module)
        return dict(_ENTRIES)
