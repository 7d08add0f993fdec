"""Lookup tables that are filled once, when the model is loaded."""

from collections.abc import Callable
from functools import cache

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError, NodeError
from toco_py.model import Array
from toco_py.ops.source import Table, resource_of
from toco_py.schema.dtypes import INT32, INT64, STRING, DType
from toco_py.transforms.folding import known_value
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering

_LINE_NUMBER, _WHOLE_LINE = -1, -2
_FIRST_TABLE_ID = 1 << 20  # the runtime numbers its variables from 0, in the same map


def _table(handle: Array) -> Table:
    table = resource_of(handle)
    if not isinstance(table, Table):
        raise NodeError("its table is chosen at run time, which TFLite cannot do. Look up in each table, then choose")
    return table


def _fill(g: Lowering, handle: Array, load: Callable[[], tuple[np.ndarray, np.ndarray]]) -> None:
    if _table(handle).is_mutable and not g.resolver.is_initializing:
        raise NodeError("TFLite's tables cannot change while the model runs. Fill the table before saving")
    _table(handle).load = cache(load)


@lowers("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
def initialize(g: Lowering, handle: Array, keys: Array, values: Array) -> None:
    key_data, value_data = known_value(keys), known_value(values)
    if key_data is None or value_data is None:
        raise NodeError("TFLite's tables cannot be filled from the model's inputs. Fill the table from constants")
    _fill(g, handle, lambda: (key_data, value_data))


@lowers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def initialize_from_file(
    g: Lowering,
    handle: Array,
    file_name: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    table, name = _table(handle), file_name.data.item()

    def column(lines: list[bytes], index: int, dtype: DType) -> np.ndarray:
        if index == _LINE_NUMBER:
            return np.arange(offset, offset + len(lines)).astype(dtype)
        cells = lines if index == _WHOLE_LINE else [line.split(delimiter.encode())[index] for line in lines]
        return np.array(cells if dtype == STRING else list(map(float if dtype.kind == "f" else int, cells)), dtype)

    def load() -> tuple[np.ndarray, np.ndarray]:
        lines = table.read_asset(name).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
        try:
            if vocab_size > len(lines) or b"" in (lines := lines[: None if vocab_size < 0 else vocab_size]):
                raise ValueError
            return column(lines, key_index, table.key_dtype), column(lines, value_index, table.value_dtype)
        except (ValueError, IndexError, OverflowError):
            raise ConversionError(
                f"the file {name.decode(errors='replace')!r} has missing, empty or malformed lines for table"
                f" {table.name!r}. Restore the file that was saved with the model"
            ) from None

    _fill(g, handle, load)


@lowers("LookupTableSize", "LookupTableSizeV2")
def size(g: Lowering, handle: Array) -> Array:
    return g.constant(len(_contents(_table(handle))[0]), INT64)


@lowers("LookupTableExport", "LookupTableExportV2")
def export(g: Lowering, handle: Array) -> list[Array]:
    return [g.constant(part) for part in _contents(_table(handle))]


def _contents(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The keys, each once and in order, and their values."""
    keys, values = table.load()
    if keys.ndim > 1:
        raise NodeError("TFLite has no dense hash tables. Use a StaticHashTable")
    keys, first = np.unique(keys, return_index=True)
    return keys, np.atleast_1d(values)[first]


@lowers("LookupTableFind", "LookupTableFindV2")
def find(g: Lowering, handle: Array, wanted: Array, default: Array) -> Array:
    table = _table(handle)
    keys, values = _contents(table)
    if not len(keys):
        return g.broadcast_to(default, g.concat([g.shape(wanted), g.vector(values.shape[1:])], 0))
    if wanted.is_constant and default.is_constant and values.ndim == 1:
        at = np.minimum(np.searchsorted(keys, wanted.data), len(keys) - 1)
        return g.constant(np.where(keys[at] == wanted.data, values[at], default.data), values.dtype)
    if values.ndim == 1 and default.size == 1 and {keys.dtype.kind, values.dtype.kind} == {"i", "O"}:
        return g.cast(_hashed(g, (table, "values"), keys, values, wanted, default), values.dtype)
    if keys.dtype == STRING:
        missing = g.constant(len(keys), INT64)
        rows = _hashed(g, (table, "rows"), keys, np.arange(len(keys)), wanted, missing)
    else:
        rows = _search(g, keys, wanted)
    if default.size == int(np.prod(values.shape[1:])):  # one more row, for the keys that are not there
        return g.gather(g.concat([g.constant(values), g.reshape(default, [1, *values.shape[1:]])], 0), rows)
    is_found = g.expand(g.less(rows, len(keys)), *[-1] * (values.ndim - 1))
    return g.where(is_found, g.gather(g.constant(values), g.minimum(rows, len(keys) - 1)), default)


def _hashed(
    g: Lowering, identity: object, keys: np.ndarray, values: np.ndarray, wanted: Array, default: Array
) -> Array:
    """A look-up in the runtime's table, which pairs strings with int64."""
    keys, values = (part if part.dtype == STRING else part.astype(INT64) for part in (keys, values))
    table_id = g.resolver.tables.setdefault(identity, (_FIRST_TABLE_ID + len(g.resolver.tables), keys, values))[0]
    handle = g.add(ops.Hashtable(table_id=table_id, key_dtype=keys.dtype, value_dtype=values.dtype))
    return g.add(ops.HashtableFind(), handle, g.cast(wanted, keys.dtype), g.cast(default, values.dtype))


def _search(g: Lowering, keys: np.ndarray, wanted: Array) -> Array:
    """Where each wanted integer is among the sorted keys, or their count if it is not there."""
    count, low, high = len(keys), int(keys[0]), int(keys[-1])
    limits = np.iinfo(keys.dtype)
    if high - low <= 4 * count + 64 and limits.min < low and high < limits.max:
        rows = np.full(high - low + 3, count, INT32)
        rows[keys - low + 1] = np.arange(count)
        return g.gather(g.constant(rows), g.sub(g.minimum(g.maximum(wanted, low - 1), high + 1), low - 1))
    table = g.constant(keys)
    row = g.zeros(g.shape(wanted), INT32)  # the last key that is not above the wanted one
    while count > 1:
        half = count // 2
        middle = g.plus(row, half)
        row = g.where(g.at_most(g.gather(table, middle), wanted), middle, row)
        count -= half
    return g.where(g.equal(g.gather(table, row), wanted), row, len(keys))
