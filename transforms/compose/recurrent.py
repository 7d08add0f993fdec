"""Recurrent cells, and the loop that runs one over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.loops import loop

Activation = Callable[[Builder, Array], Array]
# Given one row of each sequence, the states and the captured arrays: the next states, and the rows to collect.
Cell = Callable[[Builder, list[Array], list[Array], list[Array]], tuple[Sequence[Array], Sequence[Array]]]


def sigmoid(g: Builder, x: Array) -> Array:
    return g.add(ops.Logistic(), x)


def tanh(g: Builder, x: Array) -> Array:
    return g.add(ops.Tanh(), x)


class LstmGates(NamedTuple):
    """Before or after their activations."""

    input: Array
    forget: Array
    candidate: Array
    output: Array


class LstmStep(NamedTuple):
    gates: LstmGates
    cell: Array
    squashed_cell: Array
    hidden: Array


def lstm_step(
    g: Builder,
    logits: LstmGates,
    cell: Array,
    peepholes: Sequence[Array] = (),
    cell_clip: float = 0,
    activations: tuple[Activation, Activation, Activation] = (sigmoid, tanh, tanh),
) -> LstmStep:
    """`peepholes` are the input, forget and output gates'; `activations` the gates', the candidate's and the cell's."""
    of_gates, of_candidate, of_cell = activations

    def gate(position: int, x: Array, seen: Array) -> Array:
        return of_gates(g, g.plus(x, g.mul(seen, peepholes[position])) if peepholes else x)

    write, keep = gate(0, logits.input, cell), gate(1, logits.forget, cell)
    candidate = of_candidate(g, logits.candidate)
    cell = g.plus(g.mul(candidate, write), g.mul(cell, keep))
    if cell_clip > 0:
        cell = g.clip(cell, -cell_clip, cell_clip)
    show, squashed = gate(2, logits.output, cell), of_cell(g, cell)
    return LstmStep(LstmGates(write, keep, candidate, show), cell, squashed, g.mul(squashed, show))


def gru_update(g: Builder, keep: Array, state: Array, candidate: Array) -> Array:
    """`keep * state + (1 - keep) * candidate`."""
    return g.plus(g.mul(keep, g.sub(state, candidate)), candidate)


def recur(
    g: Builder,
    cell: Cell,
    sequences: Sequence[Array],
    states: Sequence[Array],
    histories: Sequence[Array] = (),
    captured: Sequence[Array] = (),
    steps: Array | None = None,
    is_reversed: bool = False,
) -> tuple[list[Array], list[Array]]:
    """Runs a cell along the first axis of the sequences. Returns the last states, and the histories.

    A history starts as given, and gets each collected row at the place of the step's input.
    The cell may use no array of the outer graph but through `captured`. `steps` stops the loop early.
    """
    count = steps or g.array(g.dim(sequences[0], 0))
    first_history = 1 + len(states)
    limit = first_history + len(histories)
    first_captured = limit + 1 + len(sequences)

    def has_steps_left(inner: Builder, values: list[Array]) -> list[Array]:
        return [inner.less(values[0], values[limit])]

    def step(inner: Builder, values: list[Array]) -> list[Array]:
        time = inner.sub(inner.sub(values[limit], 1), values[0]) if is_reversed else values[0]
        rows = [inner.gather(sequence, time) for sequence in values[limit + 1 : first_captured]]
        next_states, collected = cell(inner, rows, values[1:first_history], values[first_captured:])
        written = [
            inner.add(ops.DynamicUpdateSlice(), history, inner.expand(row, 0), inner.vector([time, *[0] * row.rank]))
            for history, row in zip(values[first_history:limit], collected, strict=True)
        ]
        return [inner.plus(values[0], 1), *next_states, *written]

    results = loop(g, has_steps_left, step, [g.array(0), *states, *histories], [count, *sequences, *captured])
    return results[1:first_history], results[first_history:]
