"""A source's side of a graph before it is lowered: opaque nodes, functions, variables and tables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from toco_py.model import Array, Graph, Kind, Operator, Shape, Type
from toco_py.schema.dtypes import RESOURCE, UNTYPED, DType


class Function(Protocol):
    """The body of a call, branch or loop."""

    @property
    def arity(self) -> int: ...

    def instantiate(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        """Adds the function's operators to a graph, and returns its results."""


class SourceOp(Kind):
    """A node as imported. Its results are untyped until it is lowered."""

    dialect: ClassVar[str]  # the package that has its lowerings, relative to `toco_py.transforms.lower`
    op: str
    attrs: Mapping[str, Any]
    result_count: int  # a node without results still has one array, for control edges to hang on
    controls: int = 0  # this many last inputs only say whether and when it runs
    writes: bool = False

    @property
    def name(self) -> str:
        return self.op

    @property
    def has_effects(self) -> bool:
        return self.writes

    def key(self) -> Hashable:
        return self

    def infer(self, *inputs: Array) -> list[Type]:
        return [(UNTYPED, None)] * max(self.result_count, 1)


def operands(op: Operator) -> list[Array]:
    """An operator's inputs without its control edges."""
    controls = op.kind.controls if isinstance(op.kind, SourceOp) else 0
    return op.inputs[: len(op.inputs) - controls]


class Resource:
    """State that a graph reaches through a handle. A handle is a constant, so it folds into loops and branches."""

    def __init__(self, name: str) -> None:
        self.name = name

    def handle(self, graph: Graph) -> Array:
        array = graph.constant(np.array(self, object))
        array.dtype = RESOURCE
        return array


class Variable(Resource):
    def __init__(
        self, name: str, dtype: DType, shape: Shape | None, is_reference: bool, load: Callable[[], np.ndarray]
    ) -> None:
        super().__init__(name)
        self.dtype = dtype
        self.shape = shape
        self.is_reference = is_reference  # TF1's kind, which any op may read without a read op
        self.load = load  # gives the initial value
        self.is_written = False  # until a write is found, reads take the initial value


class Table(Resource):
    def __init__(
        self,
        name: str,
        key_dtype: DType,
        value_dtype: DType,
        is_mutable: bool,
        load: Callable[[], tuple[np.ndarray, np.ndarray]],
        read_asset: Callable[[bytes], bytes],
    ) -> None:
        super().__init__(name)
        self.key_dtype = key_dtype
        self.value_dtype = value_dtype
        self.is_mutable = is_mutable
        self.load = load  # gives the keys and the values
        self.read_asset = read_asset


def resource_of(array: Array) -> Resource | None:
    """What a constant handle stands for."""
    if array.dtype is RESOURCE and array.is_constant:
        resource: Resource = array.base.item()
        return resource
    return None
