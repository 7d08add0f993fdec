"""CSV files, with or without a header."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py.errors import ConversionError, listing
from toco_py.input_files import read_text
from toco_py.model import Array, Signature, dims
from toco_py.runtimes.samples.limits import spread
from toco_py.runtimes.samples.scaling import BRIGHTEST, is_image
from toco_py.runtimes.state import has_state
from toco_py.schema.dtypes import STRING

_DELIMITERS = "\t;|, "  # a comma or a space may also be part of a cell, so those come last
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # and not a spreadsheet's error, such as #DIV/0!
_NOT_FEATURES = ("", "unnamed: 0", "index", "id", "label", "labels", "target", "class", "y")
_ROWS_SNIFFED = 20
_STREAM_RUN = 250  # samples that stay together, for a model whose state builds up over its calls


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Table(NamedTuple):
    path: Path
    header: list[str]  # empty if there is none
    rows: list[_Row]

    def title(self, column: int) -> str:
        return self.header[column] if self.header else f"column {column + 1}"

    def texts(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]


def read_table(path: Path, signature: Signature, note: Callable[[str], None]) -> list[np.ndarray]:
    """For each input, its examples along a first axis."""
    table = _parse(path)
    inputs = signature.graph.inputs
    is_named = all(name in table.header for name in signature.inputs)
    if is_named and (len(inputs) > 1 or _example_sizes(inputs[0])[-1:] in ([], [1])):
        columns = [[table.header.index(name)] for name in signature.inputs]
    elif len(inputs) == 1:
        columns = [_feature_columns(table, inputs[0], note)]
    else:
        raise ConversionError(
            f"{path} needs a header with a column for each of the inputs {listing(signature.inputs)}."
            " Add one, or give an .npz file"
        )
    rows_each = max(math.prod(_example_sizes(x)) // len(own) for own, x in zip(columns, inputs, strict=True))
    if all(-1 not in _example_sizes(x) for x in inputs):
        table = _thinned(table, max(rows_each, 1), has_state(signature.graph), note)
    return [_examples(table, own, x) for own, x in zip(columns, inputs, strict=True)]


def _thinned(table: _Table, rows_each: int, is_stream: bool, note: Callable[[str], None]) -> _Table:
    """A whole training set would take long to calibrate on, and gain nothing."""
    every_start = range(0, len(table.rows) - rows_each + 1, rows_each)
    starts = spread(every_start, "samples of the table", note, _STREAM_RUN if is_stream else 1) or [0]
    return table._replace(rows=[row for start in starts for row in table.rows[start : start + rows_each]])


def _parse(path: Path) -> _Table:
    text = re.sub(r"\Asep=.\n", "\n", read_text(path))  # Excel's hint
    text = text.replace("\N{MINUS SIGN}", "-")
    lines = [line.strip(" ") for line in text.split("\n")]
    sniffed = [line for line in lines if line and not _COMMENT.match(line)][-_ROWS_SNIFFED:]
    delimiter = next((each for each in _DELIMITERS if 2 * sum(each in line for line in sniffed) > len(sniffed)), ",")
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ConversionError(f"line {reader.line_num} of {path} is not CSV: {error}. Mend it") from None
    rows = [row for row in rows if any(row.cells) and not _COMMENT.match(row.cells[0])]
    first = next((index for index, row in enumerate(rows) if any(map(_NUMBER.fullmatch, row.cells))), None)
    if first is None:
        first = min(len(rows), 1)  # a table of words is taken to have a header
    elif _is_numbered_header(rows[first].cells):
        first += 1
    above, rows = rows[:first], rows[first:]
    if not rows:
        raise ConversionError(f"{path} has no rows of samples. Give one sample in each row")
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise ConversionError(
                f"line {row.line} of {path} has {len(row.cells)} cells, where line {rows[0].line} has {width}."
                " Mend or remove it"
            )
    headers = [row.cells for row in above if len(row.cells) == width]  # titles and units fill fewer cells
    return _Table(path, min(headers, key=lambda cells: cells.count(""), default=[]), rows)


def _is_numbered_header(cells: list[str]) -> bool:
    """As pandas writes for columns without names, perhaps between an index and a column of labels."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    return len(numbers) > 2 and numbers == [str(index) for index in range(len(numbers))]


def _example_sizes(x: Array) -> list[int]:
    sizes = dims.with_wildcards(x.known_shape or (-1,))
    return sizes[1:] if len(sizes) > 1 or sizes == [-1] else sizes


def _feature_columns(table: _Table, x: Array, note: Callable[[str], None]) -> list[int]:
    """Those that hold numbers. If that is too many, those whose names do not say that they are labels or an index."""
    everything = range(len(table.rows[0].cells))
    if x.dtype == STRING:
        numeric = [column for column in everything if not all(map(_NUMBER.fullmatch, table.texts(column)))]
    else:
        numeric = [column for column in everything if any(map(_NUMBER.fullmatch, table.texts(column)))]
    unlabelled = [column for column in numeric if table.title(column).lower() not in _NOT_FEATURES]
    sizes = _example_sizes(x)
    for columns in (unlabelled, numeric):
        if columns and (-1 in sizes[-1:] or len(columns) in (math.prod(sizes), *sizes[-1:])):
            if left_out := [table.title(each) for each in everything if each not in columns and any(table.texts(each))]:
                note(f"left out {listing(left_out)} of the table")
            return columns
    raise ConversionError(
        f"{table.path} has {len(numeric)} columns of values, but the model takes {dims.show(x.known_shape)}."
        " Keep only the input's columns, or head the one with the answers 'label'"
    )


def _examples(table: _Table, columns: list[int], x: Array) -> np.ndarray:
    """A row is a whole example, or else one step of a sequence."""
    if x.dtype == STRING:
        values = np.array([[row.cells[column].encode() for column in columns] for row in table.rows], STRING)
    else:
        values = _numbers(table, columns)
    sizes = _example_sizes(x)
    if -1 in sizes:
        return values if len(sizes) == 1 else values[None]
    size = math.prod(sizes)
    if size % len(columns) or values.size < size:
        raise ConversionError(
            f"{table.path} has {len(values)} rows of {len(columns)}, but the model takes {dims.show(x.known_shape)}."
            " Give one sample in each row"
        )
    values = values.reshape(-1)[: values.size // size * size].reshape(-1, *sizes)
    if x.dtype == STRING or np.any(values % 1):
        return values
    if is_image(x) and values.min() >= 0 and 1 < values.max() <= BRIGHTEST:
        return values.astype(np.uint8)
    return values.astype(x.dtype if x.dtype.kind == "b" else np.int64) if _takes_integers(x) else values


def _takes_integers(x: Array) -> bool:
    return x.dtype.kind in "iub" and not x.quantization


def _numbers(table: _Table, columns: list[int]) -> np.ndarray:
    cells = [(row.line, column, row.cells[column]) for row in table.rows for column in columns]
    with_commas = [each for each in cells if "," in each[2]]
    has_decimal_commas = not any("." in text for _, _, text in cells) and not all(
        _MAYBE_THOUSANDS.fullmatch(text) for _, _, text in with_commas
    )
    for line, column, text in cells:
        if not _NUMBER.fullmatch(text) or ("," in text and not has_decimal_commas):
            raise ConversionError(
                f"line {line} of {table.path} has {text!r:.40} under {table.title(column)!r}."
                " Write a plain number such as 1234.5, or remove the line"
            )
    return np.array([float(text.replace(",", ".")) for _, _, text in cells]).reshape(-1, len(columns))
