"""Builtins for variables and lookup tables, which live across calls and subgraphs."""

from toco_py.model import Array, Shape, Type
from toco_py.ops.base import MOVABLE, Builtin
from toco_py.schema.dtypes import COMPLEX64, COMPLEX128, FLOAT64, INT64, RESOURCE, STRING, DType

__all__ = [
    "AssignVariable", "Hashtable", "HashtableFind", "HashtableImport", "HashtableSize", "OnResource", "ReadVariable",
    "Reader", "VarHandle", "Writer",
]  # fmt: skip


class OnResource(Builtin):
    dtypes, max_rank = frozenset({RESOURCE}), 32


class Reader(OnResource):
    @property
    def is_stateful(self) -> bool:
        return True


class Writer(OnResource):
    @property
    def has_effects(self) -> bool:
        return True

    def infer(self, *inputs: Array) -> list[Type]:
        return []


class VarHandle(OnResource):
    code, table = "VAR_HANDLE", "VarHandleOptions"
    shared_name: str
    container: str = ""

    def infer(self) -> Type:
        return RESOURCE, ()


class ReadVariable(Reader):
    code = "READ_VARIABLE"
    dtype: DType
    shape: Shape | None

    def infer(self, handle: Array) -> Type:
        return self.dtype, self.shape


class AssignVariable(Writer):
    code, data_input, dtypes = "ASSIGN_VARIABLE", 1, MOVABLE | {FLOAT64, COMPLEX64, COMPLEX128}


class Hashtable(OnResource):
    """The kernel maps int64 to string, or string to int64."""

    code, table = "HASHTABLE", "HashtableOptions"
    table_id: int
    key_dtype: DType
    value_dtype: DType

    def infer(self) -> Type:
        return RESOURCE, (1,)


class HashtableImport(Writer):
    code = "HASHTABLE_IMPORT"


class HashtableFind(OnResource):
    """A table is filled once, before anything reads it, so reading it is not stateful."""

    code = "HASHTABLE_FIND"

    def infer(self, table: Array, keys: Array, default: Array) -> Type:
        return (INT64 if keys.dtype == STRING else STRING), keys.known_shape


class HashtableSize(OnResource):
    code = "HASHTABLE_SIZE"

    def infer(self, table: Array) -> Type:
        return INT64, (1,)
