"""Operators of a .tflite file that no class models. They are written as they were read, and no rule rewrites them."""

from collections.abc import Hashable, Sequence
from typing import Any

from toco_py.model import Array, Graph, Operator, Type
from toco_py.ops.base import Builtin
from toco_py.ops.custom import Custom
from toco_py.schema.dtypes import ABSENT, TO_TFLITE


class Opaque(Builtin):
    dtypes, max_rank = frozenset({*TO_TFLITE, ABSENT}), 1 << 16
    code: str
    table: str = ""
    settings: dict[str, Any] = {}  # the option table's fields, with graphs in the place of their numbers
    file_fields: dict[str, Any] = {}  # other fields of the file's operator
    declared_version: int = 1
    result_types: tuple[Type, ...]
    intermediates: tuple[Array, ...] = ()  # they only carry scales for the kernel
    reads_state: bool = False
    writes_state: bool = False

    @property
    def name(self) -> str:
        return self.code

    @property
    def subgraphs(self) -> Sequence[Graph]:
        values = [each for value in self.settings.values() for each in (value if isinstance(value, tuple) else [value])]
        return [value for value in values if isinstance(value, Graph)]

    @property
    def has_effects(self) -> bool:
        return self.writes_state or any(op.kind.has_effects for graph in self.subgraphs for op in graph)

    @property
    def is_stateful(self) -> bool:
        return self.reads_state or self.writes_state or any(op.kind.is_stateful for g in self.subgraphs for op in g)

    def options(self) -> dict[str, Any]:
        return self.settings

    def key(self) -> Hashable:
        return self

    def infer(self, *inputs: Array) -> list[Type]:
        return list(self.result_types)

    def version(self, op: Operator) -> int:
        return self.declared_version


class OpaqueCustom(Opaque, Custom):
    @property
    def name(self) -> str:
        return self.custom_code
