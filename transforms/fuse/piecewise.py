"""Recognises functions that are spelt out piece by piece, by matching their whole formulas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

from toco_py import ops
from toco_py.model import Array, Graph
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import either_way, is_near, made_by

# A name that stands for one array throughout, a number, or a kind followed by the formulas of its operands.
Formula: TypeAlias = str | float | tuple[Any, ...]
Bindings: TypeAlias = dict[str, Array]

# The float32 polynomials of Stephen Moshier's Cephes library, which XLA uses. Highest power first.
_ERF_BELOW_1 = (7.8538614e-5, -8.0101936e-4, 5.1883277e-3, -2.6853812e-2, 0.11283585, -0.37612626, 1.1283792)
_ERFC_BELOW_2 = (
    2.3268200e-2, -0.13870394, 0.36874247, -0.58247330, 0.62100046, -0.49445153, 0.34048799, -0.27411270, 0.56382594,
)  # fmt: skip
_ERFC_FROM_2 = (-10.477664, 12.977200, -7.4955187, 2.9210190, -1.0152653, 0.42184634, -0.28207674, 0.56418951)
_LOG_OF_LARGEST_FLOAT = 88.722839


@transformation(ops.SelectV2)
def recognize_piecewise_function(graph: Graph, op_index: int) -> bool:
    """Erfc as XLA expands it, ELU, and softplus behind a test for NaN. Needs their constants to six digits."""
    y, g = graph[op_index].output, Builder(graph)
    if y.dtype != FLOAT32:
        return False
    if found := _first_match(y, [_erfc()]):
        return graph.replace(op_index, g.add(ops.Erfc(), found["x"]))
    if _first_match(y, [_GUARDED_SOFTPLUS]):
        return graph.replace(op_index, graph[op_index].inputs[2])
    if not (found := _first_match(y, _elus())):
        return False
    alpha = found["alpha"].scalar() if "alpha" in found else 1
    if alpha is None:
        return False
    elu = g.add(ops.Elu(), found["x"])
    return graph.replace(op_index, elu if alpha == 1 else g.add(ops.LeakyRelu(alpha=alpha), elu))


# The sum is NaN by itself where x is.
_GUARDED_SOFTPLUS = (ops.SelectV2, (ops.NotEqual, "x", "x"), "x", (ops.Add, (ops.Relu, "x"), "rest"))


@cache
def _erfc() -> Formula:
    square, size = (ops.Mul, "x", "x"), (ops.Abs, "x")
    inverse_square, exponent = (ops.Div, 1, square), (ops.Neg, square)
    near, far = (_polynomial(inverse_square, each) for each in (_ERFC_BELOW_2, _ERFC_FROM_2))
    envelope = (ops.Mul, (ops.Exp, exponent), (ops.Div, 1, size))
    unflushed = (ops.Mul, envelope, (ops.SelectV2, (ops.Less, size, 2), near, far))
    tail = (ops.SelectV2, (ops.Less, exponent, -_LOG_OF_LARGEST_FLOAT), 0, unflushed)
    outer = (ops.SelectV2, (ops.Less, "x", 0), (ops.Sub, 2, tail), tail)
    inner = (ops.Sub, 1, (ops.Mul, "x", _polynomial(square, _ERF_BELOW_1)))
    return (ops.SelectV2, (ops.Less, size, 1), inner, outer)


def _polynomial(x: Formula, coefficients: Sequence[float]) -> Formula:
    result: Formula = coefficients[0]
    for coefficient in coefficients[1:]:
        result = (ops.Add, (ops.Mul, result, x), coefficient)
    return result


@cache
def _elus() -> list[Formula]:
    """The exponential may be kept from the positive inputs, which it would overflow on."""
    arguments = ["x", (ops.Minimum, "x", 0), (ops.SelectV2, (ops.Greater, "x", 0), 0, "x")]
    curves: list[Formula] = [(ops.Sub, (ops.Exp, each), 1) for each in arguments]
    curves += [
        (ops.Mul, (ops.Tanh, (ops.Mul, each, 0.5)), (ops.Add, (ops.Exp, each), 1)) for each in arguments
    ]  # expm1
    curves += [(ops.Mul, "alpha", each) for each in curves]
    is_positive, is_negative = ((ops.Greater, ops.GreaterEqual), "x", 0), ((ops.Less, ops.LessEqual), "x", 0)
    positive_first: list[Formula] = [(ops.SelectV2, is_positive, "x", curve) for curve in curves]
    return positive_first + [(ops.SelectV2, is_negative, curve, "x") for curve in curves]


def _first_match(y: Array, formulas: Sequence[Formula]) -> Bindings | None:
    matches = (found for formula in formulas for found in _matches(y, formula, {}))
    return next((found for found in matches if found["x"].type == y.type), None)


def _matches(y: Array, formula: Formula, bound: Bindings) -> Iterator[Bindings]:
    if isinstance(formula, str):
        if bound.get(formula, y) is y:
            yield bound | {formula: y}
    elif not isinstance(formula, tuple):
        if (value := y.scalar()) is not None and is_near(value, formula):
            yield bound
    elif op := made_by(y, formula[0]):
        for operands in either_way(op) if isinstance(op.kind, ops.Binary) else [op.inputs]:
            yield from _all_match(operands, formula[1:], bound)
            if len(set(operands)) == 1:  # the other order is the same one
                break


def _all_match(arrays: Sequence[Array], formulas: Sequence[Formula], bound: Bindings) -> Iterator[Bindings]:
    if not arrays:
        yield bound
        return
    for found in _matches(arrays[0], formulas[0], bound):
        yield from _all_match(arrays[1:], formulas[1:], found)
