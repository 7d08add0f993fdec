"""Traces an array back through linear operators, however an exporter spelt them, to a matrix for each source."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator, costs
from toco_py.model.operator import as_list
from toco_py.schema.dtypes import ABSENT, FLOAT32
from toco_py.transforms.match import either_way, made_by

_COPYING = (ops.Cutter, ops.Concatenation, ops.Pack, ops.Transpose, ops.Reverse, ops.Gather)
_REORDERING = (ops.Reshaping, ops.Transpose, ops.Reverse)
_MOST_EXPANSIONS = 256  # paths multiply where an array is read twice


class Term(NamedTuple):
    """`source.reshape(-1, width)[rows] @ weights.T`."""

    source: Array
    rows: np.ndarray
    weights: np.ndarray  # [results, width]
    is_projected: bool = False  # a dense layer lies on the way to the source

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])


class Affine(NamedTuple):
    terms: list[Term]
    bias: np.ndarray | float = 0.0


def whole(x: Array, row_count: int) -> Term:
    """All of an array, read as so many rows."""
    return Term(x, np.arange(row_count), np.eye(costs.element_count(x) // row_count, dtype=FLOAT32))


def trace(term: Term, goes_on: Callable[[Term], bool] = lambda term: True) -> Affine:
    """The same values, from sources as far back as they are an affine function of, row by row."""
    pending, finished = [term], list[Term]()
    bias = np.zeros(len(term.weights), FLOAT32)
    for count, each in enumerate(pending):
        expanded = _expanded(each) if count < _MOST_EXPANSIONS and goes_on(each) else None
        if expanded is None:
            finished.append(each)
        else:
            pending += [new for new in expanded.terms if new.weights.any()]
            bias += expanded.bias
    return Affine(summed(finished), bias)


def before_projection(term: Term) -> bool:
    """For `trace`: up to the first dense layer, and then only through what reorders its rows."""
    return not term.is_projected or made_by(term.source, _REORDERING) is not None


def summed(terms: list[Term]) -> list[Term]:
    """One term for those that read the same rows."""
    by_rows: dict[tuple[Array, int, bytes], Term] = {}
    for term in terms:
        key = term.source, term.width, term.rows.tobytes()
        by_rows[key] = term._replace(weights=term.weights + by_rows[key].weights) if key in by_rows else term
    return list(by_rows.values())


def _expanded(term: Term) -> Affine | None:
    """One operator further back."""
    op = made_by(term.source, ops.Builtin)
    if op is None or any(x.static_shape is None or x.quantization for x in (*op.inputs, *op.outputs)):
        return None
    if isinstance(op.kind, ops.Reshaping):
        return Affine([term._replace(source=op.inputs[0])])
    if isinstance(op.kind, ops.FullyConnected):
        return _through_layer(term, op)
    if isinstance(op.kind, ops.Additive):
        return _through_sum(term, op)
    if isinstance(op.kind, ops.Mul):
        return _through_scaling(term, op)
    return _through_copy(term, op) if isinstance(op.kind, _COPYING) else None


def _through_layer(term: Term, op: Operator) -> Affine | None:
    x, matrix, bias = op.inputs
    if not matrix.is_constant or matrix.dtype != FLOAT32 or not bias.is_constant or matrix.shape[0] != term.width:
        return None
    offset = 0.0 if bias.dtype == ABSENT else term.weights @ bias.data.reshape(-1)
    return Affine([Term(x, term.rows, term.weights @ matrix.data, is_projected=True)], offset)


def _through_sum(term: Term, op: Operator) -> Affine | None:
    terms, bias = [], np.zeros(len(term.weights), FLOAT32)
    for x, sign in zip(op.inputs, (1, -1 if isinstance(op.kind, ops.Sub) else 1), strict=True):
        if (row := _constant_row(x, term)) is not None:
            bias += sign * (term.weights @ row)
        elif not x.is_constant and x.size == op.output.size:
            terms.append(term._replace(source=x, weights=sign * term.weights))
        else:
            return None
    return Affine(terms, bias)


def _through_scaling(term: Term, op: Operator) -> Affine | None:
    for x, factor in either_way(op):
        if (row := _constant_row(factor, term)) is not None and x.size == op.output.size:
            return Affine([term._replace(source=x, weights=term.weights * row)])
    return None


def _constant_row(x: Array, term: Term) -> np.ndarray | None:
    """What each row of the term's source meets of an elementwise operand, if that is always the same."""
    if not x.is_constant:
        return None
    rows = np.broadcast_to(x.data, costs.smallest_shape(term.source)).reshape(-1, term.width)
    return rows[0] if (rows == rows[0]).all() else None


def _through_copy(term: Term, op: Operator) -> Affine | None:
    """Runs the operator on the elements' numbers, to see where each came from."""
    data = [position for position, x in enumerate(op.inputs) if x.dtype == FLOAT32]
    if any(x.is_constant == (position in data) for position, x in enumerate(op.inputs)):
        return None
    row_count, terms = costs.element_count(term.source) // term.width, []
    blanks = [x.data if x.is_constant else np.full(costs.smallest_shape(x), -1) for x in op.inputs]
    for position in data:
        x, operands = op.inputs[position], list(blanks)
        width, rest = divmod(costs.element_count(x), row_count)
        if rest or not width:
            return None
        operands[position] = np.arange(row_count * width).reshape(costs.smallest_shape(x))
        numbers = as_list(op.kind.evaluate(*operands))[op.outputs.index(term.source)].reshape(row_count, -1)
        is_copied = numbers[0] >= 0
        rows, columns = np.divmod(numbers[:, is_copied], width)
        is_regular = (
            ((numbers >= 0) == is_copied).all() and (rows == rows[:, :1]).all() and (columns == columns[0]).all()
        )
        if not is_regular or not is_copied.any():
            return None
        weights = np.zeros((len(term.weights), width), FLOAT32)
        np.add.at(weights.T, columns[0], term.weights.T[is_copied])
        terms.append(term._replace(source=x, rows=rows[term.rows, 0], weights=weights))
    return Affine(terms)
